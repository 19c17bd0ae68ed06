//! Measures the code of the profiled functions and of their inlinees, for the pre-inliner.

use foldhash::HashSet;

use super::function_names::{NamedFunction, ranges_of};
use crate::base::id::IdVec;
use crate::binary::Binary;
use crate::model::profile::inline_paths::{InlinePaths, PathId};
use crate::model::profile::names::NameId;
use crate::model::symbols::probes::{Probes, RecordId};
use crate::model::symbols::sizes::CopySize;
use crate::model::symbols::source_map::SourceMap;

/// The size of each inline path that has instructions in a profiled function.
pub fn measure(
    binary: &Binary,
    profiled: &[NamedFunction],
    source_map: &SourceMap,
    paths: &InlinePaths,
) -> Vec<CopySize> {
    let mut bytes: IdVec<PathId, u32> = vec![0; paths.len()].into();
    for range in ranges_of(binary, profiled) {
        for (part, source) in source_map.within(range) {
            let added = binary.code.instruction_bytes(part) as u32;
            bytes[source.path] = bytes[source.path].wrapping_add(added);
        }
    }
    let all = bytes.into_iter_enumerated().map(|(path, bytes)| CopySize { path, bytes });
    all.filter(|copy| copy.bytes != 0).collect()
}

/// Adds a size of 0 for each copy that has probes. One that has no instructions besides was optimized away, and is
/// then known to cost nothing.
pub fn add_vanished_inlinees(
    copies: &mut Vec<CopySize>,
    profiled: &[NamedFunction],
    probes: &Probes,
    paths: &InlinePaths,
) {
    let is_inlined = |record: RecordId| paths.caller(probes.path(record)).is_some();
    let mut unseen: HashSet<NameId> = profiled.iter().map(|function| function.name).collect();
    // Only the last record of each function counts, with its inlinees.
    for outermost in probes.records().rev() {
        if is_inlined(outermost) || !unseen.remove(&paths.name(probes.path(outermost))) {
            continue;
        }
        let inlinees = probes.records_after(outermost).take_while(|&record| is_inlined(record));
        for record in std::iter::once(outermost).chain(inlinees) {
            if probes.of_record(record).len() != 0 {
                copies.push(CopySize { path: probes.path(record), bytes: 0 });
            }
        }
    }
}
