//! The one error type inside the crate: what kind of thing went wrong, where, and what to do about it.

use std::fmt;
use std::path::{Path, PathBuf};

use super::resources::Shortage;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What an error is about. Later releases may add kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The settings or flags are wrong, or contradict each other.
    Settings,
    /// The binary or its debug info is missing, damaged, or not of a kind that profgen reads.
    Binary,
    /// The same of a trace or a stored profile.
    Input,
    /// A trace, a stored profile or a debug file is of another build than the binary.
    Mismatch,
    /// The profile would have no counts.
    Empty,
    /// An input is past one of the documented limits.
    Limit,
    /// An output cannot be written.
    Output,
    /// The system refused memory, a thread, one more open file or a temporary file.
    System,
    /// The caller cancelled the run.
    Cancelled,
}

#[derive(Debug)]
pub struct Error(Box<Details>);

#[derive(Debug)]
pub struct Details {
    pub kind: Option<ErrorKind>,
    pub file: Option<PathBuf>,
    pub problem: String,
    pub fix: Option<Fix>,
    pub is_closed_pipe: bool,
}

#[derive(Debug)]
pub enum Fix {
    Text(String),
    Remedy(Remedy),
}

/// A fix that is a change of settings. Lower layers do not know how those are spelt, so `diagnose` words these.
#[derive(Clone, Copy, Debug)]
pub enum Remedy {
    DebugFile,
    DebugFileOrRebuild,
    DebugFileOfSameBuild,
    DebugFileAmongSeveral,
    DebugDirectory,
    ExecutableAndDebugFile,
    RecordedBuild,
    KernelAddresses,
    SwapInputs,
    PipeBzip2,
    WholeShard,
    SameOffsets,
    SameCorrelation,
    LinesForProbes,
    FlatLines,
    LimitContextDepth,
    RicherFormat,
    OneKindOfProfile,
    Relieve(Shortage),
}

impl Error {
    pub fn new(problem: impl fmt::Display) -> Self {
        Self(Box::new(Details {
            kind: None,
            file: None,
            problem: problem.to_string(),
            fix: None,
            is_closed_pipe: false,
        }))
    }

    /// For input past one of the [limits](super::limits).
    pub fn limit(problem: impl fmt::Display) -> Self {
        Self::new(problem).of_kind(ErrorKind::Limit)
    }

    /// Says what it is about, unless a deeper caller knew better.
    pub fn of_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind.get_or_insert(kind);
        self
    }

    /// Names the file at fault, unless a deeper caller already has.
    pub fn in_file(mut self, file: &Path) -> Self {
        self.0.file.get_or_insert_with(|| file.to_owned());
        self
    }

    /// Says where in the file, or during what, the problem arose.
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.0.problem = format!("{place}: {}", self.0.problem);
        self
    }

    /// Suggests a fix, unless a deeper caller knew a better one.
    pub fn fix(mut self, fix: impl fmt::Display) -> Self {
        self.0.fix.get_or_insert_with(|| Fix::Text(fix.to_string()));
        self
    }

    /// The same for a change of settings.
    pub fn remedy(mut self, remedy: Remedy) -> Self {
        self.0.fix.get_or_insert(Fix::Remedy(remedy));
        self
    }

    /// For one of several binaries, which cannot be given a debug file by name.
    pub fn among_several_binaries(mut self) -> Self {
        use Remedy::{DebugFile, DebugFileOrRebuild, ExecutableAndDebugFile};
        if let Some(Fix::Remedy(remedy @ (DebugFile | DebugFileOrRebuild | ExecutableAndDebugFile))) = &mut self.0.fix {
            *remedy = Remedy::DebugFileAmongSeveral;
        }
        self
    }

    /// Whether the input may be sound, and a limit or the system was in the way.
    pub fn is_lack_of_resources(&self) -> bool {
        matches!(self.0.kind, Some(ErrorKind::Limit | ErrorKind::System))
    }

    pub fn details(&self) -> &Details {
        &self.0
    }
}

impl From<Shortage> for Error {
    fn from(shortage: Shortage) -> Self {
        let error = Self::new(shortage).remedy(Remedy::Relieve(shortage));
        // A file that is too large may be an output, which the caller knows.
        if shortage == Shortage::FileSize { error } else { error.of_kind(ErrorKind::System) }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        if let Some(shortage) = Shortage::behind(&error) {
            return shortage.into();
        }
        let mut this = Self::new(&error);
        this.0.is_closed_pipe = error.kind() == std::io::ErrorKind::BrokenPipe;
        this
    }
}

/// Adds to an error on its way up.
pub trait InFile<T> {
    fn in_file(self, file: &Path) -> Result<T>;

    fn of_kind(self, kind: ErrorKind) -> Result<T>;
}

impl<T, E: Into<Error>> InFile<T> for Result<T, E> {
    fn in_file(self, file: &Path) -> Result<T> {
        self.map_err(|error| error.into().in_file(file))
    }

    fn of_kind(self, kind: ErrorKind) -> Result<T> {
        self.map_err(|error| error.into().of_kind(kind))
    }
}

pub fn temporary_file_error(error: std::io::Error) -> Error {
    Error::from(error)
        .at(format_args!("cannot write a temporary file in {}", std::env::temp_dir().display()))
        .of_kind(ErrorKind::System)
        .fix("set TMPDIR to a writable folder with free space")
}
