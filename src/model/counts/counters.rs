//! The counters that samples are folded into.
//!
//! A worker counts in a small cache of its own. What falls out of it goes to one of many shared shards, each a sorted,
//! delta-encoded list at about seven bytes a counter. So memory follows the distinct counters, not the workers.

use std::cmp::Ordering;
use std::sync::Mutex;

use rayon::prelude::*;

use super::packed::PackedCounters;
use super::stacks::StackId;
use crate::base::address::CodeAddress;
use crate::base::{add, lock, sort_and_sum, unshare};

/// A straight run of code and the branch that ends it. Counting them together halves the number of counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Step {
    /// The last instruction of the run, which is the branch's source.
    pub source: CodeAddress,
    /// External if the branch leaves the binary, or if there is only a run.
    pub target: CodeAddress,
    /// External if there is only a branch.
    pub start: CodeAddress,
}

impl Step {
    /// The first and last instruction of the run.
    #[inline]
    pub fn range(self) -> Option<(CodeAddress, CodeAddress)> {
        (!self.start.is_external()).then_some((self.start, self.source))
    }

    /// The source, which may be external, and the target.
    #[inline]
    pub fn branch(self) -> Option<(CodeAddress, CodeAddress)> {
        (!self.target.is_external()).then_some((self.source, self.target))
    }
}

/// A step under a stack. It is two words, so that comparing and sorting are quick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Key(u64, u64);

impl Ord for Key {
    /// As one number, which needs no branch.
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let wide = |key: &Self| u128::from(key.0) << 64 | u128::from(key.1);
        wide(self).cmp(&wide(other))
    }
}

impl PartialOrd for Key {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Key {
    #[inline]
    pub fn new(stack: StackId, step: Step) -> Self {
        Self::at(u64::from(stack.0) << 32 | u64::from(step.source.0), step.target, step.start)
    }

    #[inline]
    pub(super) fn at(place: u64, target: CodeAddress, start: CodeAddress) -> Self {
        Self(place, u64::from(target.0) << 32 | u64::from(start.0))
    }

    /// The stack in the high half, and the source in the low.
    #[inline]
    pub(super) fn place(self) -> u64 {
        self.0
    }

    #[inline]
    pub fn stack(self) -> StackId {
        StackId((self.0 >> 32) as u32)
    }

    #[inline]
    pub fn step(self) -> Step {
        let [source, target, start] = [self.0, self.1 >> 32, self.1].map(|bits| CodeAddress(bits as u32));
        Step { source, target, start }
    }

    #[inline]
    fn hash(self) -> u64 {
        (self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ self.1.wrapping_mul(0xc2b2_ae3d_27d4_eb4f))
            .rotate_left(CACHE_BITS)
    }

    /// Stacks that were made together stay together, so that the differences between their ids are small.
    #[inline]
    fn shard(self) -> usize {
        let spread = if self.stack().is_root() { self.step().source.0 >> 6 } else { self.stack().0 >> 8 };
        spread as usize % SHARDS
    }
}

pub type Counter = (Key, u64);

const SHARDS: usize = 128;
const CACHE_BITS: u32 = 14;
/// A worker hands over this many evicted counters at a time.
const BATCH: usize = 2048;
/// A shard holds at least this many counters unpacked before it merges them in.
const MIN_PENDING: usize = 256;

#[derive(Default)]
struct Shard {
    packed: PackedCounters,
    pending: Vec<Counter>,
}

impl Shard {
    #[inline]
    fn push(&mut self, counter: Counter) {
        if self.pending.len() == self.pending.capacity() {
            self.compact();
            // As much as is packed keeps both the memory and the cost of merging in proportion.
            self.pending.reserve_exact(MIN_PENDING.max(self.packed.bytes() / size_of::<Counter>()));
        }
        self.pending.push(counter);
    }

    fn compact(&mut self) {
        sort_and_sum(&mut self.pending);
        self.packed.merge(&self.pending);
        self.pending.clear();
    }
}

pub struct Counters(Vec<Mutex<Shard>>);

impl Default for Counters {
    fn default() -> Self {
        Self((0..SHARDS).map(|_| Mutex::default()).collect())
    }
}

impl Counters {
    pub fn add(&self, counter: Counter) {
        lock(&self.0[counter.0.shard()]).push(counter);
    }

    /// Moves all of `other` here.
    pub fn absorb(&self, other: &Self) {
        self.0.par_iter().zip(&other.0).for_each(|(ours, theirs)| {
            let (mut ours, theirs) = (lock(ours), std::mem::take(&mut *lock(theirs)));
            if ours.pending.is_empty() && ours.packed.bytes() == 0 {
                *ours = theirs;
            } else {
                theirs.packed.iter().chain(theirs.pending).for_each(|counter| ours.push(counter));
            }
        });
    }

