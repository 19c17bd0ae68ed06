//! Estimates ranges and calls from instruction pointers alone.
//!
//! Takes the number of samples at each instruction, and gives the counters that branch records would have. A block
//! draws samples in proportion to its executions times its length, so its count is its samples over its length. That takes
//! all instructions to be equally slow, which is why this is the lowest grade of profile.

use rayon::prelude::*;

use crate::base::address::CodeAddress;
use crate::base::{sort_and_sum, sum};
use crate::binary::Binary;
use crate::binary::blocks::{self, Block};
use crate::model::counts::counters::{Counter, Counters, Key, Step};
use crate::model::counts::stacks::StackId;
use crate::model::instruction::Class;

/// A sample stands for this many executed instructions, so that long blocks with few samples still get whole counts.
const INSTRUCTIONS_PER_SAMPLE: u64 = 64;

const EXTERNAL: CodeAddress = CodeAddress::EXTERNAL;

/// The step under which a sample at an instruction is counted until all are in.
pub fn sample_step(instruction: CodeAddress) -> Step {
    Step { start: instruction, source: instruction, target: EXTERNAL }
}

pub fn estimate(samples: Counters, binary: &Binary) -> Counters {
    let partitions = samples.finish();
    let mut samples: Vec<_> = partitions
        .iter()
        .flat_map(|partition| partition.iter())
        .map(|(key, count)| (key.step().start, count))
        .collect();
    sort_and_sum(&mut samples);
    let symbol_of = |&(address, _): &(CodeAddress, u64)| binary.code.stretch_start(address);
    let by_symbol: Vec<_> = samples.chunk_by(|a, b| symbol_of(a) == symbol_of(b)).collect();
    let estimates: Vec<Estimate> = by_symbol.into_par_iter().map(|samples| Estimate::of(samples, binary)).collect();

    let counters = Counters::default();
    let mut calls = Vec::new();
    for &(key, count) in estimates.iter().flat_map(|estimate| &estimate.counters) {
        counters.add((key, count));
        if let Some((_, target)) = key.step().branch() {
            calls.push((target, count));
        }
    }
    // A function's head count is that of the calls to it. Those that were not seen come from outside.
    sort_and_sum(&mut calls);
    for (entry, executions) in estimates.iter().filter_map(|estimate| estimate.entry) {
        let seen = calls.binary_search_by_key(&entry, |&(target, _)| target).map_or(0, |index| calls[index].1);
        if executions > seen {
            let step = Step { start: EXTERNAL, source: EXTERNAL, target: entry };
            counters.add((Key::new(StackId::ABSENT, step), executions - seen));
        }
    }
    counters
}

/// What the samples of one symbol say.
#[derive(Default)]
struct Estimate {
    counters: Vec<Counter>,
    /// The first instruction and its count, unless a loop starts there.
    entry: Option<(CodeAddress, u64)>,
}

impl Estimate {
    fn of(samples: &[(CodeAddress, u64)], binary: &Binary) -> Self {
        let mut estimate = Self::default();
        for (index, block) in blocks::around(&binary.code, samples[0].0).iter().enumerate() {
            let from = samples.partition_point(|&(address, _)| address < block.first());
            let inside = samples[from..].iter().take_while(|&&(address, _)| address <= block.last().address);
            let executed = sum(inside.map(|&(_, count)| count)).saturating_mul(INSTRUCTIONS_PER_SAMPLE);
            let executions = executed.div_ceil(block.instructions.len() as u64);
            if executions == 0 {
                continue;
            }
            estimate.add_block(block, executions, binary);
            if index == 0 && !block.is_jump_target {
                estimate.entry = Some((block.first(), executions));
            }
        }
        estimate
    }

    /// As with branch records, a range ends at a call.
    fn add_block(&mut self, block: &Block, executions: u64, binary: &Binary) {
        for range in block.instructions.split_inclusive(|instruction| instruction.class == Class::Call) {
            let last = range[range.len() - 1];
            // A jump to the start of a function is a tail call.
            let is_call = |&target: &CodeAddress| {
                matches!(last.class, Class::Call | Class::Jump) && binary.functions.starting_at(target).is_some()
            };
            let target = last.target.filter(is_call).unwrap_or(EXTERNAL);
            let step = Step { start: range[0].address, source: last.address, target };
            self.counters.push((Key::new(StackId::ABSENT, step), executions));
        }
    }
}
