//! Takes a profile and a build, and gives the samples that the compiler can apply, and who loses the rest.
//!
//! It follows the compiler's rules when that does not salvage stale profiles:
//!
//! - A function is found by its name alone. With probes, its checksum must be the same too.
//! - A count is applied if the function has code at that location, whether or not it is the code that was counted.
//! - An inlinee is reached only through its caller's call, so it is lost with that call, or with its caller.
//! - An unnested context that is not reached is added to its function's base profile, so it needs no caller.

use foldhash::HashMap;

use super::change::{self, Change};
use super::usage::{self, Usage};
use crate::base::{add, sum};
use crate::formats::codec::Stored;
use crate::model::profile::Profile;
use crate::model::profile::names::{Guid, NameId};
use crate::model::profile::tree::{NodeId, attribute};
use crate::model::settings::Format;
use crate::tools::outline::{Build, CallMatch, Function, Point, can_vanish, is_in_source, stem};

/// Where a profile's samples go. A sample here is one execution count.
pub struct Score {
    pub applied: u64,
    /// Those of the applied samples whose code the binary does not show, in functions that show no change either.
    pub assumed: u64,
    pub losses: HashMap<NameId, Loss>,
    pub usages: HashMap<Guid, Usage>,
}

/// The samples that one function is to blame for. They include those of the inlinees that are lost through it.
#[derive(Default, Clone, Copy)]
pub struct Loss {
    /// The build has no function of that name.
    pub not_found: u64,
    pub checksum: u64,
    pub lines: u64,
    pub call_sites: u64,
    /// These count as applied, but the function's lines or calls have moved.
    pub doubtful: u64,
}

impl Loss {
    pub fn total(&self) -> u64 {
        sum([self.not_found, self.checksum, self.lines, self.call_sites])
    }
}

impl Score {
    pub fn of(stored: &Stored, build: &Build) -> Self {
        let profile = &stored.profile;
        let usages = usage::of(profile, build);
        let found = find_functions(stored, build, &usages);
        let mut scorer =
            Scorer { profile, build, usages: &usages, found, applied: 0, assumed: 0, losses: HashMap::default() };
        for node in profile.top_level() {
            scorer.visit(node);
        }
        let Scorer { applied, assumed, losses, .. } = scorer;
        Self { applied, assumed, losses, usages }
    }

    pub fn total(&self) -> u64 {
        sum(self.losses.values().map(Loss::total).chain([self.applied]))
    }
}

/// The sum of a node's own execution counts, as far as they are in the source.
pub fn own_samples(profile: &Profile, node: NodeId) -> u64 {
    let body = profile.samples(node).into_iter().flat_map(|samples| samples.body());
    let in_source = body.filter(|&(location, _)| is_in_source(location, profile.traits.is_probe_based));
    sum(in_source.map(|(_, count)| count))
}

/// The inlinees whose counts are not in their base profiles as well.
fn counted_inlinees(profile: &Profile, node: NodeId) -> impl Iterator<Item = NodeId> {
    profile.inlinees(node).filter(|&inlinee| !profile.tree.has_attribute(inlinee, attribute::DUPLICATED_INTO_BASE))
}

fn samples_with_inlinees(profile: &Profile, node: NodeId) -> u64 {
    let inlinees = counted_inlinees(profile, node).map(|inlinee| samples_with_inlinees(profile, inlinee));
    sum(inlinees.chain([own_samples(profile, node)]))
}

/// The function of the build that the compiler pairs with a name in the profile.
#[derive(Clone, Copy)]
struct Found<'a> {
    guid: Guid,
    function: &'a Function,
    usage: &'a Usage,
    change: Change,
}

fn find_functions<'a>(stored: &Stored, build: &'a Build, usages: &'a HashMap<Guid, Usage>) -> HashMap<Guid, Found<'a>> {
    // Only this format tells the compiler that the profile has no suffixes, and it then ignores those of the source.
    let ignores_suffixes =
        stored.format == Format::Extbinary && !build.is_probe_based && !stored.profile.names().has_unique_suffixes();
    let mut found = HashMap::<Guid, Found>::default();
    for (&guid, function) in &build.functions {
        let mut name = guid;
        if ignores_suffixes && stem::has_unique_suffix(&function.name) {
            name = Guid::of(&stem::without_unique_suffix(&function.name));
        }
        let Some(usage) = usages.get(&name) else { continue };
        let has_same_checksum = !build.is_probe_based || usage.checksum == function.checksum;
        let is_comparable = has_same_checksum && !build.is_folded(guid);
        let change = if is_comparable { change::of(usage, function, build) } else { Change::None };
        // Of several functions that go by one name, the one that fits best stands for all.
        let best = found.entry(name).or_insert(Found { guid, function, usage, change });
        if (change, guid) < (best.change, best.guid) {
            *best = Found { guid, function, usage, change };
        }
    }
    found
}

struct Scorer<'a> {
    profile: &'a Profile,
    build: &'a Build,
    usages: &'a HashMap<Guid, Usage>,
    found: HashMap<Guid, Found<'a>>,
    applied: u64,
    assumed: u64,
    losses: HashMap<NameId, Loss>,
}

