//! The widest frames of the flame graph. Calls of one function from several places in its caller share a frame.

use std::collections::BinaryHeap;

use serde::Serialize;

use super::display_name;
use super::weights::Weights;
use crate::base::intern::Interner;
use crate::base::sum;
use crate::model::profile::names::NameId;
use crate::model::profile::tree::{NodeId, Tree};

const FRAMES: usize = 10_000;

#[derive(Serialize)]
pub struct Flame {
    total: u64,
    names: Vec<String>,
    /// The widest first, so that each follows its parent.
    frames: Vec<Frame>,
    /// The total of the widest frame that was left out.
    widest_omitted: Option<u64>,
}

/// The index of the parent, if any; the index of the name; the total; and the count of its own code.
#[derive(Serialize)]
struct Frame(Option<usize>, u32, u64, u64);

/// No two have the same parent and symbol, so the ids never decide the order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate<'a> {
    total: u64,
    parent: Option<usize>,
    symbol: &'a [u8],
    name: NameId,
    nodes: Vec<NodeId>,
}

impl Flame {
    pub fn of(weights: &Weights) -> Self {
        let mut candidates: BinaryHeap<_> = callees(weights, &[Tree::ROOT], None).into();
        let (mut frames, mut names) = (Vec::new(), Interner::default());
        while frames.len() < FRAMES
            && let Some(Candidate { total, parent, name, nodes, .. }) = candidates.pop()
        {
            candidates.extend(callees(weights, &nodes, Some(frames.len())));
            frames.push(Frame(parent, names.intern(name), total, sum(nodes.iter().map(|&node| weights.own(node)))));
        }
        Self {
            total: weights.total(Tree::ROOT),
            names: names.values().iter().map(|&name| display_name(weights.profile.names().get(name))).collect(),
            frames,
            widest_omitted: candidates.peek().map(|candidate| candidate.total),
        }
    }
}

/// The children of `nodes` that have counts, by function.
fn callees<'a>(weights: &Weights<'a>, nodes: &[NodeId], parent: Option<usize>) -> Vec<Candidate<'a>> {
    let tree = &weights.profile.tree;
    let mut children: Vec<_> =
        nodes.iter().flat_map(|&node| weights.children(node)).filter(|&child| weights.total(child) != 0).collect();
    children.sort_unstable_by_key(|&child| tree.name(child));
    let candidate = |nodes: &[NodeId]| {
        let (name, total) = (tree.name(nodes[0]), sum(nodes.iter().map(|&node| weights.total(node))));
        Candidate { total, parent, symbol: tree.names.get(name), name, nodes: nodes.to_vec() }
    };
    children.chunk_by(|&a, &b| tree.name(a) == tree.name(b)).map(candidate).collect()
}
