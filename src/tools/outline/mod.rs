//! Takes a binary, and gives a [`Build`]: the outline of each function of its source.
//!
//! The compiler applies a profile to the source's functions, before it inlines or clones them. The binary is all that
//! is left of those, so a function's [`Outline`] is the union over its copies, whether they were inlined or not. That
//! makes it nearly the same however the binary was optimized, with a profile or without.
//!
//! | Module | Gives |
//! | --- | --- |
//! | [`builder`] | the build, with outlines of only the functions that are wanted |
//! | [`calls`] | the function that each call instruction calls, and what the others consist of |
//! | [`function`] | the outline of one function |
//! | [`lines`] | the lines of each function, from DWARF |
//! | [`probes`] | the probes and the checksum of each function |
//! | [`stem`] | the part of a name that stays the same from build to build |

mod builder;
mod calls;
mod function;
mod lines;
mod probes;
pub mod stem;

pub use builder::{BuildFiles, Wanted};
use foldhash::{HashMap, HashSet};
pub use function::{Call, Function, Mark, Outline, Point};

use crate::model::profile::location::Location;
use crate::model::profile::names::Guid;

/// Offsets from here on are negative. Nearly all stand for line 0, which optimizers give to code that has no line.
const FIRST_NEGATIVE_LINE: u32 = 0x8000;

/// The bits of a flow-sensitive discriminator that the source decides. Late passes of the compiler add the others.
const FS_BASE_BITS: u32 = 0xff;

/// Whether the location is a place in the function's source. Counts at any other say nothing about staleness.
pub fn is_in_source(location: Location, is_probe_based: bool) -> bool {
    is_probe_based || location.line < FIRST_NEGATIVE_LINE
}

/// Whether a function with these lines is so small that, once inlined, it may leave no trace in a binary. Its probes
/// would stay.
pub fn can_vanish(lines: impl IntoIterator<Item = Location>) -> bool {
    const MOST_LINES: usize = 2;
    lines.into_iter().map(|location| location.line).collect::<HashSet<u32>>().len() <= MOST_LINES
}

/// What a binary says of its source, as far as a profile of one kind depends on it.
#[derive(Default)]
pub struct Build {
    pub is_probe_based: bool,
    has_fs_discriminators: bool,
    pub functions: HashMap<Guid, Function>,
    /// For a function whose code was folded into an identical one, the function that the debug info names there.
    folded: HashMap<Guid, Guid>,
}

impl Build {
    /// The function's probes or its lines, whichever the profile counts.
    pub fn outline<'a>(&self, function: &'a Function) -> &'a Outline {
        if self.is_probe_based { &function.probes } else { &function.lines }
    }

    /// Whether the function has no code of its own, so that nothing tells whether it has changed.
    pub fn is_folded(&self, guid: Guid) -> bool {
        self.folded.contains_key(&guid)
    }

    /// The location as outlines have it: without the discriminators that copies of code get during optimization.
    pub fn source_location(&self, location: Location) -> Location {
        Location { discriminator: location.discriminator & self.source_bits(), ..location }
    }

    /// The bits of a discriminator that [`Self::source_location`] keeps.
    pub fn source_bits(&self) -> u32 {
        match (self.is_probe_based, self.has_fs_discriminators) {
            (true, _) => 0,
            (false, true) => FS_BASE_BITS,
            (false, false) => u32::MAX,
        }
    }

    /// Whether `caller` calls `callee` at a source location.
    pub fn calls(&self, caller: &Function, location: Location, callee: Guid) -> CallMatch {
        let folded_into = self.folded.get(&callee).copied();
        let mut found = CallMatch::NoCall;
        for point in self.outline(caller).at(location) {
            match point.mark {
                Mark::Call(called) if called == callee || Some(called) == folded_into => return CallMatch::Same,
                Mark::UnknownCall => found = CallMatch::Possible,
                Mark::Call(_) if found == CallMatch::NoCall => found = CallMatch::Other,
                _ => {}
            }
        }
        found
    }

    /// Whether a line of `caller` has a call of `callee`, or one whose target is unknown, under any discriminator.
    pub fn may_call_on_line(&self, caller: &Function, line: u32, callee: Guid) -> bool {
        let mut calls = caller.lines.on_line(line).iter().filter(|point| point.is_call());
        calls.any(|point| matches!(self.calls(caller, point.location, callee), CallMatch::Same | CallMatch::Possible))
    }
}

/// How a call that a profile has compares with what a build has at that location.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallMatch {
    Same,
    /// The build has a call whose target it does not tell.
    Possible,
    /// The build calls only other functions there.
    Other,
    /// The call has moved or is gone, or it was inlined and left no instruction.
    NoCall,
}
