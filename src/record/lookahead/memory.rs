//! A private view of a process's memory: pages are copied on first use, and writes stay in the copies.

use std::collections::hash_map::Entry;
use std::io::IoSliceMut;
use std::ops::Range;

use foldhash::HashMap;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use super::{CodeWindow, Halt};
use crate::record::maps::{Mapping, Maps};

const PAGE_BYTES: usize = 4096;

/// An access that would fault in the thread halts the copy.
pub(in crate::record) struct Memory<'a> {
    thread: Pid,
    maps: &'a Maps,
    pages: HashMap<u64, Page>,
}

struct Page {
    bytes: Box<[u8; PAGE_BYTES]>,
    writable: bool,
    executable: bool,
}

impl<'a> Memory<'a> {
    pub fn new(thread: Pid, maps: &'a Maps) -> Self {
        Self { thread, maps, pages: HashMap::default() }
    }

    pub(super) fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Halt> {
        for (page, in_page, in_bytes) in split_at_pages(address, bytes.len()) {
            bytes[in_bytes].copy_from_slice(&self.page(page)?.bytes[in_page]);
        }
        Ok(())
    }

    pub(super) fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Halt> {
        for (page, in_page, in_bytes) in split_at_pages(address, bytes.len()) {
            let page = self.page(page)?;
            if !page.writable {
                return Err(Halt);
            }
            page.bytes[in_page].copy_from_slice(&bytes[in_bytes]);
        }
        Ok(())
    }

    /// Reads code into `buffer`, and returns how much there was before executable memory ends.
    pub(super) fn fetch(&mut self, address: u64, buffer: &mut CodeWindow) -> usize {
        let mut fetched = 0;
        for (page, in_page, in_buffer) in split_at_pages(address, buffer.len()) {
            let Ok(Page { bytes, executable: true, .. }) = self.page(page) else { break };
            fetched = in_buffer.end;
            buffer[in_buffer].copy_from_slice(&bytes[in_page]);
        }
        fetched
    }

    pub(super) fn is_executable(&self, address: u64) -> bool {
        self.maps.containing(address).is_some_and(Mapping::is_executable)
    }

    fn page(&mut self, start: u64) -> Result<&mut Page, Halt> {
        match self.pages.entry(start) {
            Entry::Occupied(entry) => Ok(entry.into_mut()),
            Entry::Vacant(entry) => {
                let mapping = self.maps.containing(start).ok_or(Halt)?;
                let mut bytes = Box::new([0; PAGE_BYTES]);
                // Unlike /proc/PID/mem, this call refuses device memory, where a read may have effects.
                let remote = RemoteIoVec { base: start as usize, len: PAGE_BYTES };
                process_vm_readv(self.thread, &mut [IoSliceMut::new(&mut *bytes)], &[remote]).map_err(|_| Halt)?;
                Ok(entry.insert(Page { bytes, writable: mapping.is_writable(), executable: mapping.is_executable() }))
            }
        }
    }
}

/// For each page that an access touches: its address, the bytes within it, and the same bytes within the access.
fn split_at_pages(address: u64, size: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let next = address.wrapping_add(done as u64);
        let offset = next as usize % PAGE_BYTES;
        let length = (size - done).min(PAGE_BYTES - offset);
        done += length;
        (length > 0).then(|| (next - offset as u64, offset..offset + length, done - length..done))
    })
}
