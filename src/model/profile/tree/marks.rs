//! The byte of flags that each node has: its attributes, and what the tree and the pre-inliner note about it.
//!
//! ```text
//!  7           6           5        4           3      2          0
//! | recursive | discarded | pinned | forwarded | wide | attributes |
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
pub(super) const FORWARDED: u8 = 1 << 4;
/// The node is to stay under its parent.
const PINNED: u8 = 1 << 5;
/// The node is gone, and nothing stands for it.
pub(super) const DISCARDED: u8 = 1 << 6;
/// The node's function is also that of one of its ancestors, or once was.
pub(super) const RECURSIVE: u8 = 1 << 7;

/// It is atomic so that threads can change the marks of different nodes at once.
#[derive(Default)]
pub(super) struct Marks(AtomicU8);

impl Marks {
    #[inline]
    pub(super) fn has(&self, mark: u8) -> bool {
        self.bits() & mark != 0
    }

    #[inline]
    pub(super) fn insert(&self, mark: u8) {
        self.set(self.bits() | mark);
    }

    #[inline]
    pub(super) fn remove(&self, mark: u8) {
        self.set(self.bits() & !mark);
    }

    /// Bits that are no known attribute are ignored.
    #[inline]
    pub(super) fn set_attributes(&self, attributes: u8) {
        self.set((self.bits() & !attribute::ALL) | (attributes & attribute::ALL));
    }

    #[inline]
    fn attributes(&self) -> u8 {
        self.bits() & attribute::ALL
    }

    #[inline]
    fn bits(&self) -> u8 {
        self.0.load(Relaxed)
    }

    #[inline]
    fn set(&self, bits: u8) {
        // Many nodes share a cache line, and a needless write would take it from the other cores.
        if bits != self.bits() {
            self.0.store(bits, Relaxed);
        }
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
        self.marks[node].set_attributes(attributes);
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

    /// The node that stands for `node` now, which is itself unless it was forwarded.
    #[inline]
    pub fn current(&self, mut node: NodeId) -> NodeId {
        while self.marks[node].has(FORWARDED) {
            node = self.nodes[node].first_child();
        }
        node
    }

    #[inline]
    pub fn is_recursive(&self, node: NodeId) -> bool {
        self.marks[node].has(RECURSIVE)
    }

    /// This is cheap, because it does not read the node itself.
    #[inline]
    pub fn is_discarded(&self, node: NodeId) -> bool {
        self.marks[node].has(DISCARDED)
    }
}
