//! A private view of a process's memory: pages are copied on first use, and writes stay in the copies.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::unix::fs::FileExt;

use foldhash::HashMap;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::{Pid, getpid};

use super::Halt;
use super::registers::Width;
use crate::record::maps::{Mapping, Maps};
use crate::record::sys;

const PAGE_BYTES: usize = 4096;

type Page = [u8; PAGE_BYTES];

/// Room for copies of pages, which one copy of a thread leaves to the next.
pub(in crate::record) struct PageStore {
    pages: Vec<Page>,
    /// The index in `pages` of each page that the present copy has, by its address.
    indices: HashMap<u64, usize>,
    /// The recorder's own mappings of the kernel's clock data.
    clock_data: Vec<Mapping>,
}

impl PageStore {
    pub fn new() -> Self {
        let mut own = Maps::default();
        own.read(getpid());
        let clock_data = own.all().iter().filter(|mapping| mapping.is_clock_data()).cloned().collect();
        Self { pages: Vec::new(), indices: HashMap::default(), clock_data }
    }
}

/// An access to memory that the process does not have halts the copy.
///
/// A write to a read-only page does not. The known protections may be out of date, and a program that writes to such
/// a page on purpose has a signal handler that lets the write through.
pub(in crate::record) struct Memory<'a> {
    thread: Pid,
    /// `/proc/PID/mem`
    file: File,
    maps: &'a mut Maps,
    store: &'a mut PageStore,
    data_pages: u64,
}

impl<'a> Memory<'a> {
    pub fn new(thread: Pid, maps: &'a mut Maps, store: &'a mut PageStore) -> io::Result<Self> {
        let file = File::open(format!("/proc/{thread}/mem"))?;
        store.indices.clear();
        Ok(Self { thread, file, maps, store, data_pages: 0 })
    }

    pub(super) fn maps(&self) -> &Maps {
        self.maps
    }

    pub(super) fn current_code_at(&mut self, address: u64) -> Option<&Mapping> {
        self.maps.current_code_at(self.thread, address)
    }

    /// How many different pages have been read or written as data.
    pub(super) fn data_pages(&self) -> u64 {
        self.data_pages
    }

    pub(super) fn load(&mut self, address: u64, width: Width) -> Result<u64, Halt> {
        // Reading a fixed eight bytes is quicker, and works everywhere but at the end of a page.
        if let Some(word) = self.rest_of_page(address)?.first_chunk() {
            return Ok(width.truncate(u64::from_le_bytes(*word)));
        }
        let mut bytes = [0; 8];
        self.read(address, &mut bytes[..width.bytes()])?;
        Ok(u64::from_le_bytes(bytes))
    }

    pub(super) fn store(&mut self, address: u64, width: Width, value: u64) -> Result<(), Halt> {
        if let Some(word) = self.rest_of_page(address)?.first_chunk_mut() {
            let old = u64::from_le_bytes(*word);
            let upper_bytes = old - width.truncate(old);
            *word = (upper_bytes | width.truncate(value)).to_le_bytes();
            return Ok(());
        }
        self.write(address, &value.to_le_bytes()[..width.bytes()])
    }

    pub(super) fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Halt> {
        let mut done = 0;
        while done < bytes.len() {
            let source = self.rest_of_page(address.wrapping_add(done as u64))?;
            let length = source.len().min(bytes.len() - done);
            bytes[done..][..length].copy_from_slice(&source[..length]);
            done += length;
        }
        Ok(())
    }

    pub(super) fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Halt> {
        let mut done = 0;
        while done < bytes.len() {
            let target = self.rest_of_page(address.wrapping_add(done as u64))?;
            let length = target.len().min(bytes.len() - done);
            target[..length].copy_from_slice(&bytes[done..][..length]);
            done += length;
        }
        Ok(())
    }

    /// Reads code into `buffer`, and returns the part that lies within the mapping of `address`.
    pub(super) fn fetch<'b>(&mut self, address: u64, buffer: &'b mut [u8]) -> Result<&'b [u8], Halt> {
        let mapping = self.maps.code_at(address).ok_or(Halt::Fault)?;
        let length = buffer.len().min((mapping.end - address) as usize);
        self.without_counting(|memory| memory.read(address, &mut buffer[..length]))?;
        Ok(&buffer[..length])
    }

    /// Makes accesses that are the recorder's own, and not the thread's work.
    pub(super) fn without_counting<T>(&mut self, access: impl FnOnce(&mut Self) -> T) -> T {
        let data_pages = self.data_pages;
        let result = access(self);
        self.data_pages = data_pages;
        result
    }

    /// The copy of the bytes from `address` to the end of its page.
    #[inline]
    fn rest_of_page(&mut self, address: u64) -> Result<&mut [u8], Halt> {
        let offset = address as usize % PAGE_BYTES;
        let start = address - offset as u64;
        let index = match self.store.indices.get(&start) {
            Some(&index) => index,
            None => self.copy_page(start)?,
        };
        Ok(&mut self.store.pages[index][offset..])
    }

    #[cold]
    fn copy_page(&mut self, start: u64) -> Result<usize, Halt> {
        let PageStore { pages, indices, clock_data } = &mut *self.store;
        let index = indices.len();
        if index == pages.len() {
            pages.push([0; PAGE_BYTES]);
        }
        let page = &mut pages[index];
        let copied = match self.maps.containing(start) {
            // No process can read this from another, but all have the same.
            Some(mapping) if mapping.is_clock_data() => {
                let own = clock_data.iter().find(|own| own.path == mapping.path).ok_or(Halt::Fault)?;
                sys::read_own_memory(own.start + (start - mapping.start), page)
            }
            // Unlike the file, this call respects protections and refuses device memory.
            Some(mapping) if !mapping.is_readable() || mapping.may_be_device() => {
                let remote = RemoteIoVec { base: start as usize, len: PAGE_BYTES };
                process_vm_readv(self.thread, &mut [IoSliceMut::new(page)], &[remote]).map(drop).map_err(Into::into)
            }
            // Unlike that call, the file never waits for a `userfaultfd` handler, which the recorder may be holding.
            _ => self.file.read_exact_at(page, start),
        };
        copied.map_err(|_| Halt::Fault)?;
        indices.insert(start, index);
        self.data_pages += 1;
        Ok(index)
    }
}
