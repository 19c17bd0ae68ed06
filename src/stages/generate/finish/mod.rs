//! Turns a tree of tallies into a tree of samples, in place and on all cores.

mod calls;
mod recent;

use std::sync::Mutex;

use calls::Calls;
use rayon::prelude::*;
use recent::{Finished, Key, Recent};

use super::tally::Correlation;
use crate::base::intern::Interner;
use crate::base::{lock, unshare};
use crate::model::profile::Profile;
use crate::model::profile::inline_paths::Frame;
use crate::model::profile::location::Location;
use crate::model::profile::names::NameId;
use crate::model::profile::samples::{Entry, Samples};
use crate::model::profile::store::Sharer;
use crate::model::profile::tree::{NodeId, SiteId, Tree, attribute};
use crate::model::tallies::Tallies;

/// Calls of a node that no branch shows, and that its parent is to be credited with.
pub type Credit = Option<u64>;

/// What a node's own tally says.
#[derive(Default)]
pub struct Own {
    pub samples: Samples,
    /// Locations that count 0 if nothing else counts them. They far outnumber the rest, so they are sorted apart.
    pub zeros: Vec<Location>,
    pub was_inlined: bool,
    pub credit: Credit,
}

pub trait Finisher: Correlation {
    type Scratch: Default + Send;

    /// Whether a node's tally gives its children their head counts.
    const HAS_HEADS: bool = false;

    /// The callee and call site, if the item is part of a child's head count.
    fn head_of(&self, _: Self::Item) -> Option<Frame> {
        None
    }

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

/// All workers together remember one result for this many nodes.
const NODES_PER_RECENT: usize = 24;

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
    recent: Recent,
    /// Buffers that are not in use at any level.
    spare: Vec<Calls>,
    own: Own,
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
        let mut calls = self.with_worker(|worker| self.open(node, worker));
        let with_head = |child| (child, calls.take_head(self.tree, child));
        let children: Vec<_> = self.tree.children(node).map(with_head).collect();
        let branches = children.iter().filter(|&&(child, _)| !self.is_leaf(child)).count();
        let fork = |&(child, head): &_| self.fork(child, head, (tasks - tasks.div_ceil(CHAIN_DECAY)) / branches.max(1));
        let credits: Vec<Credit> = children.par_iter().with_max_len(1).map(fork).collect();
        children.iter().zip(credits).for_each(|(&(child, _), credit)| calls.credit(self.tree.site_of(child), credit));
        self.with_worker(|worker| self.close(node, head, calls, worker))
    }

    fn with_worker<T>(&self, work: impl FnOnce(&mut Worker<F::Scratch>) -> T) -> T {
        let idle = lock(&self.idle_workers).pop();
        let slots = self.tree.len() / NODES_PER_RECENT / rayon::current_num_threads();
        let mut worker = idle.unwrap_or_else(|| Worker { recent: Recent::new(slots), ..Worker::default() });
        let outcome = work(&mut worker);
        lock(&self.idle_workers).push(worker);
        outcome
    }

    fn subtree(&self, node: NodeId, head: Option<u64>, worker: &mut Worker<F::Scratch>) -> Credit {
        self.prefetch(node, worker);
        if self.is_leaf(node)
            && let Some(key) = self.key(node, head, &[])
            && let Some(finished) = worker.recent.get(key).filter(|finished| !finished.has_heads)
        {
            return self.publish(node, finished);
        }
        for child in self.tree.children(node) {
            self.prefetch(child, worker);
        }
        let mut calls = self.open(node, worker);
        for child in self.tree.children(node) {
            let credit = self.subtree(child, calls.take_head(self.tree, child), worker);
            calls.credit(self.tree.site_of(child), credit);
        }
        self.close(node, head, calls, worker)
    }

    /// Asks for what [`Self::subtree`] will read first.
    #[inline]
    fn prefetch(&self, node: NodeId, worker: &Worker<F::Scratch>) {
        if self.is_leaf(node) {
            self.key(node, None, &[]).inspect(|&key| worker.recent.prefetch(key));
        } else if F::HAS_HEADS {
            self.tree.value(node).inspect(|&tally| self.tallies.prefetch(tally));
        }
    }

    #[inline]
    fn is_leaf(&self, node: NodeId) -> bool {
        self.tree.children(node).next().is_none()
    }

    #[inline]
    fn key(&self, node: NodeId, head: Option<u64>, credits: &[(SiteId, u64)]) -> Option<Key> {
        Key::new(self.tree.value(node)?, self.tree.name(node), head, credits)
    }

    /// Reads the head counts of a node's children from its tally.
    #[inline]
    fn open(&self, node: NodeId, worker: &mut Worker<F::Scratch>) -> Calls {
        let mut calls = worker.spare.pop().unwrap_or_default();
        if let Some(tally) = self.tree.value(node).filter(|_| F::HAS_HEADS) {
            let head = |(item, count)| {
                let (callee, call) = self.finisher.head_of(item)?;
                Some(((callee, if node == Tree::ROOT { Location::default() } else { call }), count))
            };
            calls.set_heads(self.tallies.items(tally).filter_map(head));
        }
        calls
    }

    /// Gives a node its samples, once its children have theirs.
    fn close(&self, node: NodeId, head: Option<u64>, mut calls: Calls, worker: &mut Worker<F::Scratch>) -> Credit {
        calls.credit_newcomers(|frame, head| self.newcomer(node, frame, head, worker));
        let mut credit = None;
        if node == Tree::ROOT {
            self.tree.publish(node, None, 0);
        } else if self.tree.value(node).is_some() || head.is_some() || calls.credits(self.tree).next().is_some() {
            let key = calls.credits_by_site().and_then(|credits| self.key(node, head, credits));
            let finished = key.and_then(|key| worker.recent.get(key)).unwrap_or_else(|| {
                let finished = self.work_out(node, head, &calls, worker);
                key.into_iter().for_each(|key| worker.recent.insert(key, finished));
                finished
            });
            credit = self.publish(node, finished);
        }
        calls.clear();
        worker.spare.push(calls);
        credit
    }

    fn work_out(&self, node: NodeId, head: Option<u64>, calls: &Calls, worker: &mut Worker<F::Scratch>) -> Finished {
        let Worker { own, scratch, entries, packed, .. } = worker;
        own.samples.clear();
        (own.was_inlined, own.credit) = (false, None);
        if let Some(tally) = self.tree.value(node) {
            self.finisher.read_tally(self.tallies.items(tally), own, scratch);
        }
        let Own { samples, zeros, was_inlined, credit } = own;
        calls.credits(self.tree).for_each(|((callee, call), count)| samples.push_inferred_calls(call, callee, count));
        samples.normalize();
        samples.fill_zeros(zeros, entries);
        samples.head = head.unwrap_or(samples.head);
        let credit = self.finisher.complete(self.tree.name(node), *credit, samples);
        samples.pack(packed);
        Finished { samples: self.sharer.share(packed), was_inlined: *was_inlined, credit, has_heads: calls.has_heads() }
    }

    #[inline]
    fn publish(&self, node: NodeId, finished: Finished) -> Credit {
        self.tree.publish(node, Some(finished.samples), if finished.was_inlined { attribute::WAS_INLINED } else { 0 });
        finished.credit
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
}
