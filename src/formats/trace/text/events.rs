//! Parses the lines that perf prints with `--show-mmap-events` and `--show-task-events`.
//!
//! It takes a line, and gives the same [`Event`] as the reader of perf.data does for the record behind it.

use bstr::ByteSlice;

use crate::base::address::{FileOffset, RuntimeAddress};
use crate::base::build_id::BuildId;
use crate::base::text::{decimal, hex};
use crate::formats::trace::event::{Event, KERNEL_PID, Mapping, Task, TaskEvent};

/// Every event's line has this, after whatever fields perf was asked to print.
pub const MARKER: &str = "PERF_RECORD_";

/// The line is of a kind that matters, and cannot be read.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

pub fn is_event(line: &[u8]) -> bool {
    line.contains_str(MARKER)
}

/// Parses a line from its marker on. Most kinds of event do not matter, and give nothing.
pub fn parse(line: &[u8]) -> Result<Option<Event<'_>>, Malformed> {
    let line = line[MARKER.len()..].trim_ascii_end();
    let event = if let Some(rest) = line.strip_prefix(b"MMAP2 ").or_else(|| line.strip_prefix(b"MMAP ")) {
        mapping(rest).map(Event::Map)
    } else if let Some(rest) = line.strip_prefix(b"FORK(") {
        fork(rest).map(Event::Task)
    } else if let Some(rest) = line.strip_prefix(b"EXIT(") {
        exit(rest).map(Event::Task)
    } else if let Some(rest) = line.strip_prefix(b"COMM") {
        comm(rest).map(Event::Task)
    } else {
        return Ok(None);
    };
    match event {
        Some(event) => Ok(Some(event)),
        None => Err(Malformed),
    }
}

/// `PID/TID`, or the same with another separator.
pub fn task(ids: &[u8], separator: &str) -> Option<Task> {
    let (pid, tid) = ids.split_once_str(separator)?;
    Some(Task { pid: task_id(pid)?, tid: task_id(tid)? })
}

fn task_id(digits: &[u8]) -> Option<u32> {
    if digits == b"-1" {
        return Some(KERNEL_PID);
    }
    u32::try_from(decimal(digits)?).ok()
}

fn fork(text: &[u8]) -> Option<TaskEvent> {
    let (child, parent) = task_and_parent(text)?;
    Some(TaskEvent::Fork { child, parent_pid: parent.pid })
}

fn exit(text: &[u8]) -> Option<TaskEvent> {
    let (task, _parent) = task_and_parent(text)?;
    Some(TaskEvent::Exit(task))
}

/// `: NAME:PID/TID`, or ` exec: NAME:PID/TID`. The name may hold colons.
fn comm(text: &[u8]) -> Option<TaskEvent> {
    let (_, ids) = text.rsplit_once_str(":")?;
    let task = task(ids, "/")?;
    if text.starts_with(b" exec:") { Some(TaskEvent::Exec(task)) } else { Some(TaskEvent::Seen(task)) }
}

/// `PID/TID: [0xSTART(0xSIZE) @ OFFSET IDENTITY]: PROTECTION PATH`
fn mapping(text: &[u8]) -> Option<Mapping<'_>> {
    let (ids, rest) = text.split_once_str(": [")?;
    let (start, rest) = rest.split_once_str("(")?;
    let (size, rest) = rest.split_once_str(") @ ")?;
    let (offset_and_identity, rest) = rest.split_once_str("]: ")?;
    let (offset, identity) = split_first_word(offset_and_identity);
    let (protection, path) = split_first_word(rest);
    let task = task(ids, "/")?;
    // perf makes up the kernel's mappings, and states no protection for those that it gives a build ID.
    let is_made_up = task.pid == KERNEL_PID && protection.starts_with(b"---");
    Some(Mapping {
        task,
        start: RuntimeAddress(hex(start)?),
        size: hex(size)?,
        offset: FileOffset(hex(offset)?),
        is_executable: protection.contains(&b'x') || is_made_up,
        path,
        build_id: build_id(identity),
    })
}

/// A file's identity is `<BUILD_ID>`, or else its device and inode, which are of no use.
fn build_id(identity: &[u8]) -> Option<BuildId> {
    let digits = identity.strip_prefix(b"<")?.strip_suffix(b">")?;
    BuildId::from_hex(digits)
}

fn split_first_word(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_once_str(" ").unwrap_or((text, b""))
}

/// `PID:TID):(PARENT_PID:PARENT_TID)`
fn task_and_parent(text: &[u8]) -> Option<(Task, Task)> {
    let (child, parent) = text.strip_suffix(b")")?.split_once_str("):(")?;
    Some((task(child, ":")?, task(parent, ":")?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_may_hold_the_separators() {
        let line = b"PERF_RECORD_MMAP2 7/8: [0x1000(0x2000) @ 0 <0a0b>]: r-xp /My App (x86)/a]: b\r\n";
        let expected = Mapping {
            task: Task { pid: 7, tid: 8 },
            start: RuntimeAddress(0x1000),
            size: 0x2000,
            offset: FileOffset(0),
            is_executable: true,
            path: b"/My App (x86)/a]: b",
            build_id: BuildId::new(&[10, 11]),
        };
        assert_eq!(parse(line), Ok(Some(Event::Map(expected))));
        assert_eq!(parse(b"PERF_RECORD_MMAP2 7/8: [0x1000(0x20"), Err(Malformed));
    }
}
