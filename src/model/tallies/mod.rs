//! The counted items of each context, before they become its samples.

pub mod packing;

use super::profile::store::{Handle, Store};

/// The values of a tree's nodes, while they are tallies.
pub struct Tallies<I> {
    pub store: Store,
    pub items: Vec<I>,
}

impl<I: Copy> Tallies<I> {
    #[inline]
    pub fn items(&self, tally: Handle) -> impl Iterator<Item = (I, u64)> + Clone {
        packing::unpack(self.store.get(tally)).map(|(item, count)| (self.items[item as usize], count))
    }

    #[inline]
    pub fn prefetch(&self, tally: Handle) {
        self.store.prefetch(tally);
    }

    pub fn map<J>(self, convert: impl FnMut(I) -> J) -> Tallies<J> {
        Tallies { store: self.store, items: self.items.into_iter().map(convert).collect() }
    }
}
