//! The four kinds of address, as four types. They differ by constants, and so are easy to confuse.
//!
//! ```text
//! RuntimeAddress --(a process's mapping)--> FileOffset --(a segment)--> ElfAddress --(- base)--> CodeAddress
//! ```

use std::ops::Range;

/// The upper half of the address space starts here. It belongs to the kernel.
pub const UPPER_HALF: u64 = 1 << 63;

/// An address in a recorded process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RuntimeAddress(pub u64);

impl RuntimeAddress {
    /// Whether it lies in the upper half of the address space.
    #[inline]
    pub fn is_in_kernel(self) -> bool {
        self.0 >= UPPER_HALF
    }
}

/// A position in an ELF file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileOffset(pub u64);

/// An address as the ELF file states it, in symbols and debug info.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ElfAddress(pub u64);

/// The distance from the page on which the binary's first executable segment starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeAddress(pub u32);

impl CodeAddress {
    /// Stands for every address that is not the start of one of the binary's instructions.
    pub const EXTERNAL: Self = Self(u32::MAX);

    /// Real addresses lie below this one, which leaves room for markers and for ends of ranges.
    pub const LIMIT: Self = Self(u32::MAX - 16);

    #[inline]
    pub fn is_external(self) -> bool {
        self == Self::EXTERNAL
    }

    /// Gives nothing if the result is no real address.
    pub fn offset_by(self, distance: i64) -> Option<Self> {
        let sum = i64::from(self.0).checked_add(distance)?;
        let address = Self(u32::try_from(sum).ok()?);
        (address < Self::LIMIT).then_some(address)
    }

    /// The address of the following byte.
    #[inline]
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

pub type CodeRange = Range<CodeAddress>;

/// Sorts ranges, joins those that touch or overlap, and drops the empty ones.
pub fn coalesce(ranges: &mut Vec<CodeRange>) {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
}

/// The addresses that both ranges have. If there are none, the result is empty, and may end before it starts.
pub fn intersection(a: &CodeRange, b: &CodeRange) -> CodeRange {
    a.start.max(b.start)..a.end.min(b.end)
}

/// The parts of the sorted, disjoint `ranges` that lie in `within`.
pub fn overlaps(ranges: &[CodeRange], within: CodeRange) -> impl Iterator<Item = CodeRange> {
    let first = ranges.partition_point(|range| range.end <= within.start);
    ranges[first..].iter().map(move |range| intersection(range, &within)).take_while(|part| !part.is_empty())
}
