//! A profile of either shape as one tree in which every count appears once.

use crate::base::sum;
use crate::model::profile::tree::{NodeId, Tree, attribute};
use crate::model::profile::{Profile, Structure};

pub struct Weights<'a> {
    pub profile: &'a Profile,
    /// By node.
    totals: Vec<u64>,
}

impl<'a> Weights<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let mut totals = vec![0; profile.tree.len()];
        let mut this = Self { profile, totals: Vec::new() };
        this.add_up(Tree::ROOT, &mut totals);
        this.totals = totals;
        this
    }

    /// The counts of the node and of all below it.
    pub fn total(&self, node: NodeId) -> u64 {
        self.totals[node.0 as usize]
    }

    /// The counts of the node's own code.
    pub fn own(&self, node: NodeId) -> u64 {
        let inlinees = self.profile.inlinees(node).map(|inlinee| self.profile.total(inlinee));
        self.profile.total(node).saturating_sub(sum(inlinees))
    }

    /// Leaves out the inlinees that an earlier run copied into their function's own profile.
    pub fn children(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let Profile { tree, structure, .. } = self.profile;
        let has_inlinees = *structure == Structure::Nested && node != Tree::ROOT;
        let is_copied = move |child| has_inlinees && tree.attributes(child) & attribute::DUPLICATED_INTO_BASE != 0;
        tree.children(node).filter(move |&child| !is_copied(child))
    }

    fn add_up(&self, node: NodeId, totals: &mut [u64]) -> u64 {
        let total = self.own(node).saturating_add(sum(self.children(node).map(|child| self.add_up(child, totals))));
        totals[node.0 as usize] = total;
        total
    }
}
