//! The library's error.

use std::fmt;

use crate::base::error::{self, ErrorKind};
use crate::diagnose::errors::explain;

/// Why there is no profile. Its text names the file, the cause and, where there is one, the fix.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    text: String,
}

impl Error {
    /// What the error is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<error::Error> for Error {
    fn from(error: error::Error) -> Self {
        Self { kind: error.details().kind.unwrap_or(ErrorKind::System), text: explain(&error) }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        error::Error::from(error).into()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Error {}

// These two were released, and so they stay.

#[doc(hidden)]
impl From<object::Error> for Error {
    fn from(error: object::Error) -> Self {
        error::Error::from(error).of_kind(ErrorKind::Binary).into()
    }
}

#[doc(hidden)]
impl From<gimli::Error> for Error {
    fn from(error: gimli::Error) -> Self {
        error::Error::from(error).of_kind(ErrorKind::Binary).into()
    }
}
