//! Takes a profile, nested or of contexts, and gives it as one tree in which every count appears once.
//!
//! A nested profile's totals include the inlinees, and those of contexts do not include the callees. The flame graph
//! and the table need not know which they have.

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
        let Profile { tree, structure, .. } = self.profile;
        let has_inlinees = *structure == Structure::Nested && node != Tree::ROOT;
        let is_copied = move |child| has_inlinees && tree.has_attribute(child, attribute::DUPLICATED_INTO_BASE);
        tree.children(node).filter(move |&child| !is_copied(child))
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
