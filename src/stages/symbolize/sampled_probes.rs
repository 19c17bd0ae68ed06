//! Takes the records of the profiled functions, and keeps only the probes that lie in sampled code.
//!
//! They are about a quarter of those functions' probes. Of the others, a profile needs only the locations.

use std::ops::Range;

use crate::base::address::{CodeRange, coalesce, overlaps};
use crate::base::error::Result;
use crate::binary::Binary;
use crate::formats::probes::ProbeReader;
use crate::model::function::FunctionId;
use crate::model::profile::inline_paths::{InlinePaths, PathCopier, PathId};
use crate::model::profile::samples::{Counted, Samples};
use crate::model::symbols::probes::{Probe, Records};
use crate::model::symbols::sampled::SampledCode;
use crate::model::symbols::sampled_probes::{Blocks, SampledProbe, SampledProbes, SampledRecord, ZerosId};

/// Adds the paths of the probes to `paths`. The checksums are left for the caller to move in.
pub fn read(
    binary: &Binary,
    reader: ProbeReader,
    sampled: &SampledCode,
    paths: &mut InlinePaths,
) -> Result<SampledProbes> {
    let code = sampled_code(sampled);
    let mut table = SampledProbes::default();
    let mut blocks = Vec::new();
    let sift = |records| Sifted::new(records, &code, binary);
    reader.read(&reader.index.starts, sift, |sifted| sifted.add_to(&mut table, &mut blocks, paths))?;
    table.blocks = Blocks::new(blocks);
    Ok(table)
}

/// The ranges, branches and calls that were sampled, as sorted and disjoint addresses.
fn sampled_code(sampled: &SampledCode) -> Vec<CodeRange> {
    let calls = sampled.branch_sources().chain(sampled.calls.iter().copied());
    let mut code: Vec<CodeRange> = calls.map(|address| address..address.next()).collect();
    code.extend(sampled.range_extents());
    coalesce(&mut code);
    code
}

/// What is kept of one batch of records.
#[derive(Default)]
struct Sifted {
    paths: InlinePaths,
    records: Vec<SiftedRecord>,
    probes: Vec<Probe>,
    zeros: Vec<u8>,
}

struct SiftedRecord {
    path: PathId,
    containing_function: Option<FunctionId>,
    /// Its part of [`Sifted::probes`].
    probes: Range<usize>,
    /// Its part of [`Sifted::zeros`].
    zeros: Range<usize>,
}

impl Sifted {
    fn new(records: Records, code: &[CodeRange], binary: &Binary) -> Self {
        let can_be_counted = |probe: &&Probe| {
            let address = probe.address;
            let is_sampled = !address.is_external() && overlaps(code, address..address.next()).next().is_some();
            is_sampled && (probe.is_call || binary.code.class(address).is_instruction())
        };
        let mut sifted = Self::default();
        let mut kept = Vec::new();
        let mut last_function: Option<(CodeRange, FunctionId)> = None;
        for (path, probes) in records.iter() {
            kept.clear();
            for &probe in probes.iter().filter(can_be_counted) {
                if !last_function.as_ref().is_some_and(|(range, _)| range.contains(&probe.address)) {
                    last_function = binary.functions.function_around(probe.address);
                }
                kept.push((last_function.as_ref().map(|&(_, function)| function), probe));
            }
            if kept.is_empty() {
                continue;
            }
            let zeros = sifted.push_zeros(probes);
            for part in kept.chunk_by(|(a, _), (b, _)| a == b) {
                let (containing_function, _) = part[0];
                let start = sifted.probes.len();
                sifted.probes.extend(part.iter().map(|&(_, probe)| probe));
                let probes = start..sifted.probes.len();
                sifted.records.push(SiftedRecord { path, containing_function, probes, zeros: zeros.clone() });
            }
        }
        sifted.paths = records.paths;
        sifted
    }

    fn push_zeros(&mut self, probes: &[Probe]) -> Range<usize> {
        let mut samples = Samples::default();
        for probe in probes {
            samples.push(probe.location, Counted::Executions, 0);
        }
        samples.normalize();
        let mut packed = Vec::new();
        samples.pack(&mut packed);
        let start = self.zeros.len();
        self.zeros.append(&mut packed);
        start..self.zeros.len()
    }

    fn add_to(self, table: &mut SampledProbes, blocks: &mut Vec<SampledProbe>, paths: &mut InlinePaths) {
        let mut copier = PathCopier::new(&self.paths, paths);
        for SiftedRecord { path, containing_function, probes, zeros } in self.records {
            let path = copier.copy(path);
            let zeros = ZerosId(table.zeros.intern(&self.zeros[zeros]));
            let record = table.records.push_and_get_key(SampledRecord { path, containing_function, zeros });
            for &Probe { address, location, is_call } in &self.probes[probes] {
                let probe = SampledProbe { address, record, location };
                if is_call {
                    table.calls.entry(address).or_insert(probe);
                } else {
                    blocks.push(probe);
                }
            }
        }
    }
}
