//! Takes a tree of contexts, and marks those that have their own function among their callers.
//!
//! Promotion only ever cuts outer frames off a context. So one that is not recursive now never will be.

use foldhash::HashSet;
use rayon::prelude::*;

use crate::model::profile::names::NameId;
use crate::model::profile::tree::{NodeId, SharedTree, Tree};

/// A level that is walked in parallel takes far more stack than one that is not, so only this many on a path are.
const MOST_SPLITS: u32 = 64;

pub fn mark(tree: SharedTree) {
    mark_children(tree, Tree::ROOT, &mut HashSet::default(), MOST_SPLITS);
}

/// `callers` has the functions from the root down to `parent`.
fn mark_children(tree: SharedTree, parent: NodeId, callers: &mut HashSet<NameId>, splits: u32) {
    // Subtrees differ widely in size. So a thread offers work whenever the others have taken all that it offered.
    let offers_work = splits > 0 && rayon_core::current_thread_has_pending_tasks() == Some(false);
    if offers_work && tree.children(parent).nth(1).is_some() {
        let children: Vec<NodeId> = tree.children(parent).collect();
        let mark = |callers: &mut HashSet<NameId>, child| mark_subtree(tree, child, callers, splits - 1);
        children.into_par_iter().for_each_init(|| callers.clone(), mark);
    } else {
        for child in tree.children(parent) {
            mark_subtree(tree, child, callers, splits);
        }
    }
}

#[inline]
fn mark_subtree(tree: SharedTree, node: NodeId, callers: &mut HashSet<NameId>, splits: u32) {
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
