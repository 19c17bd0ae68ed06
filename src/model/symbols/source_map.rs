//! The inline stack and the line of every sampled address.
//!
//! Neighbouring instructions mostly have the same, so the map is a sorted list of address ranges. Code that walks
//! through addresses in order keeps its position in the list, and need not search again.

use crate::base::address::{CodeAddress, CodeRange, intersection};
use crate::base::id::id_type;
use crate::model::profile::inline_paths::PathId;
use crate::model::profile::location::Location;

id_type! {
    /// A position in a [`SourceMap`], which may be its end.
    pub SourceRangeId
}

/// Consecutive addresses with one inline stack.
#[derive(Clone)]
pub struct SourceRange {
    pub range: CodeRange,
    pub path: PathId,
    /// The location in the innermost function.
    pub location: Location,
}

/// [`SourceMap::advance`] tries this many source ranges before it searches them all.
const NEARBY: usize = 8;

/// The source ranges are sorted and disjoint. Addresses without debug info are in none.
#[derive(Default)]
pub struct SourceMap(pub Vec<SourceRange>);

impl SourceMap {
    pub fn ranges(&self) -> &[SourceRange] {
        &self.0
    }

    pub fn at(&self, address: CodeAddress) -> Option<&SourceRange> {
        let source = self.starting_from(self.position_of(address)).first()?;
        if source.range.start <= address { Some(source) } else { None }
    }

    /// The first source range that ends above `address`.
    pub fn position_of(&self, address: CodeAddress) -> SourceRangeId {
        self.0.partition_point(|source| source.range.end <= address).into()
    }

    /// The same as [`Self::position_of`], given a position that is not past the answer and is often close to it.
    #[inline]
    pub fn advance(&self, from: SourceRangeId, address: CodeAddress) -> SourceRangeId {
        let mut nearby = self.starting_from(from).iter().take(NEARBY);
        match nearby.position(|source| source.range.end > address) {
            Some(distance) => SourceRangeId(from.0 + distance as u32),
            None => self.position_of(address),
        }
    }

    /// Cuts `range` into the parts that lie in a source range, and gives each with that source range.
    pub fn within(&self, range: CodeRange) -> impl Iterator<Item = (CodeRange, &SourceRange)> {
        self.within_from(self.position_of(range.start), range)
    }

    /// The same as [`Self::within`], given the position of the range's start.
    #[inline]
    pub fn within_from(
        &self,
        first: SourceRangeId,
        range: CodeRange,
    ) -> impl Iterator<Item = (CodeRange, &SourceRange)> {
        self.starting_from(first)
            .iter()
            .map(move |source| (intersection(&source.range, &range), source))
            .take_while(|(part, _)| !part.is_empty())
    }

    #[inline]
    fn starting_from(&self, first: SourceRangeId) -> &[SourceRange] {
        &self.0[usize::from(first)..]
    }
}
