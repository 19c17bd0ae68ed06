//! Takes the contexts of a function that no caller inlined, and merges them into the function's base profile. LLVM
//! calls this promotion.
//!
//! A context takes all under it along: when `main:3 @ foo` goes to `foo`, `main:3 @ foo:1 @ bar` goes to `foo:1 @ bar`.
//! Each node is merged away at most once, so all promotions together take linear time.
//!
//! The order of the merges into one node decides the result, but different nodes do not affect each other. So the
//! contexts of a function are merged together, level by level, and a level that has many nodes is split among threads.
//! Only a recursive context has to wait for the merges before it, since those may move it.

use super::merge::{ChildIndex, Merge, Merger};
use super::recursive;
use crate::base::parallel::Pool;
use crate::base::postponed::Postponed;
use crate::model::profile::store::Sharer;
use crate::model::profile::tree::{NodeId, SharedTree, Tree};
use crate::model::profile::{Profile, sums};

/// How many contexts ahead a node is prefetched.
const PREFETCH_DISTANCE: usize = 12;

/// A level with this many merges is worth a second thread.
const WIDE_LEVEL: usize = 256;

/// Splitting recurses. This is enough for any number of threads, and little for a thread's stack.
const MOST_SPLITS: u32 = 64;

pub struct Promoter {
    mergers: Pool<Merger>,
}

impl Promoter {
    pub fn new(tree: &mut Tree) -> Self {
        recursive::mark(tree.share());
        Self { mergers: Pool::default() }
    }

    /// Moves each of `contexts` that is not pinned to `base`. An empty node stays behind.
    ///
    /// The list was made before any promotion, so some of its nodes have been forwarded or discarded since.
    pub fn promote_all(&self, profile: &mut Profile, contexts: &[NodeId], base: NodeId) {
        let tree = profile.tree.share();
        // Nearly all went into others when their callers were promoted.
        let remaining: Vec<NodeId> = contexts.iter().copied().filter(|&context| !tree.is_discarded(context)).collect();
        let promotion = Promotion { tree, store: profile.store.sharer(), mergers: &self.mergers };
        let mut children_of_base = ChildIndex::default();
        let mut for_base = Postponed::default();
        let mut waiting = Vec::new();
        for (index, &listed) in remaining.iter().enumerate() {
            if let Some(&upcoming) = remaining.get(index + PREFETCH_DISTANCE) {
                tree.prefetch(upcoming);
            }
            let mut context = tree.current(listed);
            if context == base || tree.is_pinned(context) || tree.is_discarded(context) {
                continue;
            }
            if tree.is_recursive(context) {
                promotion.merge_into_base(&mut waiting, &mut children_of_base, &mut for_base);
                context = tree.current(context);
            }
            if tree.value(context).is_some() {
                waiting.push(Merge { destination: base, source: context, promoted: context });
            }
        }
        promotion.merge_into_base(&mut waiting, &mut children_of_base, &mut for_base);
        sums::settle(&mut for_base, tree, &mut &promotion.store);
    }
}

struct Promotion<'a> {
    tree: SharedTree<'a>,
    store: Sharer<'a>,
    mergers: &'a Pool<Merger>,
}

impl Promotion<'_> {
    /// Merges whole subtrees, and leaves `merges` empty.
    fn merge_into_base(
        &self,
        merges: &mut Vec<Merge>,
        children_of_base: &mut ChildIndex,
        for_base: &mut Postponed<NodeId>,
    ) {
        if merges.is_empty() {
            return;
        }
        let mut below = Vec::new();
        self.mergers.with(Merger::default, |merger| {
            merger.merge(self.tree, &self.store, merges, children_of_base, &mut below, for_base);
        });
        merges.clear();
        self.merge_levels(below, MOST_SPLITS);
    }

    /// Does the merges of a level, in which those of one destination are consecutive, and then all below them.
    fn merge_levels(&self, mut level: Vec<Merge>, splits: u32) {
        let can_split = splits > 0 && rayon::current_num_threads() > 1;
        let split_point = self.mergers.with(Merger::default, |merger| {
            let mut below = Vec::new();
            let mut postponed = Postponed::default();
            while !level.is_empty() {
                if can_split && let Some(middle) = split_point(&level) {
                    return Some(middle);
                }
                for merges in level.chunk_by(|a, b| a.destination == b.destination) {
                    merger.merge(
                        self.tree,
                        &self.store,
                        merges,
                        &mut ChildIndex::default(),
                        &mut below,
                        &mut postponed,
                    );
                }
                sums::settle(&mut postponed, self.tree, &mut &self.store);
                level.clear();
                std::mem::swap(&mut level, &mut below);
            }
            None
        });
        if let Some(middle) = split_point {
            let rest = level.split_off(middle);
            rayon::join(|| self.merge_levels(level, splits - 1), || self.merge_levels(rest, splits - 1));
        }
    }
}

/// A place near the middle of a wide level where the destination changes.
fn split_point(level: &[Merge]) -> Option<usize> {
    if level.len() < WIDE_LEVEL {
        return None;
    }
    let middle = level.len() / 2;
    let starts_destination = |&index: &usize| level[index - 1].destination != level[index].destination;
    (middle..level.len()).chain((1..middle).rev()).find(starts_destination)
}
