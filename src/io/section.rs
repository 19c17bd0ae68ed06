//! Takes a part of an open file, and gives its bytes on demand, inflated if they are compressed.
//!
//! A section can be larger than memory, so it is never held whole. [`Section::read`] copies a few bytes from anywhere,
//! and a [`Scanner`] passes over many in order.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use memmap2::Mmap;

use super::inflation::{Codec, Inflation};
use crate::base::error::{Result, temporary_file_error};
use crate::base::memory;

/// A [`Scanner`] maps this many bytes at a time.
const WINDOW: usize = 256 << 10;

/// A file that has named sections, whatever its format.
pub trait ObjectFile {
    fn path(&self) -> &Path;

    /// The sections of that name that have contents, in the file's order.
    fn sections_named(&self, name: &str) -> Result<Vec<Section>>;
}

/// Opens a file that another one refers to.
pub type OpenObjectFile = fn(&Path) -> Result<Box<dyn ObjectFile>>;

/// A part of an open file. Clones share the file.
#[derive(Clone)]
pub struct Section {
    file: Arc<File>,
    offset: u64,
    len: usize,
    /// For a compressed section, `file` is a temporary one, which this fills as far as it is read.
    inflation: Option<Arc<Inflation>>,
}

impl Section {
    pub fn new(file: Arc<File>, offset: u64, len: usize) -> Self {
        Self { file, offset, len, inflation: None }
    }

    /// The section that this one's bytes inflate to.
    pub fn inflated(self, codec: Codec, len: usize) -> Result<Self> {
        let inflation = Inflation::new(Stream { section: self, position: 0 }, codec, len)?;
        let file = tempfile::tempfile().map_err(temporary_file_error)?;
        Ok(Self { file: Arc::new(file), offset: 0, len, inflation: Some(Arc::new(inflation)) })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Calls `read`, which passes over the whole section. If that is compressed, another thread inflates it meanwhile.
    pub fn while_inflating<T: Send>(&self, read: impl FnOnce() -> T + Send) -> T {
        let Some(inflation) = &self.inflation else { return read() };
        let is_done = AtomicBool::new(false);
        let read_and_stop = || {
            let result = read();
            is_done.store(true, Ordering::Relaxed);
            result
        };
        // A failure to inflate is left for `read` to meet, which can say where it is.
        let (result, _inflated) = rayon::join(read_and_stop, || inflation.inflate_ahead(&self.file, &is_done));
        result
    }

    /// Checks that what was read of a compressed section was right. Nothing more can be read afterwards.
    pub fn verify(self) -> Result<()> {
        match &self.inflation {
            Some(inflation) => inflation.verify(),
            None => Ok(()),
        }
    }

    /// Makes the bytes below `end` readable.
    fn prepare(&self, end: usize) -> Result<()> {
        match &self.inflation {
            Some(inflation) => inflation.write_up_to(&self.file, end),
            None => Ok(()),
        }
    }

    /// Copies `len` bytes, or fewer at the section's end.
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
        Scanner { section: self, end: end.min(self.len), window_start: 0, window: None }
    }
}

/// Passes over a section through one small mapped window.
pub struct Scanner<'a> {
    section: &'a Section,
    end: usize,
    /// The position in the section of the window's first byte.
    window_start: usize,
    window: Option<Mmap>,
}

impl Scanner<'_> {
    /// The bytes from `position` on: at least `wanted` of them, unless the section ends first.
    #[inline]
    pub fn ahead(&mut self, position: usize, wanted: usize) -> Result<&[u8]> {
        if position >= self.end {
            return Ok(&[]);
        }
        let mapped_end = self.window_start + self.window.as_ref().map_or(0, |window| window.len());
        let wanted_end = position.saturating_add(wanted).min(self.end);
        if position < self.window_start || wanted_end > mapped_end {
            self.slide(position, wanted)?;
        }
        match &self.window {
            Some(window) => Ok(&window[position - self.window_start..]),
            None => Ok(&[]),
        }
    }

    #[cold]
    fn slide(&mut self, position: usize, wanted: usize) -> Result<()> {
        let len = wanted.max(WINDOW).min(self.end - position);
        // The old window goes first, so that only one is ever resident.
        self.window = None;
        self.section.prepare(position + len)?;
        self.window = Some(memory::map_window(&self.section.file, self.section.offset + position as u64, len)?);
        self.window_start = position;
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

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// Reads, in pieces and on `jobs` threads, a section that inflates to `bytes` and is said to be `len` long.
    fn read_while_inflating(bytes: &[u8], len: usize, jobs: usize) -> Result<Vec<u8>> {
        let packed = zstd::encode_all(bytes, 1)?;
        let mut file = tempfile::tempfile()?;
        file.write_all(&packed)?;
        let section = Section::new(Arc::new(file), 0, packed.len()).inflated(Codec::Zstd, len)?;
        let read = || (0..len).step_by(100_000).map(|start| section.read(start, 100_000)).collect::<Result<Vec<_>>>();
        let pool = rayon::ThreadPoolBuilder::new().num_threads(jobs).build().unwrap();
        Ok(pool.install(|| section.while_inflating(read))?.concat())
    }

    #[test]
    fn a_long_section_inflates_whole_or_names_its_damage() {
        let mut bytes = vec![0; 5_000_001];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        for jobs in [1, 2, 4] {
            assert!(read_while_inflating(&bytes, bytes.len(), jobs).unwrap() == bytes);
            let error = read_while_inflating(&bytes, bytes.len() + 1, jobs).unwrap_err();
            let error = format!("{error:?}");
            assert!(error.contains("a compressed section is damaged"), "{error}");
            assert!(error.contains("copy or build the file again"), "{error}");
        }
    }
}
