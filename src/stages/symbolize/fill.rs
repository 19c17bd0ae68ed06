//! Chooses the code that a flat profile lists with a count of 0.

use crate::base::address::{CodeAddress, CodeRange, coalesce};
use crate::binary::Binary;
use crate::model::function::FunctionId;
use crate::model::settings::SymbolizeSettings;
use crate::model::symbols::sampled::RangeCount;
use crate::model::symbols::spans::{Span, sweep};

/// The spans of a flat profile. Sampled functions are filled with zeros, which tell the compiler what did not run.
pub fn spans(
    ranges: &[RangeCount],
    Binary { functions, layout, .. }: &Binary,
    settings: &SymbolizeSettings,
) -> Vec<Span> {
    let mut filled: Vec<FunctionId> = match settings.fills_all_functions {
        true => functions.ids().collect(),
        false => ranges.iter().filter_map(|range| functions.function_at(range.start)).collect(),
    };
    filled.sort_unstable();
    filled.dedup();
    let mut fill: Vec<CodeRange> = filled.into_iter().flat_map(|function| functions.ranges(function)).collect();
    if settings.compat.fills_discarded_code {
        // Left as they are, ranges that share only a start or only an end upset the sweep as they do llvm-profgen's.
        let is_counted = |range: &CodeRange| {
            let found = ranges
                .binary_search_by_key(&(range.start, CodeAddress(range.end.0 - 1)), |range| (range.start, range.last));
            found.is_ok_and(|index| ranges[index].count != 0)
        };
        fill.retain(|range| !is_counted(range));
    } else {
        // No code starts at the first byte of a file that is linked at 0: the linker discarded it.
        fill.retain(|range| !(range.start == CodeAddress(0) && layout.base.0 == 0));
        coalesce(&mut fill);
    }
    let counted = ranges.iter().map(|range| (range.extent(), range.count));
    let mut spans = Vec::new();
    sweep(counted.chain(fill.into_iter().map(|range| (range, 0))), &mut Vec::new(), |span| spans.push(span));
    spans
}
