//! Opens an input and undoes its compression.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use super::compression::{self, Compression};
use crate::base::error::{Error, Result};
use crate::base::memory::{advise_sequential, widen_pipe};

pub type Stream = Box<dyn Read + Send>;

const STDIN: &str = "-";

/// An input that has not been opened yet.
pub enum Source {
    /// A file, or standard input for `-`.
    Path(PathBuf),
    /// Bytes from the library's caller, and what messages call them.
    Stream { name: PathBuf, stream: Stream },
}

impl Source {
    /// What messages call it.
    pub fn name(&self) -> PathBuf {
        match self {
            Self::Path(path) if path == STDIN => "standard input".into(),
            Self::Path(name) | Self::Stream { name, .. } => name.clone(),
        }
    }
}

/// An input with any compression undone.
pub struct Opened {
    pub stream: Stream,
    /// The file itself and its length, if it is a regular one and not compressed.
    pub plain: Option<(File, u64)>,
}

pub fn open_buffered(source: Source) -> Result<impl BufRead> {
    Ok(BufReader::with_capacity(64 << 10, open(source)?.stream))
}

pub fn open(source: Source) -> Result<Opened> {
    match source {
        Source::Path(path) if path.as_os_str() == STDIN => {
            widen_pipe(io::stdin());
            uncompressed(Opened { stream: Box::new(io::stdin()), plain: None })
        }
        Source::Path(path) => {
            let opened = open_file(&path)?;
            if let Some((file, _)) = &opened.plain {
                advise_sequential(file);
            }
            uncompressed(opened)
        }
        Source::Stream { stream, .. } => uncompressed(Opened { stream, plain: None }),
    }
}

/// Opens a file that will not be read in order. It may be named `-`.
pub fn open_path(path: &Path) -> Result<Opened> {
    uncompressed(open_file(path)?)
}

fn uncompressed(Opened { stream: mut raw, plain }: Opened) -> Result<Opened> {
    let mut head = Vec::new();
    raw.by_ref().take(compression::MAGIC_LEN).read_to_end(&mut head)?;
    let compression = Compression::of(&head);
    let raw = Box::new(Cursor::new(head).chain(raw));
    match compression {
        Some(compression) => Ok(Opened { stream: compression.undo(raw)?, plain: None }),
        None => Ok(Opened { stream: raw, plain }),
    }
}

fn open_file(path: &Path) -> Result<Opened> {
    let file = File::open(path).map_err(|error| Error::from(error).fix("check the path"))?;
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(Error::new("this is a directory, not a file")
            .fix("pass the files in it; for `perf record --threads`, pipe in the output of `perf script`"));
    }
    widen_pipe(&file);
    let plain = if metadata.is_file() { Some((file.try_clone()?, metadata.len())) } else { None };
    Ok(Opened { stream: Box::new(file), plain })
}
