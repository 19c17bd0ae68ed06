//! Reads the memory mappings of a process from `/proc`, and keeps them between stops.
//!
//! The whole list takes time in proportion to its length, which can be tens of thousands of lines. So a stop only
//! checks the mappings whose code it runs, and the list is read again when one of those is new or has changed.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use nix::unistd::Pid;

use super::scheduler::own_cpu_time;

/// A list that took less than this is read whenever it is out of date.
const CHEAP_READ: Duration = Duration::from_millis(1);
/// A longer list that is out of date waits this many times as long as it took to read.
const URGENT_PAUSE_FACTOR: u32 = 4;
/// A list that seems up to date waits this many times as long.
const ROUTINE_PAUSE_FACTOR: u32 = 200;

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
    pub fn is_readable(&self) -> bool {
        self.protection & libc::PROT_READ != 0
    }

    pub fn is_writable(&self) -> bool {
        self.protection & libc::PROT_WRITE != 0
    }

    pub fn is_executable(&self) -> bool {
        self.protection & libc::PROT_EXEC != 0
    }

    /// Whether this is code from a file, which stays the same while it is mapped. A JIT compiler's code does not.
    pub fn is_fixed_code(&self) -> bool {
        self.is_executable()
            && !self.is_writable()
            && !self.shared
            && (self.inode != 0 || self.path.as_os_str() == "[vdso]")
    }

    /// Whether this may be a device's memory, where a read can have effects.
    pub fn may_be_device(&self) -> bool {
        self.shared && (self.path.starts_with("/dev") || !self.path.is_absolute())
    }

    /// Whether this holds the kernel's clock data, which the vDSO reads.
    pub fn is_clock_data(&self) -> bool {
        self.path.as_os_str().as_bytes().starts_with(b"[vvar")
    }

    /// Whether `thread` still has the same file at the same place. This takes no longer with more mappings.
    fn is_still_in(&self, thread: Pid) -> bool {
        let link = format!("/proc/{thread}/map_files/{:x}-{:x}", self.start, self.end);
        match fs::read_link(link) {
            Ok(path) => path == self.path,
            // Only a mapping of a file has a link.
            Err(_) => self.inode == 0,
        }
    }

    /// Works on bytes, since a path need not be UTF-8.
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn_str(6, " ");
        let mut next_text = || fields.next()?.to_str().ok();
        let (start, end) = next_text()?.split_once('-')?;
        let permissions = next_text()?;
        let file_offset = next_text()?;
        let (major, minor) = next_text()?.split_once(':')?;
        let inode = next_text()?;
        let path = fields.next().unwrap_or_default().trim_ascii_start();

        let mut protection = 0;
        for (letter, bit) in [('r', libc::PROT_READ), ('w', libc::PROT_WRITE), ('x', libc::PROT_EXEC)] {
            if permissions.contains(letter) {
                protection |= bit;
            }
        }
        Some(Self {
            start: u64::from_str_radix(start, 16).ok()?,
            end: u64::from_str_radix(end, 16).ok()?,
            file_offset: u64::from_str_radix(file_offset, 16).ok()?,
            protection,
            shared: permissions.contains('s'),
            device_major: u32::from_str_radix(major, 16).ok()?,
            device_minor: u32::from_str_radix(minor, 16).ok()?,
            inode: inode.parse().ok()?,
            path: OsStr::from_bytes(path).into(),
        })
    }
}

/// The mappings that a process had when they were last read, by address.
#[derive(Default)]
pub(super) struct Maps {
    all: Vec<Mapping>,
    executable: Vec<Mapping>,
    /// Counts the changes to `executable`.
    version: u64,
    last_read: Option<Reading>,
}

#[derive(Clone, Copy)]
struct Reading {
    ended: Instant,
    cpu_time: Duration,
}

impl Maps {
    /// Reads the mappings that `thread` has now.
    pub fn read(&mut self, thread: Pid) {
        let started = own_cpu_time();
        // This fails if the thread has been killed.
        let Ok(text) = fs::read(format!("/proc/{thread}/maps")) else { return };
        self.all = text.lines().filter_map(Mapping::parse).collect();
        let executable: Vec<_> = self.all.iter().filter(|mapping| mapping.is_executable()).cloned().collect();
        if executable != self.executable {
            self.executable = executable;
            self.version += 1;
        }
        self.last_read = Some(Reading { ended: Instant::now(), cpu_time: own_cpu_time() - started });
    }

    /// Reads the mappings now and then, to learn of code that is on the stack but has not been seen running.
    pub fn read_if_old(&mut self, thread: Pid) {
        if self.has_paused(ROUTINE_PAUSE_FACTOR) {
            self.read(thread);
        }
    }

    /// The executable mapping that `thread` has at `address` now.
    pub fn current_code_at(&mut self, thread: Pid, address: u64) -> Option<&Mapping> {
        let is_current = self.code_at(address).is_some_and(|mapping| mapping.is_still_in(thread));
        if !is_current {
            let is_cheap = self.last_read.is_some_and(|reading| reading.cpu_time < CHEAP_READ);
            if !is_cheap && !self.has_paused(URGENT_PAUSE_FACTOR) {
                return None;
            }
            self.read(thread);
        }
        self.code_at(address)
    }

    pub fn code_at(&self, address: u64) -> Option<&Mapping> {
        find(&self.executable, address)
    }

    pub fn containing(&self, address: u64) -> Option<&Mapping> {
        find(&self.all, address)
    }

    pub fn all(&self) -> &[Mapping] {
        &self.all
    }

    pub fn executable(&self) -> &[Mapping] {
        &self.executable
    }

    /// A number that changes whenever the executable mappings do.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Whether the last read is at least `factor` times as long ago as it took.
    fn has_paused(&self, factor: u32) -> bool {
        self.last_read.is_none_or(|reading| reading.ended.elapsed() >= reading.cpu_time * factor)
    }
}

fn find(mappings: &[Mapping], address: u64) -> Option<&Mapping> {
    let index = mappings.partition_point(|mapping| mapping.end <= address);
    mappings.get(index).filter(|mapping| mapping.start <= address)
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
