//! Takes the spans and branches of a flat profile, and counts them at their probes.
//!
//! All threads decode records and make their samples. One adds those to the tree, and the records are then forgotten.

use std::ops::Range;

use foldhash::HashSet;

use super::builder::{Addition, FlatBuilder, PathNodes};
use super::instructions::InstructionCounts;
use crate::base::address::CodeAddress;
use crate::base::error::Result;
use crate::base::{add, memory};
use crate::binary::code::Code;
use crate::formats::probes::ProbeReader;
use crate::model::profile::inline_paths::{InlinePaths, PathId};
use crate::model::profile::location::Location;
use crate::model::profile::samples::{Counted, Entry, Samples};
use crate::model::symbols::Symbols;
use crate::model::symbols::probes::{ENTRY_PROBE, Probe, Records};
use crate::model::symbols::sampled::BranchCount;

pub fn add_probes(builder: &mut FlatBuilder, code: Code, symbols: &Symbols, reader: ProbeReader) -> Result<()> {
    let counts = InstructionCounts::new(&symbols.spans, &code);
    drop(code);
    memory::release_free_pages();
    let count = |records| CountedBatch::new(records, &counts, symbols);
    let mut counted_calls = HashSet::default();
    reader.read(&reader.index.starts, count, |batch| batch.add_to(builder, symbols, &mut counted_calls))
}

#[derive(Default)]
struct CountedBatch {
    paths: InlinePaths,
    /// The records that have a probe in a span, each with its part of `packed`.
    samples: Vec<(PathId, Range<usize>)>,
    packed: Vec<u8>,
    /// The probes of the calls that were sampled.
    calls: Vec<(PathId, Probe)>,
}

impl CountedBatch {
    fn new(records: Records, counts: &InstructionCounts, symbols: &Symbols) -> Self {
        let mut batch = Self::default();
        let mut counts = counts.cursor();
        let mut samples = Samples::default();
        let mut packed = Vec::new();
        for (path, probes) in records.iter() {
            samples.clear();
            for &probe in probes {
                if probe.is_call && !branches_from(symbols, probe.address).is_empty() {
                    batch.calls.push((path, probe));
                }
                if let Some(count) = counts.count_at(probe.address) {
                    count_probe(probe, count, &mut samples);
                }
            }
            if !samples.entries.is_empty() {
                samples.normalize();
                samples.pack(&mut packed);
                let start = batch.packed.len();
                batch.packed.extend_from_slice(&packed);
                batch.samples.push((path, start..batch.packed.len()));
            }
        }
        batch.paths = records.paths;
        batch
    }

    /// Where several probes of calls have one address, the first gets the count. `counted_calls` has those addresses.
    fn add_to(self, builder: &mut FlatBuilder, symbols: &Symbols, counted_calls: &mut HashSet<CodeAddress>) {
        // Probe index 0 is a call site that the compiler lost track of.
        let mut nodes = PathNodes::new(&self.paths, |call| if call.line == 0 { None } else { Some(call) });
        for (path, bytes) in self.samples {
            let node = nodes.get(path, &mut builder.profile.tree);
            builder.add_packed(node, &self.packed[bytes]);
        }
        for (path, probe) in self.calls {
            if !counted_calls.insert(probe.address) {
                continue;
            }
            for &BranchCount { target, count, .. } in branches_from(symbols, probe.address) {
                let Some(&callee) = symbols.callees.get(&target) else { continue };
                let node = nodes.get(path, &mut builder.profile.tree);
                let entry =
                    Entry { location: Location::probe(probe.location.line), counted: Counted::Calls(callee), count };
                builder.add(Addition { node, entry: Some(entry), total: 0, head: 0 });
            }
        }
        builder.end_functions();
    }
}

#[inline]
fn count_probe(probe: Probe, count: u64, samples: &mut Samples) {
    samples.push(probe.location, Counted::Executions, count);
    add(&mut samples.total, count);
    if probe.location.line == ENTRY_PROBE {
        add(&mut samples.head, count);
    }
}

fn branches_from(symbols: &Symbols, source: CodeAddress) -> &[BranchCount] {
    if source.is_external() {
        return &[];
    }
    let branches = &symbols.sampled.branches;
    let from_first = &branches[branches.partition_point(|branch| branch.source < source)..];
    &from_first[..from_first.iter().take_while(|branch| branch.source == source).count()]
}
