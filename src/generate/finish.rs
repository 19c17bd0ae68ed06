//! Turns a tree of tallies into a tree of samples, in place and on all cores.

use std::sync::Mutex;

use rayon::prelude::*;

use super::tally::{Correlation, Tallies};
use crate::profile::Profile;
use crate::profile::inline_paths::Frame;
use crate::profile::location::Location;
use crate::profile::names::NameId;
use crate::profile::samples::{Entry, Samples};
use crate::profile::store::{Handle, Sharer};
use crate::profile::tree::{NodeId, Tree, attribute};
use crate::support::intern::Interner;
use crate::support::{lock, sort_and_sum, unshare};

/// Calls of a node that no branch shows, and that its parent is to be credited with.
pub type Credit = Option<u64>;

/// What a node's own tally says.
#[derive(Default)]
pub struct Own {
    pub samples: Samples,
    /// Locations that count 0 if nothing else counts them. They far outnumber the rest, so they are sorted apart.
    pub zeros: Vec<Location>,
    pub was_inlined: bool,
    /// Head counts for its children, by callee and call site.
    pub heads: Vec<(Frame, u64)>,
    pub credit: Credit,
    /// By head count: whether its child exists.
    claimed: Vec<bool>,
    is_credited: bool,
}

impl Own {
    #[inline]
    fn credit_calls(&mut self, (callee, call): Frame, credit: Credit) {
        if let Some(count) = credit {
            self.samples.push_inferred_calls(call, callee, count);
            self.is_credited = true;
        }
    }

    fn clear(&mut self) {
        self.samples.clear();
        self.heads.clear();
        self.claimed.clear();
        (self.was_inlined, self.credit, self.is_credited) = (false, None, false);
    }
}

pub trait Finisher: Correlation {
    type Scratch: Default + Send;

    /// Fills in `own`, which is empty. Entries with one key will be added up.
    fn read_tally(
        &self,
        items: impl Iterator<Item = (Self::Item, u64)> + Clone,
        own: &mut Own,
        scratch: &mut Self::Scratch,
    );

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

/// All workers together remember one leaf for this many nodes.
const NODES_PER_RECENT_LEAF: usize = 32;

/// Subtrees differ widely in size, so each thread gets many.
const TASKS_PER_THREAD: usize = 256;

/// A level that forks takes far more stack than one that does not, so each gives up one in this many of its tasks.
const CHAIN_DECAY: usize = 64;

struct Walk<'a, F: Finisher> {
    tree: &'a Tree,
    tallies: Tallies<F::Item>,
    finisher: &'a F,
    sharer: Sharer<'a>,
    idle_workers: Mutex<Vec<Worker<F::Scratch>>>,
}

#[derive(Default)]
struct Worker<S> {
    recent: Vec<Option<Finished>>,
    /// Buffers that are not in use at any level.
    spare: Vec<Own>,
    scratch: S,
    entries: Vec<Entry>,
    packed: Vec<u8>,
    /// Callees that have a head count and no node, by parent. They get one when the tree may change again.
    newcomers: Vec<(NodeId, u32)>,
    /// Each distinct newcomer with its head count, and then what that comes to.
    kinds: Interner<(Frame, u64)>,
    finished_kinds: Vec<(Samples, Credit)>,
}

pub fn finish<F: Finisher>(profile: &mut Profile, tallies: Tallies<F::Item>, finisher: &F) {
    let Profile { tree, store, .. } = profile;
    let walk = Walk { tree, tallies, finisher, sharer: store.sharer(), idle_workers: Mutex::default() };
    walk.fork(Tree::ROOT, None, TASKS_PER_THREAD * rayon::current_num_threads());
    let idle_workers = { walk }.idle_workers;
    for Worker { newcomers, kinds, finished_kinds, .. } in unshare(idle_workers) {
        let site = |&((callee, call), _): &(Frame, u64)| profile.tree.site(callee, call);
        let sites: Vec<_> = kinds.values().iter().map(site).collect();
        for (parent, kind) in newcomers {
            let node = profile.tree.new_child(parent, sites[kind as usize]);
            profile.share_samples(node, &finished_kinds[kind as usize].0);
        }
    }
    profile.store.forget_index();
}

