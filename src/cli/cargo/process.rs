//! Runs the programs that are only asked a question.

use std::env;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use bstr::ByteSlice;

use crate::base::error::{Error, Result};

/// The cargo that started this command, so that `cargo +nightly profgen` stays with its toolchain.
pub fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// Returns what the command printed. If it fails, its own messages are shown, since they name the cause.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output().map_err(|error| cannot_start(command, &error))?;
    if !output.status.success() {
        eprint!("{}", output.stderr.to_str_lossy());
        return Err(failed(command));
    }
    Ok(output.stdout.to_str_lossy().into_owned())
}

pub fn cannot_start(command: &Command, error: &io::Error) -> Error {
    let program = command.get_program().display();
    Error::new(format_args!("cannot run {program}: {error}")).fix("check that it is installed, and on PATH")
}

/// For a command that has said why.
pub fn failed(command: &Command) -> Error {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default();
    let subcommand = command.get_args().next().unwrap_or_default();
    Error::new(format_args!("`{} {}` failed", program.display(), subcommand.display()))
}
