//! Takes a profile, nested or of contexts, and gives it as one tree in which every count appears once.
//!
//! A nested profile's totals include the inlinees, and those of contexts do not include the callees. Those who walk
//! this tree need not know which they have.

use crate::base::id::IdVec;
use crate::base::{add, sum};
use crate::model::profile::tree::{NodeId, Tree, attribute};
use crate::model::profile::{Profile, Structure};

pub struct Weights<'a> {
    pub profile: &'a Profile,
    totals: IdVec<NodeId, u64>,
}

impl<'a> Weights<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let mut weights = Self { profile, totals: vec![0; profile.tree.len()].into() };
        weights.compute_total(Tree::ROOT);
        weights
    }

    /// The counts of the node and of all below it.
    pub fn total(&self, node: NodeId) -> u64 {
        self.totals[node]
    }

    /// The counts of the node's own code.
    pub fn own(&self, node: NodeId) -> u64 {
        let inlinees = self.profile.inlinees(node).map(|inlinee| self.profile.total(inlinee));
        self.profile.total(node).saturating_sub(sum(inlinees))
    }

    /// Leaves out the inlinees that an earlier run copied into their function's own profile.
    pub fn children(&self, node: NodeId) -> impl Iterator<Item = NodeId> + use<'a> {
        let profile = self.profile;
        profile.tree.children(node).filter(move |&child| !is_copied(profile, node, child))
    }

    /// The inlinees that [`Self::children`] leaves out.
    pub fn copied_children(&self, node: NodeId) -> impl Iterator<Item = NodeId> + use<'a> {
        let profile = self.profile;
        profile.inlinees(node).filter(move |&child| is_copied(profile, node, child))
    }

    /// Visits the nodes under the root, parents first.
    pub fn for_each_node(&self, visit: &mut impl FnMut(NodeId)) {
        let mut pending: Vec<NodeId> = self.children(Tree::ROOT).collect();
        while let Some(node) = pending.pop() {
            visit(node);
            pending.extend(self.children(node));
        }
    }

    /// Fills in the totals of the node and of all below it.
    fn compute_total(&mut self, node: NodeId) {
        let mut total = self.own(node);
        for child in self.children(node) {
            self.compute_total(child);
            add(&mut total, self.totals[child]);
        }
        self.totals[node] = total;
    }
}

fn is_copied(profile: &Profile, parent: NodeId, child: NodeId) -> bool {
    let is_inlinee = profile.structure == Structure::Nested && parent != Tree::ROOT;
    is_inlinee && profile.tree.has_attribute(child, attribute::DUPLICATED_INTO_BASE)
}
