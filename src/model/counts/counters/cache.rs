//! One worker's most recent counters.
//!
//! Most steps come again soon, and counting them here takes no lock. Evicted counters go to the shared [`Counters`] a
//! batch at a time.

use super::{BATCH, Counter, Counters, Key, Step};
use crate::base::add;
use crate::model::counts::stacks::StackId;

/// A full cache holds 2 to this power of counters.
const CACHE_BITS: u32 = 14;

/// How large a worker's caches for one binary are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CacheSize {
    Full,
    /// For a binary that is seldom sampled.
    Small,
}

impl CacheSize {
    /// The number of slots as a power of two, for a cache that has `full_bits` at its full size.
    pub fn bits(self, full_bits: u32) -> u32 {
        match self {
            Self::Full => full_bits,
            Self::Small => full_bits / 2,
        }
    }
}

/// The two counters that share a hash. The one that was used last is in front.
type Set = [Slot; 2];

#[derive(Clone, Copy, Debug)]
struct Slot {
    key: Key,
    count: u64,
}

/// A two-way set-associative cache.
pub struct CounterCache {
    /// Their number is a power of two.
    sets: Box<[Set]>,
    /// The counters that wait for their batch to be full.
    evicted: Vec<Counter>,
}

impl CounterCache {
    pub fn new(size: CacheSize) -> Self {
        let vacant = Slot { key: Key::VACANT, count: 0 };
        let slots = 1 << size.bits(CACHE_BITS);
        Self { sets: vec![[vacant; 2]; slots / 2].into(), evicted: Vec::with_capacity(BATCH.min(slots)) }
    }

    /// Adds to a counter only if it is in the cache, and returns whether it is.
    #[inline]
    pub fn add_if_present(&mut self, key: Key, count: u64) -> bool {
        let set = self.set(key);
        if set[0].key != key {
            if set[1].key != key {
                return false;
            }
            set.swap(0, 1);
        }
        add(&mut set[0].count, count);
        true
    }

    /// Counts a step, unless it has neither a range nor a branch. It enters the cache only if `is_cached`.
    #[inline]
    pub fn add(&mut self, stack: StackId, step: Step, count: u64, is_cached: bool, counters: &Counters) {
        if step.range().is_none() && step.branch().is_none() {
            return;
        }
        let key = Key::new(stack, step);
        if self.add_if_present(key, count) {
            return;
        }
        let new = Slot { key, count };
        if is_cached {
            let set = self.set(key);
            let [newer, older] = *set;
            *set = [new, newer];
            self.evict(older, counters);
        } else {
            self.evict(new, counters);
        }
    }

    /// Moves all that it holds to `counters`.
    pub fn flush(mut self, counters: &Counters) {
        for index in 0..self.sets.len() {
            for slot in self.sets[index] {
                self.evict(slot, counters);
            }
        }
        counters.add_batch(&mut self.evicted);
    }

    #[inline]
    fn set(&mut self, key: Key) -> &mut Set {
        // The rotation brings the hash's high bits, which are the good ones, to the bottom.
        let index = key.hash().rotate_left(CACHE_BITS) as usize & (self.sets.len() - 1);
        &mut self.sets[index]
    }

    #[inline]
    fn evict(&mut self, slot: Slot, counters: &Counters) {
        if slot.key == Key::VACANT {
            return;
        }
        self.evicted.push((slot.key, slot.count));
        if self.evicted.len() == BATCH.min(2 * self.sets.len()) {
            counters.add_batch(&mut self.evicted);
        }
    }
}
