//! The distribution of a profile's counts, from which LLVM decides what is hot and what is cold.

use foldhash::HashMap;
use rayon::prelude::*;

use super::location::Location;
use super::names::NameId;
use super::samples::Packed;
use super::store::Handle;
use super::tree::{NodeId, Tree, attribute};
use super::{Profile, Structure};
use crate::base::add;
use crate::base::intern::Interner;

/// In millionths of the sum of all counts.
pub const CUTOFFS: [u64; 16] = [
    10_000, 100_000, 200_000, 300_000, 400_000, 500_000, 600_000, 700_000, 800_000, 900_000, 950_000, 990_000, 999_000,
    999_900, 999_990, 999_999,
];

#[derive(Default)]
pub struct Summary {
    pub sum: u64,
    pub largest_head: u64,
    pub functions: u64,
    /// How often each count occurs.
    histogram: HashMap<u64, u64>,
}

/// The greatest counts that together reach a cutoff.
#[derive(Clone, Copy, Default, Debug, PartialEq, Eq)]
pub struct Percentile {
    pub min_count: u64,
    pub counts: u64,
}

impl Summary {
    /// With `merge_contexts`, the contexts of a function count as their sum.
    pub fn of(profile: &Profile, merge_contexts: bool) -> Self {
        if profile.structure == Structure::Contexts && merge_contexts {
            return Self::of_functions(profile, &ContextsByFunction::new(profile));
        }
        let add_function = |mut summary: Self, node: NodeId| {
            summary.add_function(profile.samples(node).map_or(0, |samples| samples.head));
            summary.add_nested(profile, node);
            summary
        };
        profile.top_level().into_par_iter().fold(Self::default, add_function).reduce(Self::default, Self::merge)
    }

    pub fn of_functions(profile: &Profile, contexts: &ContextsByFunction) -> Self {
        let add_function = |mut summary: Self, name: u32| {
            let (mut body, mut head, mut checksum) = (HashMap::<Location, u64>::default(), 0, 0);
            let nodes = contexts.of(NameId(name));
            for (handle, times) in distinct_values(&profile.tree, nodes) {
                let samples = Packed::new(profile.store.get(handle));
                if checksum == 0 || checksum == samples.checksum {
                    checksum = samples.checksum;
                    add(&mut head, samples.head.saturating_mul(times));
                    for (location, count) in samples.body() {
                        add(body.entry(location).or_default(), count.saturating_mul(times));
                    }
                }
            }
            if !nodes.is_empty() {
                summary.add_function(head);
                body.into_values().for_each(|count| summary.add_count(count, 1));
            }
            summary
        };
        (0..profile.names().len() as u32)
            .into_par_iter()
            .fold(Self::default, add_function)
            .reduce(Self::default, Self::merge)
    }

    pub fn largest_count(&self) -> u64 {
        self.histogram.keys().copied().max().unwrap_or(0)
    }

    pub fn counts(&self) -> u64 {
        self.histogram.values().sum()
    }

