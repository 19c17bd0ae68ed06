//! Turns overlapping counted ranges into disjoint spans, in which every instruction has the same count.
//!
//! ```text
//! ranges    |---- 3 ----|                 function    |.............................|
//!                 |---- 2 ----|
//! spans     |  3  |  5  |  2  |           with fill   | 0 |  3  |  5  |  2  |   0   |
//! ```

use crate::base::address::{CodeAddress, CodeRange};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub range: CodeRange,
    pub count: u64,
}

/// Where ranges start or end. At one address, ends come first.
#[derive(Clone, Copy)]
pub struct Edge {
    address: CodeAddress,
    is_start: bool,
    is_fill: bool,
    count: u64,
}

/// Visits the spans in order. Ranges with a count of 0 are fill. `edges` is scratch space.
pub fn sweep(ranges: impl Iterator<Item = (CodeRange, u64)>, edges: &mut Vec<Edge>, mut visit: impl FnMut(Span)) {
    edges.clear();
    for (range, count) in ranges {
        let edge = |address, is_start| Edge { address, is_start, is_fill: count == 0, count };
        edges.extend([edge(range.start, true), edge(range.end, false)]);
    }
    crate::base::sort_and_combine(
        edges,
        |edge| (edge.address, edge.is_start),
        |kept, next| {
            kept.count = kept.count.wrapping_add(next.count);
            kept.is_fill |= next.is_fill;
        },
    );
    let (mut open, mut count, mut fill_depth) = (None, 0u64, 0i64);
    for edge in edges {
        if let Some(start) = open.filter(|&start| start < edge.address) {
            visit(Span { range: start..edge.address, count });
        }
        if edge.is_start {
            (count, fill_depth) = (count.wrapping_add(edge.count), fill_depth + i64::from(edge.is_fill));
        } else {
            (count, fill_depth) = (count.wrapping_sub(edge.count), fill_depth - i64::from(edge.is_fill));
        }
        open = (edge.is_start || count != 0 || fill_depth != 0).then_some(edge.address);
    }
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
