//! Takes a section, and gives a `gimli::Reader` of it that reads through a small cache of pages.
//!
//! With it gimli sees whole sections, so references between units just work, while only a few pages are resident.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;

use gimli::{LittleEndian, Reader, ReaderOffsetId};

use super::section::Section;
use crate::base::error::Error;

const PAGE: usize = 4096;
const CACHED_PAGES: usize = 128;

/// The first pages of one source and the next lie this many slots apart, so that sections which are read side by side
/// seldom evict each other's pages.
const SLOTS_BETWEEN_SOURCES: usize = 37;

/// Tells apart the sections that share one cache. No source has the default id, which marks an empty slot.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct SourceId(usize);

#[derive(Default)]
struct Page {
    source: SourceId,
    /// The position of the first byte in the section.
    start: usize,
    bytes: Vec<u8>,
}

/// One thread's cache, shared by all the sections that it reads.
pub struct Pages {
    /// A page can be in only one slot, where it replaces the page that was there.
    slots: RefCell<[Rc<Page>; CACHED_PAGES]>,
    last_source: Cell<SourceId>,
    /// gimli's errors cannot carry ours, so the last one waits here.
    failure: Cell<Option<Error>>,
}

impl Pages {
    pub fn new() -> Rc<Self> {
        let empty = Rc::new(Page::default());
        let slots = RefCell::new(std::array::from_fn(|_| empty.clone()));
        Rc::new(Self { slots, last_source: Cell::default(), failure: Cell::new(None) })
    }

    /// A reader of the whole section. An absent section reads as an empty one.
    pub fn reader(self: &Rc<Self>, section: Option<&Section>) -> Paged {
        let id = SourceId(self.last_source.get().0 + 1);
        self.last_source.set(id);
        let source = Source { id, section: section.cloned(), pages: self.clone() };
        Paged { source: Rc::new(source), page: Rc::default(), position: 0, end: section.map_or(0, Section::len) }
    }

    /// Why a read failed, if the file rather than its content was at fault.
    pub fn take_failure(&self) -> Option<Error> {
        self.failure.take()
    }
}

/// A section, and the cache through which it is read.
struct Source {
    id: SourceId,
    section: Option<Section>,
    pages: Rc<Pages>,
}

impl Source {
    /// The page that holds `position`.
    fn page(&self, position: usize) -> gimli::Result<Rc<Page>> {
        let number = position / PAGE;
        let start = number * PAGE;
        let mut slots = self.pages.slots.borrow_mut();
        let slot = &mut slots[(number + self.id.0 * SLOTS_BETWEEN_SOURCES) % CACHED_PAGES];
        if slot.source != self.id || slot.start != start {
            let section = self.section.as_ref().ok_or(gimli::Error::Io)?;
            match section.read(start, PAGE) {
                Ok(bytes) => *slot = Rc::new(Page { source: self.id, start, bytes }),
                Err(error) => {
                    self.pages.failure.set(Some(error));
                    return Err(gimli::Error::Io);
                }
            }
        }
        Ok(slot.clone())
    }
}

/// A reader of the bytes `position..end` of a section. It is cheap to clone, which gimli does all the time.
#[derive(Clone)]
pub struct Paged {
    source: Rc<Source>,
    /// The page that was read last. Most reads find their bytes here, without a look at the cache.
    page: Rc<Page>,
    position: usize,
    end: usize,
}

impl Paged {
    /// The NUL-terminated string at `offset`.
    pub fn string_at(&self, offset: usize) -> gimli::Result<Vec<u8>> {
        let mut reader = self.clone();
        reader.skip(offset)?;
        Ok(reader.read_null_terminated_slice()?.to_slice()?.into_owned())
    }

    /// The section, and the part of it that is left to read. With these, a caller can scan much of it at once.
    pub fn remaining(&self) -> Option<(&Section, std::ops::Range<usize>)> {
        Some((self.source.section.as_ref()?, self.position..self.end))
    }

    /// A position before the page wraps around to a huge number, so one comparison tells whether the page has it.
    #[inline(always)]
    fn position_in_page(&self) -> usize {
        self.position.wrapping_sub(self.page.start)
    }

    /// The next bytes, as far as one page has them.
    fn buffered(&mut self) -> gimli::Result<&[u8]> {
        self.require(1)?;
        if self.position_in_page() >= self.page.bytes.len() {
            self.page = self.source.page(self.position)?;
        }
        let bytes = &self.page.bytes[self.position - self.page.start..];
        Ok(&bytes[..bytes.len().min(self.len())])
    }

    #[cold]
    fn read_across_pages(&mut self, mut buffer: &mut [u8]) -> gimli::Result<()> {
        while !buffer.is_empty() {
            let bytes = self.buffered()?;
            let (filled, rest) = buffer.split_at_mut(bytes.len().min(buffer.len()));
            filled.copy_from_slice(&bytes[..filled.len()]);
            self.position += filled.len();
            buffer = rest;
        }
        Ok(())
    }

    /// Fails unless `len` bytes are left.
    #[inline]
    fn require(&self, len: usize) -> gimli::Result<()> {
        if len <= self.len() { Ok(()) } else { Err(gimli::Error::UnexpectedEof(self.offset_id())) }
    }
}

impl fmt::Debug for Paged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Paged({:#x}..{:#x})", self.position, self.end)
    }
}

impl Reader for Paged {
    type Endian = LittleEndian;
    type Offset = usize;

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    #[inline]
    fn len(&self) -> usize {
        self.end - self.position
    }

    fn empty(&mut self) {
        self.position = self.end;
    }

    fn truncate(&mut self, len: usize) -> gimli::Result<()> {
        self.require(len)?;
        self.end = self.position + len;
        Ok(())
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.position - base.position
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.position as u64)
    }

    fn lookup_offset_id(&self, _: ReaderOffsetId) -> Option<usize> {
        None
    }

    fn find(&self, byte: u8) -> gimli::Result<usize> {
        let mut rest = self.clone();
        loop {
            let bytes = rest.buffered()?;
            match memchr::memchr(byte, bytes) {
                Some(index) => return Ok(rest.position + index - self.position),
                None => rest.position += bytes.len(),
            }
        }
    }

    #[inline]
    fn skip(&mut self, len: usize) -> gimli::Result<()> {
        self.require(len)?;
        self.position += len;
        Ok(())
    }

    fn split(&mut self, len: usize) -> gimli::Result<Self> {
        let mut head = self.clone();
        head.truncate(len)?;
        self.position += len;
        Ok(head)
    }

    fn to_slice(&self) -> gimli::Result<Cow<'_, [u8]>> {
        let mut bytes = vec![0; self.len()];
        self.clone().read_slice(&mut bytes)?;
        Ok(Cow::Owned(bytes))
    }

    fn to_string(&self) -> gimli::Result<Cow<'_, str>> {
        String::from_utf8(self.to_slice()?.into_owned()).map(Cow::Owned).map_err(|_| gimli::Error::BadUtf8)
    }

    fn to_string_lossy(&self) -> gimli::Result<Cow<'_, str>> {
        Ok(Cow::Owned(String::from_utf8_lossy(&self.to_slice()?).into_owned()))
    }

    #[inline(always)]
    fn read_slice(&mut self, buffer: &mut [u8]) -> gimli::Result<()> {
        let start = self.position_in_page();
        match self.page.bytes.get(start..start.wrapping_add(buffer.len())) {
            Some(bytes) if buffer.len() <= self.end - self.position => {
                buffer.copy_from_slice(bytes);
                self.position += buffer.len();
                Ok(())
            }
            _ => self.read_across_pages(buffer),
        }
    }
}
