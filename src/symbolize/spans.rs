//! Turns overlapping counted ranges into disjoint spans, in which every instruction has the same count.
//!
//! ```text
//! ranges    |---- 3 ----|                 function    |.............................|
//!                 |---- 2 ----|
//! spans     |  3  |  5  |  2  |           with fill   | 0 |  3  |  5  |  2  |   0   |
//! ```

use super::survey::PairCount;
use crate::address::{CodeAddress, CodeRange, coalesce};
use crate::binary::Binary;
use crate::binary::functions::FunctionId;
use crate::options::Options;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub range: CodeRange,
    pub count: u64,
}

/// The spans of a flat profile. Sampled functions are filled with zeros, which tell the compiler what did not run.
pub fn with_fill(ranges: &[PairCount], Binary { functions, layout, .. }: &Binary, options: &Options) -> Vec<Span> {
    let mut filled: Vec<FunctionId> = match options.generate.fill_zero_for_all_funcs {
        true => functions.ids().collect(),
        false => ranges.iter().filter_map(|&((start, _), _)| functions.function_at(start)).collect(),
    };
    filled.sort_unstable();
    filled.dedup();
    let mut fill: Vec<CodeRange> = filled.into_iter().flat_map(|function| functions.ranges(function)).collect();
    if options.generate.compat.fills_discarded_code {
        // Left as they are, ranges that share only a start or only an end upset the sweep as they do llvm-profgen's.
        let is_counted = |range: &CodeRange| {
            let found = ranges.binary_search_by_key(&(range.start, CodeAddress(range.end.0 - 1)), |&(key, _)| key);
            found.is_ok_and(|index| ranges[index].1 != 0)
        };
        fill.retain(|range| !is_counted(range));
    } else {
        // No code starts at the first byte of a file that is linked at 0: the linker discarded it.
        fill.retain(|range| !(range.start == CodeAddress(0) && layout.base.0 == 0));
        coalesce(&mut fill);
    }
    let counted = ranges.iter().map(|&((start, last), count)| (start..last.next(), count));
    let mut spans = Vec::new();
    sweep(counted.chain(fill.into_iter().map(|range| (range, 0))), &mut Vec::new(), |span| spans.push(span));
    spans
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
    crate::support::sort_and_combine(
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
