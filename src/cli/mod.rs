//! The command line.

use std::process::ExitCode;

/// Runs the `profgen` command with the arguments of this process.
pub fn main() -> ExitCode {
    ExitCode::FAILURE
}
