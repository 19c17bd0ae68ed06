//! A function's name and first line, which may be stated by any entry that its own refers to.

use std::rc::Rc;

use gimli::{AttributeValue, Reader, Unit, UnitOffset};

use super::error::UnitResult;
use super::files::{OpenUnit, Place};
use super::suffixes::{self, Derivation};
use crate::io::paged::Paged;

/// Real chains have two or three entries. The bound ends the cycles of damaged files.
const CHAIN_ENTRIES: usize = 32;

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
    pub declared_line: u32,
    /// Whether the compiler made the function up, in which case it may well have no line.
    pub is_artificial: bool,
    /// How the function derives from the one that has the name.
    pub derivation: Derivation,
}

/// Describes the function of the entry at `offset` in the open unit.
pub fn describe(open: &OpenUnit, offset: usize, naming: Naming) -> UnitResult<Description> {
    let (place, unit) = open.entries();
    let mut pending = vec![(place, unit.clone(), UnitOffset(offset))];
    let (mut linkage_name, mut plain_name, mut line) = (None, None, None);
    let mut is_artificial = false;
    for _ in 0..CHAIN_ENTRIES {
        let Some((place, unit, offset)) = pending.pop() else { break };
        let mut entries = unit.entries_raw(Some(offset))?;
        for &spec in entries.read_abbreviation()?.map_or(&[][..], |abbreviation| abbreviation.attributes()) {
            match spec.name() {
                gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name if linkage_name.is_none() => {
                    linkage_name = Some((place, unit.clone(), entries.read_attribute(spec)?.value()));
                }
                gimli::DW_AT_name if plain_name.is_none() => {
                    plain_name = Some((place, unit.clone(), entries.read_attribute(spec)?.value()));
                }
                gimli::DW_AT_decl_line if line.is_none() => line = entries.read_attribute(spec)?.udata_value(),
                gimli::DW_AT_artificial => {
                    is_artificial |= matches!(entries.read_attribute(spec)?.value(), AttributeValue::Flag(true));
                }
                gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                    let (place, offset) = match entries.read_attribute(spec)?.value() {
                        AttributeValue::UnitRef(offset) => {
                            pending.push((place, unit.clone(), offset));
                            continue;
                        }
                        AttributeValue::DebugInfoRef(offset) => (place, offset),
                        AttributeValue::DebugInfoRefSup(offset) => (Place::Supplement, offset),
                        _ => continue,
                    };
                    let other = open.unit_containing(place, offset)?;
                    pending.extend(offset.to_unit_offset(&other.header).map(|offset| (place, other.clone(), offset)));
                }
                _ => entries.skip_attributes(&[spec])?,
            }
        }
        if linkage_name.is_some() && line.is_some() {
            break;
        }
    }
    let text = |attribute: Option<(Place, Rc<Unit<Paged>>, AttributeValue<Paged>)>| match attribute {
        Some((place, unit, value)) => Ok(open.dwarf(place).attr_string(&unit, value)?.to_slice()?.into_owned()),
        None => gimli::Result::Ok(Vec::new()),
    };
    let mut name = text(linkage_name.or_else(|| plain_name.take()))?;
    let mut derivation = Derivation::Whole;
    if naming == Naming::BySource {
        let (source, found) = suffixes::source_name(&name);
        let suffix = &name[source.len()..];
        // Some languages join scopes with dots, so that `List.destroy` is a function whose plain name is `destroy`.
        if !suffix.is_empty() && suffix[1..] != text(plain_name)? {
            name.truncate(source.len());
            derivation = found;
        }
    }
    Ok(Description {
        name: (!name.is_empty()).then_some(name),
        declared_line: line.unwrap_or(0) as u32,
        is_artificial,
        derivation,
    })
}
