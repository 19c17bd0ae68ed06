//! Adds up stored samples, and remembers the sums of recent pairs of shared values.
//!
//! When millions of rarely sampled contexts merge, the same few small values are added to each other again and again.
//! A hit saves decoding both, packing the sum and finding it in the store.

use super::samples::Packed;
use super::store::{Handle, Storage};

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
    /// Stores the sum of two values in place of the first. Gives nothing if their checksums conflict.
    #[inline]
    pub fn add(&mut self, store: &mut impl Storage, existing: Handle, added: Handle) -> Option<Handle> {
        let slot = existing.slot_with(added, SLOTS);
        if let Some(Some(known)) = self.known.get(slot)
            && known.existing == existing
            && known.added == added
        {
            return Some(known.sum);
        }

        // Reading may take a lock, which may be the same for both. So one is copied out first.
        store.read(existing, |bytes| bytes.clone_into(&mut self.existing));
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
