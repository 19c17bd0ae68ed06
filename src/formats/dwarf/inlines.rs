//! The inlining tree of some functions, flattened so that each address has one innermost scope.

use std::collections::BTreeMap;

use gimli::{Abbreviation, AttributeValue, EntriesRaw, UnitOffset, UnitRef};

use super::addresses::Addresses;
use super::error::UnitResult;
use crate::base::address::{CodeAddress, CodeRange, ElfAddress};
use crate::base::error::Error;
use crate::base::limits;
use crate::io::paged::Paged;
use crate::model::layout::Layout;

/// A function, or one inlined call.
pub struct Scope {
    /// The index of the scope that it was inlined into.
    pub parent: Option<u32>,
    /// The unit offset of an entry that describes the function.
    pub function: usize,
    pub call_line: u32,
    pub call_discriminator: u32,
}

#[derive(Default)]
pub struct Scopes {
    pub scopes: Vec<Scope>,
    /// By start address: the end, and the innermost scope.
    pieces: BTreeMap<CodeAddress, (CodeAddress, u32)>,
}

impl Scopes {
    /// Adds the subprogram at `offset` and all that was inlined into it.
    pub fn read(&mut self, unit: UnitRef<Paged>, offset: usize, layout: &Layout) -> UnitResult<()> {
        let mut entries = unit.entries_raw(Some(UnitOffset(offset)))?;
        // The depth of each open entry that matters, with its scope. A nested subprogram has none: it is read alone.
        let mut open: Vec<(isize, Option<u32>)> = Vec::new();
        let mut ranges = Vec::new();
        while !entries.is_empty() {
            let (depth, position) = (entries.next_depth(), entries.next_offset().0);
            if depth <= 0 && position != offset {
                break;
            }
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            while open.pop_if(|(open_depth, _)| *open_depth >= depth).is_some() {}
            let parent = open.last().and_then(|&(_, scope)| scope);
            if position == offset || parent.is_some() && abbreviation.tag() == gimli::DW_TAG_inlined_subroutine {
                if open.len() == limits::INLINE_DEPTH {
                    let problem = format!("inlining is deeper than the limit of {}", limits::INLINE_DEPTH);
                    return Err(Error::limit(problem).into());
                }
                let index = self.scopes.len() as u32;
                let mut scope = Scope { parent, function: position, call_line: 0, call_discriminator: 0 };
                read_attributes(unit, &mut entries, abbreviation, &mut scope, &mut ranges)?;
                for range in ranges.drain(..) {
                    self.lay(layout.clamp(ElfAddress(range.begin), ElfAddress(range.end)), index);
                }
                self.scopes.push(scope);
                open.push((depth, Some(index)));
            } else {
                entries.skip_attributes(abbreviation.attributes())?;
                open.extend((abbreviation.tag() == gimli::DW_TAG_subprogram).then_some((depth, None)));
            }
        }
        Ok(())
    }

    /// A range splits the piece that it starts in, and leaves later pieces alone. Where the linker folded two
    /// functions into one, that mixes their scopes just as LLVM's symbolizer does.
    fn lay(&mut self, range: CodeRange, scope: u32) {
        if range.is_empty() {
            return;
        }
        if let Some((_, piece)) =
            self.pieces.range_mut(..=range.start).next_back().filter(|(_, piece)| range.start < piece.0)
        {
            let whole = *piece;
            piece.0 = range.start;
            if range.end < whole.0 {
                self.pieces.insert(range.end, whole);
            }
        }
        self.pieces.insert(range.start, (range.end, scope));
    }

    /// Disjoint ranges in address order, each with its innermost scope.
    pub fn pieces(&self) -> impl Iterator<Item = (CodeRange, u32)> {
        let next_starts = self.pieces.keys().copied().skip(1).chain([CodeAddress::LIMIT]);
        self.pieces.iter().zip(next_starts).map(|((&start, &(end, scope)), next)| (start..end.min(next), scope))
    }
}

fn read_attributes(
    unit: UnitRef<Paged>,
    entries: &mut EntriesRaw<Paged>,
    abbreviation: &Abbreviation,
    scope: &mut Scope,
    ranges: &mut Vec<gimli::Range>,
) -> gimli::Result<()> {
    let mut addresses = Addresses::default();
    let (mut origin, mut describes_itself) = (None, false);
    for &spec in abbreviation.attributes() {
        let attribute = entries.read_attribute(spec)?;
        let number = || attribute.udata_value().unwrap_or(0) as u32;
        addresses.note(unit, &attribute)?;
        match spec.name() {
            gimli::DW_AT_call_line => scope.call_line = number(),
            gimli::DW_AT_GNU_discriminator => scope.call_discriminator = number(),
            gimli::DW_AT_abstract_origin => origin = Some(attribute.value()),
            gimli::DW_AT_name | gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name | gimli::DW_AT_decl_line => {
                describes_itself = true;
            }
            _ => {}
        }
    }
    // All inlined copies of a function then share one description.
    if let (Some(AttributeValue::UnitRef(origin)), false) = (origin, describes_itself) {
        scope.function = origin.0;
    }
    addresses.append_ranges(unit, ranges)
}
