//! Takes a unit, and gives what the index keeps of it: its own address ranges, and those of its functions.
//!
//! Every unit is skimmed before the trace is read. So only the root entry and the subprograms that have code are
//! decoded, and names are kept as hashes.

use std::path::PathBuf;

use gimli::{AttributeValue, UnitOffset, UnitRef};

use super::addresses::Addresses;
use super::coverage::StatedRanges;
use super::description::describe;
use super::error::UnitResult;
use super::skip::subprograms_with_code;
use super::unit::{InfoSection, OpenUnit};
use super::{DieRef, Naming, Subprogram, UnitId};
use crate::base::address::ElfAddress;
use crate::base::error::Error;
use crate::io::paged::Paged;
use crate::model::function::NameHash;
use crate::model::layout::Layout;

#[derive(Default)]
pub struct Skimmed {
    /// What the root entry says that the unit covers.
    pub ranges: StatedRanges,
    pub subprograms: Vec<Subprogram>,
    pub is_split: bool,
    pub is_assembly: bool,
    /// Where the split unit should be, if it cannot be found.
    pub missing_dwo: Option<PathBuf>,
}

pub fn unit(open: &OpenUnit, id: UnitId, layout: &Layout) -> UnitResult<Skimmed> {
    let unit = open.full_unit_ref();
    let mut subprograms = Vec::new();
    for offset in subprograms_with_code(unit)? {
        read_subprogram(open, id, offset, layout, &mut subprograms)?;
    }
    let skeleton = open.skeleton.unit_ref(open.dwarf(InfoSection::Main));
    let stated = ranges_of(skeleton, skeleton.header.root_offset())?;
    let language = unit.entry(unit.header.root_offset())?.attr_value(gimli::DW_AT_language);
    Ok(Skimmed {
        ranges: StatedRanges::new(stated.into_iter(), layout),
        subprograms,
        is_split: open.is_split(),
        // Assemblers state this language whatever the architecture.
        is_assembly: matches!(language, Some(AttributeValue::Language(gimli::DW_LANG_Mips_Assembler))),
        missing_dwo: open.missing_dwo.clone(),
    })
}

/// Appends a [`Subprogram`] for each address range of the entry at `offset`.
fn read_subprogram(
    open: &OpenUnit,
    unit: UnitId,
    offset: UnitOffset,
    layout: &Layout,
    subprograms: &mut Vec<Subprogram>,
) -> UnitResult<()> {
    let code_range = |range: &gimli::Range| layout.clamp(ElfAddress(range.begin), ElfAddress(range.end));
    let starts_in_code = |range: &gimli::Range| ElfAddress(range.begin) >= layout.base;

    let mut ranges = ranges_of(open.full_unit_ref(), offset)?;
    ranges.retain(|range| !code_range(range).is_empty());
    let mut name = None;
    if ranges.iter().any(starts_in_code) {
        name = describe(open, offset, Naming::AsStated)?.name.as_deref().map(NameHash::of);
    }
    let offset = u32::try_from(offset.0).map_err(|_| {
        Error::limit("the unit is larger than the limit of 4 GiB")
            .fix("build with less debug info, or with ThinLTO in place of full LTO")
    })?;
    for range in &ranges {
        let function = if starts_in_code(range) { name } else { None };
        subprograms.push(Subprogram { range: code_range(range), die: DieRef { unit, offset }, function });
    }
    Ok(())
}

fn ranges_of(unit: UnitRef<Paged>, entry: UnitOffset) -> gimli::Result<Vec<gimli::Range>> {
    let mut ranges = Vec::new();
    Addresses::of_entry(unit, entry)?.append_ranges(unit, &mut ranges)?;
    Ok(ranges)
}
