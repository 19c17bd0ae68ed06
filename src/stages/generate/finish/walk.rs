//! The walk that replaces each node's tally by its samples, children first.
//!
//! It splits into parallel tasks where a subtree is large, and walks a small one alone. The shape of the tree does not
//! change meanwhile, and only one task writes to each node.

use rayon::prelude::*;

use super::cache::{Cache, Finished, Key};
use super::callees::Callees;
use super::missing::MissingCallees;
use super::{Draft, Finisher, InferredCalls};
use crate::base::parallel::Pool;
use crate::model::profile::location::Location;
use crate::model::profile::store::{Handle, Sharer, Store};
use crate::model::profile::tree::{NodeId, SharedTree, SiteId, Splits, Tree, attribute};
use crate::model::tallies::packing;

const NODES_PER_CACHE_SLOT: usize = 24;

/// In a larger cache, a hit waits for memory about as long as it would take to make the samples.
const MOST_CACHE_SLOTS: usize = 1 << 18;

/// Stores the samples through `sharer`, and frees the tallies. It returns the callees that still need a node.
pub fn finish_all<'a, F: Finisher>(
    tree: SharedTree<'a>,
    tallies: Store,
    finisher: &'a F,
    sharer: Sharer<'a>,
) -> Vec<MissingCallees> {
    let cache = Cache::new(MOST_CACHE_SLOTS.min(tree.len() / NODES_PER_CACHE_SLOT));
    let walk = Walk { tree, tallies, finisher, sharer, cache, workers: Pool::default() };
    walk.finish_in_parallel(Tree::ROOT, None, Splits::at_root());
    walk.workers.into_values().into_iter().map(|worker| worker.missing).collect()
}

/// In its methods, `head` is the head count that the parent's tally has for `node`, if it has one. Those that finish a
/// node return the calls that its parent is to count.
struct Walk<'a, F: Finisher> {
    tree: SharedTree<'a>,
    tallies: Store,
    finisher: &'a F,
    sharer: Sharer<'a>,
    cache: Cache,
    workers: Pool<Worker<F::Scratch>>,
}

/// What a thread keeps from one node to the next.
#[derive(Default)]
struct Worker<Scratch> {
    missing: MissingCallees,
    // The rest are buffers, kept so that finishing a node allocates nothing.
    spare_callees: Vec<Callees>,
    draft: Draft,
    scratch: Scratch,
    packed: Vec<u8>,
}

