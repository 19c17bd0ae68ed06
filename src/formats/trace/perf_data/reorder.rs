//! Puts samples after the mappings that precede them in time.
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
use crate::formats::trace::pump::Block;
use crate::formats::trace::spaces::{Change, History, Spaces};

/// The samples of one block.
pub struct Part {
    pub block: Block,
    /// The position of each in the block, and its time.
    pub samples: Vec<(u32, u64)>,
    pub events: Arc<Events>,
    /// Where the block starts in the file; or, if it was inflated, where the compressed record does.
    pub position: u64,
    pub is_inflated: bool,
}

impl Part {
    pub fn position_of(&self, offset: u32) -> u64 {
        self.position + if self.is_inflated { 0 } else { u64::from(offset) }
    }

    fn times(&self) -> impl Iterator<Item = u64> {
        self.samples.iter().map(|&(_, time)| time)
    }
}

pub struct Chunk {
    pub part: Part,
    /// By time.
    pub history: Arc<History>,
}

#[derive(Default)]
pub struct Reorder {
    round: u64,
    /// Each with the round in which it ends.
    held: VecDeque<(u64, Part)>,
    held_bytes: usize,
    /// Changes that some sample may yet precede, each with its time and round.
    changes: Vec<(u64, u64, Change)>,
    pub ready: VecDeque<Chunk>,
}

impl Reorder {
    pub fn end_round(&mut self) {
        self.round += 1;
    }

    pub fn push_change(&mut self, time: u64, change: Change) {
        self.held_bytes += size_of::<(u64, u64, Change)>();
        self.changes.push((time, self.round, change));
    }

    /// Takes a part, and releases those that need wait no longer. `spaces` has had all changes that are not pending.
    pub fn push(&mut self, part: Part, spaces: &mut Spaces) {
        if !part.samples.is_empty() {
            self.held_bytes += part.block.bytes().len();
            self.held.push_back((self.round, part));
        }
        let is_settled = |round: u64| round + 2 <= self.round;
        let settled = self.held.partition_point(|&(round, _)| is_settled(round));
        if self.held_bytes > limits::REORDER_BYTES {
            self.release(self.held.len().div_ceil(2), u64::MAX, spaces);
        } else if settled != 0
            || self.changes.first().is_some_and(|&(_, round, _)| is_settled(round) && self.held.is_empty())
        {
            self.release(settled, self.round - 2, spaces);
        }
    }

    pub fn finish(&mut self, spaces: &mut Spaces) {
        self.release(self.held.len(), u64::MAX, spaces);
    }

    fn release(&mut self, count: usize, last_settled_round: u64, spaces: &mut Spaces) {
        let parts: Vec<Part> = self.held.drain(..count).map(|(_, part)| part).collect();
        let history = Arc::new(self.history(&parts, last_settled_round, spaces));
        self.held_bytes =
            self.held.iter().map(|(_, part)| part.block.bytes().len()).sum::<usize>() + size_of_val(&self.changes[..]);
        self.ready.extend(parts.into_iter().map(|part| Chunk { part, history: history.clone() }));
    }

    fn history(&mut self, parts: &[Part], last_settled_round: u64, spaces: &mut Spaces) -> History {
        if self.changes.is_empty() {
            return History { earlier: Vec::new(), last: spaces.clone() };
        }
        self.changes.sort_by_key(|&(time, ..)| time);
        let mut times: Vec<u64> = parts.iter().flat_map(Part::times).collect();
        times.sort_unstable();
        let oldest_held = self.held.iter().flat_map(|(_, part)| part.times()).min();

        // Changes that no later sample can precede are applied for good; the rest only to this history.
        let is_final = |&(time, round, _): &(u64, u64, Change)| {
            round <= last_settled_round && oldest_held.is_none_or(|oldest| time <= oldest)
        };
        let final_count = self.changes.iter().rposition(is_final).map_or(0, |last| last + 1);
        let (mut earlier, mut later_times) = (Vec::new(), &times[..]);
        let mut advance = |spaces: &mut Spaces, time: u64, change: &Change| {
            let before = later_times.partition_point(|&sample| sample < time);
            if before != 0 {
                earlier.push((time, spaces.clone()));
                later_times = &later_times[before..];
            }
            spaces.apply(change);
        };
        self.changes.drain(..final_count).for_each(|(time, _, change)| advance(spaces, time, &change));
        let mut last = spaces.clone();
        for (time, _, change) in
            self.changes.iter().take_while(|(time, ..)| times.last().is_some_and(|newest| time <= newest))
        {
            advance(&mut last, *time, change);
        }
        History { earlier, last }
    }
}
