//! What passes between one node and its callees while they are finished: head counts go down, and inferred calls come
//! up.
//!
//! Here a [`Frame`] names a callee: it is that function, with the location of the call in the node.

use super::InferredCalls;
use crate::base::sort_and_sum;
use crate::model::profile::inline_paths::Frame;
use crate::model::profile::tree::{NodeId, SiteId, Tree};

#[derive(Default)]
pub struct Callees {
    /// How often the node's branches entered each callee, sorted by callee.
    head_counts: Vec<(Frame, u64)>,
    /// For each head count, whether a child has taken it.
    is_taken: Vec<bool>,
    /// The inferred calls of the node's children.
    calls_of_children: Vec<(SiteId, u64)>,
    /// The inferred calls of the callees that have no node yet, and so no site.
    calls_of_missing: Vec<(Frame, u64)>,
}

impl Callees {
    /// Adds up the counts of the calls of each callee.
    #[inline]
    pub fn set_head_counts(&mut self, calls: impl Iterator<Item = (Frame, u64)>) {
        self.head_counts.extend(calls);
        sort_and_sum(&mut self.head_counts);
        self.is_taken.resize(self.head_counts.len(), false);
    }

    #[inline]
    pub fn has_head_counts(&self) -> bool {
        !self.head_counts.is_empty()
    }

    /// Gives nothing if no branch of the node entered `child`.
    #[inline]
    pub fn take_head_count(&mut self, tree: &Tree, child: NodeId) -> Option<u64> {
        let index = self.head_counts.binary_search_by(|(callee, _)| callee.cmp(&tree.frame(child))).ok()?;
        self.is_taken[index] = true;
        let (_, head) = self.head_counts[index];
        Some(head)
    }

    #[inline]
    pub fn add_inferred_calls(&mut self, child: SiteId, calls: InferredCalls) {
        if let Some(count) = calls {
            self.calls_of_children.push((child, count));
        }
    }

    /// Calls `finish` with each callee whose head count no child has taken, and keeps the calls that it infers.
    #[inline]
    pub fn finish_missing(&mut self, mut finish: impl FnMut(Frame, u64) -> InferredCalls) {
        for (&(callee, head), &is_taken) in self.head_counts.iter().zip(&self.is_taken) {
            if is_taken {
                continue;
            }
            if let Some(count) = finish(callee, head) {
                self.calls_of_missing.push((callee, count));
            }
        }
    }

    #[inline]
    pub fn has_inferred_calls(&self) -> bool {
        !self.calls_of_children.is_empty() || !self.calls_of_missing.is_empty()
    }

    /// The inferred calls of all callees.
    #[inline]
    pub fn inferred_calls(&self, tree: &Tree) -> impl Iterator<Item = (Frame, u64)> {
        let of_children = self.calls_of_children.iter().map(|&(site, count)| (tree.frame_at(site), count));
        of_children.chain(self.calls_of_missing.iter().copied())
    }

    /// The same in the short form that a cache key needs, if all of those callees have a site.
    #[inline]
    pub fn inferred_calls_by_site(&self) -> Option<&[(SiteId, u64)]> {
        if self.calls_of_missing.is_empty() { Some(&self.calls_of_children) } else { None }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.head_counts.clear();
        self.is_taken.clear();
        self.calls_of_children.clear();
        self.calls_of_missing.clear();
    }
}
