//! A tree whose subtrees several threads change at once.
//!
//! Nothing here takes a lock. The result is right as long as no two threads work on the same node.

use std::ops::Deref;

use super::marks::{DISCARDED, FORWARDED, RECURSIVE};
use super::nodes::NO_NODE;
use super::{NodeId, Siblings, Tree};
use crate::model::profile::store::Handle;

#[derive(Clone, Copy)]
pub struct SharedTree<'a>(&'a Tree);

impl Tree {
    pub fn share(&mut self) -> SharedTree<'_> {
        // Threads could not keep the hash table of children up to date.
        self.forget_wide_parents();
        SharedTree(self)
    }
}

impl Deref for SharedTree<'_> {
    type Target = Tree;

    #[inline]
    fn deref(&self) -> &Tree {
        self.0
    }
}

impl SharedTree<'_> {
    /// Sets the value and the attributes of a node.
    #[inline]
    pub fn publish(self, node: NodeId, value: Option<Handle>, attributes: u8) {
        self.nodes[node].set_value(value);
        self.marks[node].set_attributes(attributes);
    }

    /// Detaches all children, and returns their list.
    #[inline]
    pub fn detach_children(self, parent: NodeId) -> Siblings {
        let children = self.first_child(parent);
        self.nodes[parent].set_first_child(NO_NODE);
        children
    }

    /// Puts a detached node under a parent that has no child at its site.
    #[inline]
    pub fn adopt(self, parent: NodeId, child: NodeId) {
        self.link(parent, child);
    }

    /// Records that `successor` stands for `node`, which is detached and has no children.
    #[inline]
    pub fn forward(self, node: NodeId, successor: NodeId) {
        self.marks[node].insert(FORWARDED);
        self.nodes[node].set_first_child(successor);
    }

    /// Records that a detached node will not be used again.
    #[inline]
    pub fn discard(self, node: NodeId) {
        self.marks[node].insert(DISCARDED);
    }

    /// Records that the node's function is also that of one of its ancestors.
    #[inline]
    pub fn mark_recursive(self, node: NodeId) {
        self.marks[node].insert(RECURSIVE);
    }
}
