//! The order in which every format lists a profile.

use std::cmp::Reverse;
use std::convert::Infallible;

use super::context;
use crate::model::profile::inline_paths::Frame;
use crate::model::profile::location::Location;
use crate::model::profile::names::{NameId, Ranks};
use crate::model::profile::samples::{Counted, Entry, Packed};
use crate::model::profile::tree::{NodeId, Tree};
use crate::model::profile::{Profile, Structure};

pub struct Listing<'a> {
    pub profile: &'a Profile,
    pub sorted_names: Vec<NameId>,
    ranks: Ranks,
    /// The top-level profiles, by name or by context.
    pub by_context: Vec<NodeId>,
    /// Indexes into `by_context`, by descending total.
    pub by_total: Vec<u32>,
    /// By node, if contexts stand alone.
    parents: Vec<NodeId>,
}

/// One location of a body.
pub struct Site<'a> {
    pub location: Location,
    /// Absent if the location has only vtable counts.
    pub count: Option<u64>,
    /// By descending count.
    pub calls: &'a [(NameId, u64)],
    /// By name.
    pub vtables: &'a [(NameId, u64)],
}

impl<'a> Listing<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let (tree, sorted_names) = (&profile.tree, profile.names().sorted());
        let ranks = Ranks::of(&sorted_names, sorted_names.len());
        let (mut by_context, mut parents) = (Vec::new(), Vec::new());
        if profile.structure == Structure::Nested {
            by_context = profile.top_level();
            by_context.sort_unstable_by_key(|&node| ranks.get(tree.name(node)));
        } else {
            let Ok(()) = context::walk(tree, &|name, call| (ranks.get(name), call), &mut |_, node| {
                by_context.push(node);
                Ok::<_, Infallible>(())
            });
            parents = vec![Tree::ROOT; tree.len()];
            tree.for_each_under(Tree::ROOT, &mut |node| {
                tree.children(node).for_each(|child| parents[child.0 as usize] = node)
            });
        }
        let mut by_total: Vec<u32> = (0..by_context.len() as u32).collect();
        by_total.sort_by_key(|&index| Reverse(profile.total(by_context[index as usize])));
        Self { profile, sorted_names, ranks, by_context, by_total, parents }
    }

    /// The top-level profiles in the order that they are written, each with its index in `by_context`.
    pub fn top_level(&self) -> impl Iterator<Item = (u32, NodeId)> {
        self.by_total.iter().map(|&index| (index, self.by_context[index as usize]))
    }

    /// A node of a nested profile always has samples.
    pub fn samples(&self, node: NodeId) -> Packed<'a> {
        self.profile.samples(node).unwrap_or(Packed::new(&[]))
    }

    /// The callers of a context, outermost first.
    pub fn callers(&self, mut node: NodeId) -> Vec<Frame> {
        let (tree, mut callers) = (&self.profile.tree, Vec::new());
        while let Some(&parent) = self.parents.get(node.0 as usize).filter(|&&parent| parent != Tree::ROOT) {
            callers.push((tree.name(parent), tree.frame(node).1));
            node = parent;
        }
        callers.reverse();
        callers
    }

    /// By location, then by name.
    pub fn inlinees(&self, node: NodeId) -> Vec<NodeId> {
        let mut inlinees: Vec<NodeId> = self.profile.inlinees(node).collect();
        inlinees.sort_unstable_by_key(|&inlinee| {
            let (name, call) = self.profile.tree.frame(inlinee);
            (call, self.ranks.get(name))
        });
        inlinees
    }

    pub fn for_each_site<E>(&self, node: NodeId, mut visit: impl FnMut(Site) -> Result<(), E>) -> Result<(), E> {
        let mut entries = self.samples(node).entries().peekable();
        let (mut calls, mut vtables) = (Vec::new(), Vec::new());
        while let Some(&Entry { location, .. }) = entries.peek() {
            let mut count = None;
            while let Some(entry) = entries.next_if(|entry| entry.location == location) {
                match entry.counted {
                    Counted::Executions => count = Some(entry.count),
                    Counted::Calls(name) => calls.push((name, entry.count)),
                    Counted::Vtable(name) => vtables.push((name, entry.count)),
                }
            }
            calls.sort_unstable_by_key(|&(name, count)| (Reverse(count), self.ranks.get(name)));
            vtables.sort_unstable_by_key(|&(name, _)| self.ranks.get(name));
            visit(Site { location, count, calls: &calls, vtables: &vtables })?;
            calls.clear();
            vtables.clear();
        }
        Ok(())
    }
}
