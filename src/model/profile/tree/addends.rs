//! A discarded node can hold two values whose sum is not worked out yet. A [`Handle`] then refers to that node.
//!
//! Its two links hold the addends, and its site how many stored values they come to.

use super::{NodeId, SharedTree, SiteId, Tree};
use crate::base::memory::prefetch;
use crate::model::profile::store::Handle;

impl SharedTree<'_> {
    /// Uses a node that is about to be discarded, and returns the value that stands for the sum.
    #[inline]
    pub fn note_sum(self, unused: NodeId, existing: Handle, added: Handle) -> Handle {
        let count = self.addend_count(existing) + self.addend_count(added);
        let node = &self.nodes[unused];
        node.set_first_child(NodeId(existing.0));
        node.set_next_sibling(NodeId(added.0));
        node.set_site(SiteId(count as u32));
        Handle::of_sum(unused.0)
    }
}

impl Tree {
    /// What was there before and what was added, if `value` is a noted sum.
    #[inline]
    pub fn addends(&self, value: Handle) -> Option<[Handle; 2]> {
        let node = &self.nodes[NodeId(value.sum_index()?)];
        Some([Handle(node.first_child().0), Handle(node.next_sibling().0)])
    }

    /// How many stored values `value` is the sum of.
    #[inline]
    pub fn addend_count(&self, value: Handle) -> usize {
        value.sum_index().map_or(1, |index| self.nodes[NodeId(index)].site().0 as usize)
    }

    #[inline]
    pub fn prefetch_addends(&self, value: Handle) {
        if let Some(index) = value.sum_index() {
            prefetch(&self.nodes[NodeId(index)]);
        }
    }
}