    /// One for each of [`CUTOFFS`].
    pub fn percentiles(&self) -> [Percentile; CUTOFFS.len()] {
        let mut ascending: Vec<(u64, u64)> = self.histogram.iter().map(|(&count, &times)| (count, times)).collect();
        ascending.sort_unstable();
        let (mut taken, mut sum) = (Percentile::default(), 0);
        CUTOFFS.map(|cutoff| {
            let wanted = u128::from(self.sum) * u128::from(cutoff) / 1_000_000;
            while let Some((count, times)) = ascending.pop_if(|_| sum < wanted) {
                sum += u128::from(count) * u128::from(times);
                taken = Percentile { min_count: count, counts: taken.counts + times };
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

    fn add_nested(&mut self, profile: &Profile, node: NodeId) {
        profile.samples(node).iter().flat_map(|samples| samples.body()).for_each(|(_, count)| self.add_count(count, 1));
        for inlinee in profile.inlinees(node) {
            if profile.tree.attributes(inlinee) & attribute::DUPLICATED_INTO_BASE == 0 {
                self.add_nested(profile, inlinee);
            }
        }
    }

    fn merge(mut self, other: Self) -> Self {
        self.functions += other.functions;
        self.largest_head = self.largest_head.max(other.largest_head);
        other.histogram.into_iter().for_each(|(count, times)| self.add_count(count, times));
        self
    }
}

/// The values of `nodes` in the order of their first use, each with its number of uses.
fn distinct_values(tree: &Tree, nodes: &[NodeId]) -> impl Iterator<Item = (Handle, u64)> + use<> {
    let (mut distinct, mut uses, mut values) = (Interner::default(), Vec::new(), Vec::new());
    // The nodes are scattered, and a loop that only fetches them waits for many at once.
    for nodes in nodes.chunks(256) {
        values.extend(nodes.iter().map(|&node| tree.value(node)));
        for value in values.drain(..).flatten() {
            let index = distinct.intern(value) as usize;
            uses.resize(distinct.values().len(), 0);
            uses[index] += 1;
        }
    }
    distinct.into_values().into_iter().zip(uses)
}

/// For each function, its contexts that have samples, in breadth-first order.
pub struct ContextsByFunction {
    nodes: Vec<NodeId>,
    /// By name: the end of its nodes.
    ends: Vec<u32>,
}

impl ContextsByFunction {
    pub fn new(profile: &Profile) -> Self {
        let tree = &profile.tree;
        // Detached nodes that still have samples are counted too, which only leaves gaps.
        let mut next = vec![0u32; profile.names().len()];
        for node in (0..tree.len() as u32).map(NodeId).filter(|&node| tree.value(node).is_some()) {
            next[tree.name(node).0 as usize] += 1;
        }
        let mut len = 0;
        for slot in &mut next {
            (*slot, len) = (len, len + *slot);
        }
        let ends = next.iter().copied().skip(1).chain([len]).collect();

        let mut nodes = vec![Tree::ROOT; len as usize];
        let (mut level, mut deeper, mut children) = (vec![tree.first_child(Tree::ROOT)], Vec::new(), Vec::new());
        while !level.is_empty() {
            for (index, &siblings) in level.iter().enumerate() {
                // The nodes are scattered, so those of the next lists are fetched ahead, a sibling at a time.
                for (steps, distance) in [12, 8, 4].into_iter().enumerate() {
                    level.get(index + distance).inspect(|&&later| tree.prefetch_sibling(later, steps));
                }
                tree.in_order(siblings, &mut children);
                for child in children.drain(..) {
                    if tree.value(child).is_some() {
                        let slot = &mut next[tree.name(child).0 as usize];
                        nodes[*slot as usize] = child;
                        *slot += 1;
                    }
                    deeper.extend(Some(tree.first_child(child)).filter(|siblings| !siblings.is_empty()));
                }
            }
            level.clear();
            std::mem::swap(&mut level, &mut deeper);
        }
        Self { nodes, ends }
    }

    pub fn of(&self, name: NameId) -> &[NodeId] {
        let start = name.0.checked_sub(1).map_or(0, |previous| self.ends[previous as usize]);
        let nodes = &self.nodes[start as usize..self.ends[name.0 as usize] as usize];
        &nodes[..nodes.partition_point(|&node| node != Tree::ROOT)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_takes_every_occurrence_of_its_last_count() {
        let mut summary = Summary::default();
        [(60, 1), (10, 3), (1, 10), (0, 5)].into_iter().for_each(|(count, times)| summary.add_count(count, times));
        let at = |cutoff| summary.percentiles()[CUTOFFS.binary_search(&cutoff).unwrap()];
        assert_eq!(at(600_000), Percentile { min_count: 60, counts: 1 });
        assert_eq!(at(700_000), Percentile { min_count: 10, counts: 4 });
        assert_eq!(at(999_999), Percentile { min_count: 1, counts: 14 });
    }
}
