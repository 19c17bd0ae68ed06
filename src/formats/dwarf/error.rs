//! Takes the errors of gimli and of the files, and sorts them by whether the run can go on.
//!
//! One damaged unit should not cost the profile of all the others.

use std::path::PathBuf;

use crate::base::error::Error;

pub type UnitResult<T> = Result<T, UnitError>;

#[derive(Debug)]
pub enum UnitError {
    /// The unit is damaged, or of a kind that is not known. That costs only the unit.
    Unreadable(String),
    /// The file cannot be read, or a limit is passed. That ends the run.
    Fatal(Error),
}

/// For a split unit's file, which the run can do without. A lack of resources says nothing of it, and ends the run.
pub fn if_readable<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.is_lack_of_resources() => Err(error),
        other => Ok(other.ok()),
    }
}

/// A unit that was left out.
pub struct UnreadableUnit {
    pub file: PathBuf,
    /// Where the unit starts in `.debug_info`.
    pub offset: usize,
    pub cause: String,
}

impl From<gimli::Error> for UnitError {
    fn from(error: gimli::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

impl From<Error> for UnitError {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

impl From<gimli::Error> for Error {
    fn from(error: gimli::Error) -> Self {
        Self::new(format_args!("the debug info is damaged: {error}")).fix("copy or build the file again")
    }
}
