//! Takes a profile, and gives its parts in the order that every format lists them.
//!
//! The tree keeps nodes and names in the order that they happened to arrive. Sorting here is what makes the same input
//! give the same bytes.

use std::cmp::Reverse;
use std::convert::Infallible;

use super::context;
use crate::base::id::{IdVec, id_type};
use crate::model::profile::inline_paths::Frame;
use crate::model::profile::location::Location;
use crate::model::profile::names::{NameId, Ranks};
use crate::model::profile::samples::{Counted, Entry, Packed};
use crate::model::profile::tree::{NodeId, Tree};
use crate::model::profile::{Profile, Structure};

id_type! {
    /// The position of a top-level profile in [`Listing::by_context`].
    pub TopLevelId
}

pub struct Listing<'a> {
    pub profile: &'a Profile,
    pub sorted_names: Vec<NameId>,
    ranks: Ranks,
    /// The top-level profiles, sorted by name or by context.
    pub by_context: IdVec<TopLevelId, NodeId>,
    /// The top-level profiles by descending total, which is the order that they are written in.
    pub by_total: Vec<TopLevelId>,
    /// The parent of each node. It is empty for a nested profile, which has no contexts to spell out.
    parents: IdVec<NodeId, NodeId>,
}

/// The count of a callee or of a virtual table.
#[derive(Clone, Copy)]
pub struct NamedCount {
    pub name: NameId,
    pub count: u64,
}

/// All that is counted at one location of a function.
pub struct LocationCounts<'a> {
    pub location: Location,
    /// It is absent if the location has only counts of virtual tables.
    pub executions: Option<u64>,
    /// They are sorted by descending count.
    pub calls: &'a [NamedCount],
    /// They are sorted by name.
    pub vtables: &'a [NamedCount],
}

/// The counts of virtual tables at one location, kept for later because the formats list them after the inlinees.
pub struct VtableCounts {
    pub location: Location,
    pub counts: Vec<NamedCount>,
}

impl<'a> Listing<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let sorted_names = profile.names().sorted();
        let ranks = Ranks::of(&sorted_names, sorted_names.len());
        let by_context = sort_top_level(profile, &ranks);
        let parents = match profile.structure {
            Structure::Nested => IdVec::new(),
            Structure::Contexts => find_parents(&profile.tree),
        };
        // The sort is stable, so equal totals stay in the order of their contexts.
        let mut by_total: Vec<TopLevelId> = by_context.keys().collect();
        by_total.sort_by_key(|&id| Reverse(profile.total(by_context[id])));
        Self { profile, sorted_names, ranks, by_context, by_total, parents }
    }

    /// Every node that is listed has samples. Any other would count as empty.
    pub fn samples(&self, node: NodeId) -> Packed<'a> {
        self.profile.samples(node).unwrap_or(Packed::new(&[]))
    }

    /// The callers of a context, outermost first. A node of a nested profile has none.
    pub fn callers(&self, mut node: NodeId) -> Vec<Frame> {
        let tree = &self.profile.tree;
        let mut callers = Vec::new();
        while let Some(&parent) = self.parents.get(node)
            && parent != Tree::ROOT
        {
            callers.push((tree.name(parent), tree.call_location(node)));
            node = parent;
        }
        callers.reverse();
        callers
    }

    /// The inlinees of a node, sorted by location and then by name.
    pub fn inlinees(&self, node: NodeId) -> Vec<NodeId> {
        let mut inlinees: Vec<NodeId> = self.profile.inlinees(node).collect();
        inlinees.sort_unstable_by_key(|&inlinee| {
            let (name, call) = self.profile.tree.frame(inlinee);
            (call, self.ranks.get(name))
        });
        inlinees
    }

    /// Visits the locations of a node's own code in ascending order.
    pub fn for_each_location<E>(
        &self,
        node: NodeId,
        mut visit: impl FnMut(LocationCounts) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut entries = self.samples(node).entries().peekable();
        let mut calls = Vec::new();
        let mut vtables = Vec::new();
        while let Some(&Entry { location, .. }) = entries.peek() {
            let mut executions = None;
            while let Some(Entry { counted, count, .. }) = entries.next_if(|entry| entry.location == location) {
                match counted {
                    Counted::Executions => executions = Some(count),
                    Counted::Calls(name) => calls.push(NamedCount { name, count }),
                    Counted::Vtable(name) => vtables.push(NamedCount { name, count }),
                }
            }
            calls.sort_unstable_by_key(|call| (Reverse(call.count), self.ranks.get(call.name)));
            vtables.sort_unstable_by_key(|vtable| self.ranks.get(vtable.name));
            visit(LocationCounts { location, executions, calls: &calls, vtables: &vtables })?;
            calls.clear();
            vtables.clear();
        }
        Ok(())
    }
}

fn sort_top_level(profile: &Profile, ranks: &Ranks) -> IdVec<TopLevelId, NodeId> {
    let tree = &profile.tree;
    if profile.structure == Structure::Nested {
        let mut functions = profile.top_level();
        functions.sort_unstable_by_key(|&node| ranks.get(tree.name(node)));
        return functions.into();
    }
    let mut contexts = IdVec::new();
    let frame_key = |name, call| (ranks.get(name), call);
    let Ok(()) = context::walk::<_, Infallible>(tree, &frame_key, &mut |_, node| {
        contexts.push(node);
        Ok(())
    });
    contexts
}

fn find_parents(tree: &Tree) -> IdVec<NodeId, NodeId> {
    let mut parents: IdVec<NodeId, NodeId> = vec![Tree::ROOT; tree.len()].into();
    tree.for_each_under(Tree::ROOT, &mut |node| {
        for child in tree.children(node) {
            parents[child] = node;
        }
    });
    parents
}
