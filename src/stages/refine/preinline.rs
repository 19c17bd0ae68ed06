//! The pre-inliner takes a profile with every sampled context, and leaves only those that the compiler should inline.
//!
//! The compiler sees one module at a time, so it cannot add the counts of a call that it does not inline to a callee
//! in another module. The decisions are therefore made here, function by function, callers first:
//!
//! 1. The contexts of the function that no caller has inlined are merged into its base profile.
//! 2. Its calls are inlined, best first, until its size budget is spent. The node of an inlined call is pinned, so that
//!    it stays when its own function comes up.
//!
//! Sizes wrap around at 32 bits, as they do in llvm-profgen.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use rayon::prelude::*;

use super::Thresholds;
use super::addends::Settler;
use super::call_graph::call_weight;
use super::promote::promote_all;
use crate::base::id::{IdVec, id_type};
use crate::model::profile::Profile;
use crate::model::profile::by_function::ContextsByFunction;
use crate::model::profile::inline_paths::Frame;
use crate::model::profile::names::{Guid, NameId};
use crate::model::profile::samples::Samples;
use crate::model::profile::tree::{NodeId, SharedTree, Tree, attribute};
use crate::model::settings::PreinlineSettings;
use crate::model::symbols::sizes::Sizes;

/// Looking up the sizes of this many callees is worth a second thread.
const MANY_CALLEES: usize = 48;

/// Takes the functions in `order`. Without `sizes`, a context's size is its number of body entries. The recursive
/// contexts must be marked.
pub fn preinline(
    profile: &mut Profile,
    order: Vec<NameId>,
    contexts: ContextsByFunction,
    sizes: Option<Sizes>,
    thresholds: Thresholds,
    settings: &PreinlineSettings,
) {
    let sampled = order.into_iter().filter(|&function| !contexts.of(function).is_empty());
    let bases: Vec<(NameId, NodeId)> = sampled.map(|function| (function, profile.tree.base(function))).collect();
    let mut inliner = Inliner {
        profile,
        sizes,
        thresholds,
        settings,
        settler: Settler::default(),
        caller_samples: Samples::default(),
        members: IdVec::new(),
    };
    for (function, base) in bases {
        promote_all(inliner.profile, contexts.of(function), base, &inliner.settler);
        inliner.inline_into(base);
    }

    let tree = profile.tree.share();
    let bases: Vec<NodeId> = tree.children(Tree::ROOT).collect();
    bases.into_par_iter().for_each(|base| keep_only_inlined(tree, base));
    profile.traits.is_preinlined = true;
}

/// Detaches the nodes that promotion left empty.
fn keep_only_inlined(tree: SharedTree, parent: NodeId) {
    let mut children = tree.detach_children(parent);
    while let Some(child) = tree.next(&mut children) {
        if tree.is_pinned(child) {
            keep_only_inlined(tree, child);
            tree.adopt(parent, child);
        }
    }
}

struct Inliner<'a> {
    profile: &'a mut Profile,
    sizes: Option<Sizes>,
    thresholds: Thresholds,
    settings: &'a PreinlineSettings,
    settler: Settler,
    /// The calls that are being weighed.
    caller_samples: Samples,
    /// The base of the current function, and what has been inlined into it so far.
    members: IdVec<MemberId, Member>,
}

id_type! {
    MemberId
}

/// A context that is, or could become, part of the current function. It links to its caller, as nodes do not.
#[derive(Clone, Copy)]
struct Member {
    node: NodeId,
    /// The base has none.
    caller: Option<MemberId>,
}

/// A call that could be inlined next.
///
/// Only the priority is compared. Full ties fall as they do in libstdc++'s heap, which `BinaryHeap` matches.
struct Candidate {
    priority: Priority,
    node: NodeId,
    caller: MemberId,
}

/// The fields are compared in order, and the greatest candidate is taken first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Priority {
    /// Whether the size is 0, so that inlining spends no budget.
    is_free: bool,
    weight: u64,
    size: Reverse<u32>,
    /// The callee's GUID only breaks ties.
    guid: Guid,
}

impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        self.priority.cmp(&other.priority)
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Candidate {
    fn eq(&self, other: &Self) -> bool {
        self.priority == other.priority
    }
}

impl Eq for Candidate {}

