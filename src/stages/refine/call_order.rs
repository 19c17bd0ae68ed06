//! Takes the weights of calls, and gives the order in which the pre-inliner takes functions: callers before their
//! callees, as far as cycles allow.
//!
//! A function's base profile is complete only when all its callers have decided not to inline it. Ties fall as they
//! do in llvm-profgen, because the result depends on them.

use std::cmp::Reverse;
use std::collections::VecDeque;

use foldhash::HashMap;

use super::call_graph::{CallGraph, CallWeights};
use crate::base::id::{IdVec, id_type};
use crate::model::profile::names::{NameId, Names, Rank};

/// Calls that weigh no more than `cold` do not count, unless that is 0. With `sorts_cycles`, mutually recursive
/// functions are ordered by their heaviest calls.
pub fn top_down(names: &Names, weights: CallWeights, cold: u64, sorts_cycles: bool) -> Vec<NameId> {
    let sorted_names = names.sorted_as_spelled();
    let graph = CallGraph::new(&sorted_names, weights, cold);

    let mut bottom_up = Vec::with_capacity(sorted_names.len());
    for_each_component(&graph, |component| {
        if sorts_cycles && component.len() > 1 {
            bottom_up.extend(sort_cycle(&graph, component));
        } else {
            bottom_up.extend_from_slice(component);
        }
    });
    bottom_up.into_iter().rev().map(|function| sorted_names[usize::from(function)]).collect()
}

/// Visits the strongly connected components, callees first. Each has its members from the last entered to the first.
///
/// This is Tarjan's algorithm. It keeps its own stack, because a chain of calls can be very long.
fn for_each_component(graph: &CallGraph, mut visit: impl FnMut(&[Rank])) {
    let mut search = Search::new(graph.calls.len());
    for root in graph.calls.keys() {
        if search.numbers[root] == NOT_ENTERED {
            search.enter(root);
        }
        while let Some(current) = search.path.last_mut() {
            if let Some(call) = graph.calls[current.function].get(current.next_call) {
                current.next_call += 1;
                match search.numbers[call.callee] {
                    NOT_ENTERED => search.enter(call.callee),
                    number => current.low_link = current.low_link.min(number),
                }
            } else if let Some(component) = search.leave() {
                visit(&component);
            }
        }
    }
}

const NOT_ENTERED: u32 = 0;
/// It is above every real number, so a call into a finished component lowers no low link.
const FINISHED: u32 = u32::MAX;

/// The state of the depth-first search.
struct Search {
    /// Functions are numbered from 1 as they are entered. Otherwise this is [`NOT_ENTERED`] or [`FINISHED`].
    numbers: IdVec<Rank, u32>,
    last_number: u32,
    /// The functions that were entered and not yet left, outermost first.
    path: Vec<Visit>,
    /// The functions that were entered and are in no component yet, in the order of entry.
    unfinished: Vec<Rank>,
}

struct Visit {
    function: Rank,
    /// The index of the first of its calls that has not been followed.
    next_call: usize,
    /// The lowest number of an unfinished function that it is known to reach.
    low_link: u32,
}

impl Search {
    fn new(functions: usize) -> Self {
        let numbers = vec![NOT_ENTERED; functions].into();
        Self { numbers, last_number: 0, path: Vec::new(), unfinished: Vec::new() }
    }

    fn enter(&mut self, function: Rank) {
        self.last_number += 1;
        self.numbers[function] = self.last_number;
        self.unfinished.push(function);
        self.path.push(Visit { function, next_call: 0, low_link: self.last_number });
    }

    /// Leaves the innermost function. If that was the first of its component to be entered, returns the component.
    fn leave(&mut self) -> Option<Vec<Rank>> {
        let Visit { function, low_link, .. } = self.path.pop()?;
        if let Some(caller) = self.path.last_mut() {
            caller.low_link = caller.low_link.min(low_link);
        }
        if low_link != self.numbers[function] {
            return None;
        }
        let mut component = Vec::new();
        while let Some(member) = self.unfinished.pop() {
            self.numbers[member] = FINISHED;
            component.push(member);
            if member == function {
                break;
            }
        }
        Some(component)
    }
}