impl<'a> Scorer<'a> {
    /// Scores a node that the compiler reaches.
    fn visit(&mut self, node: NodeId) {
        let profile = self.profile;
        let Some(found) = self.function_of(node) else {
            add(&mut self.loss_of(node).not_found, samples_with_inlinees(profile, node));
            return;
        };
        let checksum = profile.samples(node).map_or(0, |samples| samples.checksum);
        // A folded function may have lost its probes, and its checksum with them.
        let is_unknown = found.function.checksum == 0 && self.build.is_folded(found.guid);
        let is_other_version = found.function.other_checksums.contains(&checksum);
        if self.build.is_probe_based && checksum != found.function.checksum && !is_other_version && !is_unknown {
            add(&mut self.loss_of(node).checksum, samples_with_inlinees(profile, node));
            return;
        }
        self.visit_body(node, found);
        for inlinee in counted_inlinees(profile, node) {
            if is_other_version {
                // The outline has the calls of only one version.
                self.visit(inlinee);
            } else if self.is_lost_with_call(found, inlinee) {
                add(&mut self.loss_of(node).call_sites, samples_with_inlinees(profile, inlinee));
            } else if found.change == Change::None && self.is_without_other_call(found, inlinee) {
                let (applied, assumed) = (self.applied, self.assumed);
                self.visit_unless_vanished(inlinee);
                if self.is_call_absent(found, inlinee) {
                    self.assumed = assumed.saturating_add(self.applied - applied);
                }
            } else {
                self.visit(inlinee);
            }
        }
    }

    /// Scores an inlinee of which it is no sign of change if the binary has nothing of it.
    fn visit_unless_vanished(&mut self, node: NodeId) {
        let profile = self.profile;
        let lines = || self.usages[&self.guid_of(node)].locations.iter().copied();
        if self.build.is_probe_based || self.function_of(node).is_some() || !can_vanish(lines()) {
            return self.visit(node);
        }
        let own = own_samples(profile, node);
        add(&mut self.applied, own);
        add(&mut self.assumed, own);
        for inlinee in counted_inlinees(profile, node) {
            self.visit_unless_vanished(inlinee);
        }
    }

    fn visit_body(&mut self, node: NodeId, found: Found) {
        let own = own_samples(self.profile, node);
        if self.build.is_probe_based {
            add(&mut self.applied, own);
            if found.change == Change::Moved {
                add(&mut self.loss_of(node).doubtful, own);
            }
            return;
        }
        let body = self.profile.samples(node).into_iter().flat_map(|samples| samples.body());
        let in_build = body.filter(|&(location, _)| found.function.lines.has(self.build.source_location(location)));
        let seen = sum(in_build.map(|(_, count)| count));
        let unseen = own.saturating_sub(seen);
        if found.change == Change::None {
            add(&mut self.applied, own);
            add(&mut self.assumed, unseen);
            return;
        }
        add(&mut self.applied, seen);
        let loss = self.loss_of(node);
        add(&mut loss.lines, unseen);
        if found.change == Change::Moved {
            add(&mut loss.doubtful, seen);
        }
    }

    /// Whether `caller` calls no other function in the inlinee's place.
    fn is_without_other_call(&self, caller: Found, inlinee: NodeId) -> bool {
        let call = self.build.source_location(self.profile.tree.call_location(inlinee));
        self.build.calls(caller.function, call, self.guid_of(inlinee)) != CallMatch::Other
    }

    /// Whether the inlinee's function is there, but `caller` no longer calls it at that location.
    fn is_lost_with_call(&self, caller: Found, inlinee: NodeId) -> bool {
        let Some(callee) = self.function_of(inlinee) else { return false };
        let call = self.profile.tree.call_location(inlinee);
        if !is_in_source(call, self.build.is_probe_based) || self.build.is_folded(caller.guid) {
            return false;
        }
        let call = self.build.source_location(call);
        let outline = self.build.outline(caller.function);
        match self.build.calls(caller.function, call, callee.guid) {
            CallMatch::Same | CallMatch::Possible => false,
            _ if caller.change != Change::None => true,
            // A probe stands for one call, whereas a line can have several.
            CallMatch::Other if self.build.is_probe_based => !caller.usage.confirms_call_at(call, outline),
            CallMatch::Other | CallMatch::NoCall => {
                let body = self.profile.samples(inlinee).into_iter().flat_map(|samples| samples.body());
                let lines = body.map(|(location, _)| location).filter(|&location| is_in_source(location, false));
                self.is_call_absent(caller, inlinee) && !can_vanish(lines)
            }
        }
    }

    /// Whether the line of the inlinee's call shows nothing that could be that call.
    fn is_call_absent(&self, caller: Found, inlinee: NodeId) -> bool {
        let call = self.profile.tree.call_location(inlinee);
        if self.build.is_probe_based || !is_in_source(call, false) || self.build.is_folded(caller.guid) {
            return false;
        }
        if caller.usage.has_calls_from_stacks {
            return !caller.function.lines.on_line(call.line).iter().any(Point::is_call);
        }
        let callee = self.function_of(inlinee).map_or(self.guid_of(inlinee), |callee| callee.guid);
        !self.build.may_call_on_line(caller.function, call.line, callee)
    }

    fn function_of(&self, node: NodeId) -> Option<Found<'a>> {
        self.found.get(&self.guid_of(node)).copied()
    }

    fn guid_of(&self, node: NodeId) -> Guid {
        self.profile.names().guid(self.profile.tree.name(node))
    }

    fn loss_of(&mut self, node: NodeId) -> &mut Loss {
        self.losses.entry(self.profile.tree.name(node)).or_default()
    }
}
