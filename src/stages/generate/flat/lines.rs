//! Takes the spans, branches and loads of a flat profile, and counts them at their lines.

use super::builder::{Addition, FlatBuilder, PathNodes};
use crate::binary::code::Code;
use crate::formats::dwarf::discriminator::Discriminators;
use crate::model::counts::VtableLoads;
use crate::model::profile::samples::{Counted, Entry};
use crate::model::symbols::Symbols;
use crate::model::symbols::sampled::BranchCount;
use crate::model::symbols::source_map::{SourceRange, SourceRangeId};

pub fn add_lines(
    builder: &mut FlatBuilder,
    code: &Code,
    symbols: &Symbols,
    vtable_loads: &[VtableLoads],
    discriminators: Discriminators,
) {
    let Symbols { spans, source_map, sampled, callees, external_caller, .. } = symbols;
    let mut nodes = PathNodes::new(&symbols.paths, |call| Some(discriminators.base_location(call)));
    // It adds `count` at the line of `source`, and `total` to the total of its function.
    let mut add_at_line = |builder: &mut FlatBuilder, source: &SourceRange, counted, count, total| {
        let node = nodes.get(source.path, &mut builder.profile.tree);
        let entry = Entry { location: discriminators.base_location(source.location), counted, count };
        builder.add(Addition { node, entry: Some(entry), total, head: 0 });
    };

    let mut position = SourceRangeId(0);
    for span in spans {
        position = source_map.advance(position, span.range.start);
        for (part, source) in source_map.within_from(position, span.range.clone()) {
            let bytes = code.instruction_bytes(part);
            if bytes == 0 {
                continue;
            }
            let count = span.count.saturating_mul(discriminators.duplication_factor(source.location.discriminator));
            // As in llvm-profgen, the total of a flat profile counts executed bytes.
            add_at_line(builder, source, Counted::Executions, count, span.count.saturating_mul(bytes));
        }
    }

    // A call counts at its line in the caller, and in the head count of the callee.
    for &BranchCount { source, target, count } in &sampled.branches {
        let Some(&callee) = callees.get(&target) else { continue };
        let caller = if source.is_external() { external_caller.as_ref() } else { source_map.at(source) };
        if let Some(caller) = caller {
            add_at_line(builder, caller, Counted::Calls(callee), count, 0);
        }
        let node = builder.profile.tree.base(callee);
        builder.add(Addition { node, entry: None, total: 0, head: count });
    }

    for loads in vtable_loads {
        if let Some(source) = source_map.at(loads.instruction) {
            let vtable = builder.profile.tree.names.intern(&loads.vtable);
            add_at_line(builder, source, Counted::Vtable(vtable), loads.count, 0);
        }
    }
}
