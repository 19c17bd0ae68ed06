//! Takes a batch of call stacks with their counters, makes their tallies, and adds each to the node of its context.

use std::ops::Range;

use super::backlog::Batch;
use super::{Correlation, Placement};
use crate::base::postponed::{LONG_BYTES, Postponed};
use crate::base::sort_and_sum;
use crate::model::counts::packed;
use crate::model::counts::stacks::{CallStack, StackId};
use crate::model::profile::store::{Handle, Sharer};
use crate::model::profile::tree::NodeId;
use crate::model::tallies::{ItemId, packing};
use crate::stages::generate::contexts::Contexts;

/// Tallies are stored this many at a time, so that the cache misses of finding equal ones overlap.
const STORED_AT_ONCE: usize = 1024;

/// What one thread keeps from batch to batch.
pub struct Placer<'a, C: Correlation, P> {
    pub contexts: Contexts<'a>,
    correlation: &'a C,
    placement: P,
    store: &'a Sharer<'a>,
    /// The counted items of the current call stack.
    items: Vec<((C::InlineStack, ItemId), u64)>,
    /// The tallies that have their node, but are not stored yet.
    placed: Vec<PlacedTally>,
    packed: Vec<u8>,
    adder: TallyAdder,
    /// What the current batch has for the nodes whose tally is long.
    postponed: Postponed<NodeId>,
}

struct PlacedTally {
    node: NodeId,
    /// Its part of [`Placer::packed`].
    bytes: Range<usize>,
}

impl<'a, C: Correlation, P: Placement<C::InlineStack>> Placer<'a, C, P> {
    pub fn new(correlation: &'a C, placement: P, contexts: Contexts<'a>, store: &'a Sharer<'a>) -> Self {
        Self {
            contexts,
            correlation,
            placement,
            store,
            items: Vec::new(),
            placed: Vec::new(),
            packed: Vec::new(),
            adder: TallyAdder::default(),
            postponed: Postponed::default(),
        }
    }

    pub fn place(&mut self, batch: &Batch) {
        let mut stack = batch.previous.clone();
        let mut applied = 0;
        for (position, counters) in batch.counters() {
            for &delta in &batch.deltas[applied..=position] {
                stack.apply(delta);
            }
            applied = position + 1;
            self.expand(counters, stack.root == StackId::NAMED);
            self.place_items(&stack);
            if self.placed.len() >= STORED_AT_ONCE {
                self.store_placed();
            }
        }
        self.store_placed();
        for (node, tally) in self.postponed.drain(packing::pack_sum) {
            let handle = self.store.replace(None, &tally);
            self.contexts.grower.add_value(node, handle, |old, added| self.adder.add(old, added, self.store, None));
        }
    }

    #[inline]
    fn expand(&mut self, counters: &[u8], has_named_context: bool) {
        self.items.clear();
        for (step, count) in packed::steps(counters) {
            let count_item = |inline_stack, item| self.items.push(((inline_stack, item), count));
            self.correlation.expand(step, has_named_context, count_item);
        }
        sort_and_sum(&mut self.items);
    }

    /// The items that have one inline stack make one tally.
    #[inline]
    fn place_items(&mut self, stack: &CallStack) {
        if self.items.is_empty() {
            return;
        }
        self.placement.set_call_stack(stack, &mut self.contexts);
        for tally in self.items.chunk_by(|((a, _), _), ((b, _), _)| a == b) {
            let ((inline_stack, _), _) = tally[0];
            let node = self.placement.node(inline_stack, &mut self.contexts);
            let start = self.packed.len();
            packing::pack(tally.iter().map(|&((_, item), count)| (item, count)), &mut self.packed);
            self.placed.push(PlacedTally { node, bytes: start..self.packed.len() });
        }
    }

    fn store_placed(&mut self) {
        let handles = self.store.store_all(self.placed.iter().map(|tally| &self.packed[tally.bytes.clone()]));
        for (tally, handle) in self.placed.drain(..).zip(handles) {
            self.contexts.grower.add_value(tally.node, handle, |old, added| {
                self.adder.add(old, added, self.store, Some((tally.node, &mut self.postponed)))
            });
        }
        self.packed.clear();
    }
}

/// The buffers for adding up stored tallies.
#[derive(Default)]
struct TallyAdder {
    added: Vec<u8>,
    sum: Vec<u8>,
}

impl TallyAdder {
    /// Stores the sum of two tallies, and frees them unless they are shared. If the old one is long and `later` is
    /// given, it stays as it is, and the added one is postponed for that node.
    #[inline]
    fn add(
        &mut self,
        old: Handle,
        added: Handle,
        store: &Sharer,
        later: Option<(NodeId, &mut Postponed<NodeId>)>,
    ) -> Handle {
        // Reading takes a lock, which may be the same for both. So one is copied out first.
        store.read(added, |bytes| bytes.clone_into(&mut self.added));
        store.release(added);
        self.sum.clear();
        let is_summed = store.read(old, |bytes| match later {
            Some((node, postponed)) if bytes.len() >= LONG_BYTES => {
                postponed.push(node, self.added.clone(), packing::pack_sum);
                false
            }
            _ => {
                packing::pack_sum(bytes, &self.added, &mut self.sum);
                true
            }
        });
        if is_summed { store.replace(Some(old), &self.sum) } else { old }
    }
}
