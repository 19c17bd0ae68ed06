//! The order in which the pre-inliner takes functions: callers before their callees, as far as cycles allow.

use std::cmp::Reverse;
use std::collections::VecDeque;

use foldhash::HashMap;
use rayon::prelude::*;

use crate::base::add;
use crate::model::profile::Profile;
use crate::model::profile::names::{NameId, Ranks};
use crate::model::profile::samples::{Counted, Samples};
use crate::model::profile::tree::NodeId;

/// How often `caller`, which is unpacked, calls the context `callee`; nothing if that has no samples.
#[inline]
pub fn call_weight(profile: &Profile, caller: &Samples, callee: NodeId) -> Option<u64> {
    let (name, call) = profile.tree.frame(callee);
    Some(profile.samples(callee)?.entry_estimate().max(caller.count_of(call, Counted::Calls(name))))
}

/// By caller and callee.
pub type Weights = HashMap<(NameId, NameId), u64>;

/// Functions are numbered in name order, and so each one's calls are sorted.
struct Graph {
    calls: Vec<Vec<(u32, u64)>>,
}

/// `names` is all of them, in the order that decides ties. Calls that weigh no more than `cold` do not count, unless
/// that is 0.
pub fn top_down(names: &[NameId], calls: Weights, cold: u64, sort_cycles: bool) -> Vec<NameId> {
    let ranks = Ranks::of(names, names.len());
    let mut graph = Graph { calls: vec![Vec::new(); names.len()] };
    for ((caller, callee), weight) in calls.into_iter().filter(|&(_, weight)| cold == 0 || weight > cold) {
        graph.calls[ranks.get(caller) as usize].push((ranks.get(callee), weight));
    }
    graph.calls.iter_mut().for_each(|calls| calls.sort_unstable());

    let mut order = Vec::with_capacity(names.len());
    graph.for_each_component(|members| match members {
        [_, _, ..] if sort_cycles => order.extend(graph.sort_cycle(members)),
        _ => order.extend_from_slice(members),
    });
    order.into_iter().rev().map(|function| names[function as usize]).collect()
}

/// No node may have been detached yet.
pub fn call_weights(profile: &Profile) -> Weights {
    let tree = &profile.tree;
    let add_calls = |(mut weights, mut caller): (Weights, Samples), node: NodeId| {
        if tree.children(node).next().is_some() {
            let samples = profile.samples(node).inspect(|&samples| caller.unpack(samples));
            for callee in tree.children(node) {
                let weight = samples.and_then(|_| call_weight(profile, &caller, callee)).unwrap_or(0);
                add(weights.entry((tree.name(node), tree.name(callee))).or_default(), weight);
            }
        }
        (weights, caller)
    };
    let nodes = (1..tree.len() as u32).into_par_iter().with_min_len(1 << 16).map(NodeId);
    nodes.fold(Default::default, add_calls).map(|(weights, _)| weights).reduce(Weights::default, |mut all, part| {
        part.into_iter().for_each(|(call, weight)| add(all.entry(call).or_default(), weight));
        all
    })
}

impl Graph {
    /// Tarjan's algorithm. Components come callees first, each with its members from the last visited to the first.
    fn for_each_component(&self, mut visit: impl FnMut(&[u32])) {
        const DONE: u32 = u32::MAX;
        let mut numbers = vec![0; self.calls.len()];
        // The functions being visited, each with its next call and the lowest number that it reaches.
        let (mut path, mut unassigned, mut visits) = (Vec::<(u32, usize, u32)>::new(), Vec::new(), 0);
        for root in 0..self.calls.len() as u32 {
            let mut entering = Some(root).filter(|&root| numbers[root as usize] == 0);
            loop {
                if let Some(function) = entering.take() {
                    visits += 1;
                    numbers[function as usize] = visits;
                    unassigned.push(function);
                    path.push((function, 0, visits));
                }
                let Some((function, next, lowest)) = path.last_mut() else { break };
                if let Some(&(callee, _)) = self.calls[*function as usize].get(*next) {
                    *next += 1;
                    match numbers[callee as usize] {
                        0 => entering = Some(callee),
                        number => *lowest = number.min(*lowest),
                    }
                    continue;
                }
                let (function, lowest) = (*function, *lowest);
                path.pop();
                path.last_mut().into_iter().for_each(|caller| caller.2 = caller.2.min(lowest));
                if lowest == numbers[function as usize] {
                    let start = unassigned.iter().rposition(|&member| member == function).unwrap_or(0);
                    let members: Vec<u32> = unassigned.drain(start..).rev().collect();
                    members.iter().for_each(|&member| numbers[member as usize] = DONE);
                    visit(&members);
                }
            }
        }
    }

    /// Orders the members of a cycle, callees first, along the spanning tree of its heaviest calls.
    fn sort_cycle(&self, members: &[u32]) -> Vec<u32> {
        let positions: HashMap<u32, usize> = members.iter().copied().zip(0..).collect();
        let mut calls = Vec::new();
        for (caller, &function) in members.iter().enumerate() {
            let internal = |&(callee, weight): &(u32, u64)| Some((caller, *positions.get(&callee)?, weight));
            calls.extend(self.calls[function as usize].iter().filter_map(internal));
        }
        calls.sort_by_key(|&(.., weight)| Reverse(weight));

        let mut groups: Vec<usize> = (0..members.len()).collect();
        let (mut callees, mut waiting_for) = (vec![Vec::new(); members.len()], vec![0; members.len()]);
        for &(caller, callee, _) in &calls {
            let (first, second) = (find_group(&mut groups, caller), find_group(&mut groups, callee));
            if first != second {
                groups[first] = second;
                callees[caller].push(callee);
                waiting_for[callee] += 1;
            }
        }

        let mut is_queued = vec![false; members.len()];
        let sources = calls.iter().map(|&(caller, ..)| caller).filter(|&caller| waiting_for[caller] == 0);
        let mut queue: VecDeque<usize> =
            sources.filter(|&caller| !std::mem::replace(&mut is_queued[caller], true)).collect();
        let mut order = Vec::with_capacity(members.len());
        while let Some(caller) = queue.pop_front() {
            order.push(members[caller]);
            callees[caller].sort_unstable_by_key(|&callee| members[callee]);
            for &callee in &callees[caller] {
                waiting_for[callee] -= 1;
                queue.extend((waiting_for[callee] == 0).then_some(callee));
            }
        }
        order.reverse();
        order
    }
}

fn find_group(groups: &mut [usize], mut member: usize) -> usize {
    while groups[member] != member {
        groups[member] = groups[groups[member]];
        member = groups[member];
    }
    member
}
