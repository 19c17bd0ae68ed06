//! The counters that are to be tallied. It takes them in partitions, and gives them in batches of call stacks.
//!
//! Stacks come depth first. A thread then makes the context tree grow in one place at a time, which stays in its cache
//! and away from the other threads. Later passes find a node's descendants right behind it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use crate::base::id::IdVec;
use crate::base::{lock, memory, unshare, varint};
use crate::model::counts::packed::PackedCounters;
use crate::model::counts::stacks::{CallStack, StackDelta, StackId, StackTable};

const MOST_STACKS_PER_BATCH: usize = 2048;

/// Stacks differ widely in their number of counters, so there are this many batches if there are enough stacks.
const LEAST_BATCHES: usize = 1024;

/// Nearly always, the two numbers before a stack's counters fit in this many bytes.
const HEADING_BYTES: usize = 4;

/// Consecutive call stacks with their counters. It needs no other batch, and is freed when it is done.
#[derive(Default)]
pub struct Batch {
    /// The stack before the first, to which the first delta applies.
    pub previous: CallStack,
    pub deltas: Vec<StackDelta>,
    /// In any order: the position of a stack in `deltas`, a length, and that many bytes of packed counters.
    counters: Vec<u8>,
}

impl Batch {
    /// The packed counters by the position of their stack, in order. A stack that only leads to others has none. The
    /// counters of a root are spread over all partitions, so it has many.
    pub fn counters(&self) -> Vec<(usize, &[u8])> {
        let mut all = Vec::new();
        let mut rest = &self.counters[..];
        while !rest.is_empty() {
            let position = varint::take(&mut rest) as usize;
            let len = varint::take(&mut rest) as usize;
            all.push((position, &rest[..len]));
            rest = &rest[len..];
        }
        all.sort_unstable_by_key(|&(position, _)| position);
        all
    }
}

/// Frees each partition as soon as its counters are moved.
pub fn batches(partitions: Vec<PackedCounters>, table: StackTable) -> Vec<Batch> {
    let batch_len = (table.len() / LEAST_BATCHES).clamp(1, MOST_STACKS_PER_BATCH);
    let dealer = Dealer { positions: table.depth_first_positions(), batch_len };
    let (mut batches, bytes) = rayon::join(|| dealer.deal_stacks(table), || dealer.count_bytes(&partitions));
    for (batch, bytes) in batches.iter_mut().zip(bytes) {
        batch.counters.reserve_exact(bytes.into_inner());
    }

    let batches: Vec<Mutex<Batch>> = batches.into_iter().map(Mutex::new).collect();
    partitions.into_par_iter().for_each(|partition| {
        for (stack, counters) in with_context(&partition) {
            let (number, position) = dealer.place_of(stack);
            let bytes = &mut lock(&batches[number]).counters;
            varint::push(bytes, position as u64);
            varint::push(bytes, counters.len() as u64);
            bytes.extend_from_slice(counters);
        }
    });
    memory::release_free_pages();
    batches.into_iter().map(unshare).collect()
}

/// A sample without a call stack has no context.
fn with_context(partition: &PackedCounters) -> impl Iterator<Item = (StackId, &[u8])> {
    partition.by_stack().filter(|&(stack, _)| stack != StackId::ABSENT)
}

struct Dealer {
    positions: IdVec<StackId, u32>,
    batch_len: usize,
}

impl Dealer {
    fn batch_count(&self) -> usize {
        self.positions.len().div_ceil(self.batch_len)
    }

    /// The number of a stack's batch, and its position there.
    #[inline]
    fn place_of(&self, stack: StackId) -> (usize, usize) {
        let position = self.positions[stack] as usize;
        (position / self.batch_len, position % self.batch_len)
    }

    fn deal_stacks(&self, table: StackTable) -> Vec<Batch> {
        let deltas = vec![StackDelta::Root(StackId::EMPTY); self.batch_len];
        let new_batch = |_| Batch { deltas: deltas.clone(), ..Batch::default() };
        let mut batches: Vec<Batch> = (0..self.batch_count()).map(new_batch).collect();
        for (stack, delta) in table.ids().zip(table.into_deltas()) {
            let (number, position) = self.place_of(stack);
            batches[number].deltas[position] = delta;
        }
        let mut stack = CallStack::default();
        for batch in &mut batches {
            batch.previous = stack.clone();
            for &delta in &batch.deltas {
                stack.apply(delta);
            }
        }
        batches
    }

    /// How many bytes each batch will need. Growing by steps would leave holes in the heap.
    fn count_bytes(&self, partitions: &[PackedCounters]) -> Vec<AtomicUsize> {
        let bytes: Vec<AtomicUsize> = (0..self.batch_count()).map(|_| AtomicUsize::new(0)).collect();
        partitions.par_iter().for_each(|partition| {
            for (stack, counters) in with_context(partition) {
                let (number, _) = self.place_of(stack);
                bytes[number].fetch_add(HEADING_BYTES + counters.len(), Ordering::Relaxed);
            }
        });
        bytes
    }
}
