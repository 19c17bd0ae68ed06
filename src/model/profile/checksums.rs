//! The hash of each function's control flow, by which the compiler knows a stale probe-based profile.
//!
//! A stored profile has one in the samples of each node, and those of a function may differ. A profile that is made
//! from one binary has one for each function, in a table. Its samples are then a third shorter, and different functions
//! can share them.

use super::Profile;
use super::names::NameId;
use super::samples::{Packed, Samples};
use super::tree::NodeId;
use crate::base::id::IdVec;

#[derive(Default)]
pub struct Checksums(IdVec<NameId, u64>);

impl Checksums {
    /// It is 0 for a function without a descriptor.
    #[inline]
    pub fn get(&self, function: NameId) -> u64 {
        self.0.get(function).copied().unwrap_or(0)
    }

    pub fn set(&mut self, function: NameId, checksum: u64) {
        self.0.resize(self.0.len().max(usize::from(function) + 1), 0);
        self.0[function] = checksum;
    }
}

impl Profile {
    /// The checksum of a node, from its samples or else from the table.
    #[inline]
    pub fn checksum(&self, node: NodeId) -> u64 {
        match self.samples(node) {
            Some(samples) if samples.checksum != 0 => samples.checksum,
            _ => self.checksums.get(self.tree.name(node)),
        }
    }

    pub fn samples_have_checksums(&self) -> bool {
        self.traits.is_probe_based && self.checksums.0.is_empty()
    }

    /// Empties the table, as it must be before samples of another profile are added.
    pub fn move_checksums_into_samples(&mut self) {
        let checksums = std::mem::take(&mut self.checksums);
        if checksums.0.is_empty() {
            return;
        }
        let old_store = std::mem::take(&mut self.store);
        let mut samples = Samples::default();
        for node in (0..self.tree.len()).map(NodeId::from) {
            if let Some(handle) = self.tree.set_value(node, None) {
                samples.unpack(Packed::new(old_store.get(handle)));
                samples.checksum = checksums.get(self.tree.name(node));
                self.share_samples(node, &samples);
            }
        }
        self.store.forget_index();
        // The sums that it remembers are of the old store.
        self.sums = Default::default();
    }
}
