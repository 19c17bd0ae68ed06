//! Takes a function that a profile has and a build lacks, and gives the name that it has now, if any.
//!
//! A successor is a function that the profile does not know. It either has the same name but for a hash, or it fits
//! the profile of the old one and is called by one of its callers.

use foldhash::{HashMap, HashSet};

use super::usage::Usage;
use crate::model::function::NameHash;
use crate::model::profile::location::Location;
use crate::model::profile::names::Guid;
use crate::tools::outline::{Build, Function, stem};

/// A function with fewer locations fits too many others, unless they are as small and called from the very same place.
const DISTINCTIVE_LOCATIONS: usize = 4;

/// A fit of this many locations is enough to call a function renamed, whatever its name and its calls.
const CONCLUSIVE_LOCATIONS: usize = 8;

/// A successor may lack one in this many of the profile's locations.
const LOCATIONS_PER_MISSING: usize = 8;

pub enum Successor<'a> {
    None,
    /// Functions have the same stem. If there are several, it is not known which one it is.
    SameStem {
        some: &'a Function,
        is_only_one: bool,
    },
    Renamed(&'a Function),
}

struct CallSite {
    caller: Guid,
    location: Location,
}

pub struct Successors<'a> {
    build: &'a Build,
    usages: &'a HashMap<Guid, Usage>,
    /// The functions that the profile does not know.
    by_stem: HashMap<NameHash, Vec<&'a Function>>,
    /// For each function that the build lacks, where the profile calls it.
    call_sites: HashMap<Guid, Vec<CallSite>>,
}

impl<'a> Successors<'a> {
    pub fn new(build: &'a Build, usages: &'a HashMap<Guid, Usage>) -> Self {
        let mut by_stem = HashMap::<NameHash, Vec<&Function>>::default();
        for (guid, function) in &build.functions {
            if !usages.contains_key(guid) {
                by_stem.entry(function.stem).or_default().push(function);
                if let Some(c_name) = stem::c_name(&function.name) {
                    by_stem.entry(stem::of(c_name)).or_default().push(function);
                }
            }
        }
        let mut call_sites = HashMap::<Guid, Vec<CallSite>>::default();
        for (&caller, usage) in usages {
            for call in usage.calls.iter().filter(|call| !build.functions.contains_key(&call.callee)) {
                call_sites.entry(call.callee).or_default().push(CallSite { caller, location: call.location });
            }
        }
        Self { build, usages, by_stem, call_sites }
    }

    pub fn of(&self, guid: Guid, name: &[u8]) -> Successor<'a> {
        let stem = stem::of(name);
        let called = self.by_callers(guid);
        if let Some(some) = called.filter(|function| function.stem == stem) {
            return Successor::SameStem { some, is_only_one: true };
        }
        if let Some(some) = stem::c_name(name).and_then(|c_name| self.build.functions.get(&Guid::of(c_name))) {
            return Successor::SameStem { some, is_only_one: true };
        }
        match self.by_stem.get(&stem) {
            Some(same_stem) => Successor::SameStem { some: same_stem[0], is_only_one: same_stem.len() == 1 },
            None => {
                let called = called.filter(|function| self.is_more_than_chance(guid, function));
                called.or_else(|| self.by_plain_name(guid, name)).map_or(Successor::None, Successor::Renamed)
            }
        }
    }

    /// Unrelated small functions often have the same lines and the same checksum, but seldom the same calls too.
    fn is_more_than_chance(&self, old: Guid, new: &Function) -> bool {
        let usage = &self.usages[&old];
        usage.locations.len() >= CONCLUSIVE_LOCATIONS
            || self.build.outline(new).calls().any(|call| usage.calls.contains(&call))
    }

    /// The one new function that the callers call by the old one's name, with other parameters.
    fn by_plain_name(&self, guid: Guid, name: &[u8]) -> Option<&'a Function> {
        let plain_name = stem::plain_name(name);
        let callees = self.new_callees(self.call_sites.get(&guid)?.iter().map(|site| site.caller));
        let callees = callees.iter().filter_map(|callee| self.build.functions.get(callee));
        let mut namesakes = callees.filter(|callee| stem::plain_name(&callee.name) == plain_name);
        let first = namesakes.next()?;
        namesakes.next().is_none().then_some(first)
    }

    /// The functions that [`Self::of`] would compare with these.
    pub fn candidates(&self, guids: impl Iterator<Item = Guid>) -> HashSet<Guid> {
        let callers = guids.filter_map(|guid| self.call_sites.get(&guid)).flatten().map(|site| site.caller);
        self.new_callees(callers)
    }

    /// What these functions call, and the profile does not know.
    fn new_callees(&self, callers: impl Iterator<Item = Guid>) -> HashSet<Guid> {
        let callers: HashSet<Guid> = callers.collect();
        let callers = callers.iter().filter_map(|caller| self.build.functions.get(caller));
        let callees = callers.flat_map(|caller| self.build.outline(caller).calls()).map(|call| call.callee);
        callees.filter(|callee| !self.usages.contains_key(callee)).collect()
    }

    /// The one new function that the callers call in place of the old one.
    fn by_callers(&self, guid: Guid) -> Option<&'a Function> {
        let usage = self.usages.get(&guid)?;
        let sites = self.call_sites.get(&guid)?;
        let mut at_same_place = HashSet::default();
        for site in sites {
            if let Some(caller) = self.build.functions.get(&site.caller) {
                at_same_place.extend(self.build.outline(caller).callees_at(site.location));
            }
        }
        let found = self.only_fit(usage, at_same_place);
        if found.is_some() || usage.locations.len() < DISTINCTIVE_LOCATIONS {
            return found;
        }
        self.only_fit(usage, self.new_callees(sites.iter().map(|site| site.caller)))
    }

    fn only_fit(&self, usage: &Usage, candidates: HashSet<Guid>) -> Option<&'a Function> {
        let new = candidates.iter().filter(|guid| !self.usages.contains_key(guid));
        let mut fits = new.filter_map(|guid| self.build.functions.get(guid)).filter(|found| self.fits(usage, found));
        let first = fits.next()?;
        fits.next().is_none().then_some(first)
    }

    fn fits(&self, usage: &Usage, function: &Function) -> bool {
        if self.build.is_probe_based {
            return usage.checksum == function.checksum;
        }
        let is_slight = usage.locations.len() < DISTINCTIVE_LOCATIONS;
        if is_slight && function.lines.locations().count() > 2 * usage.locations.len() {
            return false;
        }
        let missing = usage.locations.iter().filter(|&&location| !function.lines.has(location)).count();
        missing * LOCATIONS_PER_MISSING <= usage.locations.len()
    }
}
