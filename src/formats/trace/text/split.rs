//! Cuts text after whole samples, and follows its event lines.

use std::collections::VecDeque;
use std::io;

use bstr::ByteSlice;
use memchr::memmem;

use super::heading::Heading;
use super::{entries, events, lines};
use crate::base::error::Result;
use crate::base::limits;
use crate::base::text::{check_line_ends, decimal, line_too_long};
use crate::formats::trace::FileMatcher;
use crate::formats::trace::blocks::{Block, Pool};
use crate::formats::trace::processes::History;
use crate::formats::trace::pump::Splitter;
use crate::formats::trace::tracker::Tracker;
use crate::model::facts::recording::Place;

pub struct Chunk {
    pub block: Block,
    pub first_line: u64,
    /// By position in the block.
    pub history: History,
    /// Whether an event has had fields before it, so that every sample has a heading.
    pub has_headings: bool,
}

pub struct TextSplitter<'a, C> {
    pub tracker: Tracker<'a, C>,
    event_marker: memmem::Finder<'static>,
    /// The start of a sample whose end is in a later block.
    carry: Vec<u8>,
    next_line: u64,
    has_headings: bool,
    ready: VecDeque<Chunk>,
}

impl<'a, C: FileMatcher> TextSplitter<'a, C> {
    pub fn new(tracker: Tracker<'a, C>) -> Self {
        let event_marker = memmem::Finder::new(events::MARKER);
        Self { tracker, event_marker, carry: Vec::new(), next_line: 1, has_headings: false, ready: VecDeque::new() }
    }

    /// `plain_lines` is the block's number of lines, if it is known to have no events.
    fn emit(&mut self, block: Block, plain_lines: Option<u64>) {
        let (bytes, first_line) = (block.bytes(), self.next_line);
        let mut earlier = Vec::new();
        // The end of the last event line, which is where `next_line` has been counted to.
        let mut position = 0;
        while plain_lines.is_none()
            && let Some(marker) = self.event_marker.find(&bytes[position..]).map(|offset| position + offset)
        {
            let start = memchr::memrchr(b'\n', &bytes[..marker]).map_or(0, |newline| newline + 1);
            let end = memchr::memchr(b'\n', &bytes[marker..]).map_or(bytes.len(), |len| marker + len + 1);
            if start > position {
                earlier.push((start as u64, self.tracker.spaces.clone()));
                self.next_line += count_lines(&bytes[position..start]);
            }
            let is_comment = lines::is_comment(&bytes[start..end]);
            let event = if is_comment { Ok(None) } else { events::parse(&bytes[marker..end]) };
            self.has_headings |= matches!(event, Ok(Some(_))) && bytes[start..marker].ends_with(b" ");
            match event {
                Ok(event) => {
                    if let Some(change) = event.and_then(|event| self.tracker.change(event)) {
                        self.tracker.recording.has_overlapping_processes |= self.tracker.spaces.apply(&change);
                    }
                }
                Err(events::Malformed) => self.tracker.recording.totals.unrecognized.note(Place::Line(self.next_line)),
            }
            self.next_line += 1;
            position = end;
        }
        self.next_line += plain_lines.unwrap_or_else(|| count_lines(&bytes[position..]));
        self.ready.push_back(Chunk {
            block,
            first_line,
            has_headings: self.has_headings,
            history: History { earlier, last: self.tracker.spaces.clone() },
        });
    }
}

impl<C: FileMatcher> Splitter for TextSplitter<'_, C> {
    type Chunk = Chunk;
    /// The number of lines, if there is no event among them.
    type Scan = Option<u64>;

    fn scan(bytes: &[u8]) -> Option<u64> {
        memmem::find(bytes, events::MARKER.as_bytes()).is_none().then(|| count_lines(bytes))
    }

    fn push(&mut self, mut block: Block, plain_lines: Option<u64>) -> Result<()> {
        let carried = self.carry.len();
        block.prepend(&mut self.carry);
        let bytes = block.bytes();
        if self.next_line == 1 {
            check_line_ends(bytes)?;
        }
        let whole_lines = memchr::memrchr(b'\n', bytes).map_or(0, |newline| newline + 1);
        if bytes.len() - whole_lines > limits::TEXT_RECORD_BYTES {
            let line = Place::Line(self.next_line + count_lines(bytes));
            return Err(line_too_long().at(line).fix("pass perf.data, or the text that `perf script` prints"));
        }
        // Text that is not perf's has no such end, and is cut anywhere rather than held.
        let fallback = if whole_lines > limits::TEXT_RECORD_BYTES { whole_lines } else { 0 };
        let end = end_of_last_record(&bytes[..whole_lines]).unwrap_or(fallback);
        if end == 0 {
            block.carry_over(0, &mut self.carry);
            return Ok(());
        }
        let unscanned = &bytes[..bytes.len().min(carried + events::MARKER.len())];
        let plain_lines = plain_lines.filter(|_| self.event_marker.find(unscanned).is_none());
        let plain_lines = plain_lines.map(|lines| count_lines(&bytes[..carried]) + lines - count_lines(&bytes[end..]));
        block.carry_over(end, &mut self.carry);
        self.emit(block, plain_lines);
        Ok(())
    }

    fn finish(&mut self, cut: Option<io::Error>) -> Result<()> {
        if let Some(error) = cut {
            // The last line may look whole and not be.
            self.carry.clear();
            self.tracker.recording.note_cut(Place::Line(self.next_line), error);
        }
        let mut block = Pool::default().block(0);
        block.prepend(&mut self.carry);
        self.emit(block, None);
        Ok(())
    }

    fn pop(&mut self) -> Result<Option<Chunk>> {
        Ok(self.ready.pop_front())
    }
}

pub fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

/// Whether the line is the heading of a sample without a call stack. Those without branches have no other end.
fn starts_sample(line: &[u8]) -> bool {
    // A frame whose tab became spaces starts with an address too, but further in.
    let is_frame = lines::frame(line).is_some_and(|(_, note)| line.len() - note.len() > lines::ADDRESS_WIDTH + 1);
    !line.starts_with(b"\t") && !is_frame && !lines::is_comment(line) && Heading::parse(line).ip.is_some()
}

fn follows_count(earlier: &[u8]) -> bool {
    earlier.lines().next_back().is_some_and(|line| decimal(line).is_some())
}

/// The end of the last line after which the parser holds no state.
fn end_of_last_record(lines: &[u8]) -> Option<usize> {
    let mut end = lines.len();
    while end != 0 {
        let start = memchr::memrchr(b'\n', &lines[..end - 1]).map_or(0, |newline| newline + 1);
        let line = lines[start..end].trim_ascii_end();
        if line.is_empty() || line[0] != b'\t' && (entries::find(line).is_some() || events::is_event(line)) {
            return Some(end);
        }
        if starts_sample(line) && !follows_count(&lines[..start]) && start != 0 {
            return Some(start);
        }
        end = start;
    }
    None
}
