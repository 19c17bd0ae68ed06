//! The nodes of a tree, in blocks. Threads can each fill a block of their own, and growing moves no node.

use std::ops::Index;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::{NodeId, SiteId};
use crate::model::profile::store::Handle;

// These stand for `None`, since an `Option` would double the size of a node.
pub const NO_NODE: NodeId = NodeId(u32::MAX);
const NONE: u32 = u32::MAX;

pub const BLOCK_LEN: usize = 4096;

/// The fields are atomic so that threads can change different nodes at once. That costs nothing on one thread.
pub struct Node {
    site: AtomicU32,
    /// In a forwarded node, which has no children, this is its successor.
    first_child: AtomicU32,
    next_sibling: AtomicU32,
    /// The bits of a [`Handle`].
    value: AtomicU32,
}

impl Node {
    #[inline]
    pub fn site(&self) -> SiteId {
        SiteId(self.site.load(Relaxed))
    }

    #[inline]
    pub fn set_site(&self, site: SiteId) {
        self.site.store(site.0, Relaxed);
    }

    #[inline]
    pub fn first_child(&self) -> NodeId {
        NodeId(self.first_child.load(Acquire))
    }

    #[inline]
    pub fn set_first_child(&self, child: NodeId) {
        self.first_child.store(child.0, Relaxed);
    }

    /// Returns false, and changes nothing, if another thread has replaced `old` first.
    #[inline]
    pub fn try_set_first_child(&self, old: NodeId, new: NodeId) -> bool {
        self.first_child.compare_exchange(old.0, new.0, AcqRel, Acquire).is_ok()
    }

    #[inline]
    pub fn next_sibling(&self) -> NodeId {
        NodeId(self.next_sibling.load(Relaxed))
    }

    #[inline]
    pub fn set_next_sibling(&self, sibling: NodeId) {
        self.next_sibling.store(sibling.0, Relaxed);
    }

    #[inline]
    pub fn value(&self) -> Option<Handle> {
        handle(self.value.load(Relaxed))
    }

    #[inline]
    pub fn set_value(&self, value: Option<Handle>) {
        self.value.store(value.map_or(NONE, |Handle(bits)| bits), Relaxed);
    }

    /// Of several threads that try, only one gets the value.
    #[inline]
    pub fn take_value(&self) -> Option<Handle> {
        handle(self.value.swap(NONE, AcqRel))
    }

    /// Returns false, and changes nothing, if the node has a value.
    #[inline]
    pub fn try_set_value(&self, Handle(bits): Handle) -> bool {
        self.value().is_none() && self.value.compare_exchange(NONE, bits, AcqRel, Acquire).is_ok()
    }
}

#[inline]
fn handle(bits: u32) -> Option<Handle> {
    if bits == NONE { None } else { Some(Handle(bits)) }
}

/// A node that is not in use yet has no site, no links and no value.
pub struct Block(Box<[Node; BLOCK_LEN]>);

impl Default for Block {
    fn default() -> Self {
        let none = || AtomicU32::new(NONE);
        let unused = |_| Node { site: none(), first_child: none(), next_sibling: none(), value: none() };
        let nodes: Box<[Node]> = (0..BLOCK_LEN).map(unused).collect();
        Self(nodes.try_into().ok().expect("the lengths are the same"))
    }
}

impl Block {
    /// The number of the block that has `node`.
    #[inline]
    pub fn number_of(node: NodeId) -> usize {
        usize::from(node) / BLOCK_LEN
    }

    pub fn first_node(number: usize) -> NodeId {
        assert!(number < Self::number_of(NO_NODE), "fewer than 2^32 contexts");
        NodeId::from(number * BLOCK_LEN)
    }

    #[inline]
    pub fn get(&self, node: NodeId) -> &Node {
        &self.0[usize::from(node) % BLOCK_LEN]
    }
}

#[derive(Default)]
pub struct Nodes {
    blocks: Vec<Block>,
    len: usize,
}

impl Nodes {
    /// The nodes that were left unused in these blocks stay so.
    pub fn of(blocks: Vec<Block>) -> Self {
        Self { len: blocks.len() * BLOCK_LEN, blocks }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn push(&mut self) -> NodeId {
        let mut node = NodeId::from(self.len);
        if self.len.is_multiple_of(BLOCK_LEN) {
            node = Block::first_node(self.blocks.len());
            self.blocks.push(Block::default());
        }
        self.len += 1;
        node
    }
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    #[inline]
    fn index(&self, node: NodeId) -> &Node {
        self.blocks[Block::number_of(node)].get(node)
    }
}
