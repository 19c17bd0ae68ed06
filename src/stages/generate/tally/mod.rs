//! Sorts counters into the context tree. It takes the counts, and gives a tree with a tally at each sampled node.
//!
//! Counters cannot go straight into samples. Many call stacks can lead to one context, and a line's count is the
//! maximum over its instructions, not their sum. So each node first gathers a *tally*: a list of *items*, such as
//! ranges or probes, each with a count. Tallies can simply be added up.
//!
//! ```text
//!            a stack and              a tally for each                a tally for
//!            its counters             of its inline stacks            each node
//! Backlog ----------------> Expander ----------------------> Placer -------------> Tree
//!                           (Correlation)                    (Placement)
//! ```
//!
//! A stack is a chain of entries above one of the roots of [`StackId`](crate::model::counts::stacks::StackId). The
//! entries are calls if it comes from a trace, and named frames if it comes from a line-based shard.
//!
//! The stacks pass through a batch at a time, so that the counters' memory is freed as the tree grows. One thread
//! expands a batch while another places the one before it.

mod backlog;
mod batch;
mod expander;
mod placer;
mod steps;

use std::hash::Hash;
use std::ops::Range;

use backlog::Backlog;
use batch::Batch;
use expander::Expander;
use placer::Placer;

use super::contexts::Contexts;
use crate::base::error::Result;
use crate::model::counts::Counts;
use crate::model::counts::counters::Step;
use crate::model::counts::stacks::CallStack;
use crate::model::profile::store::Store;
use crate::model::profile::tree::{NodeId, Tree};
use crate::model::tallies::Tallies;

/// Says what a step counts in one kind of profile.
pub trait Correlation: Sync {
    /// One thing that a tally counts.
    type Item: Copy + Eq + Hash + Send + Sync;
    /// The inline stack of an item, with all else that its context depends on besides the call stack.
    type InlineStack: Copy + Eq + Hash + Send + Sync;

    /// Calls `emit` with each item that a step counts. It is called once for each distinct step.
    ///
    /// With `has_named_context`, the step comes from an unsymbolized profile that gave its whole context by name.
    fn expand(&self, step: Step, has_named_context: bool, emit: impl FnMut(Self::InlineStack, Self::Item));
}

/// Says which context a call stack and an inline stack make in one kind of profile.
pub trait Placement<InlineStack>: Send {
    /// An inline stack as frames, ready for [`Self::node`].
    type Resolved: Send;

    /// It is called once for each distinct inline stack.
    fn resolve(&mut self, inline_stack: InlineStack, contexts: &mut Contexts) -> Self::Resolved;

    /// Moves on to another call stack. It mostly starts with the same entries as the one before.
    fn set_call_stack(&mut self, stack: &CallStack, contexts: &mut Contexts);

    /// The node of an inline stack under the current call stack. The root stands for an unknown context.
    fn node(&mut self, inline_stack: &Self::Resolved, contexts: &mut Contexts) -> NodeId;
}

/// In the tree that it returns, the value of a node is the handle of its tally.
pub fn tally<C: Correlation>(
    counts: Counts,
    correlation: &C,
    placement: impl Placement<C::InlineStack>,
    contexts: Contexts,
) -> Result<(Tree, Tallies<C::Item>)> {
    let backlog = Backlog::new(counts.counters, counts.stacks);
    let mut expander = Expander::new(backlog, correlation);
    let mut placer = Placer::new(placement, contexts);
    let mut store = Store::default();
    let sharer = store.sharer();

    let mut batch = Batch::default();
    while !expander.is_done() || !batch.is_empty() {
        let (next_batch, ()) = rayon::join(|| expander.next_batch(&sharer), || placer.place(batch, &sharer));
        batch = next_batch;
        placer.contexts.check_depth()?;
    }
    store.forget_index();
    Ok((placer.contexts.tree, Tallies { store, items: expander.into_items() }))
}

/// Converts indexes that are kept in 32 bits, because there are many, to ones that can index a vector.
#[inline]
fn widen(indexes: &Range<u32>) -> Range<usize> {
    indexes.start as usize..indexes.end as usize
}
