//! One step of a promotion: it takes nodes that are to be added to one destination, moves their samples and their
//! children there, and gives the merges that this leaves for the level below.
//!
//! Most of the time goes to waiting for memory. So what the level below will read is prefetched as soon as it is known.

use super::addends::Versions;
use super::child_tables::{ChildFinder, ChildTables};
use crate::model::profile::store::Handle;
use crate::model::profile::tree::{NodeId, SharedTree, attribute};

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
    tables: &'a ChildTables,
    /// The merges that are left for the next level. Those of one destination are consecutive.
    pub below: Vec<Merge>,
    /// A promoted context stays in the tree, and so cannot hold a sum. The base takes its value instead, and what the
    /// base had before comes here.
    pub displaced: Vec<Handle>,
}

impl<'a> Merger<'a> {
    pub fn new(tree: SharedTree<'a>, versions: Versions<'a>, tables: &'a ChildTables) -> Self {
        Self { tree, versions, tables, below: Vec::new(), displaced: Vec::new() }
    }

    /// One for another task of the same promotion.
    pub fn fork(&self) -> Self {
        Self::new(self.tree, self.versions, self.tables)
    }

    /// Does `merges`, which have one destination, in order.
    #[inline]
    pub fn merge(&mut self, merges: &[Merge]) {
        let Some(first) = merges.first() else { return };
        let tree = self.tree;
        let mut children = self.tables.finder(tree, first.destination);
        let first_below = self.below.len();
        for &merge in merges {
            self.match_children(merge, &mut children);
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
        children.finish();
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

    /// Detaches the children of the source. One whose site is free in the destination moves there whole. Any other is
    /// to be merged.
    #[inline]
    fn match_children(&mut self, parents: Merge, of_destination: &mut ChildFinder) {
        let tree = self.tree;
        let mut children = tree.detach_children(parents.source);
        let mut len = 0;
        while let Some(child) = tree.next(&mut children) {
            len += 1;
            let Some(counterpart) = of_destination.find_or_adopt(child) else { continue };
            tree.prefetch_sibling(tree.first_child(counterpart), 0);
            tree.prefetch_sibling(tree.first_child(child), 0);
            self.below.push(Merge { destination: counterpart, source: child, promoted: parents.promoted });
        }
        self.tables.note_detached(parents.source, len);
    }
}
