//! What was counted in each context, before it becomes the context's samples.
//!
//! A *tally* is a list of items, each with a count. An *item* is a range, a branch or a probe, depending on the kind
//! of profile. Tallies can simply be added up, which the samples of lines cannot. An unsymbolized profile is written
//! straight from them.

pub mod packing;

use super::profile::store::{Handle, Store};
use crate::base::id::{IdVec, id_type};

id_type! {
    /// A distinct item. The same few occur in millions of tallies, which therefore hold only their ids.
    pub ItemId
}

/// The tallies of a tree. The value of each node is a handle into `store`.
pub struct Tallies<I> {
    /// Each tally as [`packing`] encodes it.
    pub store: Store,
    pub items: IdVec<ItemId, I>,
}

impl<I: Copy> Tallies<I> {
    /// The items of one tally, each with its count.
    #[inline]
    pub fn items(&self, tally: Handle) -> impl Iterator<Item = (I, u64)> + Clone {
        packing::unpack(self.store.get(tally)).map(|(item, count)| (self.items[item], count))
    }
}
