//! Decides which unit answers for each address. Several claim one where the linker merged or discarded code.

use std::collections::BTreeMap;

use super::files::Session;
use crate::address::{CodeAddress, CodeRange, ElfAddress};
use crate::binary::layout::Layout;

/// `ranges` are those that each unit's root entry states. `.debug_aranges` overrides them for the units it lists.
pub fn by_unit(
    session: &Session,
    unit_offsets: &[usize],
    mut ranges: Vec<Vec<CodeRange>>,
    layout: &Layout,
) -> Vec<(CodeRange, u32)> {
    for header in session.dwarf.debug_aranges.headers().map_while(Result::ok) {
        if let Ok(unit) = unit_offsets.binary_search(&header.debug_info_offset().0) {
            let listed = header.entries().map_while(Result::ok).map(|entry| entry.range());
            ranges[unit] = listed.map(|range| layout.clamp(ElfAddress(range.begin), ElfAddress(range.end))).collect();
        }
    }
    let claims =
        ranges.into_iter().zip(0..).flat_map(|(ranges, unit)| ranges.into_iter().map(move |range| (range, unit)));
    settle(claims)
}

/// The unit that has the addresses just below keeps going while it can. Otherwise the first unit wins.
fn settle(claims: impl Iterator<Item = (CodeRange, u32)>) -> Vec<(CodeRange, u32)> {
    let claims = claims.filter(|(range, _)| !range.is_empty());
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
        let settled = settle([claim(0, 20, 1), claim(10, 30, 0), claim(40, 50, 2), claim(40, 50, 1)].into_iter());
        assert_eq!(settled, [claim(0, 20, 1), claim(20, 30, 0), claim(40, 50, 1)]);
    }
}
