//! Takes the weighted tree, and gives the page's functions, with the calls between them.
//!
//! If not all fit, those with the least total are left out. A total includes the function's own samples, so one figure
//! bounds what is missing from both rankings, and from the graph.

use std::cmp::Reverse;

use bstr::ByteSlice;
use foldhash::HashMap;
use serde::{Serialize, Serializer};

use super::lines::{HotLines, Lines};
use crate::base::id::IdVec;
use crate::diagnose::names::demangled;
use crate::model::overview::calls::edges;
use crate::model::overview::weights::Weights;
use crate::model::overview::{FunctionSums, sum_functions};
use crate::model::profile::names::NameId;

/// What the rows may take of the page. Names of templates can be kilobytes long, so rows are not simply counted.
const MOST_ROW_BYTES: usize = 2 << 20;
/// About what a row takes besides its name and its lines.
const FIGURE_BYTES: usize = 24;
const MOST_CALLS: usize = 50_000;

#[derive(Serialize)]
pub struct Functions {
    /// They are sorted by descending total.
    rows: Vec<Row>,
    /// They are sorted by descending total, and then by the number of calls.
    calls: Vec<Call>,
    /// The number of functions that have samples but no row.
    omitted: usize,
    /// The greatest total among them.
    greatest_omitted: u64,
    #[serde(skip)]
    ids: IdVec<NameId, Option<RowId>>,
}

/// A position in [`Functions::rows`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct RowId(usize);

struct Row {
    function: NameId,
    name: String,
    sums: FunctionSums,
    /// How many callers and callees it has, whether or not the page has room for them.
    callers: usize,
    callees: usize,
    /// They are absent if the page has no source lines at all.
    lines: Option<Lines>,
}

struct Call {
    caller: RowId,
    callee: RowId,
    total: u64,
    calls: u64,
}

// Both are written as arrays, because the names of their fields would be much of the page.

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let FunctionSums { own, total, contexts } = self.sums;
        (&self.name, own, total, contexts, self.callers, self.callees, &self.lines).serialize(serializer)
    }
}

impl Serialize for Call {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.caller, self.callee, self.total, self.calls).serialize(serializer)
    }
}

impl Functions {
    pub fn of(weights: &Weights, hot_lines: &HotLines) -> Self {
        let names = weights.profile.names();
        let sums = sum_functions(weights);
        let mut sampled: Vec<NameId> = names.ids().filter(|&name| sums[name].total != 0).collect();
        sampled.sort_unstable_by_key(|&name| (Reverse([sums[name].total, sums[name].own]), names.get(name)));

        let mut rows = Vec::new();
        let mut ids: IdVec<NameId, Option<RowId>> = vec![None; names.len()].into();
        let mut bytes = 0;
        for &function in &sampled {
            if bytes >= MOST_ROW_BYTES {
                break;
            }
            let name = demangled(names.get(function));
            bytes += name.len() + FIGURE_BYTES;
            ids[function] = Some(RowId(rows.len()));
            let lines = hot_lines.of_function(names.get(function));
            rows.push(Row { function, name, sums: sums[function], callers: 0, callees: 0, lines });
        }

        let omitted = &sampled[rows.len()..];
        let greatest_omitted = omitted.first().map_or(0, |&name| sums[name].total);
        let mut functions = Self { rows, calls: Vec::new(), omitted: omitted.len(), greatest_omitted, ids };
        functions.tell_namesakes_apart(weights);
        functions.add_calls(weights);
        functions
    }

    pub fn row_of(&self, name: NameId) -> Option<RowId> {
        self.ids[name]
    }

    /// Two symbols can demangle to one name, as the variants of a constructor do. Such a name gains its symbol.
    fn tell_namesakes_apart(&mut self, weights: &Weights) {
        let mut uses: HashMap<&str, usize> = HashMap::default();
        for row in &self.rows {
            *uses.entry(&row.name).or_default() += 1;
        }
        let is_shared: Vec<bool> = self.rows.iter().map(|row| uses[row.name.as_str()] > 1).collect();
        for (row, is_shared) in self.rows.iter_mut().zip(is_shared) {
            if is_shared {
                row.name += &format!(" [{}]", weights.profile.names().get(row.function).as_bstr());
            }
        }
    }

    fn add_calls(&mut self, weights: &Weights) {
        for edge in edges(weights, |_, _| true) {
            let caller = self.row_of(edge.caller);
            let callee = self.row_of(edge.callee);
            if let Some(RowId(index)) = caller {
                self.rows[index].callees += 1;
            }
            if let Some(RowId(index)) = callee {
                self.rows[index].callers += 1;
            }
            if let Some((caller, callee)) = caller.zip(callee) {
                self.calls.push(Call { caller, callee, total: edge.total, calls: edge.calls });
            }
        }
        // The greater of the two counts decides what is kept, since either may be all that the profile has of a call.
        self.calls.sort_unstable_by_key(|call| (Reverse(call.total.max(call.calls)), call.caller, call.callee));
        self.calls.truncate(MOST_CALLS);
        self.calls.sort_by_key(|call| Reverse([call.total, call.calls]));
    }
}
