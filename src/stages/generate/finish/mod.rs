//! Takes a tree of tallies, and turns it into a tree of samples, in place and on all cores.
//!
//! A node's samples come mostly from its own tally. But two things pass between a caller and its callees:
//!
//! ```text
//!                        caller
//!      head count       |      ^       inferred calls
//!      the branches to  |      |       the calls that no branch shows, as of an inlinee,
//!      the callee are   v      |       are estimated from the callee's samples and are
//!      in this tally     callee        counted at the caller's call site
//! ```
//!
//! So a [`walk`] reads a node's head counts on the way down, and makes its samples on the way back up. The other
//! modules serve the walk: [`callees`] holds what passes, [`cache`] saves most of the work, and [`missing`] has the
//! callees that were called but have no node.

mod cache;
mod callees;
mod missing;
mod walk;

use super::tally::Tallied;
use crate::model::profile::inline_paths::Frame;
use crate::model::profile::samples::{Packed, Samples};
use crate::model::profile::{Profile, Structure, Traits};
use crate::model::tallies::ItemId;

/// How often a node was called, if no branch shows it. Even `Some(0)` lists the node as a callee of its parent.
pub type InferredCalls = Option<u64>;

/// What is known about a node while it is being finished.
#[derive(Default)]
pub struct Draft {
    pub samples: Samples,
    /// The locations that count 0 if nothing else counts them. They far outnumber the rest, so they stay packed.
    zeros: Vec<u8>,
    spare: Vec<u8>,
    /// Whether the function is inlined here in the profiled binary.
    pub was_inlined: bool,
    /// The calls of this node, which its parent is to count.
    pub inferred_calls: InferredCalls,
}

impl Draft {
    /// `zeros` are packed samples in which every count is 0.
    #[inline]
    pub fn add_zeros(&mut self, zeros: &[u8]) {
        if self.zeros.is_empty() {
            self.zeros.extend_from_slice(zeros);
        } else {
            Packed::new(&self.zeros).pack_sum(Packed::new(zeros), &mut self.spare);
            std::mem::swap(&mut self.zeros, &mut self.spare);
        }
    }

    /// Packs the samples, which must be normalized, together with the zeros.
    #[inline]
    fn pack(&mut self, bytes: &mut Vec<u8>) {
        if self.zeros.is_empty() {
            self.samples.pack(bytes);
        } else {
            self.samples.pack(&mut self.spare);
            Packed::new(&self.zeros).pack_sum(Packed::new(&self.spare), bytes);
        }
    }

    #[inline]
    fn clear(&mut self) {
        self.samples.clear();
        self.zeros.clear();
        self.was_inlined = false;
        self.inferred_calls = None;
    }
}

/// Says what samples a tally makes in one kind of profile.
pub trait Finisher: Sync {
    /// One thing that a tally counts.
    type Item: Copy;
    /// A buffer for [`Self::read_tally`]. Each thread has one.
    type Scratch: Default + Send;

    /// Whether a node's head count comes from its parent's tally, through [`Self::callee_of`], and not from its own.
    const CALLERS_HAVE_HEAD_COUNTS: bool = false;

    fn item(&self, id: ItemId) -> Self::Item;

    /// If the item is a call: the function that it calls, and the location of the call.
    fn callee_of(&self, _item: Self::Item) -> Option<Frame> {
        None
    }

    /// Fills in an empty draft from a node's own tally. Entries that count the same thing will be added up.
    fn read_tally(
        &self,
        items: impl Iterator<Item = (Self::Item, u64)> + Clone,
        draft: &mut Draft,
        scratch: &mut Self::Scratch,
    );

    /// Makes the last changes to a draft, once it has its head count and the inferred calls of its children.
    fn complete(&self, _draft: &mut Draft) {}
}

pub fn finish(tallied: Tallied, finisher: &impl Finisher, traits: Traits) -> Profile {
    let mut profile = Profile::new(Structure::Contexts, traits, tallied.tree);
    let missing = walk::finish_all(profile.tree.share(), tallied.store, finisher, profile.store.sharer());
    for callees in missing {
        callees.add_to(&mut profile);
    }
    profile.store.forget_index();
    profile
}
