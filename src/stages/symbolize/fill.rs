//! Makes the spans of a flat profile from the sampled ranges.
//!
//! The rest of each sampled function is filled with a count of 0, which tells the compiler that it did not execute.

use crate::base::address::{CodeAddress, CodeRange, coalesce};
use crate::binary::Binary;
use crate::model::function::FunctionId;
use crate::model::settings::SymbolizeSettings;
use crate::model::symbols::sampled::RangeCount;
use crate::model::symbols::spans::{Span, sweep};

/// `ranges` is sorted.
pub fn spans(ranges: &[RangeCount], binary: &Binary, settings: &SymbolizeSettings) -> Vec<Span> {
    let counted = ranges.iter().map(|range| (range.extent(), range.count));
    let zeros = fill(ranges, binary, settings).into_iter().map(|range| (range, 0));
    let mut spans = Vec::new();
    sweep(counted.chain(zeros), &mut Vec::new(), |span| spans.push(span));
    spans.shrink_to_fit();
    spans
}

/// The code that the profile lists even where it was not sampled.
fn fill(ranges: &[RangeCount], binary: &Binary, settings: &SymbolizeSettings) -> Vec<CodeRange> {
    let functions = &binary.functions;
    let mut filled: Vec<FunctionId> = if settings.fills_all_functions {
        functions.ids().collect()
    } else {
        ranges.iter().filter_map(|range| functions.function_at(range.start)).collect()
    };
    filled.sort_unstable();
    filled.dedup();

    let mut fill: Vec<CodeRange> = filled.into_iter().flat_map(|function| functions.ranges(function)).collect();
    if settings.compat.fills_discarded_code {
        // The fill is not coalesced. Ranges that share only a start or only an end then upset the sweep, just as they
        // upset llvm-profgen's.
        fill.retain(|extent| !is_counted(extent, ranges));
    } else {
        // No code starts at the first byte of a file that is linked at 0, so the linker discarded what seems to.
        if binary.layout.base.0 == 0 {
            fill.retain(|extent| extent.start != CodeAddress(0));
        }
        coalesce(&mut fill);
    }
    fill
}

/// Whether a range with exactly this extent has a count.
fn is_counted(extent: &CodeRange, ranges: &[RangeCount]) -> bool {
    let last = CodeAddress(extent.end.0 - 1);
    let found = ranges.binary_search_by_key(&(extent.start, last), |range| (range.start, range.last));
    found.is_ok_and(|index| ranges[index].count != 0)
}
