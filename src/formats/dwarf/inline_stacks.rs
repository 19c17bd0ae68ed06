//! Takes a scope, and gives its inline stack as profiles state it: function names, and the location of each call.
//!
//! DWARF counts lines from the top of the file. A profile counts them from the function's first line, so that it
//! survives edits elsewhere in the file. Names and stacks are interned in tables that all workers share.

use std::sync::Mutex;

use foldhash::HashMap;
use gimli::UnitOffset;

use super::description::describe;
use super::error::UnitResult;
use super::scopes::{Scope, ScopeId, Scopes};
use super::suffixes::Derivation;
use super::unit::OpenUnit;
use super::{Description, DieRef, Naming, Subprogram, discriminator};
use crate::base::id::IdVec;
use crate::base::lock;
use crate::model::function::NameHash;
use crate::model::profile::inline_paths::{InlinePaths, PathId};
use crate::model::profile::location::Location;
use crate::model::profile::names::{NameId, Names};
use crate::model::symbols::source_map::SourceRange;

/// What a location is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// A line offset and a raw discriminator.
    Lines(Naming),
    /// The probe index of a call site. Line tables are not read, and the innermost location is zero.
    ProbeIndexes,
}

/// What all workers add to.
pub struct Output<'a> {
    pub names: &'a mut Names,
    pub paths: &'a mut InlinePaths,
    pub source_ranges: Vec<SourceRange>,
}

/// The inline stack of a scope.
#[derive(Clone, Copy)]
pub enum InlineStack {
    /// The outermost function has no name, so there is no stack.
    Empty,
    /// An inlined function has no name, so the stack ends at the call of that function.
    EndsAtCall { path: PathId, location: Location },
    /// Every function has a name. The innermost location comes from the line table, and counts from `first_line`.
    Complete { path: PathId, first_line: u32 },
}

/// Builds the inline stacks of one unit.
pub struct StackBuilder<'a, 'b> {
    unit: &'a OpenUnit<'a>,
    subprograms: &'a [Subprogram],
    detail: Detail,
    output: &'a Mutex<Output<'b>>,
    /// The functions that have been described so far. One without a name is `None`.
    functions: HashMap<UnitOffset, Option<Function>>,
    /// An index of `subprograms`, which is built when it is first needed.
    subprograms_by_name: Option<HashMap<NameHash, DieRef>>,
}

#[derive(Clone, Copy)]
struct Function {
    name: NameId,
    first_line: u32,
    /// Whether it is only a part of the function that has the name.
    is_part: bool,
}

impl<'a, 'b> StackBuilder<'a, 'b> {
    pub fn new(
        unit: &'a OpenUnit<'a>,
        subprograms: &'a [Subprogram],
        detail: Detail,
        output: &'a Mutex<Output<'b>>,
    ) -> Self {
        Self { unit, subprograms, detail, output, functions: HashMap::default(), subprograms_by_name: None }
    }

    /// The stack of one of `scopes`. `known` has a slot for each of them, and keeps the answers.
    pub fn stack_of(
        &mut self,
        id: ScopeId,
        scopes: &Scopes,
        known: &mut IdVec<ScopeId, Option<InlineStack>>,
    ) -> UnitResult<InlineStack> {
        if let Some(stack) = known[id] {
            return Ok(stack);
        }
        let scope = &scopes.scopes[id];
        let mut call = None;
        if let Some(parent) = scope.parent {
            let parent_stack = self.stack_of(parent, scopes, known)?;
            // A stack that has ended further out takes no more frames.
            let InlineStack::Complete { path, first_line } = parent_stack else { return Ok(parent_stack) };
            call = Some((path, self.call_location(scope, first_line)));
        }
        let stack = if let Some(function) = self.function(scope.function)? {
            let paths = &mut lock(self.output).paths;
            let path =
                if function.is_part { paths.push_detached(function.name) } else { paths.push(call, function.name) };
            InlineStack::Complete { path, first_line: function.first_line }
        } else if let Some((path, location)) = call {
            InlineStack::EndsAtCall { path, location }
        } else {
            InlineStack::Empty
        };
        known[id] = Some(stack);
        Ok(stack)
    }

    /// Where in its caller an inlined call is.
    fn call_location(&self, call: &Scope, callers_first_line: u32) -> Location {
        match self.detail {
            Detail::Lines(_) => Location::from_line(call.call_line, callers_first_line, call.call_discriminator),
            Detail::ProbeIndexes => Location::probe(discriminator::probe_index(call.call_discriminator)),
        }
    }

    /// The function that the entry at `offset` describes, unless it has no name.
    fn function(&mut self, offset: UnitOffset) -> UnitResult<Option<Function>> {
        if let Some(&known) = self.functions.get(&offset) {
            return Ok(known);
        }
        let description = match self.detail {
            Detail::Lines(naming) => self.describe_with_first_line(offset, naming)?,
            Detail::ProbeIndexes => Description { declared_line: 0, ..describe(self.unit, offset, Naming::AsStated)? },
        };
        let function = description.name.map(|name| Function {
            name: lock(self.output).names.intern(&name),
            first_line: description.declared_line,
            is_part: description.derivation != Derivation::Whole,
        });
        self.functions.insert(offset, function);
        Ok(function)
    }

    /// An outlined region takes the first line of the function that it came from, which is in the same unit. If that
    /// function is gone, the region's lines cannot be placed in it, and the region keeps its own name.
    fn describe_with_first_line(&mut self, offset: UnitOffset, naming: Naming) -> UnitResult<Description> {
        let mut description = describe(self.unit, offset, naming)?;
        if description.derivation != Derivation::OutlinedRegion || description.declared_line != 0 {
            return Ok(description);
        }
        let Some(whole) = description.name.as_deref().and_then(|name| self.subprogram_named(name)) else {
            return describe(self.unit, offset, Naming::AsStated);
        };
        description.declared_line = describe(self.unit, whole.unit_offset(), naming)?.declared_line;
        Ok(description)
    }

    fn subprogram_named(&mut self, name: &[u8]) -> Option<DieRef> {
        let by_name = self.subprograms_by_name.get_or_insert_with(|| {
            let mut by_name = HashMap::default();
            for subprogram in self.subprograms {
                if let Some(hash) = subprogram.function {
                    by_name.insert(hash, subprogram.die);
                }
            }
            by_name
        });
        by_name.get(&NameHash::of(name)).copied()
    }
}
