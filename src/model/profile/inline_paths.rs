//! Chains of inlined calls, from DWARF or from pseudo probes, as ids in a prefix tree.

use super::location::Location;
use super::names::NameId;
use crate::base::id::id_type;

/// A function, and a location in it.
pub type Frame = (NameId, Location);

id_type! {
    pub PathId
}

/// The `parent` of a function that was not inlined.
const OUTERMOST: PathId = PathId(u32::MAX);

/// The `parent` of a part of a function: see [`InlinePaths::push_detached`].
const DETACHED: PathId = PathId(u32::MAX - 1);

#[derive(Clone, Copy)]
struct Step {
    parent: PathId,
    call: Location,
    name: NameId,
}

/// Each inlined copy of a function has a path of its own, so two paths can have the same frames.
#[derive(Default)]
pub struct InlinePaths(Vec<Step>);

impl InlinePaths {
    /// Adds the function `name`, inlined at `caller` if there is one.
    pub fn push(&mut self, caller: Option<(PathId, Location)>, name: NameId) -> PathId {
        let (parent, call) = caller.unwrap_or((OUTERMOST, Location::default()));
        self.0.push(Step { parent, call, name });
        PathId(self.0.len() as u32 - 1)
    }

    /// Adds a part of the function `name`, such as the one that resumes a coroutine. Whatever calls or inlines the
    /// part does not call the function, so no context leads to it.
    pub fn push_detached(&mut self, name: NameId) -> PathId {
        self.push(Some((DETACHED, Location::default())), name)
    }

    /// Whether the outermost function of the path is such a part.
    pub fn is_detached(&self, mut path: PathId) -> bool {
        while let Some((parent, _)) = self.caller(path) {
            path = parent;
        }
        self.0[path.0 as usize].parent == DETACHED
    }

    pub fn rename_from(&mut self, first: PathId, rename: impl Fn(NameId) -> NameId) {
        self.0[first.0 as usize..].iter_mut().for_each(|step| step.name = rename(step.name));
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The innermost function.
    #[inline]
    pub fn name(&self, path: PathId) -> NameId {
        self.0[path.0 as usize].name
    }

    #[inline]
    pub fn caller(&self, path: PathId) -> Option<(PathId, Location)> {
        let Step { parent, call, .. } = self.0[path.0 as usize];
        (parent < DETACHED).then_some((parent, call))
    }

    /// Whether the innermost functions of two paths were inlined through the same frames.
    pub fn have_same_callers(&self, a: PathId, b: PathId) -> bool {
        if self.0[a.0 as usize].parent == DETACHED || self.0[b.0 as usize].parent == DETACHED {
            return a == b;
        }
        self.caller(a) == self.caller(b) || self.callers(a).eq(self.callers(b))
    }

    /// The frames that the innermost function was inlined into, from the inside out.
    pub fn callers(&self, path: PathId) -> impl Iterator<Item = Frame> {
        let callers = std::iter::successors(self.caller(path), |&(parent, _)| self.caller(parent));
        callers.map(|(parent, call)| (self.name(parent), call))
    }
}
