//! What an output's path leads to, as a shell's `>` would see it.
#![allow(unsafe_code)]

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

pub const STDOUT: &str = "-";

/// Linux follows this many links in a path.
const LINKS: usize = 40;

pub enum Destination {
    /// A regular file, which need not exist. The path has no links in it, so a link that led here stays a link.
    File(PathBuf),
    /// A descriptor that the process was started with, as `/dev/stdout` and `/dev/fd/3` name. Opening its file again
    /// would lose its position, and so what `>>` means.
    Descriptor(RawFd),
    /// A device, a named pipe, or another process's descriptor. It is appended to.
    Stream(PathBuf),
}

/// Equal for two paths that lead to one file.
#[derive(PartialEq, Eq, Hash)]
pub enum FileIdentity {
    Existing { device: u64, inode: u64 },
    New(PathBuf),
}

impl FileIdentity {
    pub fn of(metadata: &Metadata) -> Self {
        Self::Existing { device: metadata.dev(), inode: metadata.ino() }
    }
}

impl Destination {
    /// Call this for all outputs before opening any: a descriptor that is not open yet might come to be one of ours.
    pub fn of(path: &Path) -> io::Result<Self> {
        if path == STDOUT {
            return Ok(Self::Descriptor(libc::STDOUT_FILENO));
        }
        if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        let mut path = std::path::absolute(path)?;
        for _ in 0..LINKS {
            let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
            let folder = folder.canonicalize()?;
            if Path::new("/dev/fd").canonicalize().is_ok_and(|descriptors| descriptors == folder) {
                path.symlink_metadata()?;
                let number = name.to_str().and_then(|name| name.parse().ok());
                return Ok(Self::Descriptor(number.ok_or(io::ErrorKind::NotFound)?));
            }
            let resolved = folder.join(name);
            // Another process's descriptor. Replacing its file would cut that process off from it.
            if folder.starts_with("/proc") && folder.ends_with("fd") {
                return Ok(Self::Stream(path));
            }
            match resolved.read_link() {
                Ok(target) => path = folder.join(target),
                Err(_) if resolved.metadata().is_ok_and(|found| !found.is_file()) => return Ok(Self::Stream(resolved)),
                Err(_) => return Ok(Self::File(resolved)),
            }
        }
        Err(io::Error::from_raw_os_error(libc::ELOOP))
    }

    pub fn identity(&self) -> io::Result<FileIdentity> {
        match (self.metadata(), self) {
            (Ok(metadata), _) => Ok(FileIdentity::of(&metadata)),
            (Err(_), Self::File(path)) => Ok(FileIdentity::New(path.clone())),
            (Err(error), _) => Err(error),
        }
    }

    /// Whether it is a terminal or the like of `/dev/null`, where nothing is kept for a program to read.
    pub fn is_character_device(&self) -> bool {
        self.metadata().is_ok_and(|metadata| metadata.file_type().is_char_device())
    }

    fn metadata(&self) -> io::Result<Metadata> {
        match self {
            Self::File(path) | Self::Stream(path) => path.metadata(),
            &Self::Descriptor(number) => duplicate(number)?.metadata(),
        }
    }
}

pub fn duplicate(descriptor: RawFd) -> io::Result<File> {
    // SAFETY: `Destination::of` saw that the descriptor is open, and profgen closes none that it did not open.
    let borrowed = unsafe { BorrowedFd::borrow_raw(descriptor) };
    Ok(borrowed.try_clone_to_owned()?.into())
}
