//! Borrows a [`Store`] and puts a lock around each of its parts, so that several threads can use it at once.
//!
//! The locks exist only for that time, so a store that one thread uses pays nothing for them.

use std::hash::BuildHasher;
use std::sync::Mutex;

use foldhash::fast::RandomState;

use super::{Handle, OwnedValues, PARTITIONS, Partition, Store, owned_partition, partition_of};
use crate::base::lock;

/// How many values [`Sharer::store_all`] gathers for a partition before it takes the lock.
const BATCH_LEN: usize = 64;

/// A longer value seldom has an equal, and if it were shared it would stay behind when its user is done with it.
const LONGEST_SHARED_BYTES: usize = 48;

/// A [`Store`] that several threads use. Methods with the same names do the same.
pub struct Sharer<'a> {
    shared: [Mutex<&'a mut Partition>; PARTITIONS],
    hasher: &'a RandomState,
    owned: [Mutex<&'a mut OwnedValues>; PARTITIONS],
}

/// A value that waits in a batch to be shared.
struct Pending<'v> {
    hash: u64,
    /// Where its handle goes in the result.
    position: usize,
    value: &'v [u8],
}

impl<'a> Sharer<'a> {
    pub(super) fn new(store: &'a mut Store) -> Self {
        let Store { shared, hasher, owned } = store;
        Self { shared: shared.each_mut().map(Mutex::new), hasher, owned: owned.each_mut().map(Mutex::new) }
    }

    pub fn share(&self, value: &[u8]) -> Handle {
        let hash = self.hasher.hash_one(value);
        let shared = lock(&self.shared[partition_of(hash)]).share(value, hash, self.hasher);
        shared.unwrap_or_else(|| self.replace(None, value))
    }

    /// Stores many values, shares the short ones, and returns the handles in the same order.
    ///
    /// It works in batches, so that a lock is taken once for many values and their cache misses overlap.
    pub fn store_all<'v>(&self, values: impl ExactSizeIterator<Item = &'v [u8]>) -> Vec<Handle> {
        // Each of these placeholders is overwritten.
        let mut handles = vec![Handle(0); values.len()];
        let mut batches = [const { Vec::new() }; PARTITIONS];
        for (position, value) in values.enumerate() {
            if value.len() > LONGEST_SHARED_BYTES {
                handles[position] = self.replace(None, value);
                continue;
            }
            let hash = self.hasher.hash_one(value);
            let batch = &mut batches[partition_of(hash)];
            batch.push(Pending { hash, position, value });
            if batch.len() == BATCH_LEN {
                self.share_batch(batch, &mut handles);
            }
        }
        for batch in &mut batches {
            self.share_batch(batch, &mut handles);
        }
        handles
    }

    /// Shares values that all belong to one partition, and leaves `batch` empty.
    fn share_batch(&self, batch: &mut Vec<Pending>, handles: &mut [Handle]) {
        let Some(first) = batch.first() else { return };
        let mut partition = lock(&self.shared[partition_of(first.hash)]);
        for pending in batch.iter() {
            partition.prefetch_match(pending.hash);
        }
        for Pending { hash, position, value } in batch.drain(..) {
            let shared = partition.share(value, hash, self.hasher);
            handles[position] = shared.unwrap_or_else(|| self.replace(None, value));
        }
    }

    #[inline]
    pub fn release(&self, handle: Handle) {
        if !handle.is_shared() {
            lock(&self.owned[handle.partition()]).release(handle);
        }
    }

    pub fn replace(&self, old: Option<Handle>, value: &[u8]) -> Handle {
        let partition = owned_partition(old, value, self.hasher);
        lock(&self.owned[partition]).replace(partition, old, value)
    }

    /// Calls `read` with a value. A lock is held meanwhile, so `read` must not use the store.
    pub fn read<T>(&self, handle: Handle, read: impl FnOnce(&[u8]) -> T) -> T {
        if handle.is_shared() {
            let partition = lock(&self.shared[handle.partition()]);
            read(partition.get(handle))
        } else {
            let owned = lock(&self.owned[handle.partition()]);
            read(owned.get(handle))
        }
    }
}
