//! What the counters touch, whatever their contexts: the question that symbolizing has to answer.

use crate::base::address::{CodeAddress, CodeRange};

/// Two addresses, and a count.
pub type PairCount = ((CodeAddress, CodeAddress), u64);

#[derive(Default)]
pub struct SampledCode {
    /// First and last instruction, sorted.
    pub ranges: Vec<PairCount>,
    /// Source and target, sorted.
    pub branches: Vec<PairCount>,
    /// The calls in the stacks that have counters, sorted.
    pub calls: Vec<CodeAddress>,
}

impl SampledCode {
    pub fn range_extents(&self) -> impl Iterator<Item = CodeRange> {
        self.ranges.iter().map(|&((start, last), _)| start..last.next())
    }

    pub fn branch_sources(&self) -> impl Iterator<Item = CodeAddress> {
        self.branches.iter().map(|&((source, _), _)| source).filter(|source| !source.is_external())
    }
}
