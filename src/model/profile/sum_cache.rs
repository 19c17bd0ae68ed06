//! Remembers the sums of recent pairs of shared values.
//!
//! When millions of rarely sampled contexts merge, the same few small values are added to each other again and again.
//! A hit saves decoding both, packing the sum and finding it in the store.

use super::store::Handle;

const SLOTS: usize = 1 << 12;

/// A direct-mapped cache. It holds only shared handles, because the bytes behind any other can change.
#[derive(Default)]
pub struct SumCache {
    /// It is empty until the first sum is inserted.
    slots: Vec<Option<KnownSum>>,
}

#[derive(Clone, Copy)]
struct KnownSum {
    left: Handle,
    right: Handle,
    sum: Handle,
}

impl SumCache {
    #[inline]
    pub fn get(&self, left: Handle, right: Handle) -> Option<Handle> {
        let slot = self.slots.get(left.slot_with(right, SLOTS))?;
        match slot {
            Some(known) if known.left == left && known.right == right => Some(known.sum),
            _ => None,
        }
    }

    /// All three handles must be shared.
    #[inline]
    pub fn insert(&mut self, left: Handle, right: Handle, sum: Handle) {
        self.slots.resize(SLOTS, None);
        self.slots[left.slot_with(right, SLOTS)] = Some(KnownSum { left, right, sum });
    }
}
