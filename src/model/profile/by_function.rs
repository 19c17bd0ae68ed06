//! Takes a profile of contexts, and gives the list of each function's contexts.
//!
//! The tree is arranged by caller, but the summary and the pre-inliner go function by function. The lists share one
//! vector, which a counting sort fills.

use std::convert::Infallible;

use super::Profile;
use super::names::NameId;
use super::tree::{NodeId, Siblings, Tree};
use crate::base::id::IdVec;
use crate::base::parallel;

const LISTS_PER_TASK: usize = 1024;

/// For each function, its contexts that have samples. They are in breadth-first order, as llvm-profgen visits them.
pub struct ContextsByFunction {
    /// The lists, in the order of their names' ids. A list may be followed by slots that hold [`UNUSED`].
    nodes: Vec<NodeId>,
    /// Where each function's slots end in `nodes`, and so where the next one's start.
    ends: IdVec<NameId, u32>,
}

/// The root is no function's context, so it can mark a slot that was not filled.
const UNUSED: NodeId = Tree::ROOT;

impl ContextsByFunction {
    pub fn new(profile: &Profile) -> Self {
        let tree = &profile.tree;
        let mut ends = count_contexts(tree);
        let mut next_slots: IdVec<NameId, u32> = IdVec::with_capacity(ends.len());
        let mut len = 0;
        for count_then_end in &mut ends {
            next_slots.push(len);
            len += *count_then_end;
            *count_then_end = len;
        }

        let mut nodes = vec![UNUSED; len as usize];
        for_each_breadth_first(tree, |Context { function, node }| {
            let slot = &mut next_slots[function];
            nodes[*slot as usize] = node;
            *slot += 1;
        });
        Self { nodes, ends }
    }

    pub fn of(&self, name: NameId) -> &[NodeId] {
        let start = name.0.checked_sub(1).map_or(0, |previous| self.ends[NameId(previous)]);
        let slots = &self.nodes[start as usize..self.ends[name] as usize];
        let filled = slots.partition_point(|&node| node != UNUSED);
        &slots[..filled]
    }
}

/// How many nodes with samples each function has.
///
/// Going by id is much faster than a walk. It also counts detached nodes, which only leaves some slots unused.
fn count_contexts(tree: &Tree) -> IdVec<NameId, u32> {
    let mut counts: IdVec<NameId, u32> = vec![0; tree.names.len()].into();
    for node in (0..tree.len()).map(NodeId::from) {
        if tree.value(node).is_some() {
            counts[tree.name(node)] += 1;
        }
    }
    counts
}

struct Context {
    function: NameId,
    node: NodeId,
}

/// Visits the nodes that have samples level by level, and the children of each in llvm-profgen's order.
fn for_each_breadth_first(tree: &Tree, mut visit: impl FnMut(Context) + Send) {
    // A level is held as its lists of siblings.
    let mut level = vec![tree.first_child(Tree::ROOT)];
    while !level.is_empty() {
        let mut next_level = Vec::new();
        let tasks: Vec<&[Siblings]> = level.chunks(LISTS_PER_TASK).collect();
        let read = |lists: &&[Siblings]| Ok::<_, Infallible>(LevelPart::read(tree, lists));
        let Ok(()) = parallel::in_order(&tasks, read, |part| {
            part.contexts.into_iter().for_each(&mut visit);
            next_level.extend(part.lists_below);
        });
        level = next_level;
    }
}

#[derive(Default)]
struct LevelPart {
    contexts: Vec<Context>,
    lists_below: Vec<Siblings>,
}

impl LevelPart {
    fn read(tree: &Tree, lists: &[Siblings]) -> Self {
        let mut part = Self::default();
        let mut nodes = Vec::new();
        for (index, &siblings) in lists.iter().enumerate() {
            prefetch_lists(tree, &lists[index..]);
            tree.siblings_in_order(siblings, &mut nodes);
            for node in nodes.drain(..) {
                if tree.value(node).is_some() {
                    part.contexts.push(Context { function: tree.name(node), node });
                }
                let children = tree.first_child(node);
                if !children.is_empty() {
                    part.lists_below.push(children);
                }
            }
        }
        part
    }
}

/// Nodes are scattered in memory, and only a sibling tells where the next one is. So a list's first node is fetched 12
/// lists ahead, its second 8 lists ahead, and its third 4 lists ahead.
#[inline]
fn prefetch_lists(tree: &Tree, upcoming: &[Siblings]) {
    for (skipped, distance) in [12, 8, 4].into_iter().enumerate() {
        if let Some(&siblings) = upcoming.get(distance) {
            tree.prefetch_sibling(siblings, skipped);
        }
    }
}
