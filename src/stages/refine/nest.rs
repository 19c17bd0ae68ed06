//! Turns contexts into inlinees of their callers, which is the form that the compiler loads fastest.

use crate::base::add;
use crate::model::profile::samples::{Counted, Samples};
use crate::model::profile::tree::{NodeId, Tree, attribute};
use crate::model::profile::{Profile, Structure};

/// With `duplicate`, each inlinee is also added to the top-level profile of its function.
pub fn run(profile: &mut Profile, duplicate: bool) {
    let functions = profile.tree.new_root();
    Nester { profile, functions, duplicate, samples: Samples::default() }.fold(Tree::ROOT);
    let mut finished = profile.tree.take_children(functions);
    while let Some(function) = profile.tree.next(&mut finished) {
        profile.tree.attach(Tree::ROOT, function, profile.tree.site_of(function));
    }
    profile.structure = Structure::Nested;
}

struct Nester<'a> {
    profile: &'a mut Profile,
    /// The parent of the top-level profiles, until the old ones have all left the root.
    functions: NodeId,
    duplicate: bool,
    samples: Samples,
}

impl Nester<'_> {
    /// Leaves under `parent` only its inlinees. Children of a node without samples become top-level profiles.
    fn fold(&mut self, parent: NodeId) {
        let mut children = Vec::new();
        self.profile.tree.children_in_order(parent, &mut children);
        self.profile.tree.take_children(parent);
        let has_samples = self.profile.samples(parent).is_some();
        children.retain(|&child| {
            self.fold(child);
            let is_profile = self.profile.samples(child).is_some();
            if is_profile && (!has_samples || self.duplicate) {
                self.add_to_function(child, has_samples);
            }
            is_profile
        });
        let Some(samples) = self.profile.samples(parent).filter(|_| !children.is_empty()) else { return };
        self.samples.unpack(samples);
        let mut removed = vec![false; self.samples.entries.len()];
        for child in children {
            add(&mut self.samples.total, self.profile.total(child));
            self.remove_calls(child, &mut removed);
            let tree = &mut self.profile.tree;
            tree.attach(parent, child, tree.site_of(child));
            tree.add_attributes(child, if self.duplicate { attribute::DUPLICATED_INTO_BASE } else { 0 });
        }
        let mut removed = removed.into_iter();
        self.samples.entries.retain(|_| removed.next() == Some(false));
        self.profile.replace_samples(parent, &self.samples);
    }

    /// An inlined call no longer executes. If nothing else does at its location, that goes whole.
    fn remove_calls(&mut self, inlinee: NodeId, removed: &mut [bool]) {
        let (name, call) = self.profile.tree.frame(inlinee);
        let position = |counted| self.samples.position(call, counted).filter(|&index| !removed[index]);
        let (Some(body), calls) = (position(Counted::Executions), position(Counted::Calls(name))) else { return };
        let entries = &mut self.samples.entries;
        let count = calls.map_or(0, |calls| entries[calls].count).min(entries[body].count);
        calls.into_iter().for_each(|calls| removed[calls] = true);
        entries[body].count -= count;
        self.samples.total = self.samples.total.saturating_sub(count);
        if entries[body].count == 0 {
            removed[body..][..entries[body..].partition_point(|entry| entry.location == call)].fill(true);
        }
    }

    fn add_to_function(&mut self, node: NodeId, is_still_needed: bool) {
        let tree = &mut self.profile.tree;
        let site = tree.site(tree.name(node), Default::default());
        if !is_still_needed && tree.find_child(self.functions, site).is_none() {
            tree.attach(self.functions, node, site);
        } else {
            let function = tree.child_at(self.functions, site);
            self.add_with_inlinees(function, node);
        }
    }

    fn add_with_inlinees(&mut self, destination: NodeId, source: NodeId) {
        if self.profile.add_samples(destination, source) {
            let mut inlinees = self.profile.tree.first_child(source);
            while let Some(inlinee) = self.profile.tree.next(&mut inlinees) {
                let counterpart = self.profile.tree.child_at(destination, self.profile.tree.site_of(inlinee));
                self.add_with_inlinees(counterpart, inlinee);
            }
        }
    }
}
