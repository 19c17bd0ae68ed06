//! Takes two profiles, and gives their overlap in percent: each count becomes a share of its profile, and the smaller
//! shares of the counts that correspond are added up.
//!
//! The three measures differ in which counts correspond. Under two checksums, a probe is not the same probe.

use super::{Comparison, Side};
use crate::base::{add, sort_and_sum, sum};
use crate::model::profile::Profile;
use crate::model::profile::location::Location;
use crate::model::profile::names::{Guid, NameId};
use crate::model::profile::samples::Counted;
use crate::model::profile::tree::{NodeId, Tree};

/// The sum of the smaller shares. It is kept over the product of the two totals, so that equal profiles give exactly 100.
struct Overlap {
    before_total: u128,
    after_total: u128,
    shared: u128,
}

impl Overlap {
    /// Gives nothing if neither profile has such counts.
    fn new(before_total: u64, after_total: u64) -> Option<Self> {
        let overlap = Self { before_total: before_total.into(), after_total: after_total.into(), shared: 0 };
        (before_total != 0 || after_total != 0).then_some(overlap)
    }

    fn add(&mut self, before: u64, after: u64) {
        let smaller = (u128::from(before) * self.after_total).min(u128::from(after) * self.before_total);
        self.shared = self.shared.saturating_add(smaller);
    }

    /// Adds the counts that have equal keys. Both lists are sorted, and no key repeats.
    fn add_lists<K: Ord + Copy>(&mut self, before: &[(K, u64)], after: &[(K, u64)]) {
        for (before, after) in in_both(before, after) {
            self.add(before, after);
        }
    }

    fn percent(&self) -> f64 {
        let whole = (self.before_total * self.after_total).max(1);
        100.0 * (self.shared.min(whole) as f64 / whole as f64)
    }
}

/// The values of each key that both sorted lists have.
fn in_both<K: Ord + Copy, V: Copy>(left: &[(K, V)], right: &[(K, V)]) -> impl Iterator<Item = (V, V)> {
    left.iter().filter_map(|&(key, value)| {
        let index = right.binary_search_by_key(&key, |&(key, _)| key).ok()?;
        let (_, other_value) = right[index];
        Some((value, other_value))
    })
}

/// Compares the samples of each function's own code. Two profiles without any are alike.
pub fn by_function(Comparison { before, after, pairs }: &Comparison) -> f64 {
    let Some(mut overlap) = Overlap::new(before.total(), after.total()) else { return 100.0 };
    for pair in pairs {
        overlap.add(before.own(pair.before), after.own(pair.after));
    }
    overlap.percent()
}

/// Compares the execution count of each location, summed over the contexts of its function.
pub fn by_location(comparison: &Comparison) -> Option<f64> {
    let before = NodesByFunction::of(&comparison.before);
    let after = NodesByFunction::of(&comparison.after);
    let mut overlap = Overlap::new(before.body_sum(), after.body_sum())?;
    for pair in &comparison.pairs {
        if let Some((before_name, after_name)) = pair.before.zip(pair.after) {
            overlap.add_lists(&before.body(before_name), &after.body(after_name));
        }
    }
    Some(overlap.percent())
}

/// The nodes of the functions that have samples, sorted by function.
struct NodesByFunction<'a> {
    profile: &'a Profile,
    nodes: Vec<NodeId>,
}

/// A location in one version of a function.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    checksum: u64,
    location: Location,
}

impl<'a> NodesByFunction<'a> {
    fn of(side: &Side<'a>) -> Self {
        let profile = side.weights.profile;
        let mut nodes = Vec::new();
        side.weights.for_each_node(&mut |node| {
            if profile.samples(node).is_some() && side.sums[profile.tree.name(node)].total != 0 {
                nodes.push(node);
            }
        });
        nodes.sort_unstable_by_key(|&node| profile.tree.name(node));
        Self { profile, nodes }
    }

    fn body_sum(&self) -> u64 {
        let all_samples = self.nodes.iter().filter_map(|&node| self.profile.samples(node));
        sum(all_samples.flat_map(|samples| samples.body()).map(|(_, count)| count))
    }

    fn body(&self, name: NameId) -> Vec<(Place, u64)> {
        let tree = &self.profile.tree;
        let start = self.nodes.partition_point(|&node| tree.name(node) < name);
        let nodes = self.nodes[start..].iter().take_while(|&&node| tree.name(node) == name);
        let mut counts = Vec::new();
        for samples in nodes.filter_map(|&node| self.profile.samples(node)) {
            let checksum = samples.checksum;
            counts.extend(samples.body().map(|(location, count)| (Place { checksum, location }, count)));
        }
        sort_and_sum(&mut counts);
        counts
    }
}

/// Compares every count of executions, calls and virtual tables, in its own context.
pub fn by_context(before: &Profile, after: &Profile) -> Option<f64> {
    let mut overlap = Overlap::new(sum_of_entries(before), sum_of_entries(after))?;
    let mut pending = vec![(Tree::ROOT, Tree::ROOT)];
    while let Some((before_node, after_node)) = pending.pop() {
        overlap.add_lists(&entries(before, before_node), &entries(after, after_node));
        pending.extend(in_both(&children(before, before_node), &children(after, after_node)));
    }
    Some(overlap.percent())
}

/// [`Counted`], with a name that means the same in both profiles.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CountedByGuid {
    Executions,
    Calls(Guid),
    Vtable(Guid),
}

fn sum_of_entries(profile: &Profile) -> u64 {
    let mut total = 0;
    profile.tree.for_each_under(Tree::ROOT, &mut |node| {
        if let Some(samples) = profile.samples(node) {
            add(&mut total, sum(samples.entries().map(|entry| entry.count)));
        }
    });
    total
}

fn entries(profile: &Profile, node: NodeId) -> Vec<((Place, CountedByGuid), u64)> {
    let Some(samples) = profile.samples(node) else { return Vec::new() };
    let mut counts = Vec::new();
    for entry in samples.entries() {
        let counted = match entry.counted {
            Counted::Executions => CountedByGuid::Executions,
            Counted::Calls(name) => CountedByGuid::Calls(profile.names().guid(name)),
            Counted::Vtable(name) => CountedByGuid::Vtable(profile.names().guid(name)),
        };
        counts.push(((Place { checksum: samples.checksum, location: entry.location }, counted), entry.count));
    }
    counts.sort_unstable();
    counts
}

fn children(profile: &Profile, parent: NodeId) -> Vec<((Location, Guid), NodeId)> {
    let mut children = Vec::new();
    for child in profile.tree.children(parent) {
        let (name, call) = profile.tree.frame(child);
        children.push(((call, profile.names().guid(name)), child));
    }
    children.sort_unstable();
    children
}
