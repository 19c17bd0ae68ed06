//! What the system may refuse a process, and the limits that `ulimit` sets on each.
//!
//! Nothing here allocates, since it also has to say that memory has run out.

use std::fmt;
use std::io;

use humansize::{BINARY, SizeFormatter};
use rlimit::Resource;

/// Something that there is not enough of. It displays as the problem, with the name and the value of any limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Memory,
    OpenFiles,
    FileSize,
    Threads,
    ProcessorTime,
}

impl Shortage {
    /// The one that made a call fail, if any did.
    pub fn behind(error: &io::Error) -> Option<Self> {
        match error.kind() {
            io::ErrorKind::OutOfMemory => Some(Self::Memory),
            // Without a limit, it is the file system that refuses.
            io::ErrorKind::FileTooLarge if limit(Resource::FSIZE).is_some() => Some(Self::FileSize),
            _ if error.raw_os_error() == Some(libc::EMFILE) => Some(Self::OpenFiles),
            _ => None,
        }
    }
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (problem, limits): (_, &[_]) = match self {
            Self::Memory => ("out of memory", &[(Resource::AS, "address space", 'v'), (Resource::DATA, "data", 'd')]),
            Self::OpenFiles => ("too many files are open", &[(Resource::NOFILE, "open files", 'n')]),
            Self::FileSize => ("the file is too large", &[(Resource::FSIZE, "a file's size", 'f')]),
            Self::Threads => {
                ("the system refuses more threads", &[(Resource::NPROC, "the user's processes and threads", 'u')])
            }
            Self::ProcessorTime => ("out of processor time", &[(Resource::CPU, "processor time", 't')]),
        };
        f.write_str(problem)?;
        for &(resource, name, flag) in limits {
            let Some(value) = limit(resource) else { continue };
            write!(f, "; the limit on {name} (`ulimit -{flag}`) is ")?;
            match self {
                Self::Memory | Self::FileSize => write!(f, "{}", SizeFormatter::new(value, BINARY))?,
                Self::OpenFiles | Self::Threads => write!(f, "{value}")?,
                Self::ProcessorTime => write!(f, "{value} s")?,
            }
        }
        Ok(())
    }
}

/// The bytes that may be mapped for writing. Stacks and reserved heaps count in full, however little of them is used.
pub fn memory_limit() -> Option<u64> {
    [Resource::AS, Resource::DATA].into_iter().filter_map(limit).min()
}

fn limit(resource: Resource) -> Option<u64> {
    resource.get_soft().ok().filter(|&value| value != rlimit::INFINITY)
}