impl Inliner<'_> {
    /// Decides which calls are inlined into the function whose base profile is `base`.
    fn inline_into(&mut self, base: NodeId) {
        if self.profile.samples(base).is_none() {
            return;
        }
        self.members.clear();
        let base = Member { node: base, caller: None };
        let mut function_size = self.size_of(base);
        let budget = self.budget(function_size);

        let mut candidates = BinaryHeap::new();
        self.add_member(base, &mut candidates);
        while function_size < budget
            && let Some(Candidate { priority, node, caller }) = candidates.pop()
        {
            let Reverse(size) = priority.size;
            if self.is_worth_inlining(node, priority.weight, size) {
                self.profile.tree.pin(node);
                self.profile.tree.add_attributes(node, attribute::SHOULD_BE_INLINED);
                function_size = function_size.wrapping_add(size);
                self.add_member(Member { node, caller: Some(caller) }, &mut candidates);
            }
        }
    }

    /// The size at which inlining into a function stops.
    fn budget(&self, own_size: u32) -> u32 {
        let grown = own_size.wrapping_mul(self.settings.growth_limit);
        // This is no `clamp`, because the bounds may be the wrong way round. The lower one then wins.
        grown.min(self.settings.greatest_budget).max(self.settings.least_budget)
    }

    /// Makes a context part of the current function, and its callees candidates.
    fn add_member(&mut self, member: Member, candidates: &mut BinaryHeap<Candidate>) {
        let caller = self.members.push_and_get_key(member);
        if let Some(samples) = self.profile.samples(member.node) {
            self.caller_samples.unpack_calls(samples);
        }
        let mut callees = Vec::new();
        self.profile.tree.children_in_order(member.node, &mut callees);
        self.settler.settle(self.profile, &callees);
        let weigh = |&callee: &NodeId| self.candidate(callee, caller);
        let weighed: Vec<Candidate> = if callees.len() < MANY_CALLEES {
            callees.iter().filter_map(weigh).collect()
        } else {
            callees.par_iter().with_min_len(MANY_CALLEES / 2).filter_map(weigh).collect()
        };
        // `extend` would build another heap than single pushes do, and ties would fall otherwise.
        for candidate in weighed {
            candidates.push(candidate);
        }
    }

    /// Gives nothing for a callee without samples.
    fn candidate(&self, callee: NodeId, caller: MemberId) -> Option<Candidate> {
        let tree = &self.profile.tree;
        let weight = call_weight(self.profile, &self.caller_samples, callee)?;
        let size = self.size_of(Member { node: callee, caller: Some(caller) });
        let guid = tree.names.guid(tree.name(callee));
        let priority = Priority { is_free: size == 0, weight, size: Reverse(size), guid };
        Some(Candidate { priority, node: callee, caller })
    }

    /// What a context would add to the size of the current function.
    fn size_of(&self, member: Member) -> u32 {
        let tree = &self.profile.tree;
        match &self.sizes {
            Some(sizes) => sizes.get(tree.name(member.node), self.callers_of(member), &tree.names),
            None => self.profile.samples(member.node).map_or(0, |samples| samples.body().count() as u32),
        }
    }

    /// The frames that lead from the current function to `member`, innermost first.
    fn callers_of(&self, mut member: Member) -> impl Iterator<Item = Frame> {
        let tree = &self.profile.tree;
        std::iter::from_fn(move || {
            let call = tree.call_location(member.node);
            member = self.members[member.caller?];
            Some((tree.name(member.node), call))
        })
    }

    fn is_worth_inlining(&self, node: NodeId, weight: u64, size: u32) -> bool {
        let was_inlined = self.profile.tree.has_attribute(node, attribute::WAS_INLINED);
        if self.settings.replays {
            return was_inlined;
        }
        size < self.size_limit(weight, was_inlined)
    }

    /// The size below which a call of this weight is inlined.
    fn size_limit(&self, weight: u64, was_inlined: bool) -> u32 {
        let settings = self.settings;
        let Thresholds { cold, peak, .. } = self.thresholds;
        if weight <= cold {
            return settings.cold_size_limit as u32;
        }
        // The hotness grows from 0 at the cold threshold to 1 at the hottest tenth.
        let hotness = if peak <= cold { 1.0 } else { ((weight - cold) as f64 / (peak - cold) as f64).min(1.0) };
        let limit = f64::from(settings.hot_size_limit) * hotness * 100.0 + f64::from(settings.cold_size_limit) + 1.0;
        // By way of `i64`, a limit that is out of range wraps around instead of saturating.
        let limit = limit as i64 as u32;
        if was_inlined { limit.wrapping_mul(settings.previous_inlining_factor) } else { limit }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The order in which libstdc++'s `std::priority_queue` returns six equal items.
    #[test]
    fn full_ties_fall_as_in_libstdcxx() {
        let priority = Priority { is_free: false, weight: 1, size: Reverse(1), guid: Guid(1) };
        let mut heap = BinaryHeap::new();
        for index in 0..6 {
            heap.push(Candidate { priority, node: NodeId(index), caller: MemberId(0) });
        }
        let order: Vec<NodeId> = std::iter::from_fn(|| heap.pop()).map(|candidate| candidate.node).collect();
        assert_eq!(order, [0, 2, 5, 4, 1, 3].map(NodeId));
    }
}
