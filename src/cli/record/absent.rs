//! The `record` subcommand in a build without the recorder, where it says what it needs.

use std::ffi::OsString;
use std::process::ExitCode;

use crate::base::error::{Error, Result};

#[derive(clap::Args)]
pub struct RecordOptions {
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    _arguments: Vec<OsString>,
}

pub fn run(_: RecordOptions) -> Result<ExitCode> {
    if cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        return Err(Error::new("this profgen was built without the recorder").fix("build it with the feature `record`"));
    }
    Err(Error::new("recording needs x86-64 Linux, because it runs the program's instructions under ptrace")
        .fix("record on such a machine, and bring its perf.data and the binary here"))
}
