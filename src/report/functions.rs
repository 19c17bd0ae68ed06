//! The table of hot functions, each summed over all its contexts.

use std::cmp::Reverse;

use serde::Serialize;

use super::display_name;
use super::lines::{HotLines, Line};
use super::weights::Weights;
use crate::base::add;
use crate::model::profile::names::NameId;
use crate::model::profile::tree::{NodeId, Tree};

const ROWS: usize = 500;

#[derive(Serialize)]
pub struct Functions {
    rows: Vec<Row>,
    /// Functions with counts that have no row.
    omitted: usize,
}

#[derive(Serialize)]
struct Row {
    name: String,
    #[serde(flatten)]
    sums: Sums,
    lines: Vec<Line>,
}

#[derive(Serialize, Clone, Copy, Default)]
struct Sums {
    own: u64,
    total: u64,
    contexts: u64,
    /// How often the function is on the path of the walk.
    #[serde(skip)]
    depth: u32,
}

impl Functions {
    pub fn of(weights: &Weights, lines: &HotLines) -> Self {
        let names = weights.profile.names();
        let mut sums = vec![Sums::default(); names.len()];
        add_callees(weights, Tree::ROOT, &mut sums);
        let symbols = (0..).map(|name| names.get(NameId(name)));
        let mut hot: Vec<_> = sums.into_iter().zip(symbols).filter(|(sums, _)| sums.total != 0).collect();
        hot.sort_unstable_by_key(|&(sums, symbol)| (Reverse((sums.own, sums.total)), symbol));
        let row = |&(sums, symbol)| Row { name: display_name(symbol), sums, lines: lines.of_function(symbol) };
        Self { rows: hot.iter().take(ROWS).map(row).collect(), omitted: hot.len().saturating_sub(ROWS) }
    }
}

fn add_callees(weights: &Weights, parent: NodeId, sums: &mut [Sums]) {
    for node in weights.children(parent) {
        let index = weights.profile.tree.name(node).0 as usize;
        let (function, own) = (&mut sums[index], weights.own(node));
        add(&mut function.own, own);
        function.contexts += u64::from(own != 0);
        // The outermost call of a recursion includes the others.
        if function.depth == 0 {
            add(&mut function.total, weights.total(node));
        }
        function.depth += 1;
        add_callees(weights, node, sums);
        sums[index].depth -= 1;
    }
}
