//! The inline stack of every sampled address, as sorted ranges of addresses that share one.

use crate::base::address::{CodeAddress, CodeRange, intersection};
use crate::model::profile::inline_paths::PathId;
use crate::model::profile::location::Location;

/// Consecutive addresses with one inline stack.
#[derive(Clone)]
pub struct SourceRange {
    pub range: CodeRange,
    pub path: PathId,
    /// The location in the innermost function.
    pub location: Location,
}

/// Sorted, disjoint runs. Addresses without debug info are in none.
#[derive(Default)]
pub struct SourceMap(pub Vec<SourceRange>);

impl SourceMap {
    pub fn ranges(&self) -> &[SourceRange] {
        &self.0
    }

    pub fn at(&self, address: CodeAddress) -> Option<&SourceRange> {
        self.0.get(self.index_of(address) as usize).filter(|run| run.range.start <= address)
    }

    /// The index of the first run that ends above `address`.
    pub fn index_of(&self, address: CodeAddress) -> u32 {
        self.0.partition_point(|run| run.range.end <= address) as u32
    }

    /// The same, given an index that is not past the answer, and is often close to it.
    #[inline]
    pub fn advance(&self, from: u32, address: CodeAddress) -> u32 {
        let near = self.0[from as usize..].iter().take(8).position(|run| run.range.end > address);
        near.map_or_else(|| self.index_of(address), |distance| from + distance as u32)
    }

    /// The runs that overlap `range`, each with the overlap.
    pub fn within(&self, range: CodeRange) -> impl Iterator<Item = (CodeRange, &SourceRange)> {
        self.within_from(self.index_of(range.start), range)
    }

    /// The same, given the index of the range's start.
    #[inline]
    pub fn within_from(&self, index: u32, range: CodeRange) -> impl Iterator<Item = (CodeRange, &SourceRange)> {
        let overlaps = self.0[index as usize..].iter().map(move |run| (intersection(&run.range, &range), run));
        overlaps.take_while(|(part, _)| !part.is_empty())
    }
}
