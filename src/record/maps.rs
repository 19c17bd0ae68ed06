//! The memory mappings of a process.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use bstr::ByteSlice;
use nix::unistd::Pid;

/// One line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Mapping {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    /// `PROT_*` bits.
    pub protection: i32,
    pub shared: bool,
    pub device_major: u32,
    pub device_minor: u32,
    pub inode: u64,
    /// A file's path, a name such as `[vdso]`, or nothing.
    pub path: PathBuf,
}

impl Mapping {
    pub fn is_writable(&self) -> bool {
        self.protection & libc::PROT_WRITE != 0
    }

    pub fn is_executable(&self) -> bool {
        self.protection & libc::PROT_EXEC != 0
    }

    /// Works on bytes, since a path need not be UTF-8.
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn_str(6, " ");
        let mut text = || fields.next()?.to_str().ok();
        let (range, permissions, file_offset, device, inode) = (text()?, text()?, text()?, text()?, text()?);
        let ((start, end), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
        let allows = |letter, bit| if permissions.contains(letter) { bit } else { 0 };
        Some(Self {
            start: u64::from_str_radix(start, 16).ok()?,
            end: u64::from_str_radix(end, 16).ok()?,
            file_offset: u64::from_str_radix(file_offset, 16).ok()?,
            protection: allows('r', libc::PROT_READ) | allows('w', libc::PROT_WRITE) | allows('x', libc::PROT_EXEC),
            shared: permissions.contains('s'),
            device_major: u32::from_str_radix(major, 16).ok()?,
            device_minor: u32::from_str_radix(minor, 16).ok()?,
            inode: inode.parse().ok()?,
            path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
        })
    }
}

/// All mappings of a process, by address.
#[derive(Default)]
pub(super) struct Maps {
    text: Vec<u8>,
    mappings: Vec<Mapping>,
}

impl Maps {
    /// Reads the mappings that `thread` has now.
    pub fn refresh(&mut self, thread: Pid) -> io::Result<()> {
        let mut text = Vec::with_capacity(self.text.len() + 4096);
        File::open(format!("/proc/{thread}/maps"))?.read_to_end(&mut text)?;
        if text != self.text {
            self.mappings = text.lines().filter_map(Mapping::parse).collect();
            self.text = text;
        }
        Ok(())
    }

    pub fn containing(&self, address: u64) -> Option<&Mapping> {
        let index = self.mappings.partition_point(|mapping| mapping.end <= address);
        self.mappings.get(index).filter(|mapping| mapping.start <= address)
    }

    pub fn executable(&self) -> impl Iterator<Item = &Mapping> {
        self.mappings.iter().filter(|mapping| mapping.is_executable())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn path_keeps_its_spaces_and_bytes() {
        let mapping = Mapping::parse(b"5000-7000 r-xp 0001a000 fe:01 77      /opt/my app/caf\xe9").unwrap();
        assert_eq!(mapping.path.as_os_str().as_bytes(), b"/opt/my app/caf\xe9");
        assert_eq!((mapping.start, mapping.end, mapping.file_offset, mapping.inode), (0x5000, 0x7000, 0x1a000, 77));
        assert!(mapping.is_executable() && !mapping.is_writable());
    }

    #[test]
    fn anonymous_memory_has_no_path() {
        assert_eq!(Mapping::parse(b"5000-7000 rw-p 00000000 00:00 0 ").unwrap().path, PathBuf::new());
    }
}
