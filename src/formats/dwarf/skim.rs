//! Finds a unit's functions without decoding its other entries, which are nearly all of `.debug_info`.

use std::path::PathBuf;

use gimli::{Abbreviation, AttributeValue, UnitOffset, UnitRef};

use super::addresses::Addresses;
use super::coverage::Claim;
use super::error::UnitResult;
use super::files::{OpenUnit, Place};
use super::{DieRef, Naming, Subprogram, origin};
use crate::base::address::ElfAddress;
use crate::base::error::Error;
use crate::io::paged::Paged;
use crate::model::function::NameHash;
use crate::model::layout::Layout;

/// Bytes that should be mapped ahead of an entry. gimli steps over the rare entry that is longer.
const LOOKAHEAD: usize = 4096;

/// Abbreviation codes are small and dense in practice; larger ones are left to gimli.
const PLANNED_CODES: usize = 1 << 14;

#[derive(Default)]
pub struct Skimmed {
    /// What the root entry says that the unit covers.
    pub claim: Claim,
    pub subprograms: Vec<Subprogram>,
    pub is_split: bool,
    pub is_assembly: bool,
    pub missing_dwo: Option<PathBuf>,
}

pub fn unit(open: &OpenUnit, index: u32, layout: &Layout) -> UnitResult<Skimmed> {
    let clamp = |range: gimli::Range| layout.clamp(ElfAddress(range.begin), ElfAddress(range.end));
    let unit = open.entries_ref();
    let mut subprograms = Vec::new();
    for offset in subprograms_with_code(unit)? {
        let mut ranges = Vec::new();
        Addresses::of_entry(unit, UnitOffset(offset))?.append_ranges(unit, &mut ranges)?;
        ranges.retain(|&range| !clamp(range).is_empty());
        let is_in_code = |range: &gimli::Range| range.begin >= layout.base.0;
        let name =
            if ranges.iter().any(is_in_code) { origin::describe(open, offset, Naming::AsStated)?.name } else { None };
        let name = name.as_deref().map(NameHash::of);
        let offset = u32::try_from(offset).map_err(|_| Error::limit("the unit is larger than the limit of 4 GiB"))?;
        subprograms.extend(ranges.iter().map(|range| Subprogram {
            range: clamp(*range),
            die: DieRef { unit: index, offset },
            function: name.filter(|_| is_in_code(range)),
        }));
    }
    let skeleton = open.skeleton.unit_ref(open.dwarf(Place::Main));
    let mut stated = Vec::new();
    Addresses::of_entry(skeleton, skeleton.header.root_offset())?.append_ranges(skeleton, &mut stated)?;
    let claim = Claim::new(stated.into_iter(), layout);
    let language = unit.entry(unit.header.root_offset())?.attr_value(gimli::DW_AT_language);
    let is_assembly = matches!(language, Some(AttributeValue::Language(gimli::DW_LANG_Mips_Assembler)));
    Ok(Skimmed { claim, subprograms, is_split: open.is_split(), is_assembly, missing_dwo: open.missing_dwo.clone() })
}

/// The unit offsets of the subprogram entries that have addresses.
pub fn subprograms_with_code(unit: UnitRef<Paged>) -> UnitResult<Vec<usize>> {
    let root = unit.header.root_offset();
    let entries = unit.header.range_from(root..)?;
    let Some((section, span)) = entries.remaining() else { return Ok(Vec::new()) };
    let unit_start = span.start - root.0;
    let (mut scanner, mut plans, mut found) = (section.scanner_to(span.end), Plans::default(), Vec::new());
    let mut position = span.start;
    while position < span.end {
        let bytes = scanner.ahead(position, LOOKAHEAD)?;
        let skipped = plans.skip_entries(bytes, |offset| found.push(position + offset - unit_start));
        position += skipped;
        if skipped == 0 {
            let mut slow = unit.entries_raw(Some(UnitOffset(position - unit_start)))?;
            if let Some(abbreviation) = slow.read_abbreviation()? {
                found.extend(has_code(abbreviation).then_some(position - unit_start));
                slow.skip_attributes(abbreviation.attributes())?;
                plans.learn(abbreviation, unit);
            }
            position = unit_start + slow.next_offset().0;
        }
    }
    Ok(found)
}

