//! Takes a profile of contexts, and gives a nested one, which is the form that the compiler loads fastest.
//!
//! A context whose caller has samples becomes an inlinee of that caller. Any other is added to the top-level profile
//! of its function.
//!
//! ```text
//! [main]:100               main:130
//!  3: 10 foo:10      =>     3: foo:40
//! [main:3 @ foo]:40
//! ```

use crate::base::add;
use crate::model::profile::location::Location;
use crate::model::profile::samples::{Counted, Samples};
use crate::model::profile::tree::{NodeId, Tree, attribute};
use crate::model::profile::{Profile, Structure};

/// With `duplicates_into_base`, each inlinee is also added to the top-level profile of its function.
pub fn nest(profile: &mut Profile, duplicates_into_base: bool) {
    let functions_root = profile.tree.new_root();
    let mut nester = Nester { profile, functions_root, duplicates_into_base, caller: Samples::default() };
    nester.nest_under(Tree::ROOT);
    profile.settle_sums();

    let tree = &mut profile.tree;
    let mut functions = tree.take_children(functions_root);
    while let Some(function) = tree.next(&mut functions) {
        tree.attach(Tree::ROOT, function, tree.site_of(function));
    }
    profile.structure = Structure::Nested;
}

struct Nester<'a> {
    profile: &'a mut Profile,
    /// The parent of the new top-level profiles, until the old ones have all left the root.
    functions_root: NodeId,
    duplicates_into_base: bool,
    /// The unpacked samples of the node that is being given its inlinees.
    caller: Samples,
}

impl Nester<'_> {
    /// Leaves under `parent` only its inlinees. Children of a node without samples become top-level profiles.
    fn nest_under(&mut self, parent: NodeId) {
        let mut children = Vec::new();
        self.profile.tree.children_in_order(parent, &mut children);
        self.profile.tree.take_children(parent);

        let parent_has_samples = self.profile.samples(parent).is_some();
        for &child in &children {
            self.nest_under(child);
            if self.profile.samples(child).is_none() {
                continue;
            }
            if !parent_has_samples {
                self.move_to_top_level(child);
            } else if self.duplicates_into_base {
                self.copy_to_top_level(child);
            }
        }
        if parent_has_samples {
            children.retain(|&child| self.profile.tree.value(child).is_some());
            self.attach_inlinees(parent, &children);
        }
    }

    /// Attaches the inlinees, adds their totals to the parent's, and takes their calls out of the parent's counts.
    fn attach_inlinees(&mut self, parent: NodeId, inlinees: &[NodeId]) {
        if inlinees.is_empty() {
            return;
        }
        let Some(samples) = self.profile.samples(parent) else { return };
        self.caller.unpack(samples);

        // Entries are only flagged at first, since removing each at once would take quadratic time.
        let mut is_removed = vec![false; self.caller.entries.len()];
        for &inlinee in inlinees {
            add(&mut self.caller.total, self.profile.total(inlinee));
            self.remove_calls(inlinee, &mut is_removed);
            let tree = &mut self.profile.tree;
            tree.attach(parent, inlinee, tree.site_of(inlinee));
            if self.duplicates_into_base {
                tree.add_attributes(inlinee, attribute::DUPLICATED_INTO_BASE);
            }
        }
        let mut index = 0;
        self.caller.entries.retain(|_| {
            let is_kept = !is_removed[index];
            index += 1;
            is_kept
        });
        self.profile.replace_samples(parent, &self.caller);
    }

    /// Takes the calls of an inlinee out of `caller`, since an inlined call no longer executes. If nothing else
    /// executes at that location, all its entries go. `is_removed` has a flag for each entry.
    fn remove_calls(&mut self, inlinee: NodeId, is_removed: &mut [bool]) {
        let (name, call) = self.profile.tree.frame(inlinee);
        let caller = &mut self.caller;
        let Some(executions) = caller.position(call, Counted::Executions) else { return };
        if is_removed[executions] {
            return;
        }
        if let Some(calls) = caller.position(call, Counted::Calls(name))
            && !is_removed[calls]
        {
            is_removed[calls] = true;
            let count = caller.entries[calls].count.min(caller.entries[executions].count);
            caller.entries[executions].count -= count;
            caller.total = caller.total.saturating_sub(count);
        }
        if caller.entries[executions].count == 0 {
            // The execution count is the first entry of its location.
            let at_location = caller.entries[executions..].partition_point(|entry| entry.location == call);
            is_removed[executions..executions + at_location].fill(true);
        }
    }

    /// Adds a detached node that is not needed again to the top-level profile of its function. If there is none yet,
    /// the node itself becomes that profile.
    fn move_to_top_level(&mut self, node: NodeId) {
        let tree = &mut self.profile.tree;
        let site = tree.site(tree.name(node), Location::default());
        match tree.find_child(self.functions_root, site) {
            Some(function) => self.add_with_inlinees(function, node),
            None => tree.attach(self.functions_root, node, site),
        }
    }

    /// Adds a node to the top-level profile of its function, and leaves the node as it is.
    fn copy_to_top_level(&mut self, node: NodeId) {
        let tree = &mut self.profile.tree;
        let function = tree.child(self.functions_root, tree.name(node), Location::default());
        self.add_with_inlinees(function, node);
    }

    fn add_with_inlinees(&mut self, destination: NodeId, source: NodeId) {
        let checksums_agree = self.profile.add_samples(destination, source);
        if !checksums_agree {
            return;
        }
        let mut inlinees = self.profile.tree.first_child(source);
        while let Some(inlinee) = self.profile.tree.next(&mut inlinees) {
            let counterpart = self.profile.tree.child_at(destination, self.profile.tree.site_of(inlinee));
            self.add_with_inlinees(counterpart, inlinee);
        }
    }
}
