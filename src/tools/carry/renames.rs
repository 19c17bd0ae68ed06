//! Takes two builds, and gives the new name of each function that lost its old one.
//!
//! A function that only the old build has is paired with one that only the new build has, if nothing else fits as well.
//! There are four kinds of evidence, and each pair that one of them finds may lead the others to more:
//!
//! 1. The two have a [stem] that no other such function has.
//! 2. They have most of their lines, and names that differ only in the parameters.
//! 3. A caller calls the one where it called the other, and the two have the same stem or most of their lines.
//! 4. The two have the same lines, columns and callees.
//!
//! A function can also leave its name behind, as when it becomes `f_impl` and a new `f` calls that. So one of which
//! little is left under its name is looked for as well, among the callees of its callers and of its namesake.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::locations::{self, LocationMap};
use crate::model::function::NameHash;
use crate::model::profile::names::Guid;
use crate::tools::outline::{Build, Function, Mark, Point, stem};

/// The share of their lines that two functions with different stems must have in common.
const LEAST_SIMILARITY: f64 = 0.5;

/// A body with fewer points may well be that of an unrelated function too.
pub const DISTINCTIVE_POINTS: usize = 8;

pub struct Renames<'a> {
    pub old: &'a Build,
    pub new: &'a Build,
    new_names: HashMap<Guid, Guid>,
    /// The values of `new_names`.
    taken: HashSet<Guid>,
    /// The functions whose names the new build gives to other code.
    replaced: HashSet<Guid>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Rename {
    old: Guid,
    new: Guid,
}

impl<'a> Renames<'a> {
    pub fn find(old: &'a Build, new: &'a Build) -> Self {
        let mut renames =
            Self { old, new, new_names: HashMap::default(), taken: HashSet::default(), replaced: HashSet::default() };
        renames.accept(renames.with_same_key(|function, _| Some(function.stem)));
        let mut with_other_parameters = renames.with_same_key(|function, _| Some(stem::plain_name(&function.name)));
        with_other_parameters.retain(|rename| renames.are_alike(rename));
        renames.accept(with_other_parameters);

        let mut callers: Vec<Guid> = old.functions.keys().copied().collect();
        let is_replaced = |guid: &&Guid| {
            new.functions
                .get(guid)
                .is_some_and(|namesake| locations::is_replaced(&old.functions[guid], namesake, &renames))
        };
        renames.replaced = HashSet::from_iter(callers.par_iter().filter(is_replaced).copied().collect::<Vec<_>>());
        loop {
            while !callers.is_empty() {
                callers = renames.accept(renames.at_same_call_sites(&callers));
            }
            callers =
                renames.accept(renames.with_same_key(|function, rename| body(function, Some(function.stem), rename)));
            callers.extend(renames.accept(renames.with_same_key(|function, rename| body(function, None, rename))));
            if callers.is_empty() {
                return renames;
            }
        }
    }

    /// The function of the new build that stands for an old one.
    pub fn get(&self, old: Guid) -> Option<Guid> {
        self.new_names.get(&old).copied().or(self.new.functions.contains_key(&old).then_some(old))
    }

    fn is_open(&self, old: Guid) -> bool {
        !self.new_names.contains_key(&old) && (self.replaced.contains(&old) || !self.new.functions.contains_key(&old))
    }

    /// The stem that a call of an old function has in the new build.
    pub fn new_stem(&self, old: Guid) -> Option<NameHash> {
        match self.get(old) {
            Some(new) => Some(self.new.functions[&new].stem),
            None => self.old.functions.get(&old).map(|function| function.stem),
        }
    }

    fn is_free(&self, new: Guid) -> bool {
        !self.old.functions.contains_key(&new) && !self.taken.contains(&new)
    }

