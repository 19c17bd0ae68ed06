//! What the expander hands to the placer: consecutive call stacks, with tallies that have no node yet.

use std::ops::Range;

use crate::base::id::id_type;
use crate::model::counts::stacks::StackDelta;
use crate::model::profile::store::Handle;

id_type! {
    /// A distinct [`super::Correlation::InlineStack`]. They are numbered in the order in which they are met.
    pub InlineStackId
}

pub struct Batch<InlineStack> {
    /// The call stacks, in depth-first order.
    pub stacks: Vec<BatchStack>,
    pub tallies: Vec<InlineTally>,
    /// The inline stacks that no earlier batch had, in the order of their ids.
    pub new_inline_stacks: Vec<InlineStack>,
}

pub struct BatchStack {
    pub delta: StackDelta,
    /// Its part of [`Batch::tallies`]. It is empty for a stack that only leads to others.
    pub tallies: Range<usize>,
}

/// The items under one call stack that have one inline stack. They all go to one node.
#[derive(Clone, Copy)]
pub struct InlineTally {
    pub inline_stack: InlineStackId,
    pub tally: Handle,
}

impl<InlineStack> Default for Batch<InlineStack> {
    fn default() -> Self {
        Self { stacks: Vec::new(), tallies: Vec::new(), new_inline_stacks: Vec::new() }
    }
}

impl<InlineStack> Batch<InlineStack> {
    pub fn is_empty(&self) -> bool {
        self.stacks.is_empty()
    }

    /// Adds a call stack without tallies, and returns its position in the batch.
    #[inline]
    pub fn push_stack(&mut self, delta: StackDelta) -> usize {
        self.stacks.push(BatchStack { delta, tallies: 0..0 });
        self.stacks.len() - 1
    }

    #[inline]
    pub fn set_tallies(&mut self, position: usize, tallies: &[InlineTally]) {
        let start = self.tallies.len();
        self.tallies.extend_from_slice(tallies);
        self.stacks[position].tallies = start..self.tallies.len();
    }
}
