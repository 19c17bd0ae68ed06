//! The 32 bits by which a node refers to its value, and the places that they can point to.

use crate::base::id::id_type;

/// The values are divided by their hash into this many partitions, so that threads seldom wait for one lock.
pub(super) const PARTITIONS: usize = 32;

id_type! {
    /// The index in its partition of a value that has a single user.
    pub(super) OwnedId
}

/// Refers to a value in a [`Store`](super::Store).
///
/// ```text
///           31   30                        5           0
/// shared: | 0 |   offset in the partition  | partition |
/// owned:  | 1 | 0 | index in the partition | partition |
/// sum:    | 1 | 1 | the node that has the addends      |
/// ```
///
/// A sum is not in the store. Only the pre-inliner makes those, and it leaves none in the profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle(pub(in crate::model::profile) u32);

const IS_OWNED: u32 = 0b10 << 30;
const IS_SUM: u32 = 0b11 << 30;

impl Handle {
    /// Gives nothing if the offset does not fit.
    #[inline]
    pub(super) fn shared(partition: usize, offset: usize) -> Option<Self> {
        let bits = offset * PARTITIONS + partition;
        if bits < IS_OWNED as usize { Some(Self(bits as u32)) } else { None }
    }

    #[inline]
    pub(super) fn owned(partition: usize, id: OwnedId) -> Self {
        let bits = usize::from(id) * PARTITIONS + partition;
        assert!(bits <= !IS_SUM as usize, "fewer than 2^30 values");
        Self(bits as u32 | IS_OWNED)
    }

    #[inline]
    pub(in crate::model::profile) fn of_sum(index: u32) -> Self {
        // All bits together stand for no value.
        assert!(index < !IS_SUM, "fewer than 2^30 contexts");
        Self(index | IS_SUM)
    }

    #[inline]
    pub(in crate::model::profile) fn sum_index(self) -> Option<u32> {
        self.0.checked_sub(IS_SUM)
    }

    /// A shared value never changes and is never freed, so its handle always stands for the same bytes.
    #[inline]
    pub fn is_shared(self) -> bool {
        self.0 & IS_OWNED == 0
    }

    #[inline]
    pub(super) fn partition(self) -> usize {
        self.0 as usize % PARTITIONS
    }

    /// Where a shared value starts in its partition.
    #[inline]
    pub(super) fn offset(self) -> usize {
        self.0 as usize / PARTITIONS
    }

    /// The index of a value that is not shared.
    #[inline]
    pub(super) fn owned_id(self) -> OwnedId {
        OwnedId((self.0 & !IS_OWNED) / PARTITIONS as u32)
    }

    /// The slot of this pair of handles in a direct-mapped cache of `len` slots.
    #[inline]
    pub fn slot_with(self, other: Self, len: usize) -> usize {
        // Multiplying by a large odd number carries every bit into the high ones.
        let first = self.0.wrapping_mul(0x85eb_ca6b).rotate_left(15);
        let hash = (first ^ other.0).wrapping_mul(0x9e37_79b9);
        // This is `len` times the fraction `hash / 2^32`, so the high bits choose the slot.
        ((u64::from(hash) * len as u64) >> 32) as usize
    }
}
