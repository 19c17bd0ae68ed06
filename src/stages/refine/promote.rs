//! Takes the contexts of a function that no caller inlined, and merges them into the function's base profile. LLVM
//! calls this promotion.
//!
//! A context takes all under it along: when `main:3 @ foo` goes to `foo`, `main:3 @ foo:1 @ bar` goes to `foo:1 @ bar`.
//! Each node is merged away at most once, so all promotions together take linear time. Most of that time is spent
//! waiting for memory, which is why so much is prefetched.

use crate::model::profile::Profile;
use crate::model::profile::tree::{NodeId, attribute};

// How many contexts ahead a node is prefetched, and how many ahead what the node points to.
const NODE_PREFETCH_DISTANCE: usize = 12;
const CONTENTS_PREFETCH_DISTANCE: usize = 6;

/// It holds only buffers, which are used again for each function.
#[derive(Default)]
pub struct Promoter {
    /// The current function's contexts that still exist.
    remaining: Vec<NodeId>,
    /// A stack of the merges that are still to be done, shared by all levels of the recursion.
    pending: Vec<Merge>,
}

/// Two nodes at the same site, of which the source is to be added to the destination.
#[derive(Clone, Copy)]
struct Merge {
    destination: NodeId,
    source: NodeId,
}

impl Promoter {
    /// Moves each of `contexts` that is not pinned to `base`. An empty node stays behind.
    ///
    /// The list was made before any promotion, so some of its nodes have been forwarded or discarded since.
    pub fn promote_all(&mut self, profile: &mut Profile, contexts: &[NodeId], base: NodeId) {
        // Nearly all went into others when their callers were promoted.
        self.remaining.clear();
        self.remaining.extend(contexts.iter().filter(|&&context| !profile.tree.is_discarded(context)));

        for index in 0..self.remaining.len() {
            prefetch_upcoming(profile, &self.remaining[index..]);
            let tree = &profile.tree;
            let context = tree.current(self.remaining[index]);
            if context != base && tree.value(context).is_some() && !tree.is_pinned(context) {
                self.merge_subtree(profile, Merge { destination: base, source: context }, context);
            }
        }
    }

    /// Moves the samples and the children of the source to the destination. `promoted` is the context whose promotion
    /// this is part of.
    fn merge_subtree(&mut self, profile: &mut Profile, merge: Merge, promoted: NodeId) {
        let first_pending = self.pending.len();
        self.match_children(profile, merge);

        let inherited = profile.tree.attributes(merge.source) & attribute::SHOULD_BE_INLINED;
        profile.move_samples(merge.destination, merge.source);
        profile.tree.add_attributes(merge.destination, inherited);

        for index in first_pending..self.pending.len() {
            let children = self.pending[index];
            let Merge { destination, source } = children;
            // `f:1 @ f:1 @ f` lands on `f:1 @ f` just as that is leaving, and llvm-profgen loses its counts. With
            // recursion collapsed it has only a head count, so this is common, and has to be matched.
            if destination == promoted {
                profile.remove_samples(source);
            }
            // Samples that move to an empty node keep their place in the order of promotion.
            let fills_empty_node = profile.tree.value(destination).is_none() && profile.tree.value(source).is_some();
            self.merge_subtree(profile, children, promoted);
            if fills_empty_node {
                profile.tree.forward(source, destination);
            } else {
                profile.tree.discard(source);
            }
        }
        self.pending.truncate(first_pending);
    }

    /// Detaches the children of the source. One whose site is free in the destination moves there whole. Any other is
    /// pushed on `pending`, and what its merge will read is prefetched here, so that the waits overlap.
    #[inline]
    fn match_children(&mut self, profile: &mut Profile, parents: Merge) {
        let Profile { tree, store, .. } = profile;
        let mut children = tree.take_children(parents.source);
        while let Some(child) = tree.next(&mut children) {
            let site = tree.site_of(child);
            let Some(counterpart) = tree.find_child(parents.destination, site) else {
                tree.attach(parents.destination, child, site);
                continue;
            };
            for node in [counterpart, child] {
                tree.prefetch_sibling(tree.first_child(node), 0);
                if let Some(value) = tree.value(node) {
                    store.prefetch(value);
                }
            }
            self.pending.push(Merge { destination: counterpart, source: child });
        }
    }
}

/// Contexts are scattered in memory. So each is fetched well before it is needed, and its samples and first child once
/// the node itself has arrived.
#[inline]
fn prefetch_upcoming(profile: &Profile, upcoming: &[NodeId]) {
    let Profile { tree, store, .. } = profile;
    if let Some(&node) = upcoming.get(NODE_PREFETCH_DISTANCE) {
        tree.prefetch(node);
    }
    if let Some(&node) = upcoming.get(CONTENTS_PREFETCH_DISTANCE)
        && let Some(value) = tree.value(node)
    {
        store.prefetch(value);
        tree.prefetch_sibling(tree.first_child(node), 0);
    }
}
