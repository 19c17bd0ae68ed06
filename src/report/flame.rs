//! Takes the weighted tree, and gives the widest frames of its flame graph.
//!
//! A profile can have millions of contexts, and the page has to stay small. So the graph grows from the root, always by
//! the widest frame that is still missing. Calls of one function from several places in its caller share a frame.

use std::collections::BinaryHeap;

use serde::{Serialize, Serializer};

use super::display_name;
use super::weights::Weights;
use crate::base::intern::Interner;
use crate::base::sum;
use crate::model::profile::names::NameId;
use crate::model::profile::tree::{NodeId, Tree};

const MOST_FRAMES: usize = 10_000;

#[derive(Serialize)]
pub struct Flame {
    total: u64,
    names: Vec<String>,
    /// The widest come first, so that each follows its parent.
    frames: Vec<Frame>,
    /// The total of the widest frame that was left out.
    widest_omitted: Option<u64>,
}

/// A position in [`Flame::frames`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct FrameId(usize);

/// One box of the graph.
struct Frame {
    parent: Option<FrameId>,
    /// A position in [`Flame::names`].
    name_index: u32,
    total: u64,
    /// The count of the function's own code.
    own: u64,
}

/// A frame is written as an array, because the names of its fields would be most of the page.
impl Serialize for Frame {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.parent, self.name_index, self.total, self.own).serialize(serializer)
    }
}

/// A frame whose parent is in the graph. The fields are compared in order, and the greatest candidate is added next.
///
/// No two have the same parent and symbol, so the ids of names and nodes never decide the order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate<'a> {
    total: u64,
    parent: Option<FrameId>,
    symbol: &'a [u8],
    name: NameId,
    /// The nodes that the frame stands for.
    nodes: Vec<NodeId>,
}

impl Flame {
    pub fn of(weights: &Weights) -> Self {
        let mut candidates = BinaryHeap::from(callees(weights, &[Tree::ROOT], None));
        let mut frames = Vec::new();
        let mut used_names = Interner::default();
        while frames.len() < MOST_FRAMES
            && let Some(Candidate { total, parent, name, nodes, .. }) = candidates.pop()
        {
            let id = FrameId(frames.len());
            let own = sum(nodes.iter().map(|&node| weights.own(node)));
            frames.push(Frame { parent, name_index: used_names.intern(name), total, own });
            candidates.extend(callees(weights, &nodes, Some(id)));
        }
        let names = weights.profile.names();
        Self {
            total: weights.total(Tree::ROOT),
            names: used_names.values().iter().map(|&name| display_name(names.get(name))).collect(),
            frames,
            widest_omitted: candidates.peek().map(|candidate| candidate.total),
        }
    }
}

/// Gives a candidate for each function that has counts among the children of `nodes`.
fn callees<'a>(weights: &Weights<'a>, nodes: &[NodeId], parent: Option<FrameId>) -> Vec<Candidate<'a>> {
    let tree = &weights.profile.tree;
    let mut children = Vec::new();
    for &node in nodes {
        children.extend(weights.children(node).filter(|&child| weights.total(child) != 0));
    }
    children.sort_unstable_by_key(|&child| tree.name(child));

    let mut candidates = Vec::new();
    for of_function in children.chunk_by(|&a, &b| tree.name(a) == tree.name(b)) {
        let name = tree.name(of_function[0]);
        let total = sum(of_function.iter().map(|&node| weights.total(node)));
        candidates.push(Candidate { total, parent, symbol: tree.names.get(name), name, nodes: of_function.to_vec() });
    }
    candidates
}
