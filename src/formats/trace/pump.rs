//! Moves an input through a splitter to all workers, in memory that does not depend on its length.
//!
//! Each worker reads a block, waits until the blocks before it have been split, and parses what comes out, while the
//! bytes are still in its cache. Only the splitting is serial.

use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use super::input::Input;
use crate::base::error::{Error, Result};
use crate::base::watcher::Watcher;
use crate::base::{lock, unshare};
use crate::io::compression;
use crate::io::input::Stream;

/// Room before a block for the unfinished record of the one before it.
const HEADROOM: usize = 8 << 10;

/// A turn seldom takes longer to come than this many yields, and sleeping and waking take longer than that.
const YIELDS: usize = 100;

/// The watcher hears of one block in this many.
const BLOCKS_PER_REPORT: u64 = 64;

#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub block_len: usize,
    pub watcher: &'a dyn Watcher,
}

/// Cuts the input into chunks of whole records. It is given the blocks in order.
pub trait Splitter: Send {
    type Chunk;
    type Scan;

    /// Does what work it can on a block ahead of its turn.
    fn scan(bytes: &[u8]) -> Self::Scan;

    fn push(&mut self, block: Block, scan: Self::Scan) -> Result<()>;

    /// No more blocks follow. `cut` is why, if the input should have gone on.
    fn finish(&mut self, cut: Option<io::Error>) -> Result<()>;

    fn pop(&mut self) -> Result<Option<Self::Chunk>>;
}

/// Buffers that are not in use.
#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<Vec<Vec<u8>>>>);

impl Pool {
    pub fn block(&self, len: usize) -> Block {
        let mut buffer = lock(&self.0).pop().unwrap_or_default();
        if buffer.len() < HEADROOM + len {
            buffer = vec![0; HEADROOM + len];
        }
        Block { buffer, range: HEADROOM..HEADROOM + len, pool: self.clone() }
    }
}

/// Bytes of the input, in a buffer that returns to its pool.
pub struct Block {
    buffer: Vec<u8>,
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
        lock(&self.pool.0).push(std::mem::take(&mut self.buffer));
    }
}

/// Hands out numbered blocks.
struct Reader {
    input: Supply,
    next_number: AtomicU64,
    block_len: usize,
    pool: Pool,
}

enum Supply {
    File(std::fs::File, Range<u64>),
    /// Gone once it has ended: a terminal would wait for more.
    Stream(Mutex<Option<Stream>>),
}

/// Why a block is the last.
enum End {
    Complete,
    Cut(io::Error),
    Failed(io::Error),
}

impl Reader {
    fn read(&self) -> (u64, Block, Option<End>) {
        let mut block = self.pool.block(self.block_len);
        match &self.input {
            Supply::File(file, range) => {
                let number = self.next_number.fetch_add(1, Ordering::Relaxed);
                let start = range.start + number * self.block_len as u64;
                let len = range.end.saturating_sub(start).min(self.block_len as u64) as usize;
                block.truncate(len);
                let failure = file.read_exact_at(block.bytes_mut(), start).err().map(End::Failed);
                (number, block, failure.or((len < self.block_len).then_some(End::Complete)))
            }
            Supply::Stream(stream) => {
                let mut stream = lock(stream);
                let (len, end) =
                    stream.as_mut().map_or((0, Some(End::Complete)), |stream| fill(stream, block.bytes_mut()));
                stream.take_if(|_| end.is_some());
                block.truncate(len);
                (self.next_number.fetch_add(1, Ordering::Relaxed), block, end)
            }
        }
    }
}

/// Unlike `read_exact`, keeps what came before an error.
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

struct Shared<S> {
    splitter: S,
    waiting: usize,
    has_ended: bool,
    failure: Option<Error>,
}

struct Pump<'a, S> {
    reader: Reader,
    shared: Mutex<Shared<S>>,
    /// The number of the block that is split next. It changes only under the lock.
    turn: AtomicU64,
    turn_changed: Condvar,
    watcher: &'a dyn Watcher,
    /// The input's length, if that is known.
    len: Option<u64>,
}

/// Runs `parse` on every chunk, with one `W` per thread of the current pool.
pub fn run<S: Splitter, W: Send>(
    input: Input,
    Setup { block_len, watcher }: Setup,
    splitter: S,
    new_worker: impl Fn() -> W + Sync,
    parse: impl Fn(&mut W, S::Chunk) -> Result<()> + Sync,
) -> Result<(S, Vec<W>)> {
    let (input, len) = match input {
        Input::File(file, range) => (Supply::File(file, range.clone()), Some(range.end - range.start)),
        Input::Stream(stream) => (Supply::Stream(Mutex::new(Some(stream))), None),
    };
    let pump = Pump {
        reader: Reader { input, next_number: AtomicU64::new(0), block_len, pool: Pool::default() },
        shared: Mutex::new(Shared { splitter, waiting: 0, has_ended: false, failure: None }),
        turn: AtomicU64::new(0),
        turn_changed: Condvar::new(),
        watcher,
        len,
    };
    let workers = rayon::broadcast(|_| {
        let mut worker = new_worker();
        if let Err(error) = pump.work(|chunk| parse(&mut worker, chunk)) {
            lock(&pump.shared).failure.get_or_insert(error);
        }
        worker
    });
    watcher.trace_ended();
    let shared = unshare(pump.shared);
    shared.failure.map_or(Ok((shared.splitter, workers)), Err)
}

impl<S: Splitter> Pump<'_, S> {
    fn work(&self, mut parse: impl FnMut(S::Chunk) -> Result<()>) -> Result<()> {
        let mut shared = lock(&self.shared);
        while shared.failure.is_none() {
            if let Some(chunk) = shared.splitter.pop()? {
                drop(shared);
                parse(chunk)?;
                shared = lock(&self.shared);
                continue;
            }
            if shared.has_ended {
                break;
            }
            drop(shared);
            self.watcher.check()?;
            let (number, block, end) = self.reader.read();
            if number % BLOCKS_PER_REPORT == 0 {
                let read = number * self.reader.block_len as u64;
                self.watcher.trace_advanced(self.len.map_or(read, |len| read.min(len)), self.len);
            }

            let scan = S::scan(block.bytes());

            let is_early = || self.turn.load(Ordering::Relaxed) != number;
            (0..YIELDS).take_while(|_| is_early()).for_each(|_| std::thread::yield_now());
            shared = lock(&self.shared);
            shared.waiting += 1;
            shared = self.turn_changed.wait_while(shared, |_| is_early()).unwrap_or_else(PoisonError::into_inner);
            shared.waiting -= 1;
            self.turn.store(number + 1, Ordering::Relaxed);
            if shared.waiting != 0 {
                self.turn_changed.notify_all();
            }
            if !shared.has_ended {
                // A splitter that has failed is given nothing more.
                shared.has_ended = true;
                shared.has_ended = split(&mut shared.splitter, block, scan, end)?;
            }
        }
        Ok(())
    }
}

/// Returns whether the block was the last.
fn split<S: Splitter>(splitter: &mut S, block: Block, scan: S::Scan, end: Option<End>) -> Result<bool> {
    let cut = match end {
        None => return splitter.push(block, scan).map(|()| false),
        Some(End::Failed(error)) => return Err(compression::damage_error(&error)),
        Some(End::Cut(error)) => Some(error),
        Some(End::Complete) => None,
    };
    splitter.push(block, scan)?;
    splitter.finish(cut).map(|()| true)
}
