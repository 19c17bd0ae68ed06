//! Takes the contexts of a function that no caller inlined, and merges them into the function's base profile. LLVM
//! calls this promotion.
//!
//! A context takes all under it along: when `main:3 @ foo` goes to `foo`, `main:3 @ foo:1 @ bar` goes to `foo:1 @ bar`.
//! Each node is merged away at most once, so all promotions together take linear time.
//!
//! The order of the merges into one node decides the result, but different nodes do not affect each other. So the
//! contexts of a function are merged together, level by level, and a level that has many nodes is split among threads.
//! Only a recursive context has to wait for the merges before it, since those may move it.

use super::addends::{Settler, Versions};
use super::child_tables::ChildTables;
use super::merge::{Merge, Merger};
use crate::model::profile::Profile;
use crate::model::profile::tree::NodeId;

/// How many contexts ahead a node is prefetched.
const PREFETCH_DISTANCE: usize = 12;

/// A level with this many merges is worth a second thread.
const WIDE_LEVEL: usize = 128;

/// Splitting recurses. This is enough for any number of threads, and little for a thread's stack.
const MOST_SPLITS: u32 = 64;

/// Moves each of `contexts` that is not pinned to `base`. An empty node stays behind. The nodes under the base may
/// then have sums that are not settled.
///
/// The list was made before any promotion, so some of its nodes have been forwarded or discarded since. Those that are
/// recursive must be marked so.
pub fn promote_all(profile: &mut Profile, contexts: &[NodeId], base: NodeId, settler: &Settler) {
    let have_checksums = profile.samples_have_checksums();
    let versions = Versions::new(&profile.store, have_checksums);
    let tree = profile.tree.share();
    let tables = ChildTables::default();
    let mut merger = Merger::new(tree, versions, &tables);
    let mut merge_subtrees = |merges: &mut Vec<Merge>| {
        merger.merge(merges);
        merges.clear();
        merge_levels(merger.fork(), std::mem::take(&mut merger.below), MOST_SPLITS);
    };

    // Nearly all went into others when their callers were promoted.
    let remaining: Vec<NodeId> = contexts.iter().copied().filter(|&context| !tree.is_discarded(context)).collect();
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
            merge_subtrees(&mut waiting);
            context = tree.current(context);
        }
        if tree.value(context).is_some() {
            waiting.push(Merge { destination: base, source: context, promoted: context });
        }
    }
    merge_subtrees(&mut waiting);

    let mut values = merger.displaced;
    values.extend(tree.value(base));
    settler.settle_as(profile, base, &values);
}

/// Does the merges of a level, in which those of one destination are consecutive, and then all below them.
fn merge_levels(mut merger: Merger, mut level: Vec<Merge>, splits: u32) {
    while !level.is_empty() {
        if splits > 0
            && let Some(middle) = split_point(&level)
        {
            let rest = level.split_off(middle);
            let merge_part = |part| merge_levels(merger.fork(), part, splits - 1);
            rayon::join(|| merge_part(level), || merge_part(rest));
            return;
        }
        for merges in level.chunk_by(|a, b| a.destination == b.destination) {
            merger.merge(merges);
        }
        level.clear();
        std::mem::swap(&mut level, &mut merger.below);
    }
}

/// A place near the middle of a wide level where the destination changes.
fn split_point(level: &[Merge]) -> Option<usize> {
    if level.len() < WIDE_LEVEL || rayon::current_num_threads() == 1 {
        return None;
    }
    let middle = level.len() / 2;
    let starts_destination = |&index: &usize| level[index - 1].destination != level[index].destination;
    (middle..level.len()).chain((1..middle).rev()).find(starts_destination)
}
