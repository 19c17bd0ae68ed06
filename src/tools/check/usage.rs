//! Takes a profile, and gives for each function the locations and the calls that it has in any of its contexts.
//!
//! One context has only what ran in it. Together they show the most of how the function looked when it was recorded.

use foldhash::{HashMap, HashSet};

use crate::model::profile::location::Location;
use crate::model::profile::names::Guid;
use crate::model::profile::samples::Counted;
use crate::model::profile::tree::Tree;
use crate::model::profile::{Profile, Structure};
use crate::tools::outline::{Build, Call, Outline, is_in_source};

#[derive(Default)]
pub struct Usage {
    pub locations: HashSet<Location>,
    pub calls: HashSet<Call>,
    /// Whether some calls come from call stacks. Those say that a line has a call, but may miss what it calls.
    pub has_calls_from_stacks: bool,
    /// The greatest, should the profile have several versions of the function. It is 0 without probes.
    pub checksum: u64,
}

impl Usage {
    /// Whether the profile has one of the calls that `outline` has at this location.
    ///
    /// If so, the call has not moved, whatever other callees the profile has there. A tail call leaves no frame, so a
    /// context can have a callee's callee in its place.
    pub fn confirms_call_at(&self, location: Location, outline: &Outline) -> bool {
        outline.callees_at(location).any(|callee| self.calls.contains(&Call { location, callee }))
    }
}

/// Every function that the profile names has an entry. The locations are as the outlines of `build` have them.
pub fn of(profile: &Profile, build: &Build) -> HashMap<Guid, Usage> {
    let tree = &profile.tree;
    let guid = |name| tree.names.guid(name);
    let mut usages: HashMap<Guid, Usage> = tree.names.ids().map(|name| (guid(name), Usage::default())).collect();
    let is_context_sensitive = is_context_sensitive(profile);
    tree.for_each_under(Tree::ROOT, &mut |node| {
        let usage = usages.entry(guid(tree.name(node))).or_default();
        usage.has_calls_from_stacks = is_context_sensitive;
        let mut note = |location, callee: Option<Guid>| {
            if is_in_source(location, build.is_probe_based) {
                let location = build.source_location(location);
                usage.locations.insert(location);
                usage.calls.extend(callee.map(|callee| Call { location, callee }));
            }
        };
        // A context may lack frames, as after a tail call. So only an inlinee is taken to be called by its parent.
        // A context without counts can be under a discriminator that was never decoded, which no call has.
        for inlinee in profile.inlinees(node).filter(|&inlinee| !is_context_sensitive || profile.total(inlinee) != 0) {
            note(tree.call_location(inlinee), Some(guid(tree.name(inlinee))));
        }
        let Some(samples) = profile.samples(node) else { return };
        for entry in samples.entries() {
            match entry.counted {
                Counted::Calls(callee) => note(entry.location, Some(guid(callee))),
                Counted::Executions | Counted::Vtable(_) => note(entry.location, None),
            }
        }
        usage.checksum = usage.checksum.max(samples.checksum);
    });
    usages
}

/// Nested contexts look like inlinees, but only they have attributes.
fn is_context_sensitive(profile: &Profile) -> bool {
    let mut has_attributes = false;
    profile.tree.for_each_under(Tree::ROOT, &mut |node| has_attributes |= profile.tree.attributes(node) != 0);
    has_attributes || profile.structure == Structure::Contexts
}
