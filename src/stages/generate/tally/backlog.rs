//! The counters that are still to be tallied. It takes them in partitions, and gives them out by call stack.
//!
//! Stacks come depth first. The context tree then grows in one place at a time, which stays in the cache, and later
//! passes find a node's descendants right behind it.

use std::sync::Mutex;

use rayon::prelude::*;

use crate::base::{lock, memory, unshare};
use crate::model::counts::packed::PackedCounters;
use crate::model::counts::stacks::{StackDelta, StackId, StackTable};
use crate::model::profile::store::{Handle, Store};

const STACKS_PER_BATCH: usize = 4096;

/// Where stacks have many counters, a batch has fewer stacks, so that their tallies do not pile up.
const BYTES_PER_BATCH: usize = 64 << 10;

#[derive(Clone, Copy)]
pub struct PendingStack {
    pub delta: StackDelta,
    /// Its packed counters in [`Backlog::counters`]. A stack that only leads to others has none.
    pub counters: Option<Handle>,
}

pub struct Backlog {
    /// Stacks that were sampled once or twice often have the same counters, and then they have the same handle.
    pub counters: Store,
    /// The next one is last, so that the vector can shrink as they are taken.
    stacks: Vec<PendingStack>,
}

impl Backlog {
    /// Frees each partition as soon as its counters are moved.
    pub fn new(partitions: Vec<PackedCounters>, table: StackTable) -> Self {
        let positions = table.depth_first_positions();
        let placeholder = PendingStack { delta: StackDelta::Root(StackId::EMPTY), counters: None };
        let mut stacks = vec![placeholder; table.len()];
        for (delta, &position) in table.into_deltas().zip(&positions) {
            stacks[position as usize].delta = delta;
        }

        let stacks = Mutex::new(stacks);
        let mut counters = Store::default();
        let sharer = counters.sharer();
        partitions.into_par_iter().for_each(|partition| {
            // A sample without a call stack has no context.
            let with_context = partition.by_stack().filter(|&(id, _)| id != StackId::ABSENT);
            let (ids, packed): (Vec<StackId>, Vec<&[u8]>) = with_context.unzip();
            let handles = sharer.store_all(packed.into_iter());
            let mut stacks = lock(&stacks);
            for (id, handle) in ids.into_iter().zip(handles) {
                if id.is_root() {
                    // The counters of a root are spread over all partitions, so it is listed once more for each.
                    stacks.push(PendingStack { delta: StackDelta::Root(id), counters: Some(handle) });
                } else {
                    stacks[positions[id] as usize].counters = Some(handle);
                }
            }
        });
        counters.forget_index();
        // The partitions lay in the heap. The tree's vectors are mapped apart, and would not reuse those pages.
        memory::release_free_pages();

        let mut stacks = unshare(stacks);
        stacks.reverse();
        Self { counters, stacks }
    }

    pub fn is_empty(&self) -> bool {
        self.stacks.is_empty()
    }

    /// Removes the stacks of the next batch. Their counters stay in the store until they are released.
    pub fn take_batch(&mut self) -> Vec<PendingStack> {
        let mut taken = Vec::new();
        let mut bytes = 0;
        while taken.len() < STACKS_PER_BATCH && bytes < BYTES_PER_BATCH {
            let Some(stack) = self.stacks.pop() else { break };
            // Shared counters are short, and not worth a cache miss to measure.
            if let Some(handle) = stack.counters
                && !handle.is_shared()
            {
                bytes += self.counters.get(handle).len();
            }
            taken.push(stack);
        }
        self.stacks.shrink_to_fit();
        taken
    }
}
