//! Takes the entry of a function or of an inlined call, and gives the function's name and first line.
//!
//! The entry itself seldom states them. They may be anywhere on a chain of references, which can cross units:
//!
//! ```text
//! inlined call --DW_AT_abstract_origin--> definition --DW_AT_specification--> declaration in a class
//! ```

use gimli::{AttributeValue, Reader, UnitOffset};

use super::error::UnitResult;
use super::suffixes::{self, Derivation};
use super::unit::{InfoSection, OpenUnit, SharedUnit};
use crate::io::paged::Paged;

/// Real chains have two or three entries. The bound ends the cycles of damaged files.
const MAX_CHAIN_ENTRIES: usize = 32;

/// Which name a function goes by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    /// The one that debug info gives.
    AsStated,
    /// That of the function in the source from which it was split or cloned.
    BySource,
}

#[derive(Default)]
pub struct Description {
    /// The linkage name if any entry on the chain has one, else the plain name.
    pub name: Option<Vec<u8>>,
    /// The line on which the function starts, or 0 if no entry states it.
    pub declared_line: u32,
    /// Whether the compiler made the function up, in which case it may well have no line.
    pub is_artificial: bool,
    /// How the function derives from the one that has the name.
    pub derivation: Derivation,
}

/// Describes the function of the entry at `offset` in the open unit.
pub fn describe(open: &OpenUnit, offset: UnitOffset, naming: Naming) -> UnitResult<Description> {
    let mut found = Attributes::of_chain(open, offset)?;
    let stated_name = match found.linkage_name {
        Some(name) => Some(name),
        None => found.plain_name.take(),
    };
    let mut name = read_name(open, stated_name)?;
    let mut derivation = Derivation::Whole;
    if naming == Naming::BySource {
        let (source_name, derivation_by_suffix) = suffixes::source_name(&name);
        // Some languages join scopes with dots, so that `List.destroy` is a function whose plain name is `destroy`.
        if let [_dot, suffix @ ..] = &name[source_name.len()..]
            && suffix != read_name(open, found.plain_name)?
        {
            name.truncate(source_name.len());
            derivation = derivation_by_suffix;
        }
    }
    Ok(Description {
        name: if name.is_empty() { None } else { Some(name) },
        declared_line: found.declared_line.unwrap_or(0) as u32,
        is_artificial: found.is_artificial,
        derivation,
    })
}

/// An entry on the chain.
struct Entry {
    section: InfoSection,
    unit: SharedUnit,
    offset: UnitOffset,
}

/// A name whose string has not been read yet, as it may not be needed. Only its own unit can resolve the value.
struct NameAttribute {
    section: InfoSection,
    unit: SharedUnit,
    value: AttributeValue<Paged>,
}

/// The first value of each attribute on a chain.
#[derive(Default)]
struct Attributes {
    linkage_name: Option<NameAttribute>,
    plain_name: Option<NameAttribute>,
    declared_line: Option<u64>,
    is_artificial: bool,
}

impl Attributes {
    /// Follows the chain from `offset` until it has given a linkage name and a line.
    fn of_chain(open: &OpenUnit, offset: UnitOffset) -> UnitResult<Self> {
        let mut found = Self::default();
        let mut pending = vec![Entry { section: open.section(), unit: open.full_unit().clone(), offset }];
        for _ in 0..MAX_CHAIN_ENTRIES {
            let Some(entry) = pending.pop() else { break };
            found.read_entry(open, &entry, &mut pending)?;
            if found.linkage_name.is_some() && found.declared_line.is_some() {
                break;
            }
        }
        Ok(found)
    }

    /// Takes what is still missing from one entry, and adds the entries that it refers to to `pending`.
    fn read_entry(&mut self, open: &OpenUnit, entry: &Entry, pending: &mut Vec<Entry>) -> UnitResult<()> {
        let mut input = entry.unit.entries_raw(Some(entry.offset))?;
        let Some(abbreviation) = input.read_abbreviation()? else { return Ok(()) };
        let name = |value| NameAttribute { section: entry.section, unit: entry.unit.clone(), value };
        for &spec in abbreviation.attributes() {
            match spec.name() {
                gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name if self.linkage_name.is_none() => {
                    self.linkage_name = Some(name(input.read_attribute(spec)?.value()));
                }
                gimli::DW_AT_name if self.plain_name.is_none() => {
                    self.plain_name = Some(name(input.read_attribute(spec)?.value()));
                }
                gimli::DW_AT_decl_line if self.declared_line.is_none() => {
                    self.declared_line = input.read_attribute(spec)?.udata_value();
                }
                gimli::DW_AT_artificial => {
                    self.is_artificial |= matches!(input.read_attribute(spec)?.value(), AttributeValue::Flag(true));
                }
                gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                    if let Some(target) = follow(open, entry, input.read_attribute(spec)?.value())? {
                        pending.push(target);
                    }
                }
                _ => input.skip_attributes(&[spec])?,
            }
        }
        Ok(())
    }
}

/// The entry that an attribute of `from` refers to.
fn follow(open: &OpenUnit, from: &Entry, reference: AttributeValue<Paged>) -> UnitResult<Option<Entry>> {
    let in_any_unit = |section, offset: gimli::DebugInfoOffset| {
        let unit = open.unit_containing(section, offset)?;
        Ok(offset.to_unit_offset(&unit.header).map(|offset| Entry { section, unit, offset }))
    };
    match reference {
        AttributeValue::UnitRef(offset) => Ok(Some(Entry { section: from.section, unit: from.unit.clone(), offset })),
        AttributeValue::DebugInfoRef(offset) => in_any_unit(from.section, offset),
        AttributeValue::DebugInfoRefSup(offset) => in_any_unit(InfoSection::Supplement, offset),
        _ => Ok(None),
    }
}

/// An absent name reads as an empty one.
fn read_name(open: &OpenUnit, name: Option<NameAttribute>) -> gimli::Result<Vec<u8>> {
    let Some(name) = name else { return Ok(Vec::new()) };
    let string = open.dwarf(name.section).attr_string(&name.unit, name.value)?;
    Ok(string.to_slice()?.into_owned())
}
