//! The command lines of the tools on finished profiles. Each has a file with its options and a `run`.

pub mod merge;
mod output;
mod printing;

use std::path::PathBuf;

use crate::base::error::{Error, ErrorKind, Result};

/// A second reading would find nothing, and take that for an empty profile.
fn check_stdin_once<'a>(inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    if inputs.into_iter().filter(|&path| path == "-").count() < 2 {
        return Ok(());
    }
    Err(Error::new("standard input can be read only once").of_kind(ErrorKind::Settings).fix("pass the others as files"))
}
