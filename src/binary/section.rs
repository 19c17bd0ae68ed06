//! A section's bytes, read on demand and never held whole.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use memmap2::Mmap;

use crate::error::{Error, Result};
use crate::support::{lock, memory};

/// Bytes that a [`Scanner`] maps at a time.
const WINDOW: usize = 256 << 10;

/// Bytes that are inflated at a time.
const INFLATE_STEP: usize = 120 << 10;

#[derive(Clone, Copy)]
pub enum Codec {
    Zlib,
    Zstd,
}

/// A range of an open file. Clones share the file.
#[derive(Clone)]
pub struct Section {
    file: Arc<File>,
    offset: u64,
    len: usize,
    inflation: Option<Arc<Inflation>>,
}

/// DWARF needs random access, which a compressed stream cannot give. So a section is inflated, only as far as it is
/// read, into an unnamed temporary file.
struct Inflation {
    done: AtomicUsize,
    stream: Mutex<Option<Box<dyn Read + Send>>>,
}

impl Section {
    pub fn new(file: Arc<File>, offset: u64, len: usize) -> Self {
        Self { file, offset, len, inflation: None }
    }

    /// The section that this one's bytes inflate to.
    pub fn inflated(self, codec: Codec, len: usize) -> Result<Self> {
        let packed = BufReader::with_capacity(32 << 10, Stream { section: self, position: 0 });
        let stream: Box<dyn Read + Send> = match codec {
            Codec::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
            Codec::Zstd => Box::new(zstd::Decoder::with_buffer(packed)?),
        };
        let file = tempfile::tempfile().map_err(temporary_file_error)?;
        let inflation = Inflation { done: AtomicUsize::new(0), stream: Mutex::new(Some(stream)) };
        Ok(Self { file: Arc::new(file), offset: 0, len, inflation: Some(Arc::new(inflation)) })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Makes the bytes below `end` readable.
    pub fn prepare(&self, end: usize) -> Result<()> {
        let Some(inflation) = &self.inflation else { return Ok(()) };
        let missing = || inflation.done.load(Ordering::Acquire) < end.min(self.len);
        if !missing() {
            return Ok(());
        }
        let damaged = |error: io::Error| Error::new(format_args!("a compressed section is damaged: {error}"));
        let mut stream = lock(&inflation.stream);
        let mut buffer = vec![0; INFLATE_STEP];
        while missing() {
            let done = inflation.done.load(Ordering::Relaxed);
            let step = &mut buffer[..INFLATE_STEP.min(self.len - done)];
            // After a failure, and at the end, the stream is gone.
            let mut decoder = stream.take().ok_or_else(|| damaged(io::ErrorKind::InvalidData.into()))?;
            decoder.read_exact(step).map_err(damaged)?;
            (&*self.file).write_all(step).map_err(temporary_file_error)?;
            inflation.done.store(done + step.len(), Ordering::Release);
            *stream = (done + step.len() < self.len).then_some(decoder);
        }
        Ok(())
    }

    /// Copies up to `len` bytes; fewer at the section's end.
    pub fn read(&self, start: usize, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len.min(self.len.saturating_sub(start))];
        self.prepare(start.saturating_add(len))?;
        self.file.read_exact_at(&mut bytes, self.offset + start as u64)?;
        Ok(bytes)
    }

    pub fn scanner(&self) -> Scanner<'_> {
        self.scanner_to(self.len)
    }

    /// A scanner for the bytes below `end`.
    pub fn scanner_to(&self, end: usize) -> Scanner<'_> {
        Scanner { section: self, end: end.min(self.len), start: 0, window: None }
    }
}

pub fn temporary_file_error(error: io::Error) -> Error {
    Error::new(format_args!("cannot write a temporary file in {}: {error}", std::env::temp_dir().display()))
        .fix("set TMPDIR to a writable folder with free space")
}

/// Passes over a section through one small mapped window.
pub struct Scanner<'a> {
    section: &'a Section,
    end: usize,
    start: usize,
    window: Option<Mmap>,
}

impl Scanner<'_> {
    /// The bytes from `position` on: at least `wanted` of them, unless the section ends first.
    #[inline]
    pub fn ahead(&mut self, position: usize, wanted: usize) -> Result<&[u8]> {
        if position >= self.end {
            return Ok(&[]);
        }
        let mapped_end = self.start + self.window.as_ref().map_or(0, |window| window.len());
        if position < self.start || position.saturating_add(wanted).min(self.end) > mapped_end {
            self.slide(position, wanted)?;
        }
        Ok(self.window.as_ref().map_or(&[], |window| &window[position - self.start..]))
    }

    #[cold]
    fn slide(&mut self, position: usize, wanted: usize) -> Result<()> {
        let len = wanted.max(WINDOW).min(self.end - position);
        self.window = None;
        self.section.prepare(position + len)?;
        self.window = Some(memory::map_window(&self.section.file, self.section.offset + position as u64, len)?);
        self.start = position;
        Ok(())
    }
}

/// An uncompressed section as a stream.
struct Stream {
    section: Section,
    position: usize,
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = buffer.len().min(self.section.len - self.position);
        let read = self.section.file.read_at(&mut buffer[..len], self.section.offset + self.position as u64)?;
        self.position += read;
        Ok(read)
    }
}
