//! The pre-inliner. It predicts which calls the compiler will inline, keeps the contexts of those, and folds every
//! other context into the base profile of its function.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use super::Thresholds;
use super::call_order::call_weight;
use crate::model::profile::Profile;
use crate::model::profile::names::{Guid, NameId};
use crate::model::profile::samples::Samples;
use crate::model::profile::summary::ContextsByFunction;
use crate::model::profile::tree::{NodeId, Tree, attribute};
use crate::model::settings::PreinlineSettings;
use crate::model::symbols::sizes::Sizes;

/// Takes the functions in `order`. Without `sizes`, a context's size is its number of body entries.
pub fn run(
    profile: &mut Profile,
    order: Vec<NameId>,
    contexts: ContextsByFunction,
    sizes: Option<Sizes>,
    thresholds: Thresholds,
    settings: &PreinlineSettings,
) {
    let (caller, inlined, pairs) = Default::default();
    let mut inliner = Inliner { profile, sizes, thresholds, settings, caller, inlined, pairs };
    let mut remaining = Vec::new();
    for function in order.into_iter().filter(|&function| !contexts.of(function).is_empty()) {
        let base = inliner.profile.tree.base(function);
        // Nearly all went into others when their callers were promoted.
        remaining.clear();
        remaining.extend(contexts.of(function).iter().filter(|&&context| !inliner.profile.tree.is_discarded(context)));
        for (index, &context) in remaining.iter().enumerate() {
            inliner.prefetch(&remaining[index..]);
            inliner.promote(context, base);
        }
        inliner.inline_into(function, base);
    }
    let mut bases = profile.tree.first_child(Tree::ROOT);
    while let Some(base) = profile.tree.next(&mut bases) {
        keep_inlined(&mut profile.tree, base);
    }
    profile.traits.is_preinlined = true;
}

fn keep_inlined(tree: &mut Tree, parent: NodeId) {
    tree.retain_children(parent, |tree, node| {
        let is_kept = tree.is_pinned(node);
        if is_kept {
            keep_inlined(tree, node);
        }
        is_kept
    });
}

struct Inliner<'a> {
    profile: &'a mut Profile,
    sizes: Option<Sizes>,
    thresholds: Thresholds,
    settings: &'a PreinlineSettings,
    caller: Samples,
    /// The base of the current function and what has been inlined into it, each with the index of its caller.
    inlined: Vec<(NodeId, Option<usize>)>,
    /// Nodes that are about to be absorbed, each after its destination.
    pairs: Vec<(NodeId, NodeId)>,
}

/// Only the rank is compared. Full ties fall as they do in libstdc++'s heap, which `BinaryHeap` matches.
struct Candidate {
    rank: Rank,
    node: NodeId,
    caller: usize,
}

/// Greater is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_free: bool,
    weight: u64,
    size: Reverse<u32>,
    guid: Guid,
}

impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        self.rank.cmp(&other.rank)
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Candidate {
    fn eq(&self, other: &Self) -> bool {
        self.rank == other.rank
    }
}

impl Eq for Candidate {}