id_type! {
    /// The position of a function in its component.
    MemberId
}

/// A call from one member of a component to another.
struct InnerCall {
    caller: MemberId,
    callee: MemberId,
    weight: u64,
}

/// Orders the members of a cycle, callees first, along the spanning tree of its heaviest calls.
fn sort_cycle(graph: &CallGraph, component: &[Rank]) -> Vec<Rank> {
    let functions: IdVec<MemberId, Rank> = component.to_vec().into();
    let calls = inner_calls_by_weight(graph, &functions);
    let SpanningTree { mut callees, mut caller_counts } = SpanningTree::new(functions.len(), &calls);

    // This is a topological sort. It starts from the members without a caller, in the order of their heaviest calls.
    let mut queue = VecDeque::new();
    let mut is_queued: IdVec<MemberId, bool> = vec![false; functions.len()].into();
    for call in &calls {
        if caller_counts[call.caller] == 0 && !is_queued[call.caller] {
            is_queued[call.caller] = true;
            queue.push_back(call.caller);
        }
    }
    let mut order = Vec::with_capacity(functions.len());
    while let Some(caller) = queue.pop_front() {
        order.push(functions[caller]);
        callees[caller].sort_unstable_by_key(|&callee| functions[callee]);
        for &callee in &callees[caller] {
            caller_counts[callee] -= 1;
            if caller_counts[callee] == 0 {
                queue.push_back(callee);
            }
        }
    }
    order.reverse();
    order
}

/// The calls among `functions`, heaviest first.
fn inner_calls_by_weight(graph: &CallGraph, functions: &IdVec<MemberId, Rank>) -> Vec<InnerCall> {
    let members: HashMap<Rank, MemberId> =
        functions.iter_enumerated().map(|(member, &function)| (function, member)).collect();
    let mut calls = Vec::new();
    for (caller, &function) in functions.iter_enumerated() {
        for call in &graph.calls[function] {
            if let Some(&callee) = members.get(&call.callee) {
                calls.push(InnerCall { caller, callee, weight: call.weight });
            }
        }
    }
    calls.sort_by_key(|call| Reverse(call.weight));
    calls
}

/// The heaviest calls that connect all members of a component and form no cycle, whatever their direction.
struct SpanningTree {
    callees: IdVec<MemberId, Vec<MemberId>>,
    caller_counts: IdVec<MemberId, u32>,
}

impl SpanningTree {
    /// This is Kruskal's algorithm. `calls` has the heaviest first.
    fn new(members: usize, calls: &[InnerCall]) -> Self {
        let mut tree = Self { callees: vec![Vec::new(); members].into(), caller_counts: vec![0; members].into() };
        let mut connected = DisjointSets::new(members);
        for call in calls {
            if connected.unite(call.caller, call.callee) {
                tree.callees[call.caller].push(call.callee);
                tree.caller_counts[call.callee] += 1;
            }
        }
        tree
    }
}

/// A union-find structure. The member that is its own parent represents its set.
struct DisjointSets {
    parents: IdVec<MemberId, MemberId>,
}

impl DisjointSets {
    fn new(members: usize) -> Self {
        Self { parents: (0..members).map(MemberId::from).collect() }
    }

    /// Joins the sets of two members. Returns false if they were in one set already.
    fn unite(&mut self, a: MemberId, b: MemberId) -> bool {
        let a = self.representative(a);
        let b = self.representative(b);
        self.parents[a] = b;
        a != b
    }

    fn representative(&mut self, mut member: MemberId) -> MemberId {
        while self.parents[member] != member {
            // Halving the path keeps later searches short.
            let grandparent = self.parents[self.parents[member]];
            self.parents[member] = grandparent;
            member = grandparent;
        }
        member
    }
}
