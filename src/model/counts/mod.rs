//! What the samples add up to: counters of ranges and branches, each under a call stack.
//!
//! The aggregate stage fills [`counters`] and [`stacks`] from all threads, and hands them on as [`Counts`]. No sample
//! is kept, so their size follows the variety of what was sampled and not the length of the trace.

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
    /// The counters, in partitions that can be read in parallel and freed one by one.
    pub counters: Vec<PackedCounters>,
    pub stacks: StackTable,
    pub named_frames: NamedFrames,
    /// Whether the profile is to be context-sensitive. If not, the stacks are ignored.
    pub has_contexts: bool,
    pub vtable_loads: Vec<VtableLoads>,
}

impl Counts {
    /// Whether any counter can be under [`stacks::StackId::NAMED`] or a stack above it.
    pub fn has_named_contexts(&self) -> bool {
        let has_empty_context = |partition: &PackedCounters| {
            let mut roots = partition.by_stack().map(|(stack, _)| stack).take_while(|stack| stack.is_root());
            roots.any(|root| root == stacks::StackId::NAMED)
        };
        self.named_frames.iter().next().is_some() || self.counters.iter().any(has_empty_context)
    }
}

id_type! {
    /// A frame in [`NamedFrames`].
    pub NamedFrameId
}

/// The frames of line-based contexts, which an unsymbolized profile gives by name rather than by address.
#[derive(Default)]
pub struct NamedFrames {
    names: BytesInterner,
    frames: Interner<NamedFrame>,
}

#[derive(PartialEq, Eq, Hash)]
struct NamedFrame {
    /// The function's index in [`NamedFrames::names`].
    name: u32,
    location: Location,
}

impl NamedFrames {
    pub fn intern(&mut self, function: &[u8], location: Location) -> NamedFrameId {
        let name = self.names.intern(function);
        NamedFrameId(self.frames.intern(NamedFrame { name, location }))
    }

    /// The function and the location of each frame, in the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Location)> {
        self.frames.values().iter().map(|frame| (self.names.get(frame.name), frame.location))
    }
}

/// How often an instruction loaded from a virtual table.
pub struct VtableLoads {
    pub instruction: CodeAddress,
    /// The name of the table's symbol.
    pub vtable: Vec<u8>,
    pub count: u64,
}
