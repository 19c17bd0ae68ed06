//! The byte of flags that each node has: its attributes, and what the tree and the pre-inliner note about it.
//!
//! ```text
//!  7        6           5        4           3      2          0
//! | unused | discarded | pinned | forwarded | wide | attributes |
//! ```
//!
//! The bytes are in a vector of their own. That saves padding, and they are far more likely to be in the cache than
//! the nodes are.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use super::{NodeId, Tree};

/// The attributes of a context, with the values that LLVM's profile formats give them.
pub mod attribute {
    /// The profiled binary had this call inlined.
    pub const WAS_INLINED: u8 = 1;
    /// The pre-inliner wants the compiler to inline this call.
    pub const SHOULD_BE_INLINED: u8 = 2;
    /// This inlinee's counts are also in the top-level profile of its function.
    pub const DUPLICATED_INTO_BASE: u8 = 4;
    pub const ALL: u8 = WAS_INLINED | SHOULD_BE_INLINED | DUPLICATED_INTO_BASE;
}

/// The node's children are also in the tree's hash table.
pub(super) const WIDE: u8 = 1 << 3;
/// The node is gone, and its `first_child` is the node that took over its value.
const FORWARDED: u8 = 1 << 4;
/// The node is to stay under its parent.
const PINNED: u8 = 1 << 5;
/// The node is gone, and nothing stands for it.
const DISCARDED: u8 = 1 << 6;

/// It is atomic so that threads can set the attributes of different nodes at once.
#[derive(Default)]
pub(super) struct Marks(AtomicU8);

impl Marks {
    #[inline]
    pub(super) fn has(&self, mark: u8) -> bool {
        self.bits() & mark != 0
    }

    #[inline]
    pub(super) fn insert(&mut self, mark: u8) {
        *self.0.get_mut() |= mark;
    }

    #[inline]
    pub(super) fn remove(&mut self, mark: u8) {
        *self.0.get_mut() &= !mark;
    }

    /// Sets the attributes. No other thread may be changing these marks.
    #[inline]
    pub(super) fn publish_attributes(&self, attributes: u8) {
        // Many nodes share a cache line, and a needless write would take it from the other cores.
        if attributes != self.attributes() {
            let other_marks = self.bits() & !attribute::ALL;
            self.0.store(other_marks | attributes, Relaxed);
        }
    }

    #[inline]
    fn attributes(&self) -> u8 {
        self.bits() & attribute::ALL
    }

    #[inline]
    fn bits(&self) -> u8 {
        self.0.load(Relaxed)
    }
}

impl Tree {
    /// The node's [`attribute`] bits.
    #[inline]
    pub fn attributes(&self, node: NodeId) -> u8 {
        self.marks[node].attributes()
    }

    #[inline]
    pub fn has_attribute(&self, node: NodeId, attribute: u8) -> bool {
        self.attributes(node) & attribute != 0
    }

    /// Bits that are no known attribute are ignored.
    #[inline]
    pub fn set_attributes(&mut self, node: NodeId, attributes: u8) {
        let marks = &mut self.marks[node];
        marks.remove(attribute::ALL);
        marks.insert(attributes & attribute::ALL);
    }

    #[inline]
    pub fn add_attributes(&mut self, node: NodeId, attributes: u8) {
        self.marks[node].insert(attributes & attribute::ALL);
    }

    /// Marks a node that is to stay under its parent.
    pub fn pin(&mut self, node: NodeId) {
        self.marks[node].insert(PINNED);
    }

    #[inline]
    pub fn is_pinned(&self, node: NodeId) -> bool {
        self.marks[node].has(PINNED)
    }

    /// Records that `successor` stands for `node`, which is detached and has no children.
    pub fn forward(&mut self, node: NodeId, successor: NodeId) {
        self.marks[node].insert(FORWARDED);
        self.nodes[node].first_child = successor;
    }

    /// The node that stands for `node` now, which is itself unless it was forwarded.
    #[inline]
    pub fn current(&self, mut node: NodeId) -> NodeId {
        while self.marks[node].has(FORWARDED) {
            node = self.nodes[node].first_child;
        }
        node
    }

    /// Records that a detached node will not be used again.
    #[inline]
    pub fn discard(&mut self, node: NodeId) {
        self.marks[node].insert(DISCARDED);
    }

    /// This is cheap, because it does not read the node itself.
    #[inline]
    pub fn is_discarded(&self, node: NodeId) -> bool {
        self.marks[node].has(DISCARDED)
    }
}
