//! Takes the entries of some functions, and gives the innermost scope of each of their addresses.
//!
//! A scope is a function or one inlined call. DWARF nests the scopes, and an inner one's address ranges lie within
//! those of the outer ones. Flattening them once saves a walk down the tree for every address:
//!
//! ```text
//! main         [---------------------------)
//!   f               [-------------)
//!     g                 [---)
//! innermost    [main)[f )[ g )[ f )[ main  )
//! ```

use std::collections::BTreeMap;

use gimli::{Abbreviation, AttributeValue, EntriesRaw, UnitOffset, UnitRef};

use super::addresses::Addresses;
use super::error::UnitResult;
use crate::base::address::{CodeAddress, CodeRange, ElfAddress};
use crate::base::error::Error;
use crate::base::id::{IdVec, id_type};
use crate::base::limits;
use crate::io::paged::Paged;
use crate::model::layout::Layout;

id_type! {
    /// A scope of one [`Scopes`].
    pub ScopeId
}

/// A function, or one inlined call.
pub struct Scope {
    /// The scope that it was inlined into.
    pub parent: Option<ScopeId>,
    /// An entry that describes the function.
    pub function: UnitOffset,
    pub call_line: u32,
    pub call_discriminator: u32,
}

#[derive(Default)]
pub struct Scopes {
    pub scopes: IdVec<ScopeId, Scope>,
    /// The key is the interval's start.
    intervals: BTreeMap<CodeAddress, Interval>,
}

/// Consecutive addresses that have the same innermost scope.
#[derive(Clone, Copy)]
struct Interval {
    end: CodeAddress,
    scope: ScopeId,
}

/// A subprogram or inlined call that encloses the entry being read.
struct Ancestor {
    depth: isize,
    /// A nested subprogram has no scope here, because it is read on its own.
    scope: Option<ScopeId>,
}

impl Scopes {
    /// Adds the subprogram at `root` and all that was inlined into it.
    pub fn read(&mut self, unit: UnitRef<Paged>, root: UnitOffset, layout: &Layout) -> UnitResult<()> {
        let mut entries = unit.entries_raw(Some(root))?;
        let mut ancestors: Vec<Ancestor> = Vec::new();
        let mut ranges = Vec::new();
        while !entries.is_empty() {
            let depth = entries.next_depth();
            let offset = entries.next_offset();
            let is_root = offset == root;
            if depth <= 0 && !is_root {
                break;
            }
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            while ancestors.last().is_some_and(|ancestor| ancestor.depth >= depth) {
                ancestors.pop();
            }
            let parent = ancestors.last().and_then(|ancestor| ancestor.scope);
            let is_inlined_call = parent.is_some() && abbreviation.tag() == gimli::DW_TAG_inlined_subroutine;
            if !is_root && !is_inlined_call {
                entries.skip_attributes(abbreviation.attributes())?;
                if abbreviation.tag() == gimli::DW_TAG_subprogram {
                    ancestors.push(Ancestor { depth, scope: None });
                }
                continue;
            }

            if ancestors.len() == limits::INLINE_DEPTH {
                let problem = format!("inlining is deeper than the limit of {}", limits::INLINE_DEPTH);
                return Err(Error::limit(problem)
                    .fix("build with a lower limit on inlining or on template depth")
                    .into());
            }
            let scope = read_scope(unit, &mut entries, abbreviation, offset, parent, &mut ranges)?;
            let id = self.scopes.push_and_get_key(scope);
            for range in ranges.drain(..) {
                self.insert(layout.clamp(ElfAddress(range.begin), ElfAddress(range.end)), id);
            }
            ancestors.push(Ancestor { depth, scope: Some(id) });
        }
        Ok(())
    }

    /// A range splits the interval that it starts in, and leaves later intervals alone. Where the linker folded two
    /// functions into one, that mixes their scopes just as LLVM's symbolizer does.
    fn insert(&mut self, range: CodeRange, scope: ScopeId) {
        if range.is_empty() {
            return;
        }
        if let Some((_, enclosing)) = self.intervals.range_mut(..=range.start).next_back()
            && range.start < enclosing.end
        {
            let unsplit = *enclosing;
            enclosing.end = range.start;
            if range.end < unsplit.end {
                self.intervals.insert(range.end, unsplit);
            }
        }
        self.intervals.insert(range.start, Interval { end: range.end, scope });
    }

    /// Disjoint addresses in ascending order, each with its innermost scope.
    pub fn innermost(&self) -> impl Iterator<Item = (CodeRange, ScopeId)> {
        let next_starts = self.intervals.keys().copied().skip(1).chain([CodeAddress::LIMIT]);
        self.intervals.iter().zip(next_starts).map(|((&start, interval), next_start)| {
            let end = interval.end.min(next_start);
            (start..end, interval.scope)
        })
    }
}

/// Reads the attributes of the entry at `offset`, and appends its address ranges to `ranges`.
fn read_scope(
    unit: UnitRef<Paged>,
    entries: &mut EntriesRaw<Paged>,
    abbreviation: &Abbreviation,
    offset: UnitOffset,
    parent: Option<ScopeId>,
    ranges: &mut Vec<gimli::Range>,
) -> gimli::Result<Scope> {
    let mut scope = Scope { parent, function: offset, call_line: 0, call_discriminator: 0 };
    let mut addresses = Addresses::default();
    let mut abstract_origin = None;
    let mut describes_itself = false;
    for &spec in abbreviation.attributes() {
        let attribute = entries.read_attribute(spec)?;
        let number = || attribute.udata_value().unwrap_or(0) as u32;
        addresses.add_attribute(unit, &attribute)?;
        match spec.name() {
            gimli::DW_AT_call_line => scope.call_line = number(),
            gimli::DW_AT_GNU_discriminator => scope.call_discriminator = number(),
            gimli::DW_AT_abstract_origin => abstract_origin = Some(attribute.value()),
            gimli::DW_AT_name | gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name | gimli::DW_AT_decl_line => {
                describes_itself = true;
            }
            _ => {}
        }
    }
    // With this, all inlined copies of a function share one description.
    if !describes_itself && let Some(AttributeValue::UnitRef(origin)) = abstract_origin {
        scope.function = origin;
    }
    addresses.append_ranges(unit, ranges)?;
    Ok(scope)
}
