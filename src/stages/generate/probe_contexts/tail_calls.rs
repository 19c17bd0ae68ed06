//! Restores the frames that tail calls leave out of a stack.
//!
//! If `main` calls `f` and `f` jumps to `g`, the stack shows only that a call in `main` somehow led to `g`. This module
//! takes the sampled branches as a graph of calls and tail calls. Where the graph has exactly one chain of jumps from
//! that call to `g`, it gives the chain. Where it has several, it does not guess.

use dashmap::DashMap;
use foldhash::fast::RandomState;

use super::jump_graph::JumpGraph;
use crate::base::address::CodeAddress;
use crate::binary::Binary;
use crate::model::function::FunctionId;
use crate::model::instruction::Class;
use crate::model::symbols::sampled::BranchCount;

#[derive(Default)]
pub struct TailCalls {
    graph: JumpGraph,
    max_jumps: usize,
    /// The chain from each call to each function that was asked about. It is empty if there is not exactly one.
    chains: DashMap<(CodeAddress, FunctionId), Box<[CodeAddress]>, RandomState>,
}

impl TailCalls {
    pub fn new(binary: &Binary, branches: &[BranchCount], max_jumps: u32) -> Self {
        let mut tail_calls = Self { max_jumps: max_jumps as usize, ..Self::default() };
        for branch in branches {
            if !branch.source.is_external() {
                tail_calls.add_branch(binary, branch.source, branch.target);
            }
        }
        tail_calls
    }

    /// Appends the jumps by which the call at `call` came to be in `function`, in the order in which they were taken.
    #[inline]
    pub fn between(&self, call: CodeAddress, function: Option<FunctionId>, jumps: &mut Vec<CodeAddress>) {
        // Most functions are never jumped to, and need no search.
        let Some(goal) = function.filter(|&function| self.graph.is_jumped_to(function)) else { return };
        if let Some(chain) = self.chains.get(&(call, goal)) {
            return jumps.extend_from_slice(&chain);
        }
        let chain = self.graph.only_chain(call, goal, self.max_jumps).unwrap_or_default();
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
                self.graph.add_call(source, to.function);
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
            self.graph.add_jump(from.function, source, to.function);
        }
    }
}
