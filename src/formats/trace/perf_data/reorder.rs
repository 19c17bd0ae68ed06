//! Puts samples after the mappings that precede them in time.
//!
//! It takes blocks of samples and changes to the address spaces in the order of the file, and gives each block with
//! the address spaces of its samples' times.
//!
//! perf empties one CPU's buffer after another, and marks the end of each *round* over all of them. So a record can
//! be older than those of its own round and of the one before, but not than any earlier one:
//!
//! ```text
//!            round 1    round 2    round 3
//!   CPU 0    1 2        5 6        10 11        The sample at 4 may need the mapping at 3, which is a round later.
//!   CPU 1    4          3 7 8      9
//! ```
//!
//! Samples are never sorted, as their order does not matter. Their blocks wait until a further round has ended.

use std::collections::VecDeque;
use std::sync::Arc;

use super::attr::Events;
use crate::base::limits;
use crate::formats::trace::blocks::Block;
use crate::formats::trace::processes::{Change, History, Spaces};

/// A record can be overtaken until this many rounds have ended: its own, and the next.
const ROUNDS_TO_WAIT: u64 = 2;

/// As the last complete round, this stops all waiting.
const ALL_ROUNDS: u64 = u64::MAX;

/// Where the bytes of a block came from, for messages about them.
#[derive(Clone, Copy)]
pub enum BlockSource {
    /// They are in the file from this position on.
    File(u64),
    /// They were inflated, starting from the compressed record at this position.
    Inflated(u64),
}

impl BlockSource {
    /// The position in the file that is nearest to a byte of the block.
    #[inline]
    pub fn position_of(self, offset: usize) -> u64 {
        match self {
            Self::File(start) => start + offset as u64,
            Self::Inflated(record) => record,
        }
    }

    #[inline]
    pub fn is_file(self) -> bool {
        matches!(self, Self::File(_))
    }
}

/// A block of whole records, and where its samples are.
pub struct SampleBlock {
    pub block: Block,
    pub source: BlockSource,
    pub entries: Vec<SampleEntry>,
    pub events: Arc<Events>,
}

#[derive(Clone, Copy)]
pub struct SampleEntry {
    /// Where the sample's record starts in its block.
    pub offset: u32,
    pub time: u64,
}

impl SampleBlock {
    fn times(&self) -> impl Iterator<Item = u64> {
        self.entries.iter().map(|entry| entry.time)
    }

    fn byte_len(&self) -> usize {
        self.block.bytes().len()
    }
}

/// All that a worker needs to parse a block's samples.
pub struct Chunk {
    pub samples: SampleBlock,
    /// Its moments are times.
    pub history: Arc<History>,
}

struct HeldBlock {
    /// The round in which the block ends.
    round: u64,
    samples: SampleBlock,
}

/// A change that some sample may yet precede.
struct PendingChange {
    time: u64,
    round: u64,
    change: Change,
}

/// Holds blocks back until no mapping that they need can still come.
///
/// The `spaces` that its methods take have had every change that is no longer pending.
#[derive(Default)]
pub struct Reorder {
    /// How many rounds have ended, which is the number of the current one.
    round: u64,
    held: VecDeque<HeldBlock>,
    pending: Vec<PendingChange>,
    /// The memory that `held` and `pending` take.
    held_bytes: usize,
    pub ready: VecDeque<Chunk>,
}

impl Reorder {
    pub fn end_round(&mut self) {
        self.round += 1;
    }

    pub fn push_change(&mut self, time: u64, change: Change) {
        self.held_bytes += size_of::<PendingChange>();
        self.pending.push(PendingChange { time, round: self.round, change });
    }

