//! Measures the code of the profiled functions and of their inlinees, for the pre-inliner.

use foldhash::HashSet;

use super::function_names::{NamedFunction, ranges_of};
use crate::base::error::Result;
use crate::base::id::IdVec;
use crate::binary::Binary;
use crate::formats::probes::ProbeReader;
use crate::model::profile::inline_paths::{InlinePaths, PathCopier, PathId};
use crate::model::profile::names::NameId;
use crate::model::symbols::probes::{RecordStart, Records};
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
    reader: ProbeReader,
    paths: &mut InlinePaths,
) -> Result<()> {
    // Only the last record of each function counts, with its inlinees.
    let mut unseen: HashSet<NameId> = profiled.iter().map(|function| function.name).collect();
    let from_last = reader.index.starts.iter().rev();
    let mut starts: Vec<RecordStart> =
        from_last.filter(|start| unseen.remove(&reader.index.names[&start.function])).cloned().collect();
    starts.reverse();

    let add_batch = |records: Records| {
        let mut copier = PathCopier::new(&records.paths, paths);
        for (path, probes) in records.iter() {
            if !probes.is_empty() {
                copies.push(CopySize { path: copier.copy(path), bytes: 0 });
            }
        }
    };
    reader.read(&starts, |records| records, add_batch)
}
