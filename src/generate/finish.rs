//! Turns a tree of tallies into a tree of samples, in place.

use super::tally::{Correlation, Tallies};
use crate::profile::Profile;
use crate::profile::inline_paths::Frame;
use crate::profile::names::NameId;
use crate::profile::samples::Samples;
use crate::profile::store::Handle;
use crate::profile::tree::{NodeId, Tree, attribute};
use crate::support::sort_and_sum;

/// Calls of a node that no branch shows, and that its parent is to be credited with.
pub type Credit = Option<u64>;

/// What a node's own tally says.
#[derive(Default)]
pub struct Own {
    pub samples: Samples,
    pub was_inlined: bool,
    /// Head counts for its children, by callee and call site.
    pub heads: Vec<(Frame, u64)>,
    pub credit: Credit,
}

pub trait Finisher: Correlation {
    /// Fills in `own`, which is empty, and leaves its samples settled.
    fn read_tally(&mut self, items: impl Iterator<Item = (Self::Item, u64)> + Clone, own: &mut Own);

    /// Makes the last changes to a node's samples, once its children have been credited. Returns its own credit.
    fn complete(&self, function: NameId, credit: Credit, samples: &mut Samples) -> Credit;
}

/// A finished leaf, kept because most leaves have the tally of a recent one.
#[derive(Clone, Copy)]
struct Finished {
    tally: Handle,
    function: NameId,
    samples: Handle,
    attributes: u8,
    credit: Credit,
}

const RECENT_LEAVES: usize = 1 << 12;

struct Walk<'a, F: Finisher> {
    profile: &'a mut Profile,
    tallies: Tallies<F::Item>,
    finisher: F,
    recent: Vec<Option<Finished>>,
    /// Buffers that are not in use at any level.
    spare: Vec<Own>,
}

pub fn finish<F: Finisher>(profile: &mut Profile, tallies: Tallies<F::Item>, finisher: F) {
    Walk { profile, tallies, finisher, recent: vec![None; RECENT_LEAVES], spare: Vec::new() }.node(Tree::ROOT, None);
    profile.store.forget_index();
}

impl<F: Finisher> Walk<'_, F> {
    fn node(&mut self, node: NodeId, head: Option<u64>) -> Credit {
        let tree = &mut self.profile.tree;
        let tally = tree.set_value(node, None);
        let is_plain_leaf = head.is_none() && node != Tree::ROOT && tree.children(node).next().is_none();
        let slot =
            tally.filter(|tally| is_plain_leaf && tally.is_shared()).map(|tally| tally.key() as usize % RECENT_LEAVES);
        if let Some(known) = slot
            .and_then(|slot| self.recent[slot])
            .filter(|known| (Some(known.tally), known.function) == (tally, tree.name(node)))
        {
            tree.set_value(node, Some(known.samples));
            tree.set_attributes(node, known.attributes);
            return known.credit;
        }

        let mut own = self.spare.pop().unwrap_or_default();
        if let Some(tally) = tally {
            self.finisher.read_tally(self.tallies.items(tally), &mut own);
            self.tallies.release(tally);
        }
        let is_credited = self.children(node, &mut own);
        let mut credit = None;
        if node != Tree::ROOT && (tally.is_some() || head.is_some() || is_credited) {
            let function = self.profile.tree.name(node);
            let attributes = if own.was_inlined { attribute::WAS_INLINED } else { 0 };
            own.samples.head = head.unwrap_or(own.samples.head);
            credit = self.finisher.complete(function, own.credit, &mut own.samples);
            self.profile.share_samples(node, &own.samples);
            self.profile.tree.set_attributes(node, attributes);
            if let (Some(slot), Some(tally), Some(samples), true) =
                (slot, tally, self.profile.tree.value(node), own.heads.is_empty())
            {
                self.recent[slot] =
                    samples.is_shared().then_some(Finished { tally, function, samples, attributes, credit });
            }
        }
        own.samples.clear();
        own.heads.clear();
        self.spare.push(Own { was_inlined: false, credit: None, ..own });
        credit
    }

    /// Finishes the children. Returns whether any credited `own`.
    fn children(&mut self, node: NodeId, own: &mut Own) -> bool {
        if node == Tree::ROOT {
            own.heads.iter_mut().for_each(|((_, call), _)| *call = Default::default());
        }
        sort_and_sum(&mut own.heads);
        for &((callee, call), _) in &own.heads {
            self.profile.tree.child(node, callee, call);
        }
        let (mut children, mut is_credited) = (self.profile.tree.first_child(node), false);
        while let Some(child) = self.profile.tree.next(&mut children) {
            let frame @ (callee, call) = self.profile.tree.frame(child);
            let head = own.heads.binary_search_by_key(&frame, |&(frame, _)| frame).ok().map(|index| own.heads[index].1);
            if let Some(count) = self.node(child, head) {
                own.samples.push_inferred_calls(call, callee, count);
                is_credited = true;
            }
        }
        if is_credited {
            own.samples.settle();
        }
        is_credited
    }
}
