//! The `record` subcommand, which exists on every platform so that it can say where it works.

pub(super) use platform::{RecordOptions, run};

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod platform {
    use std::process::ExitCode;

    use crate::base::error::{Error, Result};
    pub use crate::record::RecordOptions;

    pub fn run(options: RecordOptions) -> Result<ExitCode> {
        crate::record::record(options).map_err(Error::new)
    }
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
mod platform {
    use std::ffi::OsString;
    use std::process::ExitCode;

    use crate::base::error::{Error, Result};

    #[derive(clap::Args)]
    pub struct RecordOptions {
        #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
        _arguments: Vec<OsString>,
    }

    pub fn run(_: RecordOptions) -> Result<ExitCode> {
        Err(Error::new("recording needs x86-64 Linux, because it runs the program's instructions under ptrace")
            .fix("record on such a machine, and bring its perf.data and the binary here"))
    }
}
