//! The code that the counters touch, whatever their call stacks.
//!
//! Symbolizing starts from these lists, so that it reads debug info for no other code. A flat profile has no contexts,
//! so it takes its counts from them too.

use crate::base::address::{CodeAddress, CodeRange};
use crate::base::{add, sort_and_combine};

#[derive(Default)]
pub struct SampledCode {
    /// Sorted, without repeats.
    pub ranges: Vec<RangeCount>,
    /// Sorted, without repeats. So those that come from outside the binary are last.
    pub branches: Vec<BranchCount>,
    /// The addresses of the calls in the stacks that have counters, sorted.
    pub calls: Vec<CodeAddress>,
}

impl SampledCode {
    pub fn range_extents(&self) -> impl Iterator<Item = CodeRange> {
        self.ranges.iter().map(RangeCount::extent)
    }

    /// The addresses of the branch instructions that are in the binary.
    pub fn branch_sources(&self) -> impl Iterator<Item = CodeAddress> {
        self.branches.iter().map(|branch| branch.source).filter(|source| !source.is_external())
    }
}

/// How often the code from one instruction to another executed without taking a branch.
#[derive(Clone, Copy)]
pub struct RangeCount {
    pub start: CodeAddress,
    /// The address of the last instruction.
    pub last: CodeAddress,
    pub count: u64,
}

impl RangeCount {
    /// The addresses at which its instructions can start.
    #[inline]
    pub fn extent(&self) -> CodeRange {
        self.start..self.last.next()
    }

    /// Sorts by start and then by end, and adds up the counts of equal ranges.
    pub fn normalize(ranges: &mut Vec<Self>) {
        sort_and_combine(ranges, |range| (range.start, range.last), |kept, next| add(&mut kept.count, next.count));
    }
}

/// How often a branch was taken.
#[derive(Clone, Copy)]
pub struct BranchCount {
    /// It is external for a branch that enters the binary.
    pub source: CodeAddress,
    pub target: CodeAddress,
    pub count: u64,
}

impl BranchCount {
    /// Sorts by source and then by target, and adds up the counts of equal branches.
    pub fn normalize(branches: &mut Vec<Self>) {
        let key = |branch: &Self| (branch.source, branch.target);
        sort_and_combine(branches, key, |kept, next| add(&mut kept.count, next.count));
    }
}
