//! Takes the weighted tree, and gives the table of hot functions.
//!
//! Each is summed over all its contexts, which shows a function that is hot only because so many callers use it.

use std::cmp::Reverse;

use serde::Serialize;

use super::display_name;
use super::lines::{HotLines, Line};
use super::weights::Weights;
use crate::base::add;
use crate::base::id::IdVec;
use crate::model::profile::names::NameId;
use crate::model::profile::tree::{NodeId, Tree};

const MOST_ROWS: usize = 500;

#[derive(Serialize)]
pub struct Functions {
    rows: Vec<Row>,
    /// The number of functions that have counts but no row.
    omitted: usize,
}

#[derive(Serialize)]
struct Row {
    name: String,
    #[serde(flatten)]
    sums: Sums,
    lines: Vec<Line>,
}

/// What all nodes of one function add up to.
#[derive(Serialize, Clone, Copy, Default)]
struct Sums {
    /// The counts of the function's own code.
    own: u64,
    /// Those counts and the callees'.
    total: u64,
    /// The number of nodes in which the function's own code has counts.
    contexts: u64,
    /// How many nodes of the function the walk is inside at the moment.
    #[serde(skip)]
    open_calls: u32,
}

impl Functions {
    pub fn of(weights: &Weights, lines: &HotLines) -> Self {
        let names = weights.profile.names();
        let mut by_name: IdVec<NameId, Sums> = vec![Sums::default(); names.len()].into();
        add_callees(weights, Tree::ROOT, &mut by_name);

        let mut sampled = Vec::new();
        for (name, sums) in by_name.into_iter_enumerated() {
            if sums.total != 0 {
                sampled.push((sums, names.get(name)));
            }
        }
        sampled.sort_unstable_by_key(|&(sums, symbol)| (Reverse(sums.own), Reverse(sums.total), symbol));

        let mut rows = Vec::new();
        for &(sums, symbol) in sampled.iter().take(MOST_ROWS) {
            rows.push(Row { name: display_name(symbol), sums, lines: lines.of_function(symbol) });
        }
        let omitted = sampled.len() - rows.len();
        Self { rows, omitted }
    }
}

/// Adds each node under `parent` to the sums of its function.
fn add_callees(weights: &Weights, parent: NodeId, by_name: &mut IdVec<NameId, Sums>) {
    for node in weights.children(parent) {
        let name = weights.profile.tree.name(node);
        let sums = &mut by_name[name];
        let own = weights.own(node);
        if own != 0 {
            add(&mut sums.own, own);
            sums.contexts += 1;
        }
        // The outermost call of a recursion includes the others.
        if sums.open_calls == 0 {
            add(&mut sums.total, weights.total(node));
        }
        sums.open_calls += 1;
        add_callees(weights, node, by_name);
        by_name[name].open_calls -= 1;
    }
}
