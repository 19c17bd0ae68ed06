//! One step of a promotion: it takes nodes that are to be added to one destination, moves their samples and their
//! children there, and gives the merges that this leaves for the level below.
//!
//! Most of the time goes to waiting for memory. So what the level below will read is prefetched as soon as it is known.

use foldhash::HashMap;

use super::addends::Versions;
use crate::model::profile::store::Handle;
use crate::model::profile::tree::{NodeId, SharedTree, SiteId, attribute};

/// A search that passes this many children is the last one in that list.
const LONGEST_SEARCH: usize = 24;

/// Two nodes at the same site, of which the source is to be added to the destination.
#[derive(Clone, Copy)]
pub struct Merge {
    pub destination: NodeId,
    pub source: NodeId,
    /// The context whose promotion this is part of. It is the source itself or was above it.
    pub promoted: NodeId,
}

pub struct Merger<'a> {
    tree: SharedTree<'a>,
    versions: Versions<'a>,
    /// The merges that are left for the next level. Those of one destination are consecutive.
    pub below: Vec<Merge>,
    /// A promoted context stays in the tree, and so cannot hold a sum. The base takes its value instead, and what the
    /// base had before comes here.
    pub displaced: Vec<Handle>,
}

impl<'a> Merger<'a> {
    pub fn new(tree: SharedTree<'a>, versions: Versions<'a>) -> Self {
        Self { tree, versions, below: Vec::new(), displaced: Vec::new() }
    }

    /// Does `merges`, which have one destination, in order. `children` is for that destination.
    #[inline]
    pub fn merge(&mut self, merges: &[Merge], children: &mut ChildIndex) {
        let tree = self.tree;
        let first_below = self.below.len();
        for &merge in merges {
            match_children(tree, merge, children, &mut self.below);
            let Merge { destination, source, promoted } = merge;
            // `f:1 @ f:1 @ f` lands on `f:1 @ f` just as that is leaving, and llvm-profgen loses its counts. With
            // recursion collapsed it has only a head count, so this is common, and has to be matched.
            if destination == promoted {
                tree.publish(source, None, 0);
            }
            let fills_empty_node = tree.value(destination).is_none() && tree.value(source).is_some();
            self.move_samples(merge);
            if source == promoted {
                continue;
            }
            // Samples that move to an empty node keep their place in the order of promotion.
            if fills_empty_node {
                tree.forward(source, destination);
            } else {
                tree.discard(source);
            }
        }
        if merges.len() > 1 {
            // The sort is stable, which keeps the order of the merges into each node.
            self.below[first_below..].sort_by_key(|merge| merge.destination);
        }
    }

    /// A destination without samples takes the source's attributes too. If the checksums conflict, its own stay.
    #[inline]
    fn move_samples(&mut self, Merge { destination, source, promoted }: Merge) {
        let tree = self.tree;
        let attributes = tree.attributes(destination) | (tree.attributes(source) & attribute::SHOULD_BE_INLINED);
        match (tree.value(destination), tree.value(source)) {
            (existing, None) => tree.publish(destination, existing, attributes),
            (None, Some(added)) => tree.publish(destination, Some(added), tree.attributes(source)),
            (Some(existing), Some(added)) => {
                let value = if !self.versions.can_add(&tree, existing, added) {
                    existing
                } else if source == promoted {
                    self.displaced.push(existing);
                    added
                } else {
                    tree.note_sum(source, existing, added)
                };
                tree.publish(destination, Some(value), attributes);
            }
        }
        tree.publish(source, None, 0);
    }
}

/// Detaches the children of the source. One whose site is free in the destination moves there whole. Any other is to
/// be merged.
#[inline]
fn match_children(tree: SharedTree, parents: Merge, index: &mut ChildIndex, below: &mut Vec<Merge>) {
    let mut children = tree.detach_children(parents.source);
    while let Some(child) = tree.next(&mut children) {
        let Some(counterpart) = index.find_or_adopt(tree, parents.destination, child) else { continue };
        tree.prefetch_sibling(tree.first_child(counterpart), 0);
        tree.prefetch_sibling(tree.first_child(child), 0);
        below.push(Merge { destination: counterpart, source: child, promoted: parents.promoted });
    }
}

/// Finds the children of one parent by site: in their list, or once that has proved long, in a hash table.
#[derive(Default)]
pub struct ChildIndex(Option<HashMap<SiteId, NodeId>>);

impl ChildIndex {
    /// The child of `parent` that has the site of `node`. If there is none, `node` becomes that child.
    #[inline]
    fn find_or_adopt(&mut self, tree: SharedTree, parent: NodeId, node: NodeId) -> Option<NodeId> {
        let site = tree.site_of(node);
        let found = self.find(tree, parent, site);
        if found.is_none() {
            tree.adopt(parent, node);
            if let Some(table) = &mut self.0 {
                table.insert(site, node);
            }
        }
        found
    }

    #[inline]
    fn find(&mut self, tree: SharedTree, parent: NodeId, site: SiteId) -> Option<NodeId> {
        if self.0.is_none() {
            let mut siblings = tree.first_child(parent);
            for _ in 0..LONGEST_SEARCH {
                let child = tree.next(&mut siblings)?;
                if tree.site_of(child) == site {
                    return Some(child);
                }
            }
        }
        let all = || tree.children(parent).map(|child| (tree.site_of(child), child)).collect();
        self.0.get_or_insert_with(all).get(&site).copied()
    }
}
