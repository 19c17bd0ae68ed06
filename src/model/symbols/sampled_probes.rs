//! The probes that lie in sampled code, by address. They are all that a context-sensitive profile looks up.

use foldhash::HashMap;
use rayon::prelude::*;

use crate::base::address::{CodeAddress, CodeRange};
use crate::base::id::{IdVec, id_type};
use crate::base::intern::BytesInterner;
use crate::model::function::FunctionId;
use crate::model::profile::checksums::Checksums;
use crate::model::profile::inline_paths::PathId;
use crate::model::profile::location::Location;

id_type! {
    /// A [`SampledRecord`].
    pub RecordId
}

id_type! {
    /// A position among the [`Blocks`].
    pub BlockId
}

id_type! {
    /// A value in [`SampledProbes::zeros`].
    pub ZerosId
}

#[derive(Default)]
pub struct SampledProbes {
    pub records: IdVec<RecordId, SampledRecord>,
    pub blocks: Blocks,
    /// The first call probe at each address.
    pub calls: HashMap<CodeAddress, SampledProbe>,
    /// Packed samples with a count of 0 for each probe of a record. Most copies of a function have the same.
    pub zeros: BytesInterner,
    pub checksums: Checksums,
}

/// A record, or the part of it that lies in one function of the binary.
#[derive(Clone, Copy)]
pub struct SampledRecord {
    pub path: PathId,
    /// It tells whether tail calls led there.
    pub containing_function: Option<FunctionId>,
    pub zeros: ZerosId,
}

#[derive(Clone, Copy)]
pub struct SampledProbe {
    pub address: CodeAddress,
    pub record: RecordId,
    pub location: Location,
}

/// There is a bucket for about this many blocks.
const BLOCKS_PER_BUCKET: usize = 4;

/// The probes of blocks. They are sorted by address, so those of a range are consecutive.
#[derive(Default)]
pub struct Blocks {
    probes: IdVec<BlockId, SampledProbe>,
    /// The addresses are cut into buckets of equal size. This has the first block that is not below each bucket, which
    /// saves a search most of its cache misses.
    buckets: Vec<BlockId>,
    bucket_bits: u32,
}

impl Blocks {
    pub fn new(mut probes: Vec<SampledProbe>) -> Self {
        probes.par_sort_unstable_by_key(|probe| probe.address);
        probes.shrink_to_fit();
        let highest = probes.last().map_or(0, |probe| probe.address.0 as usize);
        let bucket_bytes = highest / (1 + probes.len() / BLOCKS_PER_BUCKET);
        let bucket_bits = bucket_bytes.max(1).ilog2();
        let mut buckets = Vec::new();
        for (position, probe) in probes.iter().enumerate() {
            buckets.resize((probe.address.0 >> bucket_bits) as usize + 1, BlockId::from(position));
        }
        buckets.push(BlockId::from(probes.len()));
        buckets.shrink_to_fit();
        Self { probes: probes.into(), buckets, bucket_bits }
    }

    pub fn len(&self) -> usize {
        self.probes.len()
    }

    /// They are in the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = &SampledProbe> {
        self.probes.iter()
    }

    #[inline]
    pub fn within(&self, range: CodeRange) -> impl Iterator<Item = (BlockId, &SampledProbe)> {
        let first = self.first_from(range.start);
        let from_first = (first.0..).map(BlockId).zip(&self.probes[first..]);
        from_first.take_while(move |(_, probe)| probe.address < range.end)
    }

    #[inline]
    fn first_from(&self, address: CodeAddress) -> BlockId {
        let bucket = (address.0 >> self.bucket_bits) as usize;
        let Some(&[start, end]) = self.buckets.get(bucket..bucket + 2) else { return self.probes.next_key() };
        let below = self.probes[start..end].partition_point(|probe| probe.address < address);
        BlockId(start.0 + below.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_has_exactly_the_blocks_in_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in [0, 1, 5, 300] {
            let addresses: Vec<CodeAddress> = (0..len).map(|_| CodeAddress(random.u32(..40).pow(2))).collect();
            let probe = |&address| SampledProbe { address, record: RecordId(0), location: Location::default() };
            let blocks = Blocks::new(addresses.iter().map(probe).collect());
            for start in 0..1700 {
                let range = CodeAddress(start)..CodeAddress(start + random.u32(..200));
                let mut expected: Vec<_> = addresses.iter().copied().filter(|at| range.contains(at)).collect();
                expected.sort_unstable();
                let found: Vec<_> = blocks.within(range).map(|(block, _)| blocks.probes[block].address).collect();
                assert_eq!(found, expected);
            }
        }
    }
}
