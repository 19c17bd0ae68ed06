//! Takes call stacks with their counters from the backlog, and gives batches of tallies.
//!
//! The tallies of a stack depend only on its counters, and many stacks have the same counters. This module remembers
//! the tallies of those, and leaves the rest to [`Steps`].

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::backlog::Backlog;
use super::batch::{Batch, InlineTally};
use super::steps::{StackCounter, Steps};
use super::{Correlation, widen};
use crate::base::id::IdVec;
use crate::base::memory::prefetch;
use crate::model::counts::packed;
use crate::model::counts::stacks::{StackDelta, StackId};
use crate::model::profile::store::{Handle, Sharer};
use crate::model::tallies::ItemId;

pub struct Expander<'a, C: Correlation> {
    backlog: Backlog,
    steps: Steps<'a, C>,
    /// The root of the stack that was taken last.
    root: StackId,
    cache: TallyCache,
}

/// All that the tallies of a stack depend on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct StackCounters {
    /// The packed counters, in the backlog's store.
    handle: Handle,
    has_named_context: bool,
}

/// A stack whose tallies are in the cache.
struct Hit {
    position_in_batch: usize,
    /// Its part of [`TallyCache::tallies`].
    tallies: Range<usize>,
}

/// A stack whose tallies have to be made.
struct Miss {
    position_in_batch: usize,
    counters: StackCounters,
}

impl<'a, C: Correlation> Expander<'a, C> {
    pub fn new(backlog: Backlog, correlation: &'a C) -> Self {
        Self { backlog, steps: Steps::new(correlation), root: StackId::EMPTY, cache: TallyCache::default() }
    }

    pub fn is_done(&self) -> bool {
        self.backlog.is_empty()
    }

    /// The items that the tallies refer to.
    pub fn into_items(self) -> IdVec<ItemId, C::Item> {
        self.steps.into_items()
    }

    /// The tallies are stored through `sharer`.
    pub fn next_batch(&mut self, sharer: &Sharer) -> Batch<C::InlineStack> {
        let mut batch = Batch::default();
        let mut hits = Vec::new();
        let mut misses = Vec::new();
        for stack in self.backlog.take_batch() {
            let position_in_batch = batch.push_stack(stack.delta);
            if let StackDelta::Root(root) = stack.delta {
                self.root = root;
            }
            let Some(handle) = stack.counters else { continue };
            let counters = StackCounters { handle, has_named_context: self.root == StackId::NAMED };
            match self.cache.index.get(&counters) {
                Some(tallies) => hits.push(Hit { position_in_batch, tallies: widen(tallies) }),
                None => misses.push(Miss { position_in_batch, counters }),
            }
        }

        for hit in &hits {
            prefetch(&self.cache.tallies[hit.tallies.start]);
        }
        for hit in hits {
            batch.set_tallies(hit.position_in_batch, &self.cache.tallies[hit.tallies]);
        }

        let known_inline_stacks = self.steps.inline_stacks().len();
        self.make_tallies(&misses, sharer, &mut batch);
        batch.new_inline_stacks = self.steps.inline_stacks()[known_inline_stacks..].to_vec();
        batch
    }

    /// Makes and stores the tallies of `misses`, and frees their counters.
    fn make_tallies(&mut self, misses: &[Miss], sharer: &Sharer, batch: &mut Batch<C::InlineStack>) {
        let store = &mut self.backlog.counters;
        for miss in misses {
            store.prefetch(miss.counters.handle);
        }
        let counters = misses.iter().enumerate().flat_map(|(stack, miss)| {
            let StackCounters { handle, has_named_context } = miss.counters;
            let steps = packed::steps(store.get(handle));
            steps.map(move |(step, count)| StackCounter { stack, has_named_context, step, count })
        });
        let packed = self.steps.tally(counters);
        for miss in misses {
            store.release(miss.counters.handle);
        }

        let handles = sharer.store_all(packed.tallies.iter().map(|tally| &packed.bytes[tally.bytes.clone()]));
        let mut stored = Vec::with_capacity(handles.len());
        for (tally, handle) in packed.tallies.iter().zip(handles) {
            stored.push(InlineTally { inline_stack: tally.inline_stack, tally: handle });
        }

        let mut start = 0;
        for of_one_stack in packed.tallies.chunk_by(|a, b| a.stack == b.stack) {
            let miss = &misses[of_one_stack[0].stack];
            let tallies = &stored[start..start + of_one_stack.len()];
            batch.set_tallies(miss.position_in_batch, tallies);
            self.cache.offer(miss.counters, tallies);
            start += of_one_stack.len();
        }
    }
}

/// The tallies of counters that several stacks have.
#[derive(Default)]
struct TallyCache {
    /// The counters that were met at least once. Most never come again, so tallies are kept only the second time.
    seen: HashSet<Handle>,
    /// The part of `tallies` that belongs to each list of counters.
    index: HashMap<StackCounters, Range<u32>>,
    tallies: Vec<InlineTally>,
}

impl TallyCache {
    /// Keeps the tallies if they are likely to be asked for again.
    #[inline]
    fn offer(&mut self, counters: StackCounters, tallies: &[InlineTally]) {
        // A value that is not shared has a single user, which frees it.
        let are_shared = counters.handle.is_shared() && tallies.iter().all(|inline| inline.tally.is_shared());
        if !are_shared {
            return;
        }
        let is_first_time = self.seen.insert(counters.handle);
        if is_first_time {
            return;
        }
        let start = self.tallies.len() as u32;
        self.tallies.extend_from_slice(tallies);
        self.index.insert(counters, start..self.tallies.len() as u32);
    }
}
