//! `cargo profgen`. It hands over to the `profgen` beside it, which knows by the name that it is called under what to do.
//!
//! It does not link the library, so that an installation optimizes and stores that only once.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let profgen = env::current_exe().map_or("profgen".into(), |own| own.with_file_name("profgen"));
    let error = Command::new(&profgen).arg0("cargo-profgen").args(env::args_os().skip(1)).exec();
    eprintln!("profgen: error: cannot run {}: {error}", profgen.display());
    eprintln!("  fix: keep profgen and cargo-profgen in one folder, as `cargo install` does");
    ExitCode::FAILURE
}
