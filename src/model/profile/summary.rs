//! Takes a profile, and gives the distribution of its execution counts, which LLVM calls the profile summary.
//!
//! The binary formats store it, and both the compiler and *refine* decide from it what is hot and what is cold.

use foldhash::HashMap;
use rayon::prelude::*;

use super::by_function::ContextsByFunction;
use super::names::NameId;
use super::samples::{Accumulator, Packed};
use super::tree::{NodeId, attribute};
use super::{Profile, Structure};
use crate::base::add;

/// The shares of the sum of all counts, in millionths, for which LLVM's summary has an entry.
pub const CUTOFFS: [u64; 16] = [
    10_000, 100_000, 200_000, 300_000, 400_000, 500_000, 600_000, 700_000, 800_000, 900_000, 950_000, 990_000, 999_000,
    999_900, 999_990, 999_999,
];

const FUNCTIONS_PER_TASK: usize = 128;
const FETCHED_AT_ONCE: usize = 64;

#[derive(Default)]
pub struct Summary {
    /// The sum of all execution counts.
    pub sum: u64,
    pub largest_head: u64,
    /// The number of top-level profiles, or of functions if their contexts were merged.
    pub functions: u64,
    /// How often each count occurs.
    histogram: HashMap<u64, u64>,
}

/// The greatest counts that together reach a cutoff.
#[derive(Clone, Copy, Default, Debug, PartialEq, Eq)]
pub struct Percentile {
    /// The least of them.
    pub min_count: u64,
    /// How many they are.
    pub counts: u64,
}

/// A summary as the binary formats store it.
#[derive(Clone, Default, Debug, PartialEq, Eq)]
pub struct Figures {
    pub sum: u64,
    pub largest_count: u64,
    pub largest_head: u64,
    pub counts: u64,
    pub functions: u64,
    /// Each cutoff, in millionths, with its percentile.
    pub percentiles: Vec<(u64, Percentile)>,
}

impl Summary {
    /// With `merge_contexts`, the contexts of a function count as their sum.
    pub fn of(profile: &Profile, merge_contexts: bool) -> Self {
        if profile.structure == Structure::Contexts && merge_contexts {
            return Self::of_functions(profile, &ContextsByFunction::new(profile));
        }
        let add_top_level = |mut summary: Self, node: NodeId| {
            let head = profile.samples(node).map_or(0, |samples| samples.head);
            summary.add_function(head);
            summary.add_with_inlinees(profile, node);
            summary
        };
        profile.top_level().into_par_iter().fold(Self::default, add_top_level).reduce(Self::default, Self::merge)
    }

    /// The summary that a profile of contexts would have if those of each function were merged.
    pub fn of_functions(profile: &Profile, contexts: &ContextsByFunction) -> Self {
        let add_function = |(mut summary, mut accumulator): (Self, Accumulator), name: NameId| {
            summary.add_merged_contexts(profile, contexts.of(name), &mut accumulator);
            (summary, accumulator)
        };
        // Functions differ widely in their number of contexts.
        let names = (0..profile.names().len()).into_par_iter().with_max_len(FUNCTIONS_PER_TASK).map(NameId::from);
        let summaries = names.fold(Default::default, add_function).map(|(summary, _)| summary);
        summaries.reduce(Self::default, Self::merge)
    }

    pub fn figures(&self) -> Figures {
        Figures {
            sum: self.sum,
            largest_count: self.largest_count(),
            largest_head: self.largest_head,
            counts: self.counts(),
            functions: self.functions,
            percentiles: CUTOFFS.into_iter().zip(self.percentiles()).collect(),
        }
    }

    pub fn largest_count(&self) -> u64 {
        self.histogram.keys().copied().max().unwrap_or(0)
    }

    /// The number of execution counts.
    pub fn counts(&self) -> u64 {
        self.histogram.values().sum()
    }

    /// Gives one percentile for each of [`CUTOFFS`].
    pub fn percentiles(&self) -> [Percentile; CUTOFFS.len()] {
        let mut ascending: Vec<(u64, u64)> = self.histogram.iter().map(|(&count, &times)| (count, times)).collect();
        ascending.sort_unstable();

        // The cutoffs ascend, so each goes on taking the greatest counts where the one before it stopped.
        let mut taken = Percentile::default();
        let mut taken_sum = 0;
        CUTOFFS.map(|cutoff| {
            let wanted_sum = u128::from(self.sum) * u128::from(cutoff) / 1_000_000;
            while taken_sum < wanted_sum
                && let Some((count, times)) = ascending.pop()
            {
                taken_sum += u128::from(count) * u128::from(times);
                taken.min_count = count;
                taken.counts += times;
            }
            taken
        })
    }

    fn add_function(&mut self, head: u64) {
        self.functions += 1;
        self.largest_head = self.largest_head.max(head);
    }

    fn add_count(&mut self, count: u64, times: u64) {
        add(&mut self.sum, count.saturating_mul(times));
        *self.histogram.entry(count).or_default() += times;
    }

    fn add_with_inlinees(&mut self, profile: &Profile, node: NodeId) {
        if let Some(samples) = profile.samples(node) {
            for (_, count) in samples.body() {
                self.add_count(count, 1);
            }
        }
        for inlinee in profile.inlinees(node) {
            // A duplicated inlinee is counted in the top-level profile of its function.
            if !profile.tree.has_attribute(inlinee, attribute::DUPLICATED_INTO_BASE) {
                self.add_with_inlinees(profile, inlinee);
            }
        }
    }

    /// Adds the sum of one function's contexts. The first checksum wins, and contexts with another are left out.
    fn add_merged_contexts(&mut self, profile: &Profile, contexts: &[NodeId], accumulator: &mut Accumulator) {
        if contexts.is_empty() {
            return;
        }
        let mut checksum = 0;
        let mut values = Vec::new();
        for nodes in contexts.chunks(FETCHED_AT_ONCE) {
            // Nodes and values are scattered in memory. In a loop that only fetches them, the cache misses overlap.
            values.extend(nodes.iter().filter_map(|&node| profile.tree.value(node)));
            for &value in &values {
                profile.store.prefetch(value);
            }
            for value in values.drain(..) {
                let samples = Packed::new(profile.store.get(value));
                if checksum == 0 || checksum == samples.checksum {
                    checksum = samples.checksum;
                    accumulator.add(samples);
                }
            }
        }
        let mut packed = Vec::new();
        accumulator.take(&mut packed);
        let sum = Packed::new(&packed);
        self.add_function(sum.head);
        for (_, count) in sum.body() {
            self.add_count(count, 1);
        }
    }

    fn merge(mut self, other: Self) -> Self {
        self.functions += other.functions;
        self.largest_head = self.largest_head.max(other.largest_head);
        for (count, times) in other.histogram {
            self.add_count(count, times);
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_takes_every_occurrence_of_its_last_count() {
        let mut summary = Summary::default();
        for (count, times) in [(60, 1), (10, 3), (1, 10), (0, 5)] {
            summary.add_count(count, times);
        }
        let at = |cutoff| summary.percentiles()[CUTOFFS.binary_search(&cutoff).unwrap()];
        assert_eq!(at(600_000), Percentile { min_count: 60, counts: 1 });
        assert_eq!(at(700_000), Percentile { min_count: 10, counts: 4 });
        assert_eq!(at(999_999), Percentile { min_count: 1, counts: 14 });
    }
}
