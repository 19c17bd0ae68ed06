//! Takes a tree of contexts, and marks those that have their own function among their callers.
//!
//! Promotion only ever cuts outer frames off a context. So one that is not recursive now never will be.

use foldhash::HashSet;
use rayon::prelude::*;

use crate::model::profile::names::NameId;
use crate::model::profile::tree::{NodeId, SharedTree, Splits, Tree};

pub fn mark(tree: SharedTree) {
    mark_children(tree, Tree::ROOT, &mut HashSet::default(), Some(Splits::at_root()));
}

/// `callers` has the functions from the root down to `parent`. Without `splits`, one thread does all.
fn mark_children(tree: SharedTree, parent: NodeId, callers: &mut HashSet<NameId>, splits: Option<Splits>) {
    let splits = splits.and_then(|splits| splits.under(parent, &tree));
    if splits.is_some() {
        let children: Vec<NodeId> = tree.children(parent).collect();
        let mark = |callers: &mut HashSet<NameId>, child| mark_subtree(tree, child, callers, splits);
        children.into_par_iter().for_each_init(|| callers.clone(), mark);
    } else {
        for child in tree.children(parent) {
            mark_subtree(tree, child, callers, None);
        }
    }
}

#[inline]
fn mark_subtree(tree: SharedTree, node: NodeId, callers: &mut HashSet<NameId>, splits: Option<Splits>) {
    let function = tree.name(node);
    let is_recursive = callers.contains(&function);
    if is_recursive {
        tree.mark_recursive(node);
    }
    if tree.first_child(node).is_empty() {
        return;
    }
    callers.insert(function);
    mark_children(tree, node, callers, splits);
    if !is_recursive {
        callers.remove(&function);
    }
}