    pub fn finish(self) -> Vec<PackedCounters> {
        let shards = self.0.into_par_iter().map(unshare).map(|mut shard| {
            shard.compact();
            shard.packed
        });
        shards.collect()
    }

    /// Takes each shard's lock once for all its counters in `batch`.
    fn add_batch(&self, batch: &mut Vec<Counter>) {
        let (mut first, mut next) = ([u16::MAX; SHARDS], [u16::MAX; BATCH]);
        for (index, (key, _)) in batch.iter().enumerate() {
            next[index] = std::mem::replace(&mut first[key.shard()], index as u16);
        }
        for (shard, mut index) in self.0.iter().zip(first).filter(|&(_, first)| first != u16::MAX) {
            let mut shard = lock(shard);
            while let Some(&counter) = batch.get(usize::from(index)) {
                shard.push(counter);
                index = next[usize::from(index)];
            }
        }
        batch.clear();
    }
}

/// One worker's recent counters, in sets of two with the one used last in front.
pub struct CounterCache {
    sets: Box<[[Counter; 2]; 1 << (CACHE_BITS - 1)]>,
    evicted: Vec<Counter>,
}

/// No counter has this key: nothing is counted that has neither a run nor a branch.
const VACANT: Key = Key(u64::MAX, u64::MAX);

impl CounterCache {
    pub fn new() -> Self {
        let sets = vec![[(VACANT, 0); 2]; 1 << (CACHE_BITS - 1)].try_into().expect("the lengths are the same");
        Self { sets, evicted: Vec::with_capacity(BATCH) }
    }

    /// Adds to a counter only if it is in the cache.
    #[inline]
    pub fn add_if_present(&mut self, key: Key, count: u64) -> bool {
        let set = self.set(key);
        if set[0].0 != key {
            if set[1].0 != key {
                return false;
            }
            set.swap(0, 1);
        }
        add(&mut set[0].1, count);
        true
    }

    /// Counts a step, unless it has neither a run nor a branch. It stays in the cache only if `is_cached`.
    #[inline]
    pub fn add(&mut self, stack: StackId, step: Step, count: u64, is_cached: bool, counters: &Counters) {
        let key = Key::new(stack, step);
        if step.range().is_none() && step.branch().is_none() || self.add_if_present(key, count) {
            return;
        }
        let mut evicted = (key, count);
        if is_cached {
            let set = self.set(key);
            (evicted, *set) = (set[1], [evicted, set[0]]);
        }
        self.evict(evicted, counters);
    }

    pub fn flush(mut self, counters: &Counters) {
        for index in 0..self.sets.len() {
            self.sets[index].into_iter().for_each(|counter| self.evict(counter, counters));
        }
        counters.add_batch(&mut self.evicted);
    }

    #[inline]
    fn set(&mut self, key: Key) -> &mut [Counter; 2] {
        &mut self.sets[key.hash() as usize % self.sets.len()]
    }

    #[inline]
    fn evict(&mut self, counter: Counter, counters: &Counters) {
        if counter.0 != VACANT {
            self.evicted.push(counter);
            if self.evicted.len() == BATCH {
                counters.add_batch(&mut self.evicted);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::model::counts::packed;

    #[test]
    fn counters_equal_a_plain_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let (counters, mut cache, mut expected) = (Counters::default(), CounterCache::new(), BTreeMap::new());
        for _ in 0..200_000 {
            let [source, target, start] =
                [(); 3].map(|()| CodeAddress([0, 1, 77, 4000, 1 << 31, u32::MAX][random.usize(..6)]));
            let key = Key::new(StackId(random.u32(..600) << (random.u32(..3) * 10)), Step { source, target, start });
            let count = random.u64(..) >> random.u32(..64);
            if !start.is_external() || !target.is_external() {
                add(expected.entry(key).or_default(), count);
            }
            cache.add(key.stack(), key.step(), count, random.bool(), &counters);
        }
        cache.flush(&counters);
        let (shards, expected) = (counters.finish(), Vec::from_iter(expected));
        let mut found: Vec<Counter> = shards.iter().flat_map(PackedCounters::iter).collect();
        found.sort_unstable();
        assert_eq!(found, expected);

        let of_stack = |(stack, bytes)| packed::steps(bytes).map(move |(step, count)| (Key::new(stack, step), count));
        let mut found: Vec<Counter> = shards.iter().flat_map(PackedCounters::by_stack).flat_map(of_stack).collect();
        found.sort_unstable();
        assert_eq!(found, expected);
    }
}
