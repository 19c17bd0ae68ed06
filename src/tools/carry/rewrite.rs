//! Takes a profile and the renames between two builds, and gives the profile as the new build has its functions.
//!
//! Each node moves to its function's new name and its call's new location, and each count to its new location. If only
//! the call is lost, the counts are still true of the function, so they go to its base profile.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use serde::Serialize;

use super::displaced;
use super::locations::LocationMap;
use super::renames::Renames;
use crate::base::{add, sum};
use crate::model::profile::location::Location;
use crate::model::profile::names::{Guid, NameId, Names};
use crate::model::profile::samples::{Counted, Entry, Samples};
use crate::model::profile::tree::{NodeId, Tree, attribute};
use crate::model::profile::{Profile, Structure};
use crate::tools::check::score::own_samples;
use crate::tools::outline::{CallMatch, Function, can_vanish, is_in_source, stem};

/// What became of a function's own samples.
#[derive(Serialize, Default, Clone, Copy)]
pub struct Fate {
    /// They are where they were, under the same name.
    pub unchanged: u64,
    /// Their function has a new name, and nothing in it has moved.
    pub renamed: u64,
    pub realigned: u64,
    /// Those of the three above whose call was not found, so that they went to their function's base profile.
    pub without_caller: u64,
    /// The new build has nothing that stands for their function.
    pub gone: u64,
    /// Their lines or probes have no sure partner.
    pub unmatched: u64,
    /// They are of a function, or a version of it, that the old build does not have.
    pub not_in_old_binary: u64,
    /// These are calls, not samples: the counts of the call targets that were taken from functions that were carried.
    pub dropped_calls: u64,
}

impl Fate {
    pub fn carried(&self) -> u64 {
        sum([self.unchanged, self.renamed, self.realigned])
    }

    pub fn dropped(&self) -> u64 {
        sum([self.gone, self.unmatched, self.not_in_old_binary])
    }

    pub fn add(&mut self, other: &Self) {
        add(&mut self.unchanged, other.unchanged);
        add(&mut self.renamed, other.renamed);
        add(&mut self.realigned, other.realigned);
        add(&mut self.without_caller, other.without_caller);
        add(&mut self.gone, other.gone);
        add(&mut self.unmatched, other.unmatched);
        add(&mut self.not_in_old_binary, other.not_in_old_binary);
        add(&mut self.dropped_calls, other.dropped_calls);
    }
}

pub struct Rewritten {
    pub profile: Profile,
    /// By the names of the old profile.
    pub fates: HashMap<NameId, Fate>,
    /// The old functions in which calls have changed places, although nothing else seems to have moved.
    pub rearranged: HashSet<Guid>,
}

/// `foreign` has the functions whose lines in the profile are not those of the old build.
pub fn rewrite(source: &Profile, renames: &Renames, foreign: &HashSet<NameId>) -> Rewritten {
    let mut names = Names::default();
    names.are_hashes = source.names().are_hashes;
    let profile = Profile::new(source.structure, source.traits, Tree::new(names));
    let mut rewriter =
        Rewriter { source, renames, foreign, profile, fates: HashMap::default(), versions: HashMap::default() };
    for function in source.tree.children(Tree::ROOT) {
        rewriter.visit(function, None, Origin { is_duplicate: false, lost_caller: false });
    }
    let is_rearranged = |versions: &Versions| versions.locations.is_identity() && !versions.displaced.is_empty();
    let rearranged = rewriter.versions.iter().filter(|(_, versions)| is_rearranged(versions));
    let rearranged = rearranged.map(|(&(old, _), _)| old).collect();
    Rewritten { profile: rewriter.profile, fates: rewriter.fates, rearranged }
}

/// A function in both builds.
struct Versions<'a> {
    old: &'a Function,
    new: &'a Function,
    new_guid: Guid,
    locations: LocationMap,
    /// See [`displaced::locations`].
    displaced: HashSet<Location>,
}

