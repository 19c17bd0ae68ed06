//! A file that appears whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

use crate::error::{Error, Result, temporary_file_error};

pub const STDOUT: &str = "-";

/// The content is written to a file without a name, so nothing is left behind even if the process is killed.
pub struct Output {
    path: PathBuf,
    target: Target,
}

enum Target {
    /// Renamed over any earlier file.
    File(AtomicWriteFile),
    /// Copied to standard output, a pipe or a device, none of which can seek.
    Stream(File),
}

impl Output {
    /// Called before the work is done, so that a path that cannot be written fails at once.
    pub fn create(path: &Path) -> Result<Self> {
        // A link stays a link.
        let resolved = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let target = if path != STDOUT && resolved.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(Error::new("this is a directory").in_file(path).fix("name a file, or use --output-dir"));
        } else if path == STDOUT
            || path.starts_with("/dev") && !path.starts_with("/dev/shm")
            || resolved.metadata().is_ok_and(|found| !found.is_file())
        {
            Target::Stream(tempfile::tempfile().map_err(temporary_file_error)?)
        } else {
            Target::File(AtomicWriteFile::open(&resolved).map_err(|error| cannot_write(path, error.into()))?)
        };
        Ok(Self { path: path.to_owned(), target })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn write(&mut self, write: impl FnOnce(&mut BufWriter<&mut File>) -> Result<()>) -> Result<()> {
        let file = match &mut self.target {
            Target::File(file) => file.as_file_mut(),
            Target::Stream(file) => file,
        };
        let mut out = BufWriter::with_capacity(64 << 10, file);
        write(&mut out).and_then(|()| Ok(out.flush()?)).map_err(|error| cannot_write(&self.path, error))
    }

    pub fn commit(self) -> Result<()> {
        let outcome = match self.target {
            Target::File(file) => file.commit(),
            Target::Stream(file) if self.path.as_os_str() == STDOUT => copy(file, io::stdout().lock()),
            Target::Stream(file) => File::create(&self.path).and_then(|stream| copy(file, stream)),
        };
        outcome.map_err(|error| cannot_write(&self.path, error.into()))
    }
}

fn copy(mut file: File, mut stream: impl Write) -> io::Result<()> {
    file.rewind()?;
    io::copy(&mut file, &mut stream)?;
    stream.flush()
}

fn cannot_write(path: &Path, error: Error) -> Error {
    error.at("cannot write").in_file(path).fix("check that the folder exists, is writable and has free space")
}