impl<F: Finisher> Walk<'_, F> {
    /// Finishes a subtree as about `tasks` parallel tasks.
    fn fork(&self, node: NodeId, head: Option<u64>, tasks: usize) -> Credit {
        if tasks <= 1 {
            return self.with_worker(|worker| self.subtree(node, head, worker));
        }
        let mut own = self.with_worker(|worker| self.open(node, worker));
        let children: Vec<_> = self.tree.children(node).map(|child| (child, self.take_head(child, &mut own))).collect();
        let branches = children.iter().filter(|&&(child, _)| !self.is_leaf(child)).count();
        let fork = |&(child, head): &_| self.fork(child, head, (tasks - tasks.div_ceil(CHAIN_DECAY)) / branches.max(1));
        let credits: Vec<Credit> = children.par_iter().with_max_len(1).map(fork).collect();
        children.iter().zip(credits).for_each(|(&(child, _), credit)| own.credit_calls(self.tree.frame(child), credit));
        self.with_worker(|worker| self.close(node, head, own, worker))
    }

    fn with_worker<T>(&self, work: impl FnOnce(&mut Worker<F::Scratch>) -> T) -> T {
        let idle = lock(&self.idle_workers).pop();
        let recent_leaves = 1 + self.tree.len() / NODES_PER_RECENT_LEAF / rayon::current_num_threads();
        let mut worker = idle.unwrap_or_else(|| Worker { recent: vec![None; recent_leaves], ..Worker::default() });
        let outcome = work(&mut worker);
        lock(&self.idle_workers).push(worker);
        outcome
    }

    fn subtree(&self, node: NodeId, head: Option<u64>, worker: &mut Worker<F::Scratch>) -> Credit {
        if let Some(tally) = self.tree.value(node).filter(|_| head.is_none() && self.is_leaf(node)) {
            return self.leaf(node, tally, worker);
        }
        self.tree.prefetch_sibling(self.tree.first_child(node), 0);
        let mut own = self.open(node, worker);
        // Children lie scattered, so all of them and their tallies are asked for before the first is needed.
        for child in self.tree.children(node) {
            self.tree.value(child).inspect(|&tally| self.tallies.prefetch(tally));
            self.tree.prefetch_sibling(self.tree.first_child(child), 0);
        }
        for child in self.tree.children(node) {
            let credit = self.subtree(child, self.take_head(child, &mut own), worker);
            own.credit_calls(self.tree.frame(child), credit);
        }
        self.close(node, head, own, worker)
    }

    #[inline]
    fn leaf(&self, node: NodeId, tally: Handle, worker: &mut Worker<F::Scratch>) -> Credit {
        let (function, slot) = (self.tree.name(node), tally.slot(worker.recent.len()));
        if let Some(known) = worker.recent[slot].filter(|known| (known.tally, known.function) == (tally, function)) {
            self.tree.publish(node, Some(known.samples), known.attributes);
            return known.credit;
        }
        let own = self.open(node, worker);
        let has_callees = !own.heads.is_empty();
        let credit = self.close(node, None, own, worker);
        let attributes = self.tree.attributes(node);
        let samples = self.tree.value(node).filter(|samples| samples.is_shared() && !has_callees);
        worker.recent[slot] = samples.map(|samples| Finished { tally, function, samples, attributes, credit });
        credit
    }

    #[inline]
    fn is_leaf(&self, node: NodeId) -> bool {
        self.tree.children(node).next().is_none()
    }

    /// Reads a node's own tally.
    #[inline]
    fn open(&self, node: NodeId, worker: &mut Worker<F::Scratch>) -> Own {
        let mut own = worker.spare.pop().unwrap_or_default();
        if let Some(tally) = self.tree.value(node) {
            self.finisher.read_tally(self.tallies.items(tally), &mut own, &mut worker.scratch);
        }
        if node == Tree::ROOT {
            own.heads.iter_mut().for_each(|((_, call), _)| *call = Default::default());
        }
        sort_and_sum(&mut own.heads);
        own.claimed.resize(own.heads.len(), false);
        own
    }

    #[inline]
    fn take_head(&self, child: NodeId, own: &mut Own) -> Option<u64> {
        let index = own.heads.binary_search_by(|(frame, _)| frame.cmp(&self.tree.frame(child))).ok()?;
        own.claimed[index] = true;
        Some(own.heads[index].1)
    }

    /// Gives a node its samples, once its children have theirs.
    fn close(&self, node: NodeId, head: Option<u64>, mut own: Own, worker: &mut Worker<F::Scratch>) -> Credit {
        for index in 0..own.heads.len() {
            if let ((frame, head), false) = (own.heads[index], own.claimed[index]) {
                own.credit_calls(frame, self.newcomer(node, frame, head, worker));
            }
        }
        own.samples.settle();
        own.samples.fill_zeros(&mut own.zeros, &mut worker.entries);
        let mut credit = None;
        if node == Tree::ROOT {
            self.tree.publish(node, None, 0);
        } else if self.tree.value(node).is_some() || head.is_some() || own.is_credited {
            own.samples.head = head.unwrap_or(own.samples.head);
            credit = self.finisher.complete(self.tree.name(node), own.credit, &mut own.samples);
            let attributes = if own.was_inlined { attribute::WAS_INLINED } else { 0 };
            self.tree.publish(node, Some(self.share(&own.samples, worker)), attributes);
        }
        own.clear();
        worker.spare.push(own);
        credit
    }

    fn newcomer(&self, parent: NodeId, frame: Frame, head: u64, worker: &mut Worker<F::Scratch>) -> Credit {
        let kind = worker.kinds.intern((frame, head));
        if kind as usize == worker.finished_kinds.len() {
            let mut samples = Samples { head, ..Samples::default() };
            let credit = self.finisher.complete(frame.0, None, &mut samples);
            worker.finished_kinds.push((samples, credit));
        }
        worker.newcomers.push((parent, kind));
        worker.finished_kinds[kind as usize].1
    }

    #[inline]
    fn share(&self, samples: &Samples, worker: &mut Worker<F::Scratch>) -> Handle {
        samples.pack(&mut worker.packed);
        self.sharer.share(&worker.packed)
    }
}
