//! Moves an input through a splitter to all workers, in memory that does not depend on its length.
//!
//! It takes an input, a format's splitter and its parser, and gives back the workers that parsed the chunks. Each
//! worker reads a block, splits it, and parses what comes out, while the bytes are still in its cache. Only the
//! splitting is serial.
//!
//! A block whose turn has not come is left for whoever is there when it does. Workers that waited in line would each
//! have to be woken in turn, and with more threads than cores that line would never clear.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use super::blocks::{Block, BlockReader, End, NumberedBlock};
use super::input::Input;
use crate::base::error::{Error, Result};
use crate::base::watcher::Watcher;
use crate::base::{lock, unshare};
use crate::io::compression;

/// A worker yields this often for the next block to be split. That seldom takes longer, and sleeping would.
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
    /// What a worker can parse without knowing any other part of the input.
    type Chunk;
    /// What [`Self::scan`] finds out.
    type Scan: Send;

    /// Does the work on a block that needs no earlier block. Many threads do this at once.
    fn scan(bytes: &[u8]) -> Self::Scan;

    /// Takes the next block.
    fn push(&mut self, block: Block, scan: Self::Scan) -> Result<()>;

    /// No more blocks follow. `cut` is why, if the input should have gone on.
    fn finish(&mut self, cut: Option<io::Error>) -> Result<()>;

    /// Gives a chunk, if the blocks so far hold one more.
    fn pop(&mut self) -> Result<Option<Self::Chunk>>;
}

/// What only one worker at a time may touch.
struct Shared<S: Splitter> {
    splitter: S,
    /// The blocks that have been read and not split, by number.
    unsplit: BTreeMap<u64, Scanned<S::Scan>>,
    /// Whether workers sleep, because there are enough such blocks and none of them is next.
    has_sleepers: bool,
    /// Whether the splitter takes no more blocks.
    has_ended: bool,
    /// The first error of any worker. It stops them all.
    failure: Option<Error>,
}

struct Scanned<Scan> {
    block: Block,
    scan: Scan,
    end: Option<End>,
}

struct Pump<'a, S: Splitter> {
    reader: BlockReader,
    shared: Mutex<Shared<S>>,
    /// The number of the block that is split next. It changes only under the lock.
    next_to_split: AtomicU64,
    has_work: Condvar,
    watcher: &'a dyn Watcher,
}

/// Calls `parse` on every chunk, with one `W` per thread of the current pool.
pub fn run<S: Splitter, W: Send>(
    input: Input,
    Setup { block_len, watcher }: Setup,
    splitter: S,
    new_worker: impl Fn() -> W + Sync,
    parse: impl Fn(&mut W, S::Chunk) -> Result<()> + Sync,
) -> Result<(S, Vec<W>)> {
    let pump = Pump {
        reader: BlockReader::new(input, block_len),
        shared: Mutex::new(Shared {
            splitter,
            unsplit: BTreeMap::new(),
            has_sleepers: false,
            has_ended: false,
            failure: None,
        }),
        next_to_split: AtomicU64::new(0),
        has_work: Condvar::new(),
        watcher,
    };
    let workers = rayon::broadcast(|_| {
        let mut worker = new_worker();
        if let Err(error) = pump.work(|chunk| parse(&mut worker, chunk)) {
            lock(&pump.shared).failure.get_or_insert(error);
        }
        pump.has_work.notify_all();
        worker
    });
    watcher.trace_ended();
    let shared = unshare(pump.shared);
    match shared.failure {
        Some(error) => Err(error),
        None => Ok((shared.splitter, workers)),
    }
}

impl<S: Splitter> Pump<'_, S> {
    /// One worker's loop: it parses a chunk if there is one, and otherwise feeds the splitter another block.
    fn work(&self, mut parse: impl FnMut(S::Chunk) -> Result<()>) -> Result<()> {
        let mut shared = lock(&self.shared);
        while shared.failure.is_none() {
            if let Some(chunk) = shared.splitter.pop()? {
                drop(shared);
                parse(chunk)?;
                shared = lock(&self.shared);
            } else if shared.has_ended {
                break;
            } else if let Some(scanned) = shared.unsplit.remove(&self.next_to_split.load(Ordering::Relaxed)) {
                self.next_to_split.fetch_add(1, Ordering::Relaxed);
                shared.split(scanned)?;
                // Notifying is a system call even when nobody waits.
                if std::mem::take(&mut shared.has_sleepers) {
                    self.has_work.notify_all();
                }
            } else if shared.unsplit.len() >= rayon::current_num_threads() {
                shared = self.wait_for_next_block(shared);
            } else {
                drop(shared);
                self.watcher.check()?;
                let NumberedBlock { number, block, end } = self.reader.read();
                self.report_progress(number);
                let scan = S::scan(block.bytes());
                if let Some(previous) = number.checked_sub(1) {
                    self.yield_while_next(previous);
                }
                shared = lock(&self.shared);
                shared.unsplit.insert(number, Scanned { block, scan, end });
            }
        }
        Ok(())
    }

    fn report_progress(&self, number: u64) {
        if number.is_multiple_of(BLOCKS_PER_REPORT) {
            self.watcher.trace_advanced(self.reader.bytes_before(number), self.reader.input_len());
        }
    }

    /// It may return before the block is there.
    fn wait_for_next_block<'a>(&'a self, shared: MutexGuard<'a, Shared<S>>) -> MutexGuard<'a, Shared<S>> {
        let missing = self.next_to_split.load(Ordering::Relaxed);
        drop(shared);
        self.yield_while_next(missing);

        let mut shared = lock(&self.shared);
        let is_over = shared.has_ended || shared.failure.is_some();
        let has_come = self.next_to_split.load(Ordering::Relaxed) != missing || shared.unsplit.contains_key(&missing);
        if is_over || has_come {
            return shared;
        }
        shared.has_sleepers = true;
        self.has_work.wait(shared).unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the worker that has this block a little time to split it.
    fn yield_while_next(&self, number: u64) {
        for _ in 0..YIELDS {
            if self.next_to_split.load(Ordering::Relaxed) != number {
                break;
            }
            std::thread::yield_now();
        }
    }
}

impl<S: Splitter> Shared<S> {
    fn split(&mut self, Scanned { block, scan, end }: Scanned<S::Scan>) -> Result<()> {
        let is_last = end.is_some();
        let result = match end {
            None => self.splitter.push(block, scan),
            Some(End::Complete) => self.split_last(block, scan, None),
            Some(End::Cut(error)) => self.split_last(block, scan, Some(error)),
            Some(End::Failed(error)) => Err(compression::damage_error(&error)),
        };
        self.has_ended = is_last || result.is_err();
        result
    }

    fn split_last(&mut self, block: Block, scan: S::Scan, cut: Option<io::Error>) -> Result<()> {
        self.splitter.push(block, scan)?;
        self.splitter.finish(cut)
    }
}
