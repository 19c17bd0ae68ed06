//! Finds the code that the counters touch, whatever their contexts.

use std::sync::atomic::{AtomicBool, Ordering};

use dashmap::DashMap;
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use crate::base::add;
use crate::base::address::CodeAddress;
use crate::binary::Binary;
use crate::model::counts::Counts;
use crate::model::counts::counters::Step;
use crate::model::counts::stacks::StackId;
use crate::model::recursion::ContextLimits;
use crate::model::symbols::sampled::{BranchCount, RangeCount, SampledCode};

pub fn of(counts: &Counts, binary: &Binary, limits: ContextLimits) -> SampledCode {
    let is_used: Vec<_> = (0..counts.stacks.len()).map(|_| AtomicBool::new(false)).collect();
    let steps = DashMap::<Step, u64, RandomState>::default();
    let tasks = counts.counters.par_chunks(counts.counters.len().div_ceil(4 * rayon::current_num_threads()).max(1));
    tasks.for_each(|shards| {
        let mut local = HashMap::<Step, u64>::default();
        for (key, count) in shards.iter().flat_map(|shard| shard.iter()) {
            if !counts.has_contexts || key.stack() != StackId::ABSENT {
                is_used[key.stack().0 as usize].store(true, Ordering::Relaxed);
                add(local.entry(key.step()).or_default(), count);
            }
        }
        local.into_iter().for_each(|(step, count)| add(&mut steps.entry(step).or_default(), count));
    });

    let mut sampled = SampledCode::default();
    for (step, count) in steps {
        sampled.ranges.extend(step.range().map(|(start, last)| RangeCount { start, last, count }));
        sampled.branches.extend(step.branch().map(|(source, target)| BranchCount { source, target, count }));
    }
    rayon::join(|| RangeCount::normalize(&mut sampled.ranges), || BranchCount::normalize(&mut sampled.branches));
    sampled.ranges.shrink_to_fit();
    sampled.branches.shrink_to_fit();
    if counts.has_contexts {
        let is_used = is_used.into_iter().map(|flag| flag.into_inner()).collect();
        sampled.calls = calls(counts, is_used, binary.probes.as_ref().map(|_| limits.for_addresses()));
    }
    sampled
}

/// With `limits`, only the calls that remain once they are applied to each stack.
fn calls(counts: &Counts, mut is_used: Vec<bool>, limits: Option<ContextLimits>) -> Vec<CodeAddress> {
    let (mut calls, mut stack) = (HashSet::default(), Vec::new());
    if let Some(limits) = limits.filter(ContextLimits::cuts_depth) {
        for id in (0..).zip(is_used).filter_map(|(id, is_used)| is_used.then_some(StackId(id))) {
            counts.stacks.read(id, &mut stack);
            limits.apply(&mut stack);
            calls.extend(stack.iter().copied());
        }
    } else {
        // Parents have lower ids: one pass up finds the named stacks, and one pass down marks the ancestors.
        let mut is_named = vec![false; is_used.len()];
        for id in 0..is_used.len() {
            let parent = counts.stacks.pop(StackId(id as u32)).map(|(parent, _)| is_named[parent.0 as usize]);
            is_named[id] = parent.unwrap_or(id as u32 == StackId::NAMED.0);
        }
        for id in (0..is_used.len()).rev() {
            if let Some((parent, call)) = counts.stacks.pop(StackId(id as u32)).filter(|_| is_used[id] && !is_named[id])
            {
                is_used[parent.0 as usize] = true;
                calls.insert(call);
            }
        }
    }
    let mut calls: Vec<_> = calls.into_iter().map(CodeAddress).collect();
    calls.sort_unstable();
    calls
}
