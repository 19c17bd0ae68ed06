//! Restores the frames that tail calls leave out of a stack.
//!
//! If `main` calls `f` and `f` jumps to `g`, the stack shows only that a call in `main` somehow led to `g`. This module
//! takes the sampled branches as a graph of calls and tail calls. Where the graph has exactly one chain of jumps from
//! that call to `g`, it gives the chain. Where it has several, it does not guess.

use std::collections::VecDeque;

use dashmap::DashMap;
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};

use crate::base::address::CodeAddress;
use crate::binary::Binary;
use crate::model::function::FunctionId;
use crate::model::instruction::Class;
use crate::model::symbols::sampled::BranchCount;

/// A call or a tail call.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Edge {
    source: CodeAddress,
    callee: FunctionId,
}

#[derive(Default)]
pub struct TailCalls {
    /// The functions that each call instruction was seen to call.
    callees: HashMap<CodeAddress, Vec<FunctionId>>,
    /// The tail calls that each function was seen to make.
    jumps: HashMap<FunctionId, Vec<Edge>>,
    /// The functions that any tail call leads to. Most are not among them, and need no search.
    jump_targets: HashSet<FunctionId>,
    max_jumps: usize,
    /// The chain from each call to each function that was asked about. It is empty if there is not exactly one.
    chains: DashMap<(CodeAddress, FunctionId), Box<[CodeAddress]>, RandomState>,
}

/// How a search came to a function.
#[derive(Clone, Copy)]
struct Arrival {
    edge: Edge,
    /// The function that the edge leaves, unless the search started with it.
    from: Option<FunctionId>,
    /// The number of tail calls since the call.
    jumps: usize,
}

impl TailCalls {
    pub fn new(binary: &Binary, branches: &[BranchCount], max_jumps: u32) -> Self {
        let mut graph = Self { max_jumps: max_jumps as usize, ..Self::default() };
        for branch in branches {
            if !branch.source.is_external() {
                graph.add_branch(binary, branch.source, branch.target);
            }
        }
        graph
    }

    /// Appends the jumps by which the call at `call` came to be in `function`, in the order in which they were taken.
    #[inline]
    pub fn between(&self, call: CodeAddress, function: Option<FunctionId>, jumps: &mut Vec<CodeAddress>) {
        let Some(goal) = function.filter(|function| self.jump_targets.contains(function)) else { return };
        if let Some(chain) = self.chains.get(&(call, goal)) {
            return jumps.extend_from_slice(&chain);
        }
        let chain = self.only_chain(call, goal).unwrap_or_default();
        jumps.extend_from_slice(&chain);
        self.chains.insert((call, goal), chain.into());
    }

    fn add_branch(&mut self, binary: &Binary, source: CodeAddress, target: CodeAddress) {
        let Binary { code, functions, .. } = binary;
        let Some(symbol_start) = code.stretch_start(source) else { return };
        let Some(function_of_symbol) = functions.function_at(symbol_start) else { return };
        let Some(to) = functions.containing(target) else { return };
        let may_be_tail_call = match code.class(source) {
            Class::Call | Class::PatchedCall => {
                push_if_new(self.callees.entry(source).or_default(), to.function);
                return;
            }
            Class::Jump => to.function != function_of_symbol,
            Class::IndirectJump => true,
            _ => false,
        };
        // An indirect jump within one range of a function is a switch.
        if may_be_tail_call
            && let Some(from) = functions.containing(source)
            && from.range.start != to.range.start
        {
            push_if_new(self.jumps.entry(from.function).or_default(), Edge { source, callee: to.function });
            self.jump_targets.insert(to.function);
        }
    }

    /// Finds a shortest path from the call to `goal`, and then makes sure that no other path leaves it at any point.
    fn only_chain(&self, call: CodeAddress, goal: FunctionId) -> Option<Vec<CodeAddress>> {
        let callees = self.callees.get(&call)?;
        let call_edges: Vec<Edge> = callees.iter().map(|&callee| Edge { source: call, callee }).collect();
        let path = self.shortest_path(&[], call_edges.iter().copied(), goal)?;
        // The first edge is the call itself.
        let jumps = &path[1..];
        if jumps.is_empty() {
            return None;
        }
        let mut choices = &call_edges[..];
        for (index, &taken) in path.iter().enumerate() {
            let others = choices.iter().copied().filter(|&edge| edge != taken);
            if self.shortest_path(&path[..index], others, goal).is_some() {
                return None;
            }
            choices = self.jumps_from(taken.callee);
        }
        Some(jumps.iter().map(|jump| jump.source).collect())
    }

    /// A shortest way to continue `prefix` to `goal` that starts with one of `first_edges` and enters no function
    /// twice. The search is breadth first.
    fn shortest_path(
        &self,
        prefix: &[Edge],
        first_edges: impl Iterator<Item = Edge>,
        goal: FunctionId,
    ) -> Option<Vec<Edge>> {
        let mut reached = HashMap::<FunctionId, Arrival>::default();
        let mut queue: VecDeque<_> =
            first_edges.map(|edge| Arrival { edge, from: None, jumps: prefix.len() }).collect();
        while let Some(arrival) = queue.pop_front() {
            let function = arrival.edge.callee;
            let was_entered = reached.contains_key(&function) || prefix.iter().any(|edge| edge.callee == function);
            if was_entered || arrival.jumps > self.max_jumps {
                continue;
            }
            if function == goal {
                return Some(trace_back(arrival, &reached));
            }
            reached.insert(function, arrival);
            for &edge in self.jumps_from(function) {
                queue.push_back(Arrival { edge, from: Some(function), jumps: arrival.jumps + 1 });
            }
        }
        None
    }

    fn jumps_from(&self, function: FunctionId) -> &[Edge] {
        self.jumps.get(&function).map_or(&[], Vec::as_slice)
    }
}

/// The edges from the start of a search to `arrival`.
fn trace_back(mut arrival: Arrival, reached: &HashMap<FunctionId, Arrival>) -> Vec<Edge> {
    let mut path = vec![arrival.edge];
    while let Some(from) = arrival.from {
        arrival = reached[&from];
        path.push(arrival.edge);
    }
    path.reverse();
    path
}

/// Branches come sorted, so a repeat is nearly always the last item.
fn push_if_new<T: PartialEq>(items: &mut Vec<T>, item: T) {
    if !items.iter().rev().any(|known| *known == item) {
        items.push(item);
    }
}
