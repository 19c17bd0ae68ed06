//! Restores the frames that tail calls leave out of a stack, where the sampled branches allow only one answer.

use std::collections::VecDeque;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use crate::base::address::CodeAddress;
use crate::binary::Binary;
use crate::model::function::FunctionId;
use crate::model::instruction::Class;
use crate::model::symbols::sampled::BranchCount;

/// A call or a jump, and the function that it leads to.
type Edge = (CodeAddress, FunctionId);

#[derive(Default)]
pub struct TailCalls {
    callees: HashMap<CodeAddress, Vec<FunctionId>>,
    jumps: HashMap<FunctionId, Vec<Edge>>,
    jump_targets: HashSet<FunctionId>,
    max_jumps: usize,
    /// Earlier answers, as parts of `paths`.
    known: HashMap<Edge, Range<u32>>,
    paths: Vec<CodeAddress>,
}

impl TailCalls {
    pub fn new(binary: &Binary, branches: &[BranchCount], max_jumps: u32) -> Self {
        let Binary { code, functions, .. } = binary;
        let mut graph = Self { max_jumps: max_jumps as usize, ..Self::default() };
        for &BranchCount { source, target, .. } in branches.iter().filter(|branch| !branch.source.is_external()) {
            let owner = code.stretch_start(source).and_then(|symbol| functions.function_at(symbol));
            let Some((owner, to)) = owner.zip(functions.containing(target)) else { continue };
            let is_tail_call = match code.class(source) {
                Class::Call => {
                    push_new(graph.callees.entry(source).or_default(), to.function);
                    false
                }
                Class::Jump => to.function != owner,
                class => class == Class::IndirectJump,
            };
            if let Some(from) =
                functions.containing(source).filter(|from| is_tail_call && from.range.start != to.range.start)
            {
                push_new(graph.jumps.entry(from.function).or_default(), (source, to.function));
                graph.jump_targets.insert(to.function);
            }
        }
        graph
    }

    /// The jumps by which the call at `call` came to be in `function`, for [`Self::jump`].
    #[inline]
    pub fn between(&mut self, call: CodeAddress, function: Option<FunctionId>) -> Range<u32> {
        let Some(function) = function.filter(|function| self.jump_targets.contains(function)) else { return 0..0 };
        self.known.get(&(call, function)).cloned().unwrap_or_else(|| {
            let start = self.paths.len() as u32;
            self.paths.extend(self.only_path(call, function).unwrap_or_default());
            self.known.entry((call, function)).or_insert(start..self.paths.len() as u32).clone()
        })
    }

    #[inline]
    pub fn jump(&self, index: u32) -> CodeAddress {
        self.paths[index as usize]
    }

    /// Finds a shortest path, and then makes sure that no other leaves it at any point.
    fn only_path(&self, call: CodeAddress, goal: FunctionId) -> Option<Vec<CodeAddress>> {
        let first_edges: Vec<Edge> = self.callees.get(&call)?.iter().map(|&callee| (call, callee)).collect();
        let path = self.shortest(first_edges.iter().copied(), goal, &[]).filter(|path| path.len() > 1)?;
        for (index, taken) in path.iter().enumerate() {
            let edges = index.checked_sub(1).map_or(&first_edges[..], |previous| self.jumps_from(path[previous].1));
            if self.shortest(edges.iter().copied().filter(|edge| edge != taken), goal, &path[..index]).is_some() {
                return None;
            }
        }
        Some(path[1..].iter().map(|&(jump, _)| jump).collect())
    }

    /// A shortest way to continue `prefix` to `goal` with one of `edges`, without entering any function twice.
    fn shortest(&self, edges: impl Iterator<Item = Edge>, goal: FunctionId, prefix: &[Edge]) -> Option<Vec<Edge>> {
        // For each function reached: the edge that led there, and the function that it left.
        let mut reached = HashMap::<FunctionId, (Edge, Option<FunctionId>)>::default();
        let mut queue: VecDeque<_> = edges.map(|edge| (edge, None, prefix.len())).collect();
        while let Some((edge @ (_, function), from, jumps)) = queue.pop_front() {
            if jumps > self.max_jumps
                || reached.contains_key(&function)
                || prefix.iter().any(|&(_, passed)| passed == function)
            {
                continue;
            }
            reached.insert(function, (edge, from));
            if function == goal {
                let backwards =
                    std::iter::successors(Some(&reached[&goal]), |(_, from)| from.map(|from| &reached[&from]));
                let mut path: Vec<Edge> = backwards.map(|&(edge, _)| edge).collect();
                path.reverse();
                return Some(path);
            }
            queue.extend(self.jumps_from(function).iter().map(|&next| (next, Some(function), jumps + 1)));
        }
        None
    }

    fn jumps_from(&self, function: FunctionId) -> &[Edge] {
        self.jumps.get(&function).map_or(&[], Vec::as_slice)
    }
}

/// Branches come sorted, so a repeat is nearly always the last item.
fn push_new<T: PartialEq>(items: &mut Vec<T>, item: T) {
    if !items.iter().rev().any(|known| *known == item) {
        items.push(item);
    }
}