    /// Takes a block, and releases those that need wait no longer.
    pub fn push(&mut self, samples: SampleBlock, spaces: &mut Spaces) {
        if !samples.entries.is_empty() {
            self.held_bytes += samples.byte_len();
            self.held.push_back(HeldBlock { round: self.round, samples });
        }
        if self.held_bytes > limits::REORDER_BYTES {
            // Some recordings mark no rounds. Memory stays bounded, and the older half is the safest to let go.
            self.release(self.held.len().div_ceil(2), ALL_ROUNDS, spaces);
            return;
        }
        // A round is complete when no record that is older than one of its own can still come.
        let Some(last_complete_round) = self.round.checked_sub(ROUNDS_TO_WAIT) else { return };
        let complete_blocks = self.held.partition_point(|held| held.round <= last_complete_round);
        let has_complete_change = self.pending.first().is_some_and(|change| change.round <= last_complete_round);
        if complete_blocks != 0 || (has_complete_change && self.held.is_empty()) {
            self.release(complete_blocks, last_complete_round, spaces);
        }
    }

    /// Releases every block, because no more records follow.
    pub fn finish(&mut self, spaces: &mut Spaces) {
        self.release(self.held.len(), ALL_ROUNDS, spaces);
    }

    /// Makes chunks of the oldest `count` blocks, which share one history.
    fn release(&mut self, count: usize, last_complete_round: u64, spaces: &mut Spaces) {
        let released: Vec<SampleBlock> = self.held.drain(..count).map(|held| held.samples).collect();
        let history = Arc::new(self.history(&released, last_complete_round, spaces));
        let block_bytes: usize = self.held.iter().map(|held| held.samples.byte_len()).sum();
        self.held_bytes = block_bytes + size_of_val(self.pending.as_slice());
        for samples in released {
            self.ready.push_back(Chunk { samples, history: history.clone() });
        }
    }

    /// The address spaces at the time of each released sample.
    fn history(&mut self, released: &[SampleBlock], last_complete_round: u64, spaces: &mut Spaces) -> History {
        if self.pending.is_empty() {
            return History { earlier: Vec::new(), last: spaces.clone() };
        }
        self.pending.sort_by_key(|pending| pending.time);
        let mut times: Vec<u64> = released.iter().flat_map(SampleBlock::times).collect();
        times.sort_unstable();
        let mut snapshots = Snapshots { taken: Vec::new(), later_times: &times };

        // Changes that no later sample can precede are applied for good.
        let final_count = self.count_final_changes(last_complete_round);
        for pending in self.pending.drain(..final_count) {
            snapshots.take_before(pending.time, spaces);
            spaces.apply(&pending.change);
        }

        // The others stay pending. Those that the released samples need are applied to a copy.
        let mut last = spaces.clone();
        if let Some(&newest_sample) = times.last() {
            for pending in self.pending.iter().take_while(|pending| pending.time <= newest_sample) {
                snapshots.take_before(pending.time, &last);
                last.apply(&pending.change);
            }
        }
        History { earlier: snapshots.taken, last }
    }

    /// How many of the pending changes, which are sorted by time, precede every sample that is held or still unread.
    fn count_final_changes(&self, last_complete_round: u64) -> usize {
        let oldest_held = self.held.iter().flat_map(|held| held.samples.times()).min();
        let is_final = |pending: &PendingChange| {
            pending.round <= last_complete_round && oldest_held.is_none_or(|oldest| pending.time <= oldest)
        };
        // A change that is older than a final one is final too, whatever its round.
        self.pending.iter().rposition(is_final).map_or(0, |last| last + 1)
    }
}

/// The states of the address spaces that some sample needs. A burst of changes between two samples costs only one.
struct Snapshots<'a> {
    /// As in [`History::earlier`].
    taken: Vec<(u64, Spaces)>,
    /// The sorted times of the samples that have no snapshot yet.
    later_times: &'a [u64],
}

impl Snapshots<'_> {
    /// Keeps `spaces`, which are about to change at `time`, if a sample was taken since the last snapshot.
    fn take_before(&mut self, time: u64, spaces: &Spaces) {
        let samples_before = self.later_times.partition_point(|&sample| sample < time);
        if samples_before != 0 {
            self.taken.push((time, spaces.clone()));
            self.later_times = &self.later_times[samples_before..];
        }
    }
}
