//! Takes the weighted tree, and gives who calls whom, summed over all contexts.
//!
//! A profile shows a call in two ways: the callee is a child of the caller, or it is a call target at one of the
//! caller's locations. Inlined calls have only the first, and the real calls of a flat profile only the second.

use super::weights::Weights;
use crate::base::add;
use crate::base::intern::Interner;
use crate::model::profile::names::NameId;
use crate::model::profile::samples::Counted;
use crate::model::profile::tree::{NodeId, Tree};

/// All calls of one function from another.
#[derive(Clone, Copy)]
pub struct Edge {
    pub caller: NameId,
    pub callee: NameId,
    /// The part of the callee's total that is under this caller. A recursion counts once.
    pub total: u64,
    /// How many calls were counted.
    pub calls: u64,
}

/// The edges that have a count and that `is_wanted` accepts by caller and callee, in no particular order.
pub fn edges(weights: &Weights, is_wanted: impl Fn(NameId, NameId) -> bool) -> Vec<Edge> {
    let mut walk = Walk { weights, is_wanted, indexes: Interner::default(), edges: Vec::new(), is_open: Vec::new() };
    for node in weights.children(Tree::ROOT) {
        walk.visit(node);
    }
    walk.edges.retain(|edge| edge.total != 0 || edge.calls != 0);
    walk.edges
}

struct Walk<'a, F> {
    weights: &'a Weights<'a>,
    is_wanted: F,
    /// Gives a caller and a callee their position in the two lists.
    indexes: Interner<(NameId, NameId)>,
    edges: Vec<Edge>,
    /// Whether the walk is under the edge at the moment.
    is_open: Vec<bool>,
}

impl<F: Fn(NameId, NameId) -> bool> Walk<'_, F> {
    fn visit(&mut self, node: NodeId) {
        let weights = self.weights;
        let profile = weights.profile;
        let caller = profile.tree.name(node);
        for entry in profile.samples(node).into_iter().flat_map(|samples| samples.entries()) {
            if let Counted::Calls(callee) = entry.counted
                && let Some(index) = self.index(caller, callee)
            {
                add(&mut self.edges[index].calls, entry.count);
            }
        }
        for child in weights.children(node) {
            match self.index(caller, profile.tree.name(child)) {
                Some(index) if !self.is_open[index] => {
                    add(&mut self.edges[index].total, weights.total(child));
                    self.is_open[index] = true;
                    self.visit(child);
                    self.is_open[index] = false;
                }
                _ => self.visit(child),
            }
        }
        // The calls that a copied inlinee makes are counted in its function's own profile, but its caller is not.
        for copy in weights.copied_children(node) {
            if let Some(index) = self.index(caller, profile.tree.name(copy))
                && !self.is_open[index]
            {
                add(&mut self.edges[index].total, profile.total(copy));
            }
        }
    }

    fn index(&mut self, caller: NameId, callee: NameId) -> Option<usize> {
        if !(self.is_wanted)(caller, callee) {
            return None;
        }
        let index = self.indexes.intern((caller, callee)) as usize;
        if index == self.edges.len() {
            self.edges.push(Edge { caller, callee, total: 0, calls: 0 });
            self.is_open.push(false);
        }
        Some(index)
    }
}
