//! Reads an input as numbered blocks, for many threads at once.
//!
//! It takes a file or a stream, and gives blocks whose buffers are used again, so that memory does not grow with the
//! input. A block has room at its front, where the unfinished record of the block before it fits without a large copy.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::input::Input;
use crate::base::lock;
use crate::io::compression;
use crate::io::input::Stream;

/// Room before a block for the unfinished record of the one before it.
const HEADROOM: usize = 8 << 10;

/// Buffers that are not in use.
#[derive(Clone, Default)]
pub struct Pool {
    free: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl Pool {
    /// A block of `len` bytes, which hold whatever its buffer held before.
    pub fn block(&self, len: usize) -> Block {
        let mut buffer = lock(&self.free).pop().unwrap_or_default();
        if buffer.len() < HEADROOM + len {
            buffer = vec![0; HEADROOM + len];
        }
        Block { buffer, range: HEADROOM..HEADROOM + len, pool: self.clone() }
    }
}

/// Bytes of the input, in a buffer that returns to its pool.
pub struct Block {
    buffer: Vec<u8>,
    /// The part of the buffer that is the block.
    range: Range<usize>,
    pool: Pool,
}

impl Block {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.range.clone()]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[self.range.clone()]
    }

    pub fn truncate(&mut self, len: usize) {
        self.range.end = self.range.start + len;
    }

    /// Moves the bytes of `carry` to the front.
    pub fn prepend(&mut self, carry: &mut Vec<u8>) {
        if let Some(start) = self.range.start.checked_sub(carry.len()) {
            self.buffer[start..self.range.start].copy_from_slice(carry);
            self.range.start = start;
        } else {
            self.buffer = [carry, self.bytes()].concat();
            self.range = 0..self.buffer.len();
        }
        carry.clear();
    }

    /// Moves the bytes from `len` on to `carry`.
    pub fn carry_over(&mut self, len: usize, carry: &mut Vec<u8>) {
        carry.extend_from_slice(&self.bytes()[len..]);
        self.truncate(len);
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let buffer = std::mem::take(&mut self.buffer);
        lock(&self.pool.free).push(buffer);
    }
}

/// Hands out the blocks of one input.
pub struct BlockReader {
    supply: Supply,
    next_number: AtomicU64,
    block_len: usize,
    pool: Pool,
}

enum Supply {
    File(File, Range<u64>),
    /// The stream is dropped once it has ended, because a terminal would wait for more.
    Stream(Mutex<Option<Stream>>),
}

pub struct NumberedBlock {
    /// Its place in the input, from 0.
    pub number: u64,
    pub block: Block,
    /// Present if no more bytes follow.
    pub end: Option<End>,
}

/// Why a block is the last.
pub enum End {
    Complete,
    /// A compressed stream stops early. What came before is good.
    Cut(io::Error),
    Failed(io::Error),
}

impl BlockReader {
    pub fn new(input: Input, block_len: usize) -> Self {
        let supply = match input {
            Input::File(file, range) => Supply::File(file, range),
            Input::Stream(stream) => Supply::Stream(Mutex::new(Some(stream))),
        };
        Self { supply, next_number: AtomicU64::new(0), block_len, pool: Pool::default() }
    }

    /// The input's length, if that is known.
    pub fn input_len(&self) -> Option<u64> {
        match &self.supply {
            Supply::File(_, range) => Some(range.end - range.start),
            Supply::Stream(_) => None,
        }
    }

    /// How many bytes of the input lie before a block.
    pub fn bytes_before(&self, number: u64) -> u64 {
        let bytes = number * self.block_len as u64;
        bytes.min(self.input_len().unwrap_or(u64::MAX))
    }

    /// Reads the next block. Past the end of the input, blocks are empty.
    pub fn read(&self) -> NumberedBlock {
        let block = self.pool.block(self.block_len);
        match &self.supply {
            Supply::File(file, range) => self.read_file(file, range, block),
            Supply::Stream(stream) => self.read_stream(stream, block),
        }
    }

    fn read_file(&self, file: &File, range: &Range<u64>, mut block: Block) -> NumberedBlock {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let start = range.start + number * self.block_len as u64;
        let len = range.end.saturating_sub(start).min(self.block_len as u64) as usize;
        block.truncate(len);
        let end = match file.read_exact_at(block.bytes_mut(), start) {
            Err(error) => Some(End::Failed(error)),
            Ok(()) if len < self.block_len => Some(End::Complete),
            Ok(()) => None,
        };
        NumberedBlock { number, block, end }
    }

    fn read_stream(&self, stream: &Mutex<Option<Stream>>, mut block: Block) -> NumberedBlock {
        let mut stream = lock(stream);
        // The number is taken under the lock, so that the numbers have the order of the bytes.
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let (len, end) = match stream.as_mut() {
            Some(stream) => fill(stream, block.bytes_mut()),
            None => (0, Some(End::Complete)),
        };
        if end.is_some() {
            *stream = None;
        }
        block.truncate(len);
        NumberedBlock { number, block, end }
    }
}

/// Returns how much it read. Unlike `read_exact`, it keeps what came before an error.
fn fill(stream: &mut Stream, buffer: &mut [u8]) -> (usize, Option<End>) {
    let mut len = 0;
    while len < buffer.len() {
        match stream.read(&mut buffer[len..]) {
            Ok(0) => return (len, Some(End::Complete)),
            Ok(read) => len += read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if compression::is_cut(&error) => return (len, Some(End::Cut(error))),
            Err(error) => return (len, Some(End::Failed(error))),
        }
    }
    (len, None)
}