fn has_code(abbreviation: &Abbreviation) -> bool {
    abbreviation.tag() == gimli::DW_TAG_subprogram
        && abbreviation.attributes().iter().any(|spec| matches!(spec.name(), gimli::DW_AT_low_pc | gimli::DW_AT_ranges))
}

/// How to step over the entries of each abbreviation that has been met.
#[derive(Default)]
struct Plans {
    by_code: Vec<Option<Plan>>,
    steps: Vec<(u16, Variable)>,
}

/// Some `steps`, each of fixed bytes and then a variable value, and then the `trailing` fixed bytes.
#[derive(Clone, Copy)]
struct Plan {
    first_step: u32,
    steps: u8,
    has_code: bool,
    trailing: u16,
}

#[derive(Clone, Copy)]
enum Variable {
    Number,
    String,
    /// Bytes after their LEB128 length.
    Block,
    /// Bytes after their one-byte length.
    ShortBlock,
}

impl Plans {
    fn learn(&mut self, abbreviation: &Abbreviation, unit: UnitRef<Paged>) {
        let code = abbreviation.code() as usize;
        if code >= PLANNED_CODES || abbreviation.attributes().len() > u8::MAX.into() {
            return;
        }
        self.by_code.resize(self.by_code.len().max(code + 1), None);
        if self.by_code[code].is_some() {
            return;
        }
        let (first_step, mut fixed) = (self.steps.len(), 0);
        for spec in abbreviation.attributes() {
            if let Some(size) = spec.size(&unit.header) {
                fixed += size as u16;
                continue;
            }
            let variable = match spec.form() {
                gimli::DW_FORM_string => Variable::String,
                gimli::DW_FORM_exprloc | gimli::DW_FORM_block => Variable::Block,
                gimli::DW_FORM_block1 => Variable::ShortBlock,
                gimli::DW_FORM_udata
                | gimli::DW_FORM_sdata
                | gimli::DW_FORM_ref_udata
                | gimli::DW_FORM_strx
                | gimli::DW_FORM_addrx
                | gimli::DW_FORM_loclistx
                | gimli::DW_FORM_rnglistx
                | gimli::DW_FORM_GNU_str_index
                | gimli::DW_FORM_GNU_addr_index => Variable::Number,
                _ => return self.steps.truncate(first_step),
            };
            self.steps.push((std::mem::take(&mut fixed), variable));
        }
        let steps = (self.steps.len() - first_step) as u8;
        self.by_code[code] =
            Some(Plan { first_step: first_step as u32, steps, has_code: has_code(abbreviation), trailing: fixed });
    }

    /// Steps over as many whole entries as it can, and returns their length.
    fn skip_entries(&self, bytes: &[u8], mut found: impl FnMut(usize)) -> usize {
        let mut position = 0;
        while let Some((end, has_code)) = self.skip_entry(bytes, position) {
            if has_code {
                found(position);
            }
            position = end;
        }
        position
    }

    #[inline]
    fn skip_entry(&self, bytes: &[u8], start: usize) -> Option<(usize, bool)> {
        let (code, mut position) = small_number(bytes, start)?;
        if code == 0 {
            return Some((position, false));
        }
        let plan = (*self.by_code.get(code)?)?;
        for &(fixed, variable) in &self.steps[plan.first_step as usize..][..plan.steps.into()] {
            position += usize::from(fixed);
            let rest = bytes.get(position..)?;
            position = match variable {
                Variable::Number => position + 1 + rest.iter().position(|&byte| byte < 0x80)?,
                Variable::String => position + 1 + rest.iter().position(|&byte| byte == 0)?,
                Variable::ShortBlock => position + 1 + usize::from(*rest.first()?),
                Variable::Block => small_number(bytes, position).map(|(len, start)| start + len)?,
            };
        }
        position += usize::from(plan.trailing);
        (position <= bytes.len()).then_some((position, plan.has_code))
    }
}

/// A LEB128 number of one or two bytes, and the position after it.
#[inline]
fn small_number(bytes: &[u8], position: usize) -> Option<(usize, usize)> {
    match *bytes.get(position..)? {
        [low @ ..0x80, ..] => Some((low.into(), position + 1)),
        [low, high @ ..0x80, ..] => Some((usize::from(low & 0x7f) | usize::from(high) << 7, position + 2)),
        _ => None,
    }
}
