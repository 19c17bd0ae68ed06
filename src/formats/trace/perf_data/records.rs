//! The framing of records, and the ones that are not samples.

use super::fields::Fields;
use crate::base::address::{FileOffset, RuntimeAddress};
use crate::base::build_id::BuildId;
use crate::formats::trace::event::{Event, Mapping, Task, TaskEvent};

pub const PERF_RECORD_MMAP: u32 = 1;
pub const PERF_RECORD_LOST: u32 = 2;
pub const PERF_RECORD_COMM: u32 = 3;
pub const PERF_RECORD_EXIT: u32 = 4;
pub const PERF_RECORD_FORK: u32 = 7;
pub const PERF_RECORD_SAMPLE: u32 = 9;
pub const PERF_RECORD_MMAP2: u32 = 10;
pub const PERF_RECORD_HEADER_ATTR: u32 = 64;
pub const PERF_RECORD_HEADER_TRACING_DATA: u32 = 66;
pub const PERF_RECORD_HEADER_BUILD_ID: u32 = 67;
pub const PERF_RECORD_FINISHED_ROUND: u32 = 68;
pub const PERF_RECORD_AUXTRACE: u32 = 71;
pub const PERF_RECORD_EVENT_UPDATE: u32 = 78;
pub const PERF_RECORD_HEADER_FEATURE: u32 = 80;
pub const PERF_RECORD_COMPRESSED: u32 = 81;
pub const PERF_RECORD_COMPRESSED2: u32 = 83;

/// On a mapping: not executable. On a name: an exec. On a fork: made up for a process that was already running.
const MISC_DATA_OR_EXEC: u16 = 1 << 13;
const MISC_MMAP_BUILD_ID: u16 = 1 << 14;
const MISC_BUILD_ID_SIZE: u16 = 1 << 15;
const PROT_EXEC: u32 = 4;

pub const HEADER_LEN: usize = 8;

pub struct Record<'a> {
    pub kind: u32,
    misc: u16,
    pub body: &'a [u8],
}

impl<'a> Record<'a> {
    /// The record that `bytes` start with, if it is all there.
    #[inline]
    pub fn at(bytes: &'a [u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let (kind, misc, len) = (fields.u32()?, fields.u16()?, fields.u16()?);
        Some(Self { kind, misc, body: bytes.get(HEADER_LEN..len.into())? })
    }

    /// Whether the header at the start of `bytes` cannot be one. No later record can be found then.
    pub fn is_impossible(bytes: &[u8]) -> bool {
        Fields::at(bytes, 6).u16().is_some_and(|len| usize::from(len) < HEADER_LEN)
    }

    #[inline]
    pub fn len(&self) -> usize {
        HEADER_LEN + self.body.len()
    }
}

/// A mapping, name, fork or exit record.
pub fn event<'a>(record: &Record<'a>) -> Option<Event<'a>> {
    let mut fields = Fields(record.body);
    let is_flagged = record.misc & MISC_DATA_OR_EXEC != 0;
    if matches!(record.kind, PERF_RECORD_FORK | PERF_RECORD_EXIT) {
        let (pid, parent_pid, tid) = (fields.u32()?, fields.u32()?, fields.u32()?);
        let child = Task { pid, tid };
        return Some(Event::Task(if record.kind == PERF_RECORD_EXIT {
            TaskEvent::Exit(child)
        } else if is_flagged {
            TaskEvent::Seen(child)
        } else {
            TaskEvent::Fork { child, parent_pid }
        }));
    }
    let task = Task { pid: fields.u32()?, tid: fields.u32()? };
    if record.kind == PERF_RECORD_COMM {
        return Some(Event::Task(if is_flagged { TaskEvent::Exec(task) } else { TaskEvent::Seen(task) }));
    }
    let (start, size, offset) = (RuntimeAddress(fields.u64()?), fields.u64()?, FileOffset(fields.u64()?));
    let (mut is_executable, mut build_id) = (!is_flagged, None);
    if record.kind == PERF_RECORD_MMAP2 {
        let identity = fields.bytes(24)?;
        if record.misc & MISC_MMAP_BUILD_ID != 0 {
            build_id = identity[4..].get(..identity[0].into()).and_then(BuildId::new);
        }
        // Mappings that old versions of perf made up have no protection at all.
        let (protection, _flags) = (fields.u32()?, fields.u32()?);
        is_executable &= protection & PROT_EXEC != 0 || protection == 0;
    }
    Some(Event::Map(Mapping { task, start, size, offset, is_executable, path: fields.string(), build_id }))
}

/// A path and its build ID.
pub fn build_id<'a>(record: &Record<'a>) -> Option<(&'a [u8], BuildId)> {
    let mut fields = Fields::at(record.body, 4);
    let padded = fields.bytes(24)?;
    let len = if record.misc & MISC_BUILD_ID_SIZE != 0 { padded[20].min(20) } else { 20 };
    Some((fields.string(), BuildId::new(&padded[..len.into()])?))
}