impl<F: Finisher> Walk<'_, F> {
    fn finish_in_parallel(&self, node: NodeId, head: Option<u64>, splits: Splits) -> InferredCalls {
        let Some(splits) = splits.under(node, &self.tree) else {
            return self.with_worker(|worker| self.finish_subtree(node, head, worker));
        };
        let mut callees = self.with_worker(|worker| self.read_head_counts(node, worker));
        let with_head = |child| (child, callees.take_head_count(&self.tree, child));
        let children: Vec<(NodeId, Option<u64>)> = self.tree.children(node).map(with_head).collect();

        let finish = |&(child, head): &(NodeId, Option<u64>)| self.finish_in_parallel(child, head, splits);
        let inferred: Vec<InferredCalls> = children.par_iter().with_max_len(1).map(finish).collect();

        for (&(child, _), calls) in children.iter().zip(inferred) {
            callees.add_inferred_calls(self.tree.site_of(child), calls);
        }
        self.with_worker(|worker| self.finish_node(node, head, callees, worker))
    }

    /// Finishes a subtree on this thread.
    fn finish_subtree(&self, node: NodeId, head: Option<u64>, worker: &mut Worker<F::Scratch>) -> InferredCalls {
        self.prefetch(node);
        // A leaf that is in the cache needs no look at its tally, unless that has calls, whose callees need nodes.
        if self.is_leaf(node)
            && let Some(key) = self.cache_key(node, head, &[])
            && let Some(finished) = self.cache.get(key)
            && !finished.has_head_counts
        {
            return self.publish(node, finished);
        }
        for child in self.tree.children(node) {
            self.prefetch(child);
        }
        let mut callees = self.read_head_counts(node, worker);
        for child in self.tree.children(node) {
            let head = callees.take_head_count(&self.tree, child);
            let calls = self.finish_subtree(child, head, worker);
            callees.add_inferred_calls(self.tree.site_of(child), calls);
        }
        self.finish_node(node, head, callees, worker)
    }

    /// Reads the head counts of a node's callees from its tally.
    #[inline]
    fn read_head_counts(&self, node: NodeId, worker: &mut Worker<F::Scratch>) -> Callees {
        let mut callees = worker.spare_callees.pop().unwrap_or_default();
        if F::CALLERS_HAVE_HEAD_COUNTS
            && let Some(tally) = self.tree.value(node)
        {
            let calls = self.items(tally).filter_map(|(item, count)| {
                let (callee, call) = self.finisher.callee_of(item)?;
                // The root has the calls from unknown contexts, and its children have no call site.
                let call = if node == Tree::ROOT { Location::default() } else { call };
                Some(((callee, call), count))
            });
            callees.set_head_counts(calls);
        }
        callees
    }

    /// Gives a node its samples, once its children have theirs.
    fn finish_node(
        &self,
        node: NodeId,
        head: Option<u64>,
        mut callees: Callees,
        worker: &mut Worker<F::Scratch>,
    ) -> InferredCalls {
        callees.finish_missing(|frame, head| worker.missing.add(node, frame, head, self.finisher));

        let has_samples = self.tree.value(node).is_some() || head.is_some() || callees.has_inferred_calls();
        let mut inferred_calls = None;
        if node == Tree::ROOT {
            // The root is no function, so its tally is dropped.
            self.tree.publish(node, None, 0);
        } else if has_samples {
            let finished = self.cached_samples(node, head, &callees, worker);
            inferred_calls = self.publish(node, finished);
        }
        callees.clear();
        worker.spare_callees.push(callees);
        inferred_calls
    }

    /// Takes a node's samples from the cache, or else makes them.
    #[inline]
    fn cached_samples(
        &self,
        node: NodeId,
        head: Option<u64>,
        callees: &Callees,
        worker: &mut Worker<F::Scratch>,
    ) -> Finished {
        let key = callees.inferred_calls_by_site().and_then(|calls| self.cache_key(node, head, calls));
        if let Some(key) = key
            && let Some(finished) = self.cache.get(key)
        {
            return finished;
        }
        let finished = self.make_samples(node, head, callees, worker);
        if let Some(key) = key {
            self.cache.insert(key, finished);
        }
        finished
    }

    fn make_samples(
        &self,
        node: NodeId,
        head: Option<u64>,
        callees: &Callees,
        worker: &mut Worker<F::Scratch>,
    ) -> Finished {
        let Worker { draft, scratch, packed, .. } = worker;
        draft.clear();
        if let Some(tally) = self.tree.value(node) {
            self.finisher.read_tally(self.items(tally), draft, scratch);
        }
        for ((callee, call), count) in callees.inferred_calls(&self.tree) {
            draft.samples.push_inferred_calls(call, callee, count);
        }
        draft.samples.normalize();
        if let Some(head) = head {
            draft.samples.head = head;
        }
        self.finisher.complete(draft);

        draft.pack(packed);
        Finished {
            samples: self.sharer.share(packed),
            inferred_calls: draft.inferred_calls,
            was_inlined: draft.was_inlined,
            has_head_counts: callees.has_head_counts(),
        }
    }

    /// Replaces the node's tally by its samples.
    #[inline]
    fn publish(&self, node: NodeId, finished: Finished) -> InferredCalls {
        let attributes = if finished.was_inlined { attribute::WAS_INLINED } else { 0 };
        self.tree.publish(node, Some(finished.samples), attributes);
        finished.inferred_calls
    }

    fn with_worker<T>(&self, work: impl FnOnce(&mut Worker<F::Scratch>) -> T) -> T {
        self.workers.with(Worker::default, work)
    }

    #[inline]
    fn items(&self, tally: Handle) -> impl Iterator<Item = (F::Item, u64)> + Clone {
        packing::unpack(self.tallies.get(tally)).map(|(id, count)| (self.finisher.item(id), count))
    }

    /// Starts to load what [`Self::finish_subtree`] will read first.
    #[inline]
    fn prefetch(&self, node: NodeId) {
        if self.is_leaf(node) {
            // The head count is not known yet, and most leaves get none from their parent.
            if let Some(key) = self.cache_key(node, None, &[]) {
                self.cache.prefetch(key);
            }
        } else if F::CALLERS_HAVE_HEAD_COUNTS
            && let Some(tally) = self.tree.value(node)
        {
            self.tallies.prefetch(tally);
        }
    }

    #[inline]
    fn is_leaf(&self, node: NodeId) -> bool {
        self.tree.children(node).next().is_none()
    }

    #[inline]
    fn cache_key(&self, node: NodeId, head: Option<u64>, inferred_calls: &[(SiteId, u64)]) -> Option<Key> {
        Key::new(self.tree.value(node)?, head, inferred_calls)
    }
}
