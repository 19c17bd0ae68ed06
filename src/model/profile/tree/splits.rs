//! Says where a walk down a tree should divide among threads.
//!
//! Subtrees differ widely in size, and nodes do not know theirs. So a walk counts ahead, but only until it knows that a
//! subtree is large. What it counts is then in the cache for the walk itself.

use super::{NodeId, Tree};

/// A smaller subtree takes little longer than it does to wake a thread.
const LARGE_SUBTREE: usize = 2048;

/// How many more levels of a path may be walked in parallel. Such a level takes far more stack than any other.
#[derive(Clone, Copy)]
pub struct Splits(u32);

impl Splits {
    pub fn at_root() -> Self {
        Self(if rayon::current_num_threads() > 1 { 256 } else { 0 })
    }

    /// What is left for the children of `node`, if they should be walked in parallel.
    pub fn under(self, node: NodeId, tree: &Tree) -> Option<Self> {
        let left = self.0.checked_sub(1)?;
        let mut wanted = LARGE_SUBTREE;
        if finds_descendants(tree, node, &mut wanted) { Some(Self(left)) } else { None }
    }
}

/// Counts `wanted` down, and stops at 0.
fn finds_descendants(tree: &Tree, node: NodeId, wanted: &mut usize) -> bool {
    tree.children(node).any(|child| {
        *wanted -= 1;
        *wanted == 0 || finds_descendants(tree, child, wanted)
    })
}
