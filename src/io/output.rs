//! Outputs that appear whole or not at all, and all together or none.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use tempfile::TempPath;

use super::destination::{Destination, duplicate};
use crate::base::error::{Error, ErrorKind, Result, temporary_file_error};

/// The content is written to a file without a name, so nothing is left behind even if the process is killed.
pub struct Output {
    /// As the user gave it.
    path: PathBuf,
    target: Target,
}

enum Target {
    /// Renamed over any earlier file.
    File { content: AtomicWriteFile, place: PathBuf },
    /// Copied to a descriptor, a pipe or a device, none of which can seek.
    Stream { content: File, stream: File },
}

impl Output {
    /// Called before the work is done, so that a path that cannot be written fails at once.
    pub fn create(path: &Path, destination: Destination) -> Result<Self> {
        let failed = |error: io::Error| cannot_write(path, error.into());
        let stream = match destination {
            Destination::File(place) => {
                let content = AtomicWriteFile::open(&place).map_err(failed)?;
                return Ok(Self { path: path.to_owned(), target: Target::File { content, place } });
            }
            Destination::Descriptor(number) => duplicate(number).map_err(failed)?,
            Destination::Stream(place) => File::options().append(true).open(place).map_err(failed)?,
        };
        let content = tempfile::tempfile().map_err(temporary_file_error)?;
        Ok(Self { path: path.to_owned(), target: Target::Stream { content, stream } })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn write(&mut self, write: impl FnOnce(&mut BufWriter<&mut File>) -> Result<()>) -> Result<()> {
        let (file, is_temporary) = match &mut self.target {
            Target::File { content, .. } => (content.as_file_mut(), false),
            Target::Stream { content, .. } => (content, true),
        };
        let mut out = BufWriter::with_capacity(64 << 10, file);
        write(&mut out).and_then(|()| Ok(out.flush()?)).map_err(|mut error| {
            if is_temporary {
                error = error.fix("set TMPDIR to a folder with free space; output to a stream is gathered there first");
            }
            cannot_write(&self.path, error)
        })
    }
}

/// Puts every output in place. If that fails, each file is as it was before.
pub fn commit(outputs: Vec<Output>) -> Result<()> {
    // What a stream was given cannot be taken back, so no file is touched until all streams have taken theirs.
    let mut files = Vec::new();
    for Output { path, target } in outputs {
        match target {
            Target::File { content, place } => files.push((path, content, place)),
            Target::Stream { content, stream } => {
                copy(content, stream).map_err(|error| cannot_write(&path, error.into()))?
            }
        }
    }
    let is_alone = files.len() == 1;
    let mut replaced = Vec::new();
    for (path, content, place) in files {
        if !is_alone {
            replaced.push(Earlier::keep(place));
        }
        if let Err(error) = content.commit() {
            replaced.into_iter().for_each(Earlier::restore);
            return Err(cannot_write(&path, error.into()));
        }
    }
    Ok(())
}

/// What was at a place before an output replaced it.
struct Earlier {
    place: PathBuf,
    /// A second name for the file, which goes when this is dropped.
    link: io::Result<TempPath>,
}

impl Earlier {
    fn keep(place: PathBuf) -> Self {
        let folder = place.parent().unwrap_or(Path::new("/"));
        let link = tempfile::Builder::new().make_in(folder, |name| fs::hard_link(&place, name));
        Self { place, link: link.map(tempfile::NamedTempFile::into_temp_path) }
    }

    /// The run is failing already, so a further failure has nothing to add.
    fn restore(self) {
        match self.link {
            Ok(link) => _ = fs::rename(&link, &self.place),
            Err(error) if error.kind() == io::ErrorKind::NotFound => _ = fs::remove_file(&self.place),
            Err(_) => {}
        }
    }
}

fn copy(mut content: File, mut stream: File) -> io::Result<()> {
    content.rewind()?;
    io::copy(&mut content, &mut stream)?;
    Ok(())
}

pub fn cannot_write(path: &Path, error: Error) -> Error {
    error
        .of_kind(ErrorKind::Output)
        .at("cannot write")
        .in_file(path)
        .fix("check that the folder exists, is writable and has free space")
}
