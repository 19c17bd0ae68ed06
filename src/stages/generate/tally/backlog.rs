//! The counters that are still to be tallied, regrouped by stack.
//!
//! Stacks come depth first. The context tree then grows in one place at a time, which stays in the cache, and later
//! passes find a node's descendants right behind it.

use std::sync::Mutex;

use rayon::prelude::*;

use crate::base::{lock, memory, unshare};
use crate::model::counts::packed::PackedCounters;
use crate::model::counts::stacks::{StackId, StackTable, Turn};
use crate::model::profile::store::{Handle, Store};

const STACKS_AT_ONCE: usize = 4096;

/// Where stacks have many counters, fewer are taken, so that their tallies do not pile up.
const BYTES_AT_ONCE: usize = 64 << 10;

/// The turn that leads to a stack, and its counters if it has any.
pub type Visit = (Turn, Option<Handle>);

pub struct Backlog {
    /// Stacks that were sampled once or twice often have the same counters, and then they have one handle.
    pub counters: Store,
    /// The next one is last.
    visits: Vec<Visit>,
}

impl Backlog {
    /// Frees each shard once it is regrouped.
    pub fn new(shards: Vec<PackedCounters>, stacks: StackTable) -> Self {
        let positions = stacks.depth_first_positions();
        let mut visits = vec![(Turn::to_root(StackId::EMPTY), None); stacks.len()];
        stacks.into_turns().zip(&positions).for_each(|(turn, &position)| visits[position as usize].0 = turn);

        let (mut counters, visits) = (Store::default(), Mutex::new(visits));
        let sharer = counters.sharer();
        shards.into_par_iter().for_each(|shard| {
            let (stacks, values): (Vec<_>, Vec<_>) =
                shard.by_stack().filter(|&(stack, _)| stack != StackId::ABSENT).unzip();
            let handles = sharer.store_all(values.into_iter());
            let mut visits = lock(&visits);
            for (stack, handle) in stacks.into_iter().zip(handles) {
                // The counters of a root are spread over all shards, so it is visited once more for each.
                match stack.is_root() {
                    true => visits.push((Turn::to_root(stack), Some(handle))),
                    false => visits[positions[stack.0 as usize] as usize].1 = Some(handle),
                }
            }
        });
        counters.forget_index();
        // The shards lay in the heap, which the tree does not grow into.
        memory::release_free_pages();
        let mut visits = unshare(visits);
        visits.reverse();
        Self { counters, visits }
    }

    pub fn is_empty(&self) -> bool {
        self.visits.is_empty()
    }

    /// Removes the next few stacks. Their counters stay until they are released.
    pub fn take(&mut self) -> Vec<Visit> {
        let (mut taken, mut bytes) = (Vec::new(), 0);
        while let Some(visit) = self.visits.pop_if(|_| taken.len() < STACKS_AT_ONCE && bytes < BYTES_AT_ONCE) {
            bytes += visit.1.filter(|handle| !handle.is_shared()).map_or(0, |handle| self.counters.get(handle).len());
            taken.push(visit);
        }
        self.visits.shrink_to_fit();
        taken
    }
}
