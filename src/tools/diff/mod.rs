//! `profgen diff`: takes two stored profiles, and gives how alike they are and which functions changed.
//!
//! Everything is compared as a share of its profile, so a longer recording of the same work is no change. Functions are
//! paired by GUID, which a profile of hashes has too.

mod display;
mod similarity;

use std::path::Path;

use foldhash::HashMap;
use serde::Serialize;

use super::function::FunctionName;
use super::kind::Kind;
use crate::base::id::IdVec;
use crate::model::overview::weights::Weights;
use crate::model::overview::{FunctionSums, sum_functions};
use crate::model::profile::Profile;
use crate::model::profile::names::{Guid, NameId};
use crate::model::profile::tree::Tree;

/// The JSON. A field is never removed or given another meaning.
#[derive(Serialize)]
pub struct Difference {
    before: File,
    after: File,
    /// The first of the next three that the kinds of the profiles allow. All are in percent.
    similarity: f64,
    similarity_by_context: Option<f64>,
    similarity_by_location: Option<f64>,
    similarity_by_function: f64,
    grew: Changes,
    shrank: Changes,
    came: Changes,
    went: Changes,
}

#[derive(Serialize)]
struct File {
    path: String,
    kind: Kind,
    total: u64,
}

#[derive(Serialize)]
struct Changes {
    /// How many functions there are, of which `greatest` may have only the first.
    count: usize,
    /// What all of them gained together, in points of percent.
    points: f64,
    greatest: Vec<Change>,
}

#[derive(Serialize)]
struct Change {
    #[serde(flatten)]
    function: FunctionName,
    /// The samples of its own code.
    before: u64,
    after: u64,
    /// What its share gained, in points of percent.
    points: f64,
}

/// One of the two profiles.
struct Side<'a> {
    weights: Weights<'a>,
    sums: IdVec<NameId, FunctionSums>,
}

/// A function, in the profiles in which it has samples.
#[derive(Clone, Copy, Default)]
struct Pair {
    before: Option<NameId>,
    after: Option<NameId>,
}

struct Comparison<'a> {
    before: Side<'a>,
    after: Side<'a>,
    /// They are in the order of their GUIDs.
    pairs: Vec<Pair>,
}

/// Each list of functions has at most `rows`.
pub fn diff([before_path, after_path]: [&Path; 2], before: &Profile, after: &Profile, rows: usize) -> Difference {
    let comparison = Comparison::new(Side::of(before), Side::of(after));
    let by_function = similarity::by_function(&comparison);
    let has_same_locations = before.traits.is_probe_based == after.traits.is_probe_based;
    let has_same_nodes = has_same_locations && before.structure == after.structure;
    let by_location = has_same_locations.then(|| similarity::by_location(&comparison)).flatten();
    let by_context = has_same_nodes.then(|| similarity::by_context(before, after)).flatten();

    let is_in_both = |pair: Pair| pair.before.is_some() && pair.after.is_some();
    Difference {
        before: comparison.before.file(before_path),
        after: comparison.after.file(after_path),
        similarity: by_context.or(by_location).unwrap_or(by_function),
        similarity_by_context: by_context,
        similarity_by_location: by_location,
        similarity_by_function: by_function,
        grew: comparison.changes(rows, |pair| is_in_both(pair) && comparison.points(pair) > 0.0),
        shrank: comparison.changes(rows, |pair| is_in_both(pair) && comparison.points(pair) < 0.0),
        came: comparison.changes(rows, |pair| pair.before.is_none() && comparison.after.own(pair.after) != 0),
        went: comparison.changes(rows, |pair| pair.after.is_none() && comparison.before.own(pair.before) != 0),
    }
}

impl<'a> Side<'a> {
    fn of(profile: &'a Profile) -> Self {
        let weights = Weights::of(profile);
        Self { sums: sum_functions(&weights), weights }
    }

    fn total(&self) -> u64 {
        self.weights.total(Tree::ROOT)
    }

    fn own(&self, name: Option<NameId>) -> u64 {
        name.map_or(0, |name| self.sums[name].own)
    }

    fn sampled_functions(&self) -> impl Iterator<Item = (Guid, NameId)> {
        let names = self.weights.profile.names();
        names.ids().filter(|&name| self.sums[name].total != 0).map(|name| (names.guid(name), name))
    }

    fn file(&self, path: &Path) -> File {
        File { path: path.display().to_string(), kind: Kind::of(self.weights.profile), total: self.total() }
    }
}

impl<'a> Comparison<'a> {
    fn new(before: Side<'a>, after: Side<'a>) -> Self {
        let mut pairs: HashMap<Guid, Pair> = HashMap::default();
        for (guid, name) in before.sampled_functions() {
            pairs.entry(guid).or_default().before = Some(name);
        }
        for (guid, name) in after.sampled_functions() {
            pairs.entry(guid).or_default().after = Some(name);
        }
        let mut pairs: Vec<(Guid, Pair)> = pairs.into_iter().collect();
        pairs.sort_unstable_by_key(|&(guid, _)| guid);
        Self { before, after, pairs: pairs.into_iter().map(|(_, pair)| pair).collect() }
    }

    /// What the share of a function's own code gained. The shares have one denominator, so equal ones give exactly 0.
    fn points(&self, pair: Pair) -> f64 {
        let before_total = u128::from(self.before.total().max(1));
        let after_total = u128::from(self.after.total().max(1));
        let before = u128::from(self.before.own(pair.before)) * after_total;
        let after = u128::from(self.after.own(pair.after)) * before_total;
        let points = 100.0 * after.abs_diff(before) as f64 / (before_total * after_total) as f64;
        if after < before { -points } else { points }
    }

    fn changes(&self, rows: usize, belongs: impl Fn(Pair) -> bool) -> Changes {
        let mut pairs: Vec<Pair> = self.pairs.iter().copied().filter(|&pair| belongs(pair)).collect();
        pairs.sort_by(|&a, &b| self.points(b).abs().total_cmp(&self.points(a).abs()));
        let mut greatest = Vec::new();
        for &pair in pairs.iter().take(rows) {
            greatest.push(Change {
                function: self.name(pair),
                before: self.before.own(pair.before),
                after: self.after.own(pair.after),
                points: self.points(pair),
            });
        }
        let points = pairs.iter().fold(0.0, |sum, &pair| sum + self.points(pair));
        Changes { count: pairs.len(), points, greatest }
    }

    /// A real name is preferred to a hash.
    fn name(&self, pair: Pair) -> FunctionName {
        let before = pair.before.map(|name| (self.before.weights.profile.names(), name));
        let after = pair.after.map(|name| (self.after.weights.profile.names(), name));
        let best = before.into_iter().chain(after).min_by_key(|(names, _)| names.are_hashes);
        let (names, name) = best.expect("a pair has at least one function");
        FunctionName::of(names, name)
    }
}
