//! Takes the address ranges that each unit states, and gives the one unit that describes each address.
//!
//! Several units state the same address where the linker merged or discarded code. The choice among them is that of
//! LLVM's symbolizer, so that the profile names the same functions.

use std::collections::BTreeMap;

use super::UnitId;
use super::unit::UnitReader;
use crate::base::address::{CodeAddress, CodeRange, ElfAddress, coalesce};
use crate::base::id::IdVec;
use crate::model::layout::Layout;

/// Linkers move the debug info of code that they discard to address 0, so this is the second byte of such code.
pub const IN_DISCARDED_CODE: u32 = 1;

/// The addresses that one unit says it covers.
#[derive(Default)]
pub struct StatedRanges {
    /// These are sorted and disjoint.
    ranges: Vec<CodeRange>,
    has_discarded_code: bool,
}

impl StatedRanges {
    pub fn new(stated: impl Iterator<Item = gimli::Range>, layout: &Layout) -> Self {
        let mut ranges = Vec::new();
        let mut has_discarded_code = false;
        for range in stated {
            has_discarded_code |= (range.begin..range.end).contains(&u64::from(IN_DISCARDED_CODE));
            ranges.push(layout.clamp(ElfAddress(range.begin), ElfAddress(range.end)));
        }
        coalesce(&mut ranges);
        Self { ranges, has_discarded_code }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct UnitRange {
    pub range: CodeRange,
    pub unit: UnitId,
}

pub struct Coverage {
    /// These are sorted and disjoint.
    pub ranges: Vec<UnitRange>,
    /// The unit that describes [`IN_DISCARDED_CODE`].
    pub unit_of_discarded_code: Option<UnitId>,
}

impl Coverage {
    /// `stated` is what the units' root entries say. `.debug_aranges` overrides that for the units that it lists.
    pub fn new(
        reader: &UnitReader,
        unit_offsets: &IdVec<UnitId, usize>,
        mut stated: IdVec<UnitId, StatedRanges>,
        layout: &Layout,
    ) -> Self {
        for header in reader.dwarf.debug_aranges.headers().map_while(Result::ok) {
            if let Ok(unit) = unit_offsets.binary_search(&header.debug_info_offset().0) {
                let ranges = header.entries().map_while(Result::ok).map(|entry| entry.range());
                stated[unit] = StatedRanges::new(ranges, layout);
            }
        }
        let unit_of_discarded_code = stated.position(|ranges| ranges.has_discarded_code);
        let overlapping = stated
            .into_iter_enumerated()
            .flat_map(|(unit, stated)| stated.ranges.into_iter().map(move |range| UnitRange { range, unit }));
        Self { ranges: make_disjoint(overlapping), unit_of_discarded_code }
    }

    /// The ranges that have an address of `wanted`.
    pub fn overlapping(&self, wanted: CodeRange) -> impl Iterator<Item = &UnitRange> {
        let first = self.ranges.partition_point(|covered| covered.range.end <= wanted.start);
        self.ranges[first..].iter().take_while(move |covered| covered.range.start.max(wanted.start) < wanted.end)
    }
}

/// The start or the end of a unit's range.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Endpoint {
    address: CodeAddress,
    unit: UnitId,
    /// What it adds to the number of the unit's open ranges: 1 at a start, and -1 at an end.
    change: i32,
}

/// Sweeps over the addresses. The unit that has those just below keeps going while it can. Otherwise the first unit
/// in the file wins.
fn make_disjoint(overlapping: impl Iterator<Item = UnitRange>) -> Vec<UnitRange> {
    let mut endpoints = Vec::new();
    for UnitRange { range, unit } in overlapping {
        endpoints.push(Endpoint { address: range.start, unit, change: 1 });
        endpoints.push(Endpoint { address: range.end, unit, change: -1 });
    }
    endpoints.sort_unstable();

    let mut disjoint: Vec<UnitRange> = Vec::new();
    let mut open_ranges = BTreeMap::<UnitId, i32>::new();
    let mut previous = CodeAddress(0);
    for Endpoint { address, unit, change } in endpoints {
        if previous < address
            && let Some(&first_open) = open_ranges.keys().next()
        {
            match disjoint.last_mut() {
                Some(last) if last.range.end == previous && open_ranges.contains_key(&last.unit) => {
                    last.range.end = address;
                }
                _ => disjoint.push(UnitRange { range: previous..address, unit: first_open }),
            }
        }
        let count = open_ranges.entry(unit).or_default();
        *count += change;
        if *count == 0 {
            open_ranges.remove(&unit);
        }
        previous = address;
    }
    disjoint
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_keeps_the_addresses_that_continue_its_own() {
        let range = |start, end, unit| UnitRange { range: CodeAddress(start)..CodeAddress(end), unit: UnitId(unit) };
        let stated = [range(0, 20, 1), range(10, 30, 0), range(40, 50, 2), range(40, 50, 1)];
        assert_eq!(make_disjoint(stated.into_iter()), [range(0, 20, 1), range(20, 30, 0), range(40, 50, 1)]);
    }
}
