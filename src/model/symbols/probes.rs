//! The pseudo probes of the profiled functions.

use std::ops::Range;

use crate::base::address::{CodeAddress, CodeRange};
use crate::base::id::id_type;
use crate::model::profile::inline_paths::PathId;
use crate::model::profile::location::Location;
use crate::model::profile::names::NameId;

id_type! {
    pub ProbeId
}

#[derive(Clone, Copy)]
pub struct Probe {
    pub address: CodeAddress,
    /// The index, shifted left; the low bit is set for a call.
    pub index_and_kind: u32,
}

impl Probe {
    #[inline]
    pub fn index(&self) -> u32 {
        self.index_and_kind >> 1
    }

    #[inline]
    pub fn is_call(&self) -> bool {
        self.index_and_kind & 1 != 0
    }

    /// Whether it marks the first block of its function.
    #[inline]
    pub fn is_entry(&self) -> bool {
        self.index() == 1
    }
}

/// A *record* is one copy of a function: on its own, or inlined. Records and probes are numbered in section order, so
/// a function's inlinees follow it, and a record's own probes are together.
#[derive(Default)]
pub struct Probes {
    pub probes: Vec<Probe>,
    /// By probe, as far as the last one that has a discriminator. Most binaries have none.
    pub discriminators: Vec<u32>,
    /// Those that will be looked up by address.
    pub by_address: Vec<ProbeId>,
    /// By record.
    pub probe_ends: Vec<u32>,
    /// The records have consecutive paths, from this one on.
    pub first_path: u32,
    /// By name.
    pub checksums: Vec<u64>,
}

impl Probes {
    #[inline]
    pub fn get(&self, id: ProbeId) -> &Probe {
        &self.probes[id.0 as usize]
    }

    #[inline]
    pub fn location(&self, id: ProbeId) -> Location {
        Location {
            line: self.get(id).index(),
            discriminator: self.discriminators.get(id.0 as usize).copied().unwrap_or(0),
        }
    }

    pub fn records(&self) -> Range<u32> {
        0..self.probe_ends.len() as u32
    }

    #[inline]
    pub fn path(&self, record: u32) -> PathId {
        PathId(self.first_path + record)
    }

    pub fn record_of(&self, id: ProbeId) -> u32 {
        self.probe_ends.partition_point(|&end| end <= id.0) as u32
    }

    pub fn path_of(&self, id: ProbeId) -> PathId {
        self.path(self.record_of(id))
    }

    #[inline]
    pub fn of_record(&self, record: u32) -> impl ExactSizeIterator<Item = ProbeId> + use<> {
        let start = record.checked_sub(1).map_or(0, |previous| self.probe_ends[previous as usize]);
        (start..self.probe_ends[record as usize]).map(ProbeId)
    }

    pub fn checksum(&self, function: NameId) -> u64 {
        self.checksums.get(function.0 as usize).copied().unwrap_or(0)
    }

    /// The indexed probes in `range`, by address and then in section order.
    pub fn within(&self, range: CodeRange) -> impl Iterator<Item = (ProbeId, &Probe)> {
        let first = self.by_address.partition_point(|&id| self.get(id).address < range.start);
        self.by_address[first..]
            .iter()
            .map(|&id| (id, self.get(id)))
            .take_while(move |(_, probe)| probe.address < range.end)
    }

    pub fn call_at(&self, address: CodeAddress) -> Option<(ProbeId, &Probe)> {
        let address = Some(address).filter(|address| !address.is_external())?;
        self.within(address..address.next()).find(|(_, probe)| probe.is_call())
    }
}
