//! Finds where a record ends, and parses those that describe tasks, mappings and build IDs.
//!
//! It takes bytes, and gives the same [`Event`]s as the text reader, so that address spaces are followed in one place.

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

// Bits of a record's `misc` field. What a bit means depends on the kind of record.
/// The mapping is not executable.
const PERF_RECORD_MISC_MMAP_DATA: u16 = 1 << 13;
/// The task has a new name because it runs another program.
const PERF_RECORD_MISC_COMM_EXEC: u16 = 1 << 13;
/// perf made up the fork, for a process that was already running.
const PERF_RECORD_MISC_FORK_EXEC: u16 = 1 << 13;
/// The mapping has a build ID in place of its device and inode.
const PERF_RECORD_MISC_MMAP_BUILD_ID: u16 = 1 << 14;
/// The build ID is followed by its length.
const PERF_RECORD_MISC_BUILD_ID_SIZE: u16 = 1 << 15;

const PROT_EXEC: u32 = 4;

/// The longest build ID that a record has room for.
const MAX_BUILD_ID_LEN: usize = 20;
/// The size of a field that holds a build ID, its length and padding.
const BUILD_ID_FIELD_LEN: u64 = 24;

/// A `perf_event_header` has four bytes of type, two of `misc`, and two of size. The size includes the header.
const HEADER_LEN: usize = 8;
const SIZE_OFFSET: usize = 6;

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
        let kind = fields.u32()?;
        let misc = fields.u16()?;
        let size = fields.u16()?;
        let body = bytes.get(HEADER_LEN..size.into())?;
        Some(Self { kind, misc, body })
    }

    /// Whether the header at the start of `bytes` cannot be one. No later record can be found then.
    pub fn is_impossible(bytes: &[u8]) -> bool {
        Fields::at(bytes, SIZE_OFFSET).u16().is_some_and(|size| usize::from(size) < HEADER_LEN)
    }

    #[inline]
    pub fn len(&self) -> usize {
        HEADER_LEN + self.body.len()
    }

    fn has(&self, misc_bit: u16) -> bool {
        self.misc & misc_bit != 0
    }
}

/// Parses an `MMAP`, `MMAP2`, `COMM`, `FORK` or `EXIT` record. Gives nothing if it is too short.
pub fn event<'a>(record: &Record<'a>) -> Option<Event<'a>> {
    match record.kind {
        PERF_RECORD_FORK | PERF_RECORD_EXIT => fork_or_exit(record).map(Event::Task),
        PERF_RECORD_COMM => comm(record).map(Event::Task),
        _ => mapping(record).map(Event::Map),
    }
}

fn fork_or_exit(record: &Record) -> Option<TaskEvent> {
    let mut fields = Fields(record.body);
    let pid = fields.u32()?;
    let parent_pid = fields.u32()?;
    let tid = fields.u32()?;
    let task = Task { pid, tid };
    if record.kind == PERF_RECORD_EXIT {
        Some(TaskEvent::Exit(task))
    } else if record.has(PERF_RECORD_MISC_FORK_EXEC) {
        Some(TaskEvent::Seen(task))
    } else {
        Some(TaskEvent::Fork { child: task, parent_pid })
    }
}

fn comm(record: &Record) -> Option<TaskEvent> {
    let task = read_task(&mut Fields(record.body))?;
    if record.has(PERF_RECORD_MISC_COMM_EXEC) { Some(TaskEvent::Exec(task)) } else { Some(TaskEvent::Seen(task)) }
}

fn mapping<'a>(record: &Record<'a>) -> Option<Mapping<'a>> {
    let mut fields = Fields(record.body);
    let task = read_task(&mut fields)?;
    let start = RuntimeAddress(fields.u64()?);
    let size = fields.u64()?;
    let offset = FileOffset(fields.u64()?);
    let mut is_executable = !record.has(PERF_RECORD_MISC_MMAP_DATA);
    let mut build_id = None;
    if record.kind == PERF_RECORD_MMAP2 {
        let identity = fields.bytes(BUILD_ID_FIELD_LEN)?;
        if record.has(PERF_RECORD_MISC_MMAP_BUILD_ID) {
            // The length is in the first byte, and three reserved ones follow.
            let len = usize::from(identity[0]);
            build_id = identity[4..].get(..len).and_then(BuildId::new);
        }
        let protection = fields.u32()?;
        let _flags = fields.u32()?;
        // Mappings that old versions of perf made up have no protection at all.
        if protection != 0 && protection & PROT_EXEC == 0 {
            is_executable = false;
        }
    }
    Some(Mapping { task, start, size, offset, is_executable, path: fields.string(), build_id })
}

fn read_task(fields: &mut Fields) -> Option<Task> {
    let pid = fields.u32()?;
    let tid = fields.u32()?;
    Some(Task { pid, tid })
}

/// Parses an entry of the table of build IDs into a path and its ID.
pub fn build_id<'a>(record: &Record<'a>) -> Option<(&'a [u8], BuildId)> {
    let mut fields = Fields(record.body);
    let _pid = fields.u32()?;
    let padded = fields.bytes(BUILD_ID_FIELD_LEN)?;
    let mut len = MAX_BUILD_ID_LEN;
    if record.has(PERF_RECORD_MISC_BUILD_ID_SIZE) {
        let stated_len = usize::from(padded[MAX_BUILD_ID_LEN]);
        len = len.min(stated_len);
    }
    let id = BuildId::new(&padded[..len])?;
    Some((fields.string(), id))
}

/// How many records a `PERF_RECORD_LOST` says that the kernel dropped.
pub fn lost_count(record: &Record) -> Option<u64> {
    let mut fields = Fields(record.body);
    let _event_id = fields.u64()?;
    fields.u64()
}

/// The piece of zstd stream in a compressed record. The second kind states its length, because it is padded.
pub fn compressed_payload<'a>(record: &Record<'a>) -> Option<&'a [u8]> {
    if record.kind == PERF_RECORD_COMPRESSED {
        return Some(record.body);
    }
    let mut fields = Fields(record.body);
    let len = fields.u64()?;
    fields.bytes(len)
}

/// How many bytes of trace data follow the record without being counted in its size.
pub fn trailing_len(record: &Record) -> u64 {
    let mut fields = Fields(record.body);
    match record.kind {
        PERF_RECORD_HEADER_TRACING_DATA => fields.u32().unwrap_or(0).into(),
        PERF_RECORD_AUXTRACE => fields.u64().unwrap_or(0),
        _ => 0,
    }
}
