//! Takes the weighted tree, and gives the widest frames of its flame graph.
//!
//! A profile can have millions of contexts, and the page has to stay small. So the graph grows from the root, always by
//! the widest frame that is still missing. Calls of one function from several places in its caller share a frame.
//!
//! A function that has no frame by then gets the way to its widest context, so that there is something to mark.

use std::collections::BinaryHeap;

use serde::{Serialize, Serializer};

use super::functions::{Functions, RowId};
use super::widest::ways_to_widest;
use crate::base::id::IdVec;
use crate::base::sum;
use crate::model::overview::weights::Weights;
use crate::model::profile::names::NameId;
use crate::model::profile::tree::{NodeId, Tree};

/// The frames that are chosen by width alone.
const WIDEST_FRAMES: usize = 10_000;
const MOST_FRAMES: usize = 40_000;

#[derive(Serialize)]
pub struct Flame {
    total: u64,
    /// The widest come first, so that each follows its parent.
    frames: Vec<Frame>,
    /// The total of the widest frame that was left out, or 0 if none was.
    widest_omitted: u64,
}

/// A position in [`Flame::frames`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct FrameId(usize);

/// One box of the graph.
struct Frame {
    parent: Option<FrameId>,
    function: RowId,
    total: u64,
    /// The count of the function's own code.
    own: u64,
}

/// A frame is written as an array, because the names of its fields would be most of the page.
impl Serialize for Frame {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.parent, self.function, self.total, self.own).serialize(serializer)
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
    pub fn of(weights: &Weights, functions: &Functions) -> Self {
        let mut flame = Self { total: weights.total(Tree::ROOT), frames: Vec::new(), widest_omitted: 0 };
        let mut candidates = BinaryHeap::from(callees(weights, &[Tree::ROOT], None));
        // A function without a row can have no frame.
        let mut lacks_frame: IdVec<NameId, bool> =
            weights.profile.names().ids().map(|name| functions.row_of(name).is_some()).collect();
        let mut needed_nodes = None;

        while let Some(Candidate { total, parent, name, nodes, .. }) = candidates.pop() {
            let is_wanted = flame.frames.len() < WIDEST_FRAMES || {
                let needed = needed_nodes.get_or_insert_with(|| ways_to_widest(weights, &lacks_frame));
                flame.frames.len() < MOST_FRAMES && nodes.iter().any(|node| needed.contains(node))
            };
            let Some(function) = functions.row_of(name).filter(|_| is_wanted) else {
                flame.widest_omitted = flame.widest_omitted.max(total);
                continue;
            };
            let id = FrameId(flame.frames.len());
            let own = sum(nodes.iter().map(|&node| weights.own(node)));
            flame.frames.push(Frame { parent, function, total, own });
            lacks_frame[name] = false;
            candidates.extend(callees(weights, &nodes, Some(id)));
        }
        flame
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
