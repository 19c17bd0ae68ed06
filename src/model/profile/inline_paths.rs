//! Takes chains of inlined calls, from DWARF or from pseudo probes, and gives a 32-bit id for each.
//!
//! A path is stored as its innermost function and a link to the path that this was inlined into. So an address needs
//! only one id for its whole inline stack, and paths share their outer frames.

use super::location::Location;
use super::names::NameId;
use crate::base::id::{IdVec, id_type};

/// A function, and a location in it.
pub type Frame = (NameId, Location);

id_type! {
    /// One copy of a function's code, with the chain of calls through which it was inlined.
    pub PathId
}

/// The `parent` of a function that was not inlined.
const OUTERMOST: PathId = PathId(u32::MAX);

/// The `parent` of a part of a function: see [`InlinePaths::push_detached`]. All real ids are below it.
const DETACHED: PathId = PathId(u32::MAX - 1);

/// The innermost function of a path.
#[derive(Clone, Copy)]
struct Link {
    /// The path that the function was inlined into.
    parent: PathId,
    /// The location of the inlined call in the parent.
    call: Location,
    name: NameId,
}

/// Each inlined copy of a function has a path of its own, so two paths can have the same frames.
#[derive(Default)]
pub struct InlinePaths {
    links: IdVec<PathId, Link>,
}

impl InlinePaths {
    /// Adds the function `name`, inlined at `caller` if there is one.
    pub fn push(&mut self, caller: Option<(PathId, Location)>, name: NameId) -> PathId {
        let (parent, call) = caller.unwrap_or((OUTERMOST, Location::default()));
        self.links.push_and_get_key(Link { parent, call, name })
    }

    /// Adds a part of the function `name`, such as the one that resumes a coroutine. Whatever calls or inlines the
    /// part does not call the function, so no context leads to it.
    pub fn push_detached(&mut self, name: NameId) -> PathId {
        self.links.push_and_get_key(Link { parent: DETACHED, call: Location::default(), name })
    }

    /// Whether the outermost function of the path is such a part.
    pub fn is_detached(&self, mut path: PathId) -> bool {
        while let Some((parent, _)) = self.caller(path) {
            path = parent;
        }
        self.links[path].parent == DETACHED
    }

    pub fn len(&self) -> usize {
        self.links.len()
    }

    /// The innermost function.
    #[inline]
    pub fn name(&self, path: PathId) -> NameId {
        self.links[path].name
    }

    /// The path that the innermost function was inlined into, and the location of the call there.
    #[inline]
    pub fn caller(&self, path: PathId) -> Option<(PathId, Location)> {
        let Link { parent, call, .. } = self.links[path];
        if parent < DETACHED { Some((parent, call)) } else { None }
    }

    /// The function that all the others were inlined into.
    pub fn outermost(&self, path: PathId) -> NameId {
        self.callers(path).last().map_or(self.name(path), |(function, _)| function)
    }

    /// Whether the innermost functions of two paths were inlined through the same frames.
    pub fn have_same_callers(&self, a: PathId, b: PathId) -> bool {
        if self.links[a].parent == DETACHED || self.links[b].parent == DETACHED {
            return a == b;
        }
        // The first comparison is only a shortcut.
        self.caller(a) == self.caller(b) || self.callers(a).eq(self.callers(b))
    }

    /// The frames that the innermost function was inlined into, from the inside out.
    pub fn callers(&self, path: PathId) -> impl Iterator<Item = Frame> {
        let callers = std::iter::successors(self.caller(path), |&(parent, _)| self.caller(parent));
        callers.map(|(parent, call)| (self.name(parent), call))
    }
}

/// Copies some paths of one table to another, each with its callers, and none twice.
pub struct PathCopier<'a> {
    source: &'a InlinePaths,
    destination: &'a mut InlinePaths,
    copies: IdVec<PathId, Option<PathId>>,
}

impl<'a> PathCopier<'a> {
    pub fn new(source: &'a InlinePaths, destination: &'a mut InlinePaths) -> Self {
        Self { source, destination, copies: vec![None; source.len()].into() }
    }

    /// The id that a path of the source has in the destination.
    pub fn copy(&mut self, path: PathId) -> PathId {
        if let Some(copy) = self.copies[path] {
            return copy;
        }
        let mut link = self.source.links[path];
        if let Some((parent, _)) = self.source.caller(path) {
            link.parent = self.copy(parent);
        }
        let copy = self.destination.links.push_and_get_key(link);
        self.copies[path] = Some(copy);
        copy
    }
}
