//! Turns overlapping counted ranges into disjoint spans, in which every instruction has the same count.
//!
//! ```text
//! ranges    |---- 3 ----|                 function    |.............................|
//!                 |---- 2 ----|
//! spans     |  3  |  5  |  2  |           with fill   | 0 |  3  |  5  |  2  |   0   |
//! ```
//!
//! A range with a count of 0 is *fill*. It adds to no count, but it makes a span where nothing else does, and so tells
//! the compiler that the code there did not execute.

use crate::base::address::{CodeAddress, CodeRange};
use crate::base::sort_and_combine;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub range: CodeRange,
    pub count: u64,
}

/// An address at which ranges start, or one at which they end.
#[derive(Clone, Copy)]
pub struct Edge {
    address: CodeAddress,
    is_start: bool,
    /// Whether any of the ranges is fill.
    is_fill: bool,
    /// The sum of their counts.
    count: u64,
}

/// Visits the spans in the order of their addresses. `edges` is scratch space.
pub fn sweep(ranges: impl Iterator<Item = (CodeRange, u64)>, edges: &mut Vec<Edge>, mut visit: impl FnMut(Span)) {
    find_edges(ranges, edges);

    // These describe the addresses between the previous edge and the next.
    let mut span_start = None;
    let mut count = 0u64;
    let mut fill_depth = 0i64;
    for edge in edges {
        if let Some(start) = span_start
            && start < edge.address
        {
            visit(Span { range: start..edge.address, count });
        }
        if edge.is_start {
            count = count.wrapping_add(edge.count);
            fill_depth += i64::from(edge.is_fill);
        } else {
            count = count.wrapping_sub(edge.count);
            fill_depth -= i64::from(edge.is_fill);
        }
        let is_covered = edge.is_start || count != 0 || fill_depth != 0;
        span_start = if is_covered { Some(edge.address) } else { None };
    }
}

/// Lists the edges by address. Where some ranges end and others start, the end comes first.
#[inline]
fn find_edges(ranges: impl Iterator<Item = (CodeRange, u64)>, edges: &mut Vec<Edge>) {
    edges.clear();
    for (range, count) in ranges {
        let is_fill = count == 0;
        let start = Edge { address: range.start, is_start: true, is_fill, count };
        let end = Edge { address: range.end, is_start: false, is_fill, count };
        edges.extend([start, end]);
    }
    let combine = |kept: &mut Edge, next: &Edge| {
        kept.count = kept.count.wrapping_add(next.count);
        kept.is_fill |= next.is_fill;
    };
    sort_and_combine(edges, |edge| (edge.address, edge.is_start), combine);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_ranges_add_up_and_fill_shows_between_them() {
        let range = |start, end, count| (CodeAddress(start)..CodeAddress(end), count);
        let mut spans = Vec::new();
        let ranges = [range(2, 6, 3), range(4, 8, 2), range(0, 10, 0), range(20, 21, 1)];
        sweep(ranges.into_iter(), &mut Vec::new(), |span| spans.push((span.range, span.count)));
        let expected =
            [range(0, 2, 0), range(2, 4, 3), range(4, 6, 5), range(6, 8, 2), range(8, 10, 0), range(20, 21, 1)];
        assert_eq!(spans, expected);
    }
}
