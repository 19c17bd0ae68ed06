//! Turns the counters of each stack into a tally for each leaf, and does so once for equal counters.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::Correlation;
use super::backlog::Backlog;
use super::steps::Steps;
use crate::base::memory::prefetch;
use crate::model::counts::packed;
use crate::model::counts::stacks::{StackId, Turn};
use crate::model::profile::store::{Handle, Sharer};

/// Consecutive stacks, with tallies for which no node has been found yet.
pub struct Batch<Leaf> {
    /// Each with its part of `tallies`.
    pub stacks: Vec<(Turn, Range<usize>)>,
    pub tallies: Vec<LeafTally>,
    /// The leaves that no earlier batch had, by id.
    pub new_leaves: Vec<Leaf>,
}

/// The id of a leaf, and its tally.
type LeafTally = (u32, Handle);

impl<Leaf> Default for Batch<Leaf> {
    fn default() -> Self {
        Self { stacks: Vec::new(), tallies: Vec::new(), new_leaves: Vec::new() }
    }
}

impl<Leaf> Batch<Leaf> {
    #[inline]
    fn give(&mut self, stack: usize, tallies: &[LeafTally]) {
        self.stacks[stack].1 = self.tallies.len()..self.tallies.len() + tallies.len();
        self.tallies.extend_from_slice(tallies);
    }
}

/// A stack's counters, and whether it consists of named frames.
type Counters = (Handle, bool);

pub struct Expander<'a, C: Correlation> {
    pub backlog: Backlog,
    pub steps: Steps<'a, C>,
    is_named: bool,
    /// Counters that other stacks may have too. Most of these do not come again, so their tallies are not kept yet.
    seen: HashSet<Handle>,
    /// For counters that did come again: their part of `known_tallies`.
    known: HashMap<Counters, Range<u32>>,
    known_tallies: Vec<LeafTally>,
}

impl<'a, C: Correlation> Expander<'a, C> {
    pub fn new(backlog: Backlog, correlation: &'a C) -> Self {
        let steps = Steps::new(correlation);
        let (seen, known, known_tallies) = Default::default();
        Self { backlog, steps, is_named: false, seen, known, known_tallies }
    }

    pub fn next_batch(&mut self, sharer: &Sharer) -> Batch<C::Leaf> {
        let (mut batch, mut recalled, mut unknown) = (Batch::default(), Vec::new(), Vec::new());
        for (index, (turn, handle)) in self.backlog.take().into_iter().enumerate() {
            batch.stacks.push((turn, 0..0));
            self.is_named = turn.root().map_or(self.is_named, |root| root == StackId::NAMED);
            let Some(counters) = handle.map(|handle| (handle, self.is_named)) else { continue };
            match self.known.get(&counters) {
                Some(span) => recalled.push((index, span.start as usize..span.end as usize)),
                None => unknown.push((index, counters)),
            }
        }
        recalled.iter().for_each(|(_, span)| prefetch(&self.known_tallies[span.start]));
        recalled.into_iter().for_each(|(index, span)| batch.give(index, &self.known_tallies[span]));
        let old_leaves = self.steps.leaves.values().len();
        self.expand(&unknown, sharer, &mut batch);
        batch.new_leaves = self.steps.leaves.values()[old_leaves..].to_vec();
        batch
    }

    /// `stacks` has the index of each in the batch.
    fn expand(&mut self, stacks: &[(usize, Counters)], sharer: &Sharer, batch: &mut Batch<C::Leaf>) {
        let store = &mut self.backlog.counters;
        stacks.iter().for_each(|&(_, (handle, _))| store.prefetch(handle));
        let fresh = self.steps.tally(stacks.iter().enumerate().flat_map(|(stack, &(_, (handle, is_named)))| {
            packed::steps(store.get(handle)).map(move |(step, count)| ((stack, is_named), step, count))
        }));
        stacks.iter().for_each(|&(_, (handle, _))| store.release(handle));

        let handles = sharer.store_all(fresh.tallies.iter().map(|(.., span)| &fresh.bytes[span.clone()]));
        let stored: Vec<_> = fresh.tallies.iter().map(|&(_, leaf, _)| leaf).zip(handles).collect();
        let mut rest = &stored[..];
        for group in fresh.tallies.chunk_by(|a, b| a.0 == b.0) {
            let (tallies, (index, counters)) = (rest.split_off(..group.len()).unwrap_or_default(), stacks[group[0].0]);
            batch.give(index, tallies);
            let is_shared = counters.0.is_shared() && tallies.iter().all(|(_, tally)| tally.is_shared());
            if is_shared && !self.seen.insert(counters.0) {
                let start = self.known_tallies.len() as u32;
                self.known_tallies.extend_from_slice(tallies);
                self.known.insert(counters, start..self.known_tallies.len() as u32);
            }
        }
    }
}
