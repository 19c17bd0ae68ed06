//! Chains of inlined calls, from DWARF or from pseudo probes, as ids in a prefix tree.

use super::location::Location;
use super::names::NameId;
use crate::support::intern::Interner;

/// A function, and a location in it.
pub type Frame = (NameId, Location);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathId(pub u32);

/// The `parent` of a function that was not inlined.
const OUTERMOST: PathId = PathId(u32::MAX);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Step {
    parent: PathId,
    call: Location,
    name: NameId,
}

#[derive(Default)]
pub struct InlinePaths(Interner<Step>);

impl InlinePaths {
    /// The path of the function `name`, inlined at `caller` if there is one.
    pub fn intern(&mut self, caller: Option<(PathId, Location)>, name: NameId) -> PathId {
        let (parent, call) = caller.unwrap_or((OUTERMOST, Location::default()));
        PathId(self.0.intern(Step { parent, call, name }))
    }

    pub fn len(&self) -> usize {
        self.0.values().len()
    }

    /// The innermost function.
    #[inline]
    pub fn name(&self, path: PathId) -> NameId {
        self.0[path.0].name
    }

    #[inline]
    pub fn caller(&self, path: PathId) -> Option<(PathId, Location)> {
        let Step { parent, call, .. } = self.0[path.0];
        (parent != OUTERMOST).then_some((parent, call))
    }

    /// The frames that the innermost function was inlined into, from the inside out.
    pub fn callers(&self, path: PathId) -> impl Iterator<Item = Frame> {
        let callers = std::iter::successors(self.caller(path), |&(parent, _)| self.caller(parent));
        callers.map(|(parent, call)| (self.name(parent), call))
    }
}
