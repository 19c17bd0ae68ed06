//! The one error type: what went wrong, where, and what to do about it.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::support::text::Printable;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why no profile was written. Its text names the file, the cause and, where there is one, the fix.
#[derive(Debug)]
pub struct Error(Box<Parts>);

#[derive(Debug)]
struct Parts {
    file: Option<PathBuf>,
    problem: String,
    fix: Option<String>,
    closed_pipe: bool,
}

impl Error {
    pub(crate) fn new(problem: impl fmt::Display) -> Self {
        Self(Box::new(Parts { file: None, problem: problem.to_string(), fix: None, closed_pipe: false }))
    }

    /// Names the file at fault, unless a deeper caller already has.
    pub(crate) fn in_file(mut self, file: &Path) -> Self {
        self.0.file.get_or_insert_with(|| file.to_owned());
        self
    }

    /// Says where in the file, or during what, the problem arose.
    pub(crate) fn at(mut self, place: impl fmt::Display) -> Self {
        self.0.problem = format!("{place}: {}", self.0.problem);
        self
    }

    /// Suggests a fix, unless a deeper caller knew a better one.
    pub(crate) fn fix(mut self, fix: impl fmt::Display) -> Self {
        self.0.fix.get_or_insert_with(|| fix.to_string());
        self
    }

    pub(crate) fn is_closed_pipe(&self) -> bool {
        self.0.closed_pipe
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.0.file {
            write!(f, "{}: ", Printable(file.as_os_str().as_encoded_bytes()))?;
        }
        write!(f, "{}", Printable(&self.0.problem))?;
        if let Some(fix) = &self.0.fix {
            write!(f, "\n  fix: {}", Printable(fix))?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        let mut this = Self::new(&error);
        this.0.closed_pipe = error.kind() == std::io::ErrorKind::BrokenPipe;
        this
    }
}

/// Adds the file's name to an error on its way up.
pub(crate) trait InFile<T> {
    fn in_file(self, file: &Path) -> Result<T>;
}

impl<T, E: Into<Error>> InFile<T> for Result<T, E> {
    fn in_file(self, file: &Path) -> Result<T> {
        self.map_err(|error| error.into().in_file(file))
    }
}

pub fn temporary_file_error(error: std::io::Error) -> Error {
    Error::new(format_args!("cannot write a temporary file in {}: {error}", std::env::temp_dir().display()))
        .fix("set TMPDIR to a writable folder with free space")
}
