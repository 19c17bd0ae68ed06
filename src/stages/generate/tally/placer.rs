//! Takes batches of tallies, and adds each tally to the node of its context.

use super::Placement;
use super::batch::{Batch, InlineStackId, InlineTally};
use crate::base::id::IdVec;
use crate::base::memory::prefetch;
use crate::model::counts::stacks::CallStack;
use crate::model::profile::store::{Handle, Sharer};
use crate::model::tallies::packing;
use crate::stages::generate::contexts::Contexts;

pub struct Placer<InlineStack, P: Placement<InlineStack>> {
    pub contexts: Contexts,
    placement: P,
    inline_stacks: IdVec<InlineStackId, P::Resolved>,
    /// The current call stack. A batch has only deltas, so this carries over from the batch before.
    stack: CallStack,
}

impl<InlineStack, P: Placement<InlineStack>> Placer<InlineStack, P> {
    pub fn new(placement: P, contexts: Contexts) -> Self {
        Self { contexts, placement, inline_stacks: IdVec::new(), stack: CallStack::default() }
    }

    /// `sharer` has the tallies, both those of the batch and those of the tree.
    pub fn place(&mut self, batch: Batch<InlineStack>, sharer: &Sharer) {
        let Self { contexts, placement, inline_stacks, stack } = self;
        inline_stacks.extend(batch.new_inline_stacks.into_iter().map(|new| placement.resolve(new, contexts)));

        let mut adder = TallyAdder::default();
        for next in batch.stacks {
            stack.apply(next.delta);
            let tallies = &batch.tallies[next.tallies];
            if tallies.is_empty() {
                continue;
            }
            for tally in tallies {
                prefetch(&inline_stacks[tally.inline_stack]);
            }
            placement.set_call_stack(stack, contexts);
            for &InlineTally { inline_stack, tally } in tallies {
                let node = placement.node(&inline_stacks[inline_stack], contexts);
                let sum = match contexts.tree.value(node) {
                    Some(old) => adder.add(old, tally, sharer),
                    None => tally,
                };
                contexts.tree.set_value(node, Some(sum));
            }
        }
    }
}

/// The buffers for adding up stored tallies.
#[derive(Default)]
struct TallyAdder {
    added: Vec<u8>,
    sum: Vec<u8>,
}

impl TallyAdder {
    /// Stores the sum of two tallies, and frees them unless they are shared.
    #[inline]
    fn add(&mut self, old: Handle, added: Handle, sharer: &Sharer) -> Handle {
        // Reading takes a lock, which may be the same for both. So one is copied out first.
        sharer.read(added, |bytes| bytes.clone_into(&mut self.added));
        sharer.release(added);
        self.sum.clear();
        sharer.read(old, |bytes| packing::pack_sum(bytes, &self.added, &mut self.sum));
        sharer.replace(Some(old), &self.sum)
    }
}
