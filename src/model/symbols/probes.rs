//! The pseudo probes of the profiled functions.
//!
//! The compiler gives each block and each call of a function a probe with an index, and records the address at which
//! it ended up. A probe-based profile counts those indexes in place of lines.
//!
//! A *record* is one copy of a function, on its own or inlined, with its probes. Records and probes are numbered in
//! the order of the section. So a function's inlinees follow it, and a record's own probes are consecutive.

use crate::base::address::{CodeAddress, CodeRange};
use crate::base::id::{IdVec, id_type};
use crate::model::profile::inline_paths::PathId;
use crate::model::profile::location::Location;
use crate::model::profile::names::NameId;

id_type! {
    pub ProbeId
}

id_type! {
    pub RecordId
}

/// A large binary has millions, so the index and the kind share a word:
///
/// ```text
/// | index           | is a call |
///  31              1      0
/// ```
#[derive(Clone, Copy)]
pub struct Probe {
    pub address: CodeAddress,
    index_and_kind: u32,
}

impl Probe {
    /// Gives nothing if the index needs all 32 bits.
    #[inline]
    pub fn new(address: CodeAddress, index: u32, is_call: bool) -> Option<Self> {
        Some(Self { address, index_and_kind: index.checked_mul(2)? | u32::from(is_call) })
    }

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

pub struct Probes {
    pub probes: IdVec<ProbeId, Probe>,
    /// It goes only as far as the last probe that has a discriminator. Most binaries have none.
    pub discriminators: IdVec<ProbeId, u32>,
    /// The probes that can be looked up by address, sorted by address and then by id.
    pub by_address: Vec<ProbeId>,
    /// The id that follows each record's last probe.
    pub probe_ends: IdVec<RecordId, ProbeId>,
    /// The inline path of the first record. Those of the others follow it in order.
    pub first_path: PathId,
    /// The hash of each function's control flow, by which the compiler knows a stale profile.
    pub checksums: IdVec<NameId, u64>,
}

impl Probes {
    pub fn new(first_path: PathId) -> Self {
        Self {
            probes: IdVec::new(),
            discriminators: IdVec::new(),
            by_address: Vec::new(),
            probe_ends: IdVec::new(),
            first_path,
            checksums: IdVec::new(),
        }
    }

    #[inline]
    pub fn get(&self, id: ProbeId) -> &Probe {
        &self.probes[id]
    }

    /// Where a profile counts the probe.
    #[inline]
    pub fn location(&self, id: ProbeId) -> Location {
        let discriminator = self.discriminators.get(id).copied().unwrap_or(0);
        Location { line: self.get(id).index(), discriminator }
    }

    pub fn records(&self) -> impl DoubleEndedIterator<Item = RecordId> + use<> {
        (0..self.probe_ends.len() as u32).map(RecordId)
    }

    pub fn records_after(&self, record: RecordId) -> impl Iterator<Item = RecordId> + use<> {
        (record.0 + 1..self.probe_ends.len() as u32).map(RecordId)
    }

    #[inline]
    pub fn path(&self, record: RecordId) -> PathId {
        PathId(self.first_path.0 + record.0)
    }

    pub fn record_of(&self, id: ProbeId) -> RecordId {
        self.probe_ends.partition_point(|&end| end <= id)
    }

    pub fn path_of(&self, id: ProbeId) -> PathId {
        self.path(self.record_of(id))
    }

    /// The record's own probes, without those of its inlinees.
    #[inline]
    pub fn of_record(&self, record: RecordId) -> impl ExactSizeIterator<Item = ProbeId> + use<> {
        let start = if record.0 == 0 { ProbeId(0) } else { self.probe_ends[RecordId(record.0 - 1)] };
        let end = self.probe_ends[record];
        (start.0..end.0).map(ProbeId)
    }

    /// It is 0 for a function without a descriptor.
    pub fn checksum(&self, function: NameId) -> u64 {
        self.checksums.get(function).copied().unwrap_or(0)
    }

    /// The probes of `by_address` that lie in `range`.
    pub fn within(&self, range: CodeRange) -> impl Iterator<Item = (ProbeId, &Probe)> {
        let first = self.by_address.partition_point(|&id| self.get(id).address < range.start);
        self.by_address[first..]
            .iter()
            .map(|&id| (id, self.get(id)))
            .take_while(move |(_, probe)| probe.address < range.end)
    }

    /// The probe of the call instruction at `address`.
    pub fn call_at(&self, address: CodeAddress) -> Option<(ProbeId, &Probe)> {
        if address.is_external() {
            return None;
        }
        self.within(address..address.next()).find(|(_, probe)| probe.is_call())
    }
}
