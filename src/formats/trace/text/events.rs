//! The lines of `--show-mmap-events` and `--show-task-events`.

use bstr::ByteSlice;

use crate::base::address::{FileOffset, RuntimeAddress};
use crate::base::build_id::BuildId;
use crate::base::text::{decimal, hex};
use crate::formats::trace::event::{Event, KERNEL_PID, Mapping, Task, TaskEvent};

pub const MARKER: &str = "PERF_RECORD_";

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
        tasks(rest).map(|(child, parent)| Event::Task(TaskEvent::Fork { child, parent_pid: parent.pid }))
    } else if let Some(rest) = line.strip_prefix(b"EXIT(") {
        tasks(rest).map(|(task, _)| Event::Task(TaskEvent::Exit(task)))
    } else if let Some(rest) = line.strip_prefix(b"COMM") {
        let task = rest.rsplit_once_str(":").and_then(|(_, ids)| task(ids, "/"));
        task.map(if rest.starts_with(b" exec:") { TaskEvent::Exec } else { TaskEvent::Seen }).map(Event::Task)
    } else {
        return Ok(None);
    };
    event.map(Some).ok_or(Malformed)
}

/// `PID/TID`, or the same with another separator.
pub fn task(ids: &[u8], separator: &str) -> Option<Task> {
    let id = |digits: &[u8]| if digits == b"-1" { Some(KERNEL_PID) } else { decimal(digits)?.try_into().ok() };
    let (pid, tid) = ids.split_once_str(separator)?;
    Some(Task { pid: id(pid)?, tid: id(tid)? })
}

/// `PID/TID: [0xSTART(0xSIZE) @ OFFSET IDENTITY]: PROTECTION PATH`
fn mapping(text: &[u8]) -> Option<Mapping<'_>> {
    let (ids, rest) = text.split_once_str(": [")?;
    let (start, rest) = rest.split_once_str("(")?;
    let (size, rest) = rest.split_once_str(") @ ")?;
    let (place, rest) = rest.split_once_str("]: ")?;
    let (offset, identity) = place.split_once_str(" ").unwrap_or((place, b""));
    let (protection, path) = rest.split_once_str(" ").unwrap_or((rest, b""));
    let build_id = identity.strip_prefix(b"<").and_then(|id| BuildId::from_hex(id.strip_suffix(b">")?));
    Some(Mapping {
        task: task(ids, "/")?,
        start: RuntimeAddress(hex(start)?),
        size: hex(size)?,
        offset: FileOffset(hex(offset)?),
        is_executable: protection.contains(&b'x'),
        path,
        build_id,
    })
}

/// `PID:TID):(PARENT_PID:PARENT_TID)`
fn tasks(text: &[u8]) -> Option<(Task, Task)> {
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
