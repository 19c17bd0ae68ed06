//! Sorts counters into the context tree.
//!
//! Many stacks can lead to one context, and a line's count is not additive. So each node first gathers a *tally*, a
//! list of counted items such as ranges or probes, and only a finished tally is turned into samples.

mod backlog;
mod expander;
mod steps;

use std::hash::Hash;

use backlog::Backlog;
use expander::{Batch, Expander};

use super::contexts::Contexts;
use crate::base::error::Result;
use crate::base::memory::prefetch;
use crate::model::counts::Counts;
use crate::model::counts::counters::Step;
use crate::model::counts::stacks::StackId;
use crate::model::profile::store::{Sharer, Store};
use crate::model::profile::tree::{NodeId, Tree};
use crate::model::tallies::{Tallies, packing};

/// How a mode maps steps to items.
pub trait Correlation: Sync {
    type Item: Copy + Eq + Hash + Send + Sync;
    /// All that an item's context depends on besides the stack.
    type Leaf: Copy + Eq + Hash + Send + Sync;

    /// Lists the items that a step counts. It is called once for each distinct step.
    fn expand(&self, step: Step, is_named: bool, emit: impl FnMut(Self::Leaf, Self::Item));
}

/// How a mode maps stacks to contexts.
pub trait Placement<Leaf>: Send {
    /// What it needs to know about a leaf.
    type Prepared: Send;

    /// It is called once for each distinct leaf.
    fn prepare(&mut self, leaf: Leaf, contexts: &mut Contexts) -> Self::Prepared;

    /// Moves on to another stack, given from the outside in above its root.
    fn enter(&mut self, root: StackId, stack: &mut Vec<u32>, contexts: &mut Contexts);

    /// The node of a leaf under the current stack.
    fn node(&mut self, leaf: &Self::Prepared, contexts: &mut Contexts) -> NodeId;
}

/// Consumes the counters a batch at a time, so that their memory goes as the tree's comes. One thread expands a batch
/// while another places the one before it.
pub fn tally<C: Correlation>(
    counts: Counts,
    correlation: &C,
    placement: impl Placement<C::Leaf>,
    contexts: Contexts,
) -> Result<(Tree, Tallies<C::Item>)> {
    let mut expander = Expander::new(Backlog::new(counts.counters, counts.stacks), correlation);
    let mut placer = Placer { placement, contexts, leaves: Vec::new(), root: StackId::EMPTY, stack: Vec::new() };
    let (mut store, mut batch) = (Store::default(), Batch::default());
    let sharer = store.sharer();
    while !expander.backlog.is_empty() || !batch.stacks.is_empty() {
        (batch, ()) = rayon::join(|| expander.next_batch(&sharer), || placer.place(batch, &sharer));
        placer.contexts.check_depth()?;
    }
    store.forget_index();
    Ok((placer.contexts.tree, Tallies { store, items: expander.steps.items.into_values() }))
}

struct Placer<Leaf, P: Placement<Leaf>> {
    placement: P,
    contexts: Contexts,
    /// By id.
    leaves: Vec<P::Prepared>,
    root: StackId,
    stack: Vec<u32>,
}

impl<Leaf, P: Placement<Leaf>> Placer<Leaf, P> {
    fn place(&mut self, batch: Batch<Leaf>, sharer: &Sharer) {
        let Self { placement, contexts, leaves, root, stack } = self;
        leaves.extend(batch.new_leaves.into_iter().map(|leaf| placement.prepare(leaf, contexts)));
        let (mut calls, mut added, mut sum) = (Vec::new(), Vec::new(), Vec::new());
        for (turn, span) in batch.stacks {
            turn.follow(stack);
            *root = turn.root().unwrap_or(*root);
            if !span.is_empty() {
                batch.tallies[span.clone()].iter().for_each(|&(leaf, _)| prefetch(&leaves[leaf as usize]));
                calls.clone_from(stack);
                placement.enter(*root, &mut calls, contexts);
            }
            for &(leaf, mut tally) in &batch.tallies[span] {
                let node = placement.node(&leaves[leaf as usize], contexts);
                if let Some(old) = contexts.tree.value(node) {
                    sharer.read(tally, |bytes| bytes.clone_into(&mut added));
                    sharer.release(tally);
                    sum.clear();
                    sharer.read(old, |old| packing::pack_sum(old, &added, &mut sum));
                    tally = sharer.replace(Some(old), &sum);
                }
                contexts.tree.set_value(node, Some(tally));
            }
        }
    }
}
