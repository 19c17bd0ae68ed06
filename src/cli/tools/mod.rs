//! The command lines of the tools on finished profiles. Each has a file with its options and a `run`.

mod build;
pub mod carry;
pub mod check;
pub mod diff;
pub mod merge;
pub mod output;
mod printing;
pub mod show;

use std::path::PathBuf;

use crate::base::error::{Error, ErrorKind, Result};

/// A profile is read in order, so further workers would add their memory and little else.
const THREADS: Option<usize> = Some(1);

fn parse_rows(word: &str) -> Result<usize, &'static str> {
    if word == "all" { Ok(usize::MAX) } else { word.parse().map_err(|_| "expected a number, or `all`") }
}

/// A second reading would find nothing, and take that for an empty profile.
fn check_stdin_once<'a>(inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    if inputs.into_iter().filter(|&path| path == "-").count() < 2 {
        return Ok(());
    }
    Err(Error::new("standard input can be read only once").of_kind(ErrorKind::Settings).fix("pass the others as files"))
}
