//! Finds the code that the counters touch.
//!
//! It adds up the counters of each step over all call stacks, and lists the calls in those stacks. There are far fewer
//! of these than there are counters, and they are all that the rest of the stage looks at.

use std::sync::atomic::{AtomicBool, Ordering};

use dashmap::DashMap;
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use crate::base::add;
use crate::base::address::CodeAddress;
use crate::base::id::IdVec;
use crate::binary::Binary;
use crate::model::counts::Counts;
use crate::model::counts::counters::Step;
use crate::model::counts::stacks::{CallStack, StackId, StackTable};
use crate::model::recursion::ContextLimits;
use crate::model::symbols::sampled::{BranchCount, RangeCount, SampledCode};

/// Each task sums into a table of its own first, so there are only a few.
const TASKS_PER_THREAD: usize = 2;

pub fn of(counts: &Counts, binary: &Binary, limits: ContextLimits) -> SampledCode {
    let has_counters: IdVec<StackId, AtomicBool> = counts.stacks.ids().map(|_| AtomicBool::new(false)).collect();
    let totals = sum_by_step(counts, &has_counters);
    let find_calls =
        || if counts.has_contexts { sorted_calls(counts, has_counters, binary, limits) } else { Vec::new() };
    let (sampled, calls) = rayon::join(|| ranges_and_branches(totals), find_calls);
    SampledCode { calls, ..sampled }
}

fn ranges_and_branches(totals: DashMap<Step, u64, RandomState>) -> SampledCode {
    let mut sampled = SampledCode::default();
    for (step, count) in totals {
        if let Some((start, last)) = step.range() {
            sampled.ranges.push(RangeCount { start, last, count });
        }
        if let Some((source, target)) = step.branch() {
            sampled.branches.push(BranchCount { source, target, count });
        }
    }
    rayon::join(|| RangeCount::normalize(&mut sampled.ranges), || BranchCount::normalize(&mut sampled.branches));
    sampled.ranges.shrink_to_fit();
    sampled.branches.shrink_to_fit();
    sampled
}

fn sorted_calls(
    counts: &Counts,
    has_counters: IdVec<StackId, AtomicBool>,
    binary: &Binary,
    limits: ContextLimits,
) -> Vec<CodeAddress> {
    let has_counters = has_counters.into_iter().map(AtomicBool::into_inner).collect();
    // Only a probe-based profile shortens its stacks before their calls are expanded into frames.
    let limits = limits.for_addresses();
    let calls = if binary.probes.is_some() && limits.cuts_depth() {
        calls_within_limits(&counts.stacks, has_counters, limits)
    } else {
        all_calls(&counts.stacks, has_counters)
    };
    let mut calls = Vec::from_iter(calls);
    calls.sort_unstable();
    calls
}

/// The count of each step over all stacks. It also marks the stacks that it meets in `has_counters`.
fn sum_by_step(counts: &Counts, has_counters: &IdVec<StackId, AtomicBool>) -> DashMap<Step, u64, RandomState> {
    let totals = DashMap::<Step, u64, RandomState>::default();
    let tasks = TASKS_PER_THREAD * rayon::current_num_threads();
    let partitions_per_task = counts.counters.len().div_ceil(tasks).max(1);
    counts.counters.par_chunks(partitions_per_task).for_each(|partitions| {
        let mut subtotals = HashMap::<Step, u64>::default();
        for (key, count) in partitions.iter().flat_map(|partition| partition.iter()) {
            // A context-sensitive profile leaves out the samples that had no call stack.
            if counts.has_contexts && key.stack() == StackId::ABSENT {
                continue;
            }
            has_counters[key.stack()].store(true, Ordering::Relaxed);
            add(subtotals.entry(key.step()).or_default(), count);
        }
        for (step, count) in subtotals {
            add(&mut totals.entry(step).or_default(), count);
        }
    });
    totals
}

/// The calls that remain of the stacks with counters, once `limits` are applied to each.
fn calls_within_limits(
    stacks: &StackTable,
    has_counters: IdVec<StackId, bool>,
    limits: ContextLimits,
) -> HashSet<CodeAddress> {
    let mut calls = HashSet::default();
    let mut stack = CallStack::default();
    for id in stacks.ids() {
        if has_counters[id] {
            stacks.read(id, &mut stack);
            limits.apply(&mut stack.entries);
            calls.extend(stack.entries.iter().map(|entry| entry.as_call()));
        }
    }
    calls
}

/// All calls of the stacks with counters. It looks at each stack's top once, and spells out none.
fn all_calls(stacks: &StackTable, has_counters: IdVec<StackId, bool>) -> HashSet<CodeAddress> {
    // The entries of named stacks are no addresses. Parents come first, so one pass finds them all.
    let mut is_named = IdVec::from(vec![false; stacks.len()]);
    for id in stacks.ids() {
        is_named[id] = match stacks.node(id) {
            Some(node) => is_named[node.parent],
            None => id == StackId::NAMED,
        };
    }

    // A stack is needed if it has counters, or if one above it is needed. So this pass has the children first.
    let mut is_needed = has_counters;
    let mut calls = HashSet::default();
    for id in stacks.ids().rev() {
        if is_needed[id]
            && !is_named[id]
            && let Some(node) = stacks.node(id)
        {
            is_needed[node.parent] = true;
            calls.insert(node.top.as_call());
        }
    }
    calls
}
