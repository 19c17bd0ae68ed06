//! The pseudo probes of the profiled functions: where they are in the binary, and a batch of them once it is decoded.
//!
//! The compiler gives each block and each call of a function a probe with an index, and records the address at which
//! it ended up. A probe-based profile counts those indexes in place of lines. A *record* is one copy of a function, on
//! its own or inlined, with its probes.

use std::ops::Range;

use foldhash::HashMap;

use crate::base::address::{CodeAddress, ElfAddress};
use crate::base::id::IdVec;
use crate::model::profile::checksums::Checksums;
use crate::model::profile::inline_paths::{InlinePaths, PathId};
use crate::model::profile::location::Location;
use crate::model::profile::names::{Guid, NameId};

/// The index of the probe in the first block of a function.
pub const ENTRY_PROBE: u32 = 1;

/// All that is needed to decode any of the profiled functions' records alone.
#[derive(Default)]
pub struct ProbeIndex {
    /// They are in the order of the section.
    pub starts: Vec<RecordStart>,
    /// The symbols that addresses count from, by the GUIDs of their names.
    pub symbol_starts: HashMap<Guid, ElfAddress>,
    /// It has every function that the records mention.
    pub names: HashMap<Guid, NameId>,
    pub checksums: Checksums,
}

/// The record of a function that was not inlined.
#[derive(Clone)]
pub struct RecordStart {
    pub function: Guid,
    /// Its part of the section, which includes its inlinees.
    pub bytes: Range<usize>,
    /// The address that its first probe counts from.
    pub address: ElfAddress,
}

#[derive(Clone, Copy)]
pub struct Probe {
    pub address: CodeAddress,
    /// Its index and discriminator.
    pub location: Location,
    pub is_call: bool,
}

/// Decoded records. Each has a path of its own, in the order of the section, so a function's inlinees follow it.
#[derive(Default)]
pub struct Records {
    pub paths: InlinePaths,
    probes: Vec<Probe>,
    /// Where each record's probes end, and so where the next one's start.
    ends: IdVec<PathId, usize>,
}

impl Records {
    #[inline]
    pub fn push_probe(&mut self, probe: Probe) {
        self.probes.push(probe);
    }

    /// Makes a record of the probes that were pushed since the last one.
    #[inline]
    pub fn end_record(&mut self, caller: Option<(PathId, Location)>, function: NameId) -> PathId {
        self.ends.push(self.probes.len());
        self.paths.push(caller, function)
    }

    /// Each record with its own probes, without those of its inlinees.
    pub fn iter(&self) -> impl Iterator<Item = (PathId, &[Probe])> {
        let mut start = 0;
        self.ends.iter_enumerated().map(move |(path, &end)| {
            let probes = &self.probes[start..end];
            start = end;
            (path, probes)
        })
    }
}