/// Where a node goes in its caller's new profile.
#[derive(Clone, Copy)]
struct NewCall {
    caller: NodeId,
    location: Location,
    callee: Guid,
}

/// What holds of a node because of the nodes above it.
#[derive(Clone, Copy)]
struct Origin {
    /// Its counts are in a base profile too.
    is_duplicate: bool,
    lost_caller: bool,
}

struct Rewriter<'a> {
    source: &'a Profile,
    renames: &'a Renames<'a>,
    foreign: &'a HashSet<NameId>,
    profile: Profile,
    fates: HashMap<NameId, Fate>,
    /// By the old and the new name.
    versions: HashMap<(Guid, Guid), Rc<Versions<'a>>>,
}

impl<'a> Rewriter<'a> {
    /// Carries a node with all that is under it. Returns what that adds to the total of `call`'s caller.
    fn visit(&mut self, node: NodeId, call: Option<NewCall>, mut origin: Origin) -> u64 {
        let source = self.source;
        let is_nested = source.structure == Structure::Nested;
        origin.is_duplicate |= is_nested && source.tree.has_attribute(node, attribute::DUPLICATED_INTO_BASE);
        if origin.is_duplicate && call.is_none() {
            return 0;
        }
        let Some(versions) = self.versions_of(node, call, origin) else {
            for child in source.tree.children(node) {
                self.visit(child, None, Origin { lost_caller: true, ..origin });
            }
            return 0;
        };

        let name = self.new_name(versions.new_guid);
        let new_node = match call {
            Some(call) => self.profile.tree.child(call.caller, name, call.location),
            None => self.profile.tree.base(name),
        };
        let mut inlinee_total = 0;
        for child in source.tree.children(node) {
            let (callee, location) = source.tree.frame(child);
            let call = self.new_call(&versions, new_node, location, callee);
            let lost_caller = origin.lost_caller || call.is_none();
            add(&mut inlinee_total, self.visit(child, call, Origin { lost_caller, ..origin }));
        }

        let Some(mut samples) = self.carry_samples(node, &versions, origin) else { return 0 };
        if is_nested {
            // A total can be less than the sum of its inlinees' totals, and then stays that much less.
            let old_inlinee_total = sum(source.inlinees(node).map(|inlinee| source.total(inlinee)));
            let shortfall = old_inlinee_total.saturating_sub(source.total(node));
            add(&mut samples.total, inlinee_total.saturating_sub(shortfall));
        }
        if call.is_some() || !origin.lost_caller {
            self.profile.tree.add_attributes(new_node, source.tree.attributes(node));
        } else if is_nested {
            // An inlinee may have no head count, and a base profile needs one.
            samples.head = source.samples(node).map_or(0, |samples| samples.entry_estimate());
        }
        let total = samples.total;
        self.profile.accumulate(new_node, samples);
        if call.is_some() { total } else { 0 }
    }

