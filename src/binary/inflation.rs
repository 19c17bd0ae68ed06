//! DWARF needs random access, which a compressed stream cannot give. So a section is inflated, only as far as it is
//! read, into an unnamed temporary file.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::{Error, Result, temporary_file_error};
use crate::support::lock;

/// Bytes that are inflated at a time.
const STEP: usize = 120 << 10;

#[derive(Clone, Copy)]
pub enum Codec {
    Zlib,
    Zstd,
}

/// Inflating and writing have a lock each, so that two threads can share the work.
pub struct Inflation {
    len: usize,
    /// With how much it has given. After a failure, and at the end, the decoder is gone.
    decoder: Mutex<(Option<Box<dyn Read + Send>>, usize)>,
    unwritten: Mutex<VecDeque<Vec<u8>>>,
    writer: Mutex<()>,
    written: AtomicUsize,
}

impl Inflation {
    pub fn new(packed: impl Read + Send + 'static, codec: Codec, len: usize) -> Result<Self> {
        let packed = BufReader::with_capacity(STEP, packed);
        let decoder: Box<dyn Read + Send> = match codec {
            Codec::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
            Codec::Zstd => Box::new(zstd::Decoder::with_buffer(packed)?),
        };
        let decoder = Mutex::new((Some(decoder), 0));
        Ok(Self { len, decoder, unwritten: Mutex::default(), writer: Mutex::default(), written: AtomicUsize::new(0) })
    }

    /// Puts the bytes below `end` in `file`.
    pub fn write(&self, file: &File, end: usize) -> Result<()> {
        let missing = || Some(self.written.load(Ordering::Acquire)).filter(|&written| written < end.min(self.len));
        while missing().is_some() {
            let _turn = lock(&self.writer);
            let Some(written) = missing() else { break };
            let Some(bytes) = lock(&self.unwritten).pop_front() else {
                self.inflate(written + 1)?;
                continue;
            };
            if let Err(error) = file.write_all_at(&bytes, written as u64) {
                // Otherwise another thread would write the next bytes in their place.
                lock(&self.unwritten).push_front(bytes);
                return Err(temporary_file_error(error));
            }
            self.written.store(written + bytes.len(), Ordering::Release);
        }
        Ok(())
    }

    /// Inflates the bytes below `end`, and holds them until they are written.
    pub fn inflate(&self, end: usize) -> Result<()> {
        let damaged = |error: io::Error| Error::new(format_args!("a compressed section is damaged: {error}"));
        loop {
            let (slot, done) = &mut *lock(&self.decoder);
            if *done >= end.min(self.len) {
                return Ok(());
            }
            let mut bytes = vec![0; STEP.min(self.len - *done)];
            let mut decoder = slot.take().ok_or_else(|| damaged(io::ErrorKind::InvalidData.into()))?;
            decoder.read_exact(&mut bytes).map_err(damaged)?;
            *done += bytes.len();
            *slot = (*done < self.len).then_some(decoder);
            lock(&self.unwritten).push_back(bytes);
        }
    }
}
