//! Takes a profile of contexts, and gives the graph of which function calls which, and how often.
//!
//! The pre-inliner needs it to take callers before their callees.

use foldhash::HashMap;
use rayon::prelude::*;

use crate::base::add;
use crate::base::id::IdVec;
use crate::model::profile::Profile;
use crate::model::profile::names::{NameId, Rank, Ranks};
use crate::model::profile::samples::{Counted, Samples};
use crate::model::profile::tree::NodeId;

/// Each task fills a table of its own, which then has to be merged, so tasks should be few.
const LEAST_NODES_PER_TASK: usize = 1 << 16;

/// How often the context `callee` is called by its parent, whose calls are in `caller`. Gives nothing if the callee has
/// no samples.
#[inline]
pub fn call_weight(profile: &Profile, caller: &Samples, callee: NodeId) -> Option<u64> {
    let (name, call) = profile.tree.frame(callee);
    let entries = profile.samples(callee)?.entry_estimate();
    let calls = caller.count_of(call, Counted::Calls(name));
    Some(entries.max(calls))
}

#[derive(PartialEq, Eq, Hash)]
pub struct Edge {
    caller: NameId,
    callee: NameId,
}

/// The weight of the calls from one function to another, summed over all contexts and call sites.
pub type CallWeights = HashMap<Edge, u64>;

/// It goes through the nodes by id, so none may have been detached yet.
pub fn call_weights(profile: &Profile) -> CallWeights {
    // The first node is the root, which is no function.
    let nodes = (1..profile.tree.len()).into_par_iter().with_min_len(LEAST_NODES_PER_TASK).map(NodeId::from);
    let weighers = nodes.fold(Weigher::default, |mut weigher, node| {
        weigher.add_calls_from(profile, node);
        weigher
    });
    weighers.map(|weigher| weigher.weights).reduce(CallWeights::default, |mut all, part| {
        for (edge, weight) in part {
            add(all.entry(edge).or_default(), weight);
        }
        all
    })
}

/// The state of one task of [`call_weights`].
#[derive(Default)]
struct Weigher {
    weights: CallWeights,
    /// The calls of the current node.
    caller: Samples,
}

impl Weigher {
    #[inline]
    fn add_calls_from(&mut self, profile: &Profile, node: NodeId) {
        let tree = &profile.tree;
        if tree.first_child(node).is_empty() {
            return;
        }
        let samples = profile.samples(node);
        if let Some(samples) = samples {
            self.caller.unpack_calls(samples);
        }
        for callee in tree.children(node) {
            // If either end has no samples, the call is still an edge.
            let weight = if samples.is_some() { call_weight(profile, &self.caller, callee).unwrap_or(0) } else { 0 };
            let edge = Edge { caller: tree.name(node), callee: tree.name(callee) };
            add(self.weights.entry(edge).or_default(), weight);
        }
    }
}

/// A function is known here by the rank of its name, so that no order depends on which thread met a name first.
pub struct CallGraph {
    /// The calls that each function makes, sorted by callee.
    pub calls: IdVec<Rank, Vec<Call>>,
}

#[derive(Clone, Copy)]
pub struct Call {
    pub callee: Rank,
    pub weight: u64,
}

impl CallGraph {
    /// `sorted_names` has all names. Calls that weigh no more than `cold` are left out, unless that is 0.
    pub fn new(sorted_names: &[NameId], weights: CallWeights, cold: u64) -> Self {
        let ranks = Ranks::of(sorted_names, sorted_names.len());
        let mut calls: IdVec<Rank, Vec<Call>> = vec![Vec::new(); sorted_names.len()].into();
        for (edge, weight) in weights {
            if cold == 0 || weight > cold {
                calls[ranks.get(edge.caller)].push(Call { callee: ranks.get(edge.callee), weight });
            }
        }
        for of_function in &mut calls {
            of_function.sort_unstable_by_key(|call| call.callee);
        }
        Self { calls }
    }
}
