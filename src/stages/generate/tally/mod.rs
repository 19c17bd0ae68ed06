//! Sorts counters into the context tree. It takes the counts, and gives a tree with a tally at each sampled node.
//!
//! Counters cannot go straight into samples. Many call stacks can lead to one context, and a line's count is the
//! maximum over its instructions, not their sum. So each node first gathers a *tally*: a list of *items*, such as
//! ranges or probes, each with a count. Tallies can simply be added up.
//!
//! A stack is a chain of entries above one of the roots of [`StackId`](crate::model::counts::stacks::StackId). The
//! entries are calls if it comes from a trace, and named frames if it comes from a line-based shard.
//!
//! The [`backlog`] cuts the stacks into batches, and a [`placer`] on each thread adds those to one shared tree. Trees of
//! their own would have to be merged, since collapsed recursion takes stacks from anywhere to the same node.

mod backlog;
mod placer;

use std::sync::atomic::{AtomicUsize, Ordering};

use placer::Placer;
use rayon::prelude::*;

use super::contexts::Contexts;
use crate::base::error::Result;
use crate::base::memory;
use crate::base::parallel::Pool;
use crate::model::counts::Counts;
use crate::model::counts::counters::Step;
use crate::model::counts::stacks::CallStack;
use crate::model::profile::names::Names;
use crate::model::profile::store::Store;
use crate::model::profile::tree::{GrowingTree, NodeId, Tree};
use crate::model::recursion::ContextLimits;
use crate::model::tallies::ItemId;

/// So often while the batches are used up, their memory is given back. The tree does not reuse all of it.
const RELEASES: usize = 8;

/// Says what a step counts in one kind of profile.
pub trait Correlation: Sync {
    /// The inline stack of an item, with all else that its context depends on besides the call stack.
    type InlineStack: Copy + Ord + Send;

    /// Calls `emit` with each item that a step counts. It is called for every counter, so it only looks up tables.
    ///
    /// With `has_named_context`, the step comes from an unsymbolized profile that gave its whole context by name.
    fn expand(&self, step: Step, has_named_context: bool, emit: impl FnMut(Self::InlineStack, ItemId));
}

/// Says which context a call stack and an inline stack make in one kind of profile. Each thread has a clone.
pub trait Placement<InlineStack>: Clone + Send + Sync {
    /// Moves on to another call stack. It mostly starts with the same entries as the one before.
    fn set_call_stack(&mut self, stack: &CallStack, contexts: &mut Contexts);

    /// The node of an inline stack under the current call stack. The root stands for an unknown context.
    fn node(&mut self, inline_stack: InlineStack, contexts: &mut Contexts) -> NodeId;
}

/// The value of each node is the handle of its tally in the store.
pub struct Tallied {
    pub tree: Tree,
    pub store: Store,
}

pub fn tally<C: Correlation>(
    counts: Counts,
    correlation: &C,
    placement: impl Placement<C::InlineStack>,
    names: Names,
    limits: ContextLimits,
) -> Result<Tallied> {
    let batches = backlog::batches(counts.counters, counts.stacks);
    let batches_per_release = batches.len().div_ceil(RELEASES);
    let batches_done = AtomicUsize::new(0);
    let tree = GrowingTree::default();
    let mut store = Store::default();
    let sharer = store.sharer();

    let placers = Pool::default();
    let new_placer = || Placer::new(correlation, placement.clone(), Contexts::new(tree.grower(), limits), &sharer);
    batches.into_par_iter().with_max_len(4).try_for_each(|batch| {
        let done = batches_done.fetch_add(1, Ordering::Relaxed) + 1;
        if done.is_multiple_of(batches_per_release) {
            memory::release_free_pages();
        }
        placers.with(new_placer, |placer| {
            placer.place(&batch);
            placer.contexts.check_depth()
        })
    })?;
    drop(placers);
    store.forget_index();
    let tree = tree.finish(names);
    memory::release_free_pages();
    Ok(Tallied { tree, store })
}