impl Inliner<'_> {
    /// Contexts lie scattered, so each is fetched well ahead of its turn, and then what it points to.
    #[inline]
    fn prefetch(&self, upcoming: &[NodeId]) {
        let Profile { tree, store, .. } = &*self.profile;
        upcoming.get(12).inspect(|&&node| tree.prefetch(node));
        if let Some((node, value)) = upcoming.get(6).and_then(|&node| Some((node, tree.value(node)?))) {
            store.prefetch(value);
            tree.prefetch_sibling(tree.first_child(node), 0);
        }
    }

    /// Moves a context that was not inlined, with all under it, to its function's base. An empty node stays behind.
    #[inline]
    fn promote(&mut self, context: NodeId, base: NodeId) {
        let tree = &self.profile.tree;
        let context = tree.current(context);
        if context != base && tree.value(context).is_some() && !tree.is_pinned(context) {
            self.absorb(base, context, context);
        }
    }

    /// Each node is merged away at most once, so all promotions together take linear time.
    fn absorb(&mut self, destination: NodeId, source: NodeId, promoted: NodeId) {
        let first = self.pairs.len();
        self.pair_children(destination, source);
        let marks = self.profile.tree.attributes(source) & attribute::SHOULD_BE_INLINED;
        self.profile.move_samples(destination, source);
        self.profile.tree.add_attributes(destination, marks);
        for index in first..self.pairs.len() {
            let (counterpart, child) = self.pairs[index];
            // `f:1 @ f:1 @ f` lands on `f:1 @ f` just as that is leaving, and llvm-profgen loses its counts. With
            // recursion collapsed it has only a head count, so this is common, and has to be matched.
            if counterpart == promoted {
                self.profile.remove_samples(child);
            }
            let tree = &self.profile.tree;
            // Samples that move to an empty node keep their place in the order of promotion.
            let is_adopted = tree.value(counterpart).is_none() && tree.value(child).is_some();
            self.absorb(counterpart, child, promoted);
            if is_adopted {
                self.profile.tree.forward(child, counterpart);
            } else {
                self.profile.tree.discard(child);
            }
        }
        self.pairs.truncate(first);
    }

    /// Moves the children of `source` that have no counterpart, and lists the rest. All that absorbing those will read
    /// is asked for here, so that the waits overlap.
    #[inline]
    fn pair_children(&mut self, destination: NodeId, source: NodeId) {
        let Profile { tree, store, .. } = &mut *self.profile;
        let mut children = tree.take_children(source);
        while let Some(child) = tree.next(&mut children) {
            let Some(counterpart) = tree.find_child(destination, tree.site_of(child)) else {
                tree.attach(destination, child, tree.site_of(child));
                continue;
            };
            for node in [counterpart, child] {
                tree.prefetch_sibling(tree.first_child(node), 0);
                tree.value(node).inspect(|&value| store.prefetch(value));
            }
            self.pairs.push((counterpart, child));
        }
    }

    fn inline_into(&mut self, function: NameId, base: NodeId) {
        if self.profile.samples(base).is_none() {
            return;
        }
        self.inlined.clear();
        let mut size = self.size(function, base, None);
        let settings = self.settings;
        let budget = size.wrapping_mul(settings.growth_limit);
        let budget = budget.min(settings.greatest_budget).max(settings.least_budget);

        let mut candidates = BinaryHeap::new();
        self.accept(base, None, &mut candidates);
        while let Some(Candidate { rank, node, caller }) = candidates.pop().filter(|_| size < budget) {
            if self.is_worth_inlining(node, rank) {
                self.profile.tree.pin(node);
                self.profile.tree.add_attributes(node, attribute::SHOULD_BE_INLINED);
                size = size.wrapping_add(rank.size.0);
                self.accept(node, Some(caller), &mut candidates);
            }
        }
    }

    /// Makes `node` part of the current function, and its callees candidates.
    fn accept(&mut self, node: NodeId, caller: Option<usize>, candidates: &mut BinaryHeap<Candidate>) {
        let index = self.inlined.len();
        self.inlined.push((node, caller));
        self.profile.samples(node).into_iter().for_each(|samples| self.caller.unpack(samples));
        let (tree, mut callees) = (&self.profile.tree, Vec::new());
        tree.children_in_order(node, &mut callees);
        for callee in callees {
            if let Some(weight) = call_weight(self.profile, &self.caller, callee) {
                let size = self.size(tree.name(callee), callee, Some(index));
                let rank =
                    Rank { is_free: size == 0, weight, size: Reverse(size), guid: tree.names.guid(tree.name(callee)) };
                candidates.push(Candidate { rank, node: callee, caller: index });
            }
        }
    }

    fn size(&self, function: NameId, node: NodeId, caller: Option<usize>) -> u32 {
        let Some(sizes) = &self.sizes else {
            return self.profile.samples(node).map_or(0, |samples| samples.body().count() as u32);
        };
        let (tree, mut link) = (&self.profile.tree, (node, caller));
        let callers = std::iter::from_fn(|| {
            let call = tree.frame(link.0).1;
            link = self.inlined[link.1?];
            Some((tree.name(link.0), call))
        });
        sizes.get(function, callers, &tree.names)
    }

    fn is_worth_inlining(&self, node: NodeId, Rank { weight, size: Reverse(size), .. }: Rank) -> bool {
        let (settings, Thresholds { cold, peak, .. }) = (self.settings, self.thresholds);
        let was_inlined = self.profile.tree.attributes(node) & attribute::WAS_INLINED != 0;
        if settings.replays {
            return was_inlined;
        }
        let cold_limit = settings.cold_size_limit;
        if weight <= cold {
            return size < cold_limit as u32;
        }
        // The limit grows with how hot the call is, between the cold threshold and the hottest tenth.
        let hotness = if peak <= cold { 1.0 } else { ((weight - cold) as f64 / (peak - cold) as f64).min(1.0) };
        let limit = f64::from(settings.hot_size_limit) * hotness * 100.0 + f64::from(cold_limit) + 1.0;
        let factor = if was_inlined { settings.previous_inlining_factor } else { 1 };
        size < (limit as i64 as u32).wrapping_mul(factor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The order in which libstdc++'s `std::priority_queue` returns six equal items.
    #[test]
    fn full_ties_fall_as_in_libstdcxx() {
        let rank = Rank { is_free: false, weight: 1, size: Reverse(1), guid: Guid(1) };
        let mut heap = BinaryHeap::new();
        (0..6).for_each(|index| heap.push(Candidate { rank, node: NodeId(index), caller: 0 }));
        let order: Vec<u32> = std::iter::from_fn(|| heap.pop()).map(|candidate| candidate.node.0).collect();
        assert_eq!(order, [0, 2, 5, 4, 1, 3,]);
    }
}
