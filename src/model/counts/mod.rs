//! What the samples add up to: counters of ranges and branches, each under a call stack.

pub mod counters;
pub mod packed;
pub mod stacks;

use packed::PackedCounters;
use stacks::StackTable;

use super::profile::location::Location;
use crate::base::address::CodeAddress;
use crate::base::id::id_type;
use crate::base::intern::{BytesInterner, Interner};

/// All that the inputs say about one binary.
pub struct Counts {
    pub counters: Vec<PackedCounters>,
    pub stacks: StackTable,
    pub named_frames: NamedFrames,
    /// Whether the profile is to be context-sensitive. If not, the stacks are ignored.
    pub has_contexts: bool,
    pub vtable_loads: Vec<VtableLoads>,
}

id_type! {
    /// A frame in [`NamedFrames`].
    pub NamedFrameId
}

/// The frames of line-based contexts, which such a profile gives by name rather than by address.
#[derive(Default)]
pub struct NamedFrames {
    names: BytesInterner,
    frames: Interner<(u32, Location)>,
}

impl NamedFrames {
    pub fn intern(&mut self, function: &[u8], location: Location) -> NamedFrameId {
        let name = self.names.intern(function);
        NamedFrameId(self.frames.intern((name, location)))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Location)> {
        self.frames.values().iter().map(|&(name, location)| (self.names.get(name), location))
    }
}

/// How often an instruction loaded from the table with a name.
pub struct VtableLoads {
    pub instruction: CodeAddress,
    pub vtable: Vec<u8>,
    pub count: u64,
}