    /// Gives nothing, and counts the node's samples as dropped, if its function cannot be carried.
    fn versions_of(&mut self, node: NodeId, call: Option<NewCall>, origin: Origin) -> Option<Rc<Versions<'a>>> {
        let Self { source, renames, .. } = *self;
        let name = source.tree.name(node);
        let old_guid = source.names().guid(name);
        let checksum = source.samples(node).map(|samples| samples.checksum);
        let old = renames.old.functions.get(&old_guid).filter(|old| {
            let has_checksum = !renames.old.is_probe_based || checksum.is_none_or(|checksum| checksum == old.checksum);
            has_checksum && !self.foreign.contains(&name)
        });
        let new_guid = call.map(|call| call.callee).or_else(|| renames.get(old_guid));
        let (Some(old), Some(new_guid)) = (old, new_guid) else {
            let mut fate = Fate::default();
            let cause = if old.is_none() { &mut fate.not_in_old_binary } else { &mut fate.gone };
            *cause = own_samples(source, node);
            self.note(node, origin, fate);
            return None;
        };
        let versions = self.versions.entry((old_guid, new_guid)).or_insert_with(|| {
            let new = renames.new.functions.get(&new_guid).unwrap_or(old);
            let locations = LocationMap::new(old, new, renames);
            let displaced = displaced::locations(old, new, &locations, renames);
            Rc::new(Versions { old, new, new_guid, locations, displaced })
        });
        let versions = versions.clone();
        // Of several new functions of this name, nothing tells which one the old one has become.
        let is_ambiguous = !versions.new.other_checksums.is_empty() && versions.new.checksum != old.checksum;
        if is_ambiguous || self.is_wholly_unmatched(node, &versions) {
            self.note(node, origin, Fate { unmatched: own_samples(source, node), ..Fate::default() });
            return None;
        }
        Some(versions)
    }

    /// Whether the node would lose all its counts and calls. An empty one would tell the compiler that it is cold.
    fn is_wholly_unmatched(&self, node: NodeId, versions: &Versions) -> bool {
        let source = self.source;
        let has_place = |location| self.new_location(versions, location).is_some();
        let mut body = source.samples(node).into_iter().flat_map(|samples| samples.body());
        !body.any(|(location, count)| count != 0 && has_place(location))
            && !source.tree.children(node).any(|child| has_place(source.tree.call_location(child)))
            && own_samples(source, node) != 0
    }

    /// The node's own counts at their new locations, unless it only leads to other contexts.
    fn carry_samples(&mut self, node: NodeId, versions: &Versions, origin: Origin) -> Option<Samples> {
        let source = self.source;
        let old = source.samples(node)?;
        let mut samples = Samples { head: old.head, checksum: versions.new.checksum, ..Samples::default() };
        let mut carried = 0;
        let mut carried_calls = 0;
        for Entry { location, counted, count } in old.entries() {
            let Some(new_location) = self.new_location(versions, location) else { continue };
            let counted = match counted {
                Counted::Executions => Counted::Executions,
                Counted::Calls(callee) => match self.new_callee(versions, location, new_location, callee) {
                    Some(callee) => Counted::Calls(self.new_name(callee)),
                    None => continue,
                },
                Counted::Vtable(table) => {
                    let names = source.names();
                    Counted::Vtable(self.profile.tree.names.intern_with(names.get(table), || names.guid(table)))
                }
            };
            if counted == Counted::Executions && is_in_source(location, source.traits.is_probe_based) {
                add(&mut carried, count);
            }
            if matches!(counted, Counted::Calls(_)) {
                add(&mut carried_calls, count);
            }
            samples.push(new_location, counted, count);
        }

        // A total need not be a sum of counts, so it shrinks in proportion.
        let own = own_samples(source, node);
        let own_total = old.total.saturating_sub(sum(source.inlinees(node).map(|inlinee| source.total(inlinee))));
        let scaled = (u128::from(own_total) * u128::from(carried)).checked_div(own.into());
        samples.total = scaled.map_or(own_total, |scaled| scaled as u64);

        let mut fate = Fate { unmatched: own.saturating_sub(carried), ..Fate::default() };
        let calls = old.entries().filter(|entry| matches!(entry.counted, Counted::Calls(_)));
        fate.dropped_calls = sum(calls.map(|entry| entry.count)).saturating_sub(carried_calls);
        if !versions.locations.is_identity() {
            fate.realigned = carried;
        } else if versions.old.name != versions.new.name {
            fate.renamed = carried;
        } else {
            fate.unchanged = carried;
        }
        if origin.lost_caller {
            fate.without_caller = carried;
        }
        self.note(node, origin, fate);
        Some(samples)
    }

    fn new_location(&self, versions: &Versions, old: Location) -> Option<Location> {
        let Renames { old: old_build, new: new_build, .. } = self.renames;
        if versions.displaced.contains(&old_build.source_location(old)) {
            return None;
        }
        if versions.locations.is_identity() {
            return Some(old);
        }
        if !is_in_source(old, old_build.is_probe_based) {
            return None;
        }
        let in_source = old_build.source_location(old);
        let new = versions.locations.get(in_source)?;
        // The rest of the discriminator tells apart the copies of a block, which a new build may well make again.
        let copy = old.discriminator & !old_build.source_bits() & !new_build.source_bits();
        Some(Location { discriminator: new.discriminator | copy, ..new })
    }

    fn new_call(&self, caller: &Versions, node: NodeId, old: Location, callee: NameId) -> Option<NewCall> {
        let location = self.new_location(caller, old)?;
        Some(NewCall { caller: node, location, callee: self.new_callee(caller, old, location, callee)? })
    }

    /// What `caller` calls at the location `new` in place of `callee` at `old`, if it still makes that call.
    fn new_callee(&self, caller: &Versions, old: Location, new: Location, callee: NameId) -> Option<Guid> {
        let Renames { old: old_build, new: new_build, .. } = self.renames;
        let old_callee = self.source.names().guid(callee);
        let new = new_build.source_location(new);
        let Some(new_callee) = self.renames.get(old_callee) else {
            if self.has_vanished(caller, new, old_callee) {
                return Some(old_callee);
            }
            // One function may have become several, as a static one in a header does when it gains suffixes.
            let stem = self.renames.new_stem(old_callee)?;
            let callees = new_build.outline(caller.new).callees_at(new);
            let mut same_stem =
                callees.filter(|callee| new_build.functions.get(callee).is_some_and(|function| function.stem == stem));
            return same_stem.next().filter(|_| same_stem.next().is_none());
        };
        let was_direct = old_build.calls(caller.old, old_build.source_location(old), old_callee) == CallMatch::Same;
        let is_still_called = match new_build.calls(caller.new, new, new_callee) {
            CallMatch::Same | CallMatch::Possible => true,
            // The old name is called as before, and is now that of a wrapper.
            CallMatch::Other if new_build.calls(caller.new, new, old_callee) == CallMatch::Same => false,
            CallMatch::Other if was_direct && new_build.is_probe_based => false,
            CallMatch::Other | CallMatch::NoCall => {
                let is_cut = was_direct && self.is_cut(caller, new, new_callee) && !self.is_small(old_callee);
                caller.locations.is_identity() && !is_cut
            }
        };
        is_still_called.then_some(new_callee)
    }

    /// Whether the line of a call shows no trace of it in the new build.
    fn is_cut(&self, caller: &Versions, call: Location, callee: Guid) -> bool {
        let new = self.renames.new;
        !new.is_probe_based && !caller.new.lines.is_empty() && !new.may_call_on_line(caller.new, call.line, callee)
    }

    fn is_small(&self, old: Guid) -> bool {
        self.renames.old.functions.get(&old).is_some_and(|function| can_vanish(function.lines.locations()))
    }

    /// Whether the new build lacks a callee only because it was inlined and left no instruction, as far as one can tell.
    fn has_vanished(&self, caller: &Versions, call: Location, callee: Guid) -> bool {
        let new = self.renames.new;
        let is_caller_unchanged = caller.locations.is_identity() && caller.old.name == caller.new.name;
        // A caller that has vanished too is still the old one, with the call.
        !new.is_probe_based
            && is_caller_unchanged
            && new.calls(caller.new, call, callee) != CallMatch::Other
            && self.is_small(callee)
    }

    /// A function that has vanished keeps its old name.
    fn new_name(&mut self, guid: Guid) -> NameId {
        let Renames { old, new, .. } = self.renames;
        let name = &new.functions.get(&guid).unwrap_or_else(|| &old.functions[&guid]).name;
        let names = &mut self.profile.tree.names;
        if !names.are_hashes {
            return names.intern_with(name, || guid);
        }
        names.had_unique_suffixes |= stem::has_unique_suffix(name);
        names.intern_guid(guid)
    }

    fn note(&mut self, node: NodeId, origin: Origin, fate: Fate) {
        if !origin.is_duplicate {
            self.fates.entry(self.source.tree.name(node)).or_default().add(&fate);
        }
    }
}
