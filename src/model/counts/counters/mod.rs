//! The counters that samples are added to while a trace is read.
//!
//! A worker counts in a small [`CounterCache`] of its own. What falls out of it goes to the shared [`Counters`], whose
//! partitions each have a lock and a sorted, delta-encoded list at about seven bytes a counter. So memory follows the
//! number of distinct counters, not that of the workers.

mod cache;
mod key;

use std::sync::Mutex;

pub use cache::{CacheSize, CounterCache};
pub(super) use key::KeyPrefix;
pub use key::{Key, Step};
use rayon::prelude::*;

use super::packed::PackedCounters;
use crate::base::{lock, sort_and_sum, unshare};

/// A key and its count.
pub type Counter = (Key, u64);

const PARTITIONS: usize = 128;

/// A worker hands over this many evicted counters at a time.
const BATCH: usize = 2048;

/// A partition holds at least this many counters unpacked before it merges them in. It gets there by doubling, since
/// a run can have thousands of binaries with few counters each.
const MIN_PENDING: usize = 256;

/// The counters of all workers.
pub struct Counters {
    partitions: Vec<Mutex<Partition>>,
}

impl Default for Counters {
    fn default() -> Self {
        Self { partitions: (0..PARTITIONS).map(|_| Mutex::default()).collect() }
    }
}

impl Counters {
    pub fn add(&self, (key, count): Counter) {
        lock(&self.partitions[partition_of(key)]).push((key, count));
    }

    /// Moves all of `other` here.
    pub fn absorb(&self, other: &Self) {
        self.partitions.par_iter().zip(&other.partitions).for_each(|(ours, theirs)| {
            let mut ours = lock(ours);
            let theirs = std::mem::take(&mut *lock(theirs));
            ours.absorb(theirs);
        });
    }

    /// Packs each partition. No key is in two of them.
    pub fn finish(self) -> Vec<PackedCounters> {
        let pack = |mut partition: Partition| {
            partition.pack_pending();
            partition.packed
        };
        self.partitions.into_par_iter().map(unshare).map(pack).collect()
    }

    /// Empties `batch`, and takes each partition's lock only once for it.
    fn add_batch(&self, batch: &mut Vec<Counter>) {
        // The counters of each partition are chained into a list, by their indexes in the batch.
        const END: u16 = u16::MAX;
        let mut first = [END; PARTITIONS];
        let mut next = [END; BATCH];
        for (index, &(key, _)) in batch.iter().enumerate() {
            let partition = partition_of(key);
            next[index] = first[partition];
            first[partition] = index as u16;
        }
        for (partition, mut index) in self.partitions.iter().zip(first) {
            if index == END {
                continue;
            }
            let mut partition = lock(partition);
            while index != END {
                partition.push(batch[usize::from(index)]);
                index = next[usize::from(index)];
            }
        }
        batch.clear();
    }
}

/// Keeps neighbouring keys together, so that the differences between them are small and pack well.
///
/// A partition gets 256 consecutive stacks at a time. A root may have all the counters that there are, so those are
/// dealt out by 64 bytes of code instead.
#[inline]
fn partition_of(key: Key) -> usize {
    let group = if key.stack().is_root() { key.step().source.0 / 64 } else { key.stack().0 / 256 };
    group as usize % PARTITIONS
}

#[derive(Default)]
struct Partition {
    packed: PackedCounters,
    /// The counters that came since the last merge, unsorted and with repeats.
    pending: Vec<Counter>,
}

impl Partition {
    #[inline]
    fn push(&mut self, counter: Counter) {
        if self.pending.len() == self.pending.capacity() {
            self.pack_pending();
            // With as many bytes pending as packed, both the memory and the cost of merging stay in proportion.
            let capacity = self.packed.bytes() / size_of::<Counter>();
            let least = (2 * self.pending.capacity()).clamp(4, MIN_PENDING);
            self.pending.reserve_exact(capacity.max(least));
        }
        self.pending.push(counter);
    }

    fn absorb(&mut self, other: Self) {
        if self.pending.is_empty() && self.packed.bytes() == 0 {
            *self = other;
            return;
        }
        for counter in other.packed.iter() {
            self.push(counter);
        }
        for counter in other.pending {
            self.push(counter);
        }
    }

    fn pack_pending(&mut self) {
        sort_and_sum(&mut self.pending);
        self.packed.merge(&self.pending);
        self.pending.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::base::add;
    use crate::base::address::CodeAddress;
    use crate::model::counts::packed;
    use crate::model::counts::stacks::StackId;

    fn random_step(random: &mut fastrand::Rng) -> Step {
        let mut address = || CodeAddress([0, 1, 77, 4000, 1 << 31, u32::MAX][random.usize(..6)]);
        Step { source: address(), target: address(), start: address() }
    }

    #[test]
    fn counters_equal_a_plain_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let counters = Counters::default();
        let mut cache = CounterCache::new(CacheSize::Full);
        let mut expected = BTreeMap::new();
        for _ in 0..200_000 {
            let step = random_step(&mut random);
            let key = Key::new(StackId(random.u32(..600) << (random.u32(..3) * 10)), step);
            let count = random.u64(..) >> random.u32(..64);
            if !step.start.is_external() || !step.target.is_external() {
                add(expected.entry(key).or_default(), count);
            }
            cache.add(key.stack(), key.step(), count, random.bool(), &counters);
        }
        cache.flush(&counters);
        let partitions = counters.finish();
        let expected = Vec::from_iter(expected);

        let mut found: Vec<Counter> = partitions.iter().flat_map(PackedCounters::iter).collect();
        found.sort_unstable();
        assert_eq!(found, expected);

        let mut found_by_stack = Vec::new();
        for (stack, bytes) in partitions.iter().flat_map(PackedCounters::by_stack) {
            for (step, count) in packed::steps(bytes) {
                found_by_stack.push((Key::new(stack, step), count));
            }
        }
        found_by_stack.sort_unstable();
        assert_eq!(found_by_stack, expected);
    }
}
