//! What passes between a node and its children while they are finished: head counts go down, and credits come up.

use super::Credit;
use crate::base::sort_and_sum;
use crate::model::profile::inline_paths::Frame;
use crate::model::profile::tree::{NodeId, SiteId, Tree};

#[derive(Default)]
pub struct Calls {
    /// By callee and call site.
    heads: Vec<(Frame, u64)>,
    /// By head count: whether its child exists.
    claimed: Vec<bool>,
    credits: Vec<(SiteId, u64)>,
    /// Those of children that have no node yet, and so no site.
    newcomer_credits: Vec<(Frame, u64)>,
}

impl Calls {
    #[inline]
    pub fn set_heads(&mut self, heads: impl Iterator<Item = (Frame, u64)>) {
        self.heads.extend(heads);
        sort_and_sum(&mut self.heads);
        self.claimed.resize(self.heads.len(), false);
    }

    #[inline]
    pub fn has_heads(&self) -> bool {
        !self.heads.is_empty()
    }

    #[inline]
    pub fn take_head(&mut self, tree: &Tree, child: NodeId) -> Option<u64> {
        let index = self.heads.binary_search_by(|(frame, _)| frame.cmp(&tree.frame(child))).ok()?;
        self.claimed[index] = true;
        Some(self.heads[index].1)
    }

    #[inline]
    pub fn credit(&mut self, child: SiteId, credit: Credit) {
        self.credits.extend(credit.map(|count| (child, count)));
    }

    /// Calls `finish` with each head count that no child has taken.
    #[inline]
    pub fn credit_newcomers(&mut self, mut finish: impl FnMut(Frame, u64) -> Credit) {
        for (&(frame, head), _) in self.heads.iter().zip(&self.claimed).filter(|&(_, &is_claimed)| !is_claimed) {
            self.newcomer_credits.extend(finish(frame, head).map(|count| (frame, count)));
        }
    }

    #[inline]
    pub fn credits(&self, tree: &Tree) -> impl Iterator<Item = (Frame, u64)> {
        let of_nodes = self.credits.iter().map(|&(site, count)| (tree.frame_at(site), count));
        of_nodes.chain(self.newcomer_credits.iter().copied())
    }

    /// The same, if all have a site.
    #[inline]
    pub fn credits_by_site(&self) -> Option<&[(SiteId, u64)]> {
        self.newcomer_credits.is_empty().then_some(&self.credits)
    }

    #[inline]
    pub fn clear(&mut self) {
        self.heads.clear();
        self.claimed.clear();
        self.credits.clear();
        self.newcomer_credits.clear();
    }
}