    /// Accepts the renames that share no function with another, and returns their old names.
    fn accept(&mut self, proposed: HashSet<Rename>) -> Vec<Guid> {
        // No function is both old and new, so one table counts both.
        let mut mentions = HashMap::<Guid, usize>::default();
        for guid in proposed.iter().flat_map(|rename| [rename.old, rename.new]) {
            *mentions.entry(guid).or_default() += 1;
        }
        let mut accepted = Vec::new();
        for Rename { old, new } in proposed {
            if mentions[&old] == 1 && mentions[&new] == 1 {
                self.new_names.insert(old, new);
                self.taken.insert(new);
                accepted.push(old);
            }
        }
        accepted
    }

    /// Pairs the functions that are alone with their key in each build. `key` is told the new name of each callee.
    fn with_same_key<Key: Hash + Eq>(
        &self,
        key: impl Fn(&Function, &dyn Fn(Guid) -> Guid) -> Option<Key>,
    ) -> HashSet<Rename> {
        let mut gone = HashMap::<Key, Vec<Guid>>::default();
        for (&guid, function) in &self.old.functions {
            if self.is_open(guid)
                && let Some(key) = key(function, &|callee| self.get(callee).unwrap_or(callee))
            {
                gone.entry(key).or_default().push(guid);
            }
        }
        let mut proposed = HashSet::default();
        for (&new, function) in &self.new.functions {
            if self.is_free(new)
                && let Some(key) = key(function, &|callee| callee)
                && let Some(&[old]) = gone.get(&key).map(Vec::as_slice)
            {
                proposed.insert(Rename { old, new });
            }
        }
        proposed
    }

    fn at_same_call_sites(&self, callers: &[Guid]) -> HashSet<Rename> {
        let mut proposed = HashSet::default();
        for caller in callers {
            let Some(new_caller) = self.get(*caller) else { continue };
            let old_caller = &self.old.functions[caller];
            let new_caller = &self.new.functions[&new_caller];
            if self.is_open(*caller) {
                let callees = self.new.outline(new_caller).calls().map(|call| call.callee);
                proposed.extend(callees.filter(|&new| self.is_free(new)).map(|new| Rename { old: *caller, new }));
            }
            let mut open_calls =
                self.old.outline(old_caller).calls().filter(|call| self.is_open(call.callee)).peekable();
            if open_calls.peek().is_none() {
                continue;
            }
            let locations = LocationMap::new(old_caller, new_caller, self);
            for call in open_calls {
                let Some(location) = locations.get(call.location) else { continue };
                let callees = self.new.outline(new_caller).callees_at(location);
                proposed.extend(callees.filter(|&new| self.is_free(new)).map(|new| Rename { old: call.callee, new }));
            }
        }

        // A function of the same stem is better than any that only looks alike.
        let have_same_stem =
            |rename: &Rename| self.old.functions[&rename.old].stem == self.new.functions[&rename.new].stem;
        let by_stem: HashSet<Guid> = proposed
            .iter()
            .filter(|rename| have_same_stem(rename))
            .flat_map(|rename| [rename.old, rename.new])
            .collect();
        proposed.retain(|rename @ Rename { old, new }| {
            if by_stem.contains(old) || by_stem.contains(new) {
                return have_same_stem(rename);
            }
            self.are_alike(rename)
        });
        proposed
    }

    fn are_alike(&self, Rename { old, new }: &Rename) -> bool {
        locations::similarity(&self.old.functions[old], &self.new.functions[new], self) >= LEAST_SIMILARITY
    }
}

/// A hash of all that the build shows of a function, and of its stem if that is given.
fn body(function: &Function, stem: Option<NameHash>, rename: &dyn Fn(Guid) -> Guid) -> Option<u64> {
    let mut points: Vec<Point> = function.lines.source_points().collect();
    if !function.is_outlined || (stem.is_none() && points.len() < DISTINCTIVE_POINTS) {
        return None;
    }
    for point in &mut points {
        if let Mark::Call(callee) = &mut point.mark {
            *callee = rename(*callee);
        }
    }
    points.sort_unstable();
    Some(FixedState::default().hash_one((stem, function.checksum, points)))
}
