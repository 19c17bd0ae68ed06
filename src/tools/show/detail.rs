//! Takes one function of a profile, and gives its lines, callers and callees, each summed over all its contexts.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashSet;
use serde::Serialize;

use super::Row;
use crate::base::add;
use crate::model::overview::FunctionSums;
use crate::model::overview::calls::{Edge, edges};
use crate::model::overview::weights::Weights;
use crate::model::profile::inline_paths::Frame;
use crate::model::profile::location::Location;
use crate::model::profile::names::{NameId, Names};
use crate::model::profile::samples::Counted;
use crate::model::profile::tree::{NodeId, Tree};
use crate::tools::function::FunctionName;

/// The JSON. A field is never removed or given another meaning.
#[derive(Serialize)]
pub struct Detail {
    #[serde(flatten)]
    pub(super) row: Row,
    /// They are in the order of their locations.
    pub lines: Vec<Line>,
    pub callers: Neighbours,
    pub callees: Neighbours,
}

#[derive(Serialize)]
pub struct Line {
    /// The distance from the function's first line, or the index of a probe.
    pub line: u32,
    pub discriminator: u32,
    pub count: u64,
    /// What is called or inlined here, the greatest first.
    pub callees: Vec<Neighbour>,
}

#[derive(Serialize)]
pub struct Neighbours {
    /// How many there are, of which `hottest` may have only the first.
    pub count: usize,
    pub hottest: Vec<Neighbour>,
}

/// The other end of an [`Edge`].
#[derive(Serialize)]
pub struct Neighbour {
    #[serde(flatten)]
    pub function: FunctionName,
    pub total: u64,
    pub calls: u64,
}

/// What the contexts of a function have at one location.
#[derive(Default)]
struct LocationSums {
    count: u64,
    callees: BTreeMap<NameId, Edge>,
}

impl Detail {
    pub fn of(weights: &Weights, name: NameId, sums: FunctionSums, rows: usize) -> Self {
        let names = weights.profile.names();
        let edges = edges(weights, |caller, callee| caller == name || callee == name);
        let callers = edges.iter().copied().filter(|edge| edge.callee == name).collect();
        let callees = edges.iter().copied().filter(|edge| edge.caller == name).collect();

        let mut walk =
            LocationWalk { weights, function: name, locations: BTreeMap::new(), open_calls: HashSet::default() };
        walk.visit_children(Tree::ROOT, false);
        let mut lines = Vec::new();
        for (Location { line, discriminator }, sums) in walk.locations {
            let callees = Neighbours::of(names, sums.callees.into_values().collect(), |edge| edge.callee, usize::MAX);
            lines.push(Line { line, discriminator, count: sums.count, callees: callees.hottest });
        }
        Self {
            row: Row::of(names, name, sums),
            lines,
            callers: Neighbours::of(names, callers, |edge| edge.caller, rows),
            callees: Neighbours::of(names, callees, |edge| edge.callee, rows),
        }
    }
}

impl Neighbours {
    fn of(names: &Names, mut edges: Vec<Edge>, other_end: fn(&Edge) -> NameId, rows: usize) -> Self {
        edges.sort_unstable_by_key(|edge| (Reverse([edge.total, edge.calls]), names.get(other_end(edge))));
        let mut hottest = Vec::new();
        for edge in edges.iter().take(rows) {
            let function = FunctionName::of(names, other_end(edge));
            hottest.push(Neighbour { function, total: edge.total, calls: edge.calls });
        }
        Self { count: edges.len(), hottest }
    }
}

impl LocationSums {
    fn edge(&mut self, caller: NameId, callee: NameId) -> &mut Edge {
        self.callees.entry(callee).or_insert(Edge { caller, callee, total: 0, calls: 0 })
    }
}

/// Sums the nodes of one function by location.
struct LocationWalk<'a> {
    weights: &'a Weights<'a>,
    function: NameId,
    locations: BTreeMap<Location, LocationSums>,
    /// The function's calls that the walk is inside. The outermost call of a recursion includes the others.
    open_calls: HashSet<Frame>,
}

impl LocationWalk<'_> {
    fn visit_children(&mut self, parent: NodeId, is_in_function: bool) {
        let weights = self.weights;
        let tree = &weights.profile.tree;
        for child in weights.children(parent) {
            let is_outermost = is_in_function && self.open_calls.insert(tree.frame(child));
            if is_outermost {
                self.add_callee(child, weights.total(child));
            }
            let is_function = tree.name(child) == self.function;
            if is_function {
                self.add_node(child);
            }
            self.visit_children(child, is_function);
            if is_outermost {
                self.open_calls.remove(&tree.frame(child));
            }
        }
    }

    fn add_node(&mut self, node: NodeId) {
        let profile = self.weights.profile;
        for entry in profile.samples(node).into_iter().flat_map(|samples| samples.entries()) {
            let sums = self.locations.entry(entry.location).or_default();
            match entry.counted {
                Counted::Executions => add(&mut sums.count, entry.count),
                Counted::Calls(callee) => add(&mut sums.edge(self.function, callee).calls, entry.count),
                Counted::Vtable(_) => {}
            }
        }
        for copy in self.weights.copied_children(node) {
            self.add_callee(copy, profile.total(copy));
        }
    }

    fn add_callee(&mut self, node: NodeId, total: u64) {
        let (callee, call) = self.weights.profile.tree.frame(node);
        add(&mut self.locations.entry(call).or_default().edge(self.function, callee).total, total);
    }
}
