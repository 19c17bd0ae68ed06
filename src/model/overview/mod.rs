//! Takes a profile of any kind, and gives it function by function, summed over all contexts and inlined copies.
//!
//! This is how people read a profile: it shows a function that is hot only because so many callers use it. The report
//! and the tools share these sums, and so they agree.

pub mod calls;
pub mod weights;

use weights::Weights;

use super::profile::names::NameId;
use super::profile::tree::{NodeId, Tree};
use crate::base::add;
use crate::base::id::IdVec;

/// What all nodes of one function add up to.
#[derive(Clone, Copy, Default)]
pub struct FunctionSums {
    /// The samples of the function's own code.
    pub own: u64,
    /// Those samples and all below them in the tree. A recursion counts once.
    pub total: u64,
    /// The number of nodes in which the function's own code has samples.
    pub contexts: u64,
}

pub fn sum_functions(weights: &Weights) -> IdVec<NameId, FunctionSums> {
    let name_count = weights.profile.names().len();
    let mut sums = vec![FunctionSums::default(); name_count].into();
    add_callees(weights, Tree::ROOT, &mut sums, &mut vec![false; name_count].into());
    sums
}

/// Adds each node under `parent` to the sums of its function. `is_open` marks the functions that the walk is inside.
fn add_callees(
    weights: &Weights,
    parent: NodeId,
    by_name: &mut IdVec<NameId, FunctionSums>,
    is_open: &mut IdVec<NameId, bool>,
) {
    for node in weights.children(parent) {
        let name = weights.profile.tree.name(node);
        let sums = &mut by_name[name];
        let own = weights.own(node);
        if own != 0 {
            add(&mut sums.own, own);
            sums.contexts += 1;
        }
        // The outermost call of a recursion includes the others.
        let was_open = std::mem::replace(&mut is_open[name], true);
        if !was_open {
            add(&mut sums.total, weights.total(node));
        }
        add_callees(weights, node, by_name, is_open);
        is_open[name] = was_open;
    }
}
