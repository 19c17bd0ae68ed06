//! Decides which unit answers for each address. Several claim one where the linker merged or discarded code.

use std::collections::BTreeMap;

use super::files::Session;
use crate::base::address::{CodeAddress, CodeRange, ElfAddress, coalesce};
use crate::model::layout::Layout;

/// Linkers move the debug info of code that they discard to address 0, so this is its second byte.
pub const IN_DISCARDED_CODE: u32 = 1;

/// The addresses that one unit says it covers.
#[derive(Default)]
pub struct Claim {
    ranges: Vec<CodeRange>,
    has_discarded_code: bool,
}

impl Claim {
    pub fn new(stated: impl Iterator<Item = gimli::Range>, layout: &Layout) -> Self {
        let mut claim = Self::default();
        for range in stated {
            claim.has_discarded_code |= (range.begin..range.end).contains(&IN_DISCARDED_CODE.into());
            claim.ranges.push(layout.clamp(ElfAddress(range.begin), ElfAddress(range.end)));
        }
        coalesce(&mut claim.ranges);
        claim
    }
}

pub struct Coverage {
    /// Sorted and disjoint.
    pub units: Vec<(CodeRange, u32)>,
    /// The unit that answers for [`IN_DISCARDED_CODE`].
    pub discarding_unit: Option<u32>,
}

impl Coverage {
    /// `.debug_aranges` overrides the claims of the units that it lists.
    pub fn new(session: &Session, unit_offsets: &[usize], mut claims: Vec<Claim>, layout: &Layout) -> Self {
        for header in session.dwarf.debug_aranges.headers().map_while(Result::ok) {
            if let Ok(unit) = unit_offsets.binary_search(&header.debug_info_offset().0) {
                claims[unit] = Claim::new(header.entries().map_while(Result::ok).map(|entry| entry.range()), layout);
            }
        }
        let discarding_unit = claims.iter().position(|claim| claim.has_discarded_code).map(|unit| unit as u32);
        let ranges = claims
            .into_iter()
            .zip(0..)
            .flat_map(|(claim, unit)| claim.ranges.into_iter().map(move |range| (range, unit)));
        Self { units: normalize(ranges), discarding_unit }
    }
}

/// The unit that has the addresses just below keeps going while it can. Otherwise the first unit wins.
fn normalize(claims: impl Iterator<Item = (CodeRange, u32)>) -> Vec<(CodeRange, u32)> {
    let mut edges: Vec<_> = claims.flat_map(|(range, unit)| [(range.start, unit, 1), (range.end, unit, -1)]).collect();
    edges.sort_unstable();
    let mut open_claims = BTreeMap::<u32, i32>::new();
    let mut settled: Vec<(CodeRange, u32)> = Vec::new();
    let mut previous = CodeAddress(0);
    for (address, unit, change) in edges {
        if let Some(&first) = open_claims.keys().next().filter(|_| previous < address) {
            match settled.last_mut() {
                Some((range, owner)) if range.end == previous && open_claims.contains_key(owner) => range.end = address,
                _ => settled.push((previous..address, first)),
            }
        }
        let depth = open_claims.entry(unit).or_default();
        *depth += change;
        if *depth == 0 {
            open_claims.remove(&unit);
        }
        previous = address;
    }
    settled
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_keeps_the_addresses_that_continue_its_own() {
        let claim = |start, end, unit| (CodeAddress(start)..CodeAddress(end), unit);
        let settled = normalize([claim(0, 20, 1), claim(10, 30, 0), claim(40, 50, 2), claim(40, 50, 1)].into_iter());
        assert_eq!(settled, [claim(0, 20, 1), claim(20, 30, 0), claim(40, 50, 1)]);
    }
}
