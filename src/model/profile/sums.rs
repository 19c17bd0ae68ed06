//! Adds up stored samples, and remembers the sums of recent pairs of shared values.
//!
//! When millions of rarely sampled contexts merge, the same few small values are added to each other again and again.
//! A hit saves decoding both, packing the sum and finding it in the store.
//!
//! What is added to a long value is only noted, until the pass that adds it calls [`settle`].

use super::samples::Packed;
use super::store::{Handle, Storage};
use super::tree::{NodeId, SharedTree};
use crate::base::postponed::{LONG_BYTES, Postponed};

const SLOTS: usize = 1 << 12;

// A sum that is this short, of totals below this, comes up again and again, and so is worth sharing.
const COMMON_SUM_BYTES: usize = 16;
const COMMON_SUM_TOTAL: u64 = 1024;

#[derive(Default)]
pub struct Sums {
    /// A direct-mapped cache, which is empty until the first sum is inserted. It holds only shared handles, because
    /// the bytes behind any other can change.
    known: Vec<Option<KnownSum>>,
    existing: Vec<u8>,
    sum: Vec<u8>,
}

#[derive(Clone, Copy)]
struct KnownSum {
    existing: Handle,
    added: Handle,
    sum: Handle,
}

impl Sums {
    /// Stores the sum of two values in place of the first, which is that of `node`, or else leaves the second in
    /// `postponed`. Gives the node's new value, or nothing if the checksums conflict.
    #[inline]
    pub fn add(
        &mut self,
        store: &mut impl Storage,
        (node, existing): (NodeId, Handle),
        added: Handle,
        postponed: &mut Postponed<NodeId>,
    ) -> Option<Handle> {
        let slot = existing.slot_with(added, SLOTS);
        if let Some(Some(known)) = self.known.get(slot)
            && known.existing == existing
            && known.added == added
        {
            return Some(known.sum);
        }

        // Reading may take a lock, which may be the same for both. So one is copied out first.
        let checksum_if_long = store.read(existing, |bytes| {
            if bytes.len() >= LONG_BYTES {
                return Some(Packed::new(bytes).checksum);
            }
            bytes.clone_into(&mut self.existing);
            None
        });
        if let Some(checksum) = checksum_if_long {
            let added = store.read(added, <[u8]>::to_vec);
            if Packed::new(&added).checksum == checksum {
                postponed.push(node, added, pack_sum);
                return Some(existing);
            }
            store.read(existing, |bytes| bytes.clone_into(&mut self.existing));
        }
        let existing_samples = Packed::new(&self.existing);
        let greater_total = store.read(added, |bytes| {
            let added_samples = Packed::new(bytes);
            if !existing_samples.accepts(added_samples.checksum) {
                return None;
            }
            existing_samples.pack_sum(added_samples, &mut self.sum);
            Some(existing_samples.total.max(added_samples.total))
        })?;

        let is_common = self.sum.len() <= COMMON_SUM_BYTES && greater_total < COMMON_SUM_TOTAL;
        if !is_common || !existing.is_shared() || !added.is_shared() {
            return Some(store.replace(Some(existing), &self.sum));
        }
        let sum = store.share(&self.sum);
        if sum.is_shared() {
            self.known.resize(SLOTS, None);
            self.known[slot] = Some(KnownSum { existing, added, sum });
        }
        Some(sum)
    }
}

/// Adds what was postponed to its nodes. Until then, their samples must not be read, moved or removed.
#[inline]
pub fn settle(postponed: &mut Postponed<NodeId>, tree: SharedTree, store: &mut impl Storage) {
    for (node, added) in postponed.drain(pack_sum) {
        let existing = tree.value(node).expect("the node has a long value");
        let mut sum = Vec::new();
        // In this order, the sum keeps the node's checksum.
        store.read(existing, |bytes| pack_sum(&added, bytes, &mut sum));
        tree.publish(node, Some(store.replace(Some(existing), &sum)), tree.attributes(node));
    }
}

fn pack_sum(a: &[u8], b: &[u8], sum: &mut Vec<u8>) {
    Packed::new(a).pack_sum(Packed::new(b), sum);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::profile::location::Location;
    use crate::model::profile::names::{NameId, Names};
    use crate::model::profile::samples::{Counted, Samples};
    use crate::model::profile::store::Store;
    use crate::model::profile::tree::Tree;

    #[derive(Default)]
    struct CountingStore {
        store: Store,
        bytes_stored: usize,
    }

    impl Storage for CountingStore {
        fn read<T>(&self, handle: Handle, read: impl FnOnce(&[u8]) -> T) -> T {
            read(self.store.get(handle))
        }

        fn share(&mut self, value: &[u8]) -> Handle {
            self.bytes_stored += value.len();
            self.store.share(value)
        }

        fn replace(&mut self, old: Option<Handle>, value: &[u8]) -> Handle {
            self.bytes_stored += value.len();
            self.store.replace(old, value)
        }
    }

    fn calls_of(callees: impl IntoIterator<Item = u32>, checksum: u64) -> Vec<u8> {
        let mut samples = Samples { checksum, ..Samples::default() };
        for callee in callees {
            samples.push(Location::probe(1), Counted::Calls(NameId(callee)), 1);
            samples.total += 1;
        }
        samples.normalize();
        let mut bytes = Vec::new();
        samples.pack(&mut bytes);
        bytes
    }

    #[test]
    fn a_long_value_is_not_stored_again_for_each_short_one() {
        const CALLEES: u32 = 20_000;
        let mut tree = Tree::new(Names::default());
        let node = tree.new_root();
        let mut store = CountingStore::default();
        let mut sums = Sums::default();
        let mut postponed = Postponed::default();
        let mut sum = store.share(&calls_of([], 0));
        for callee in 0..CALLEES {
            // The checksum comes late, and is then kept.
            let added = store.share(&calls_of([callee], if callee < 1000 { 0 } else { 7 }));
            sum = sums.add(&mut store, (node, sum), added, &mut postponed).unwrap();
        }
        let other_version = store.share(&calls_of([0], 8));
        assert!(sums.add(&mut store, (node, sum), other_version, &mut postponed).is_none());
        tree.set_value(node, Some(sum));
        settle(&mut postponed, tree.share(), &mut store);

        assert!(store.store.get(tree.value(node).unwrap()) == calls_of(0..CALLEES, 7));
        assert!(store.bytes_stored < 50 * CALLEES as usize, "{}", store.bytes_stored);
    }
}
