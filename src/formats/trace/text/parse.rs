//! Assembles the lines of a chunk into samples.
//!
//! Every line is taken for something that perf prints, or is reported. One that is not understood damages the sample
//! that it is in; between samples, it is only counted.

use super::heading::Heading;
use super::lines::{self, ADDRESS_WIDTH};
use super::split::{Chunk, count_lines};
use super::stack::Stack;
use super::{entries, events};
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::base::text::{BYTE_ORDER_MARK, decimal};
use crate::formats::trace::{Branch, FrameNotes, Origin, Sample, Sink, TaskName, Worker};
use crate::model::facts::recording::Place;

/// The widths to which perf pads an id or a period.
const NUMBER_WIDTHS: [usize; 3] = [5, 7, 10];

/// The longest heading that can have no id, time, event or address.
const LONGEST_NAMELESS_HEADING: usize = 50;

pub fn chunk(chunk: &Chunk, worker: &mut Worker<impl Sink>) -> Result<()> {
    let text = chunk.block.bytes();
    let mut parser = Parser {
        chunk,
        text,
        worker,
        counted_to: 0,
        line_number: chunk.first_line,
        pending: Pending::default(),
        stack: Stack::default(),
        branches: Vec::with_capacity(32),
    };
    let mut position = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
    while position < text.len() {
        if text[position] == b'\t' {
            position = parser.bare_frames(position);
        }
        if parser.pending.is_stack && parser.stack.frames.len() > limits::STACK_FRAMES {
            let problem = format_args!("a call stack has more frames than the limit of {}", limits::STACK_FRAMES);
            return Err(Error::limit(problem)
                .at(parser.place(position))
                .fix("print it with `perf script --max-stack 127`"));
        }
        if position == text.len() {
            break;
        }
        let end = memchr::memchr(b'\n', &text[position..]).map_or(text.len(), |len| position + len);
        parser.line(position, end)?;
        position = end + 1;
    }
    // perf ends every call stack with branch entries or an empty line.
    if parser.pending.is_stack {
        parser.damage(text.len());
    }
    parser.end_without_branches(text.len());
    Ok(())
}

struct Parser<'a, 'w, S> {
    chunk: &'a Chunk,
    text: &'a [u8],
    worker: &'a mut Worker<'w, S>,
    /// The position that `line_number` is that of. Lines are counted only when a message needs one.
    counted_to: usize,
    line_number: u64,
    pending: Pending<'a>,
    stack: Stack<'a>,
    branches: Vec<Branch>,
}

/// A line without its trailing white space, or the start of one.
#[derive(Clone, Copy)]
struct Line<'a> {
    text: &'a [u8],
    position: usize,
}

/// What has been read of the current sample.
#[derive(Default)]
struct Pending<'a> {
    count: Option<Line<'a>>,
    heading: Option<Line<'a>>,
    /// Whether a frame came after a tab. Addresses after spaces are frames only if branch entries end them; otherwise
    /// each is a sample that has no branches.
    is_stack: bool,
    /// The position of a line that made no sense.
    damage: Option<usize>,
}

impl<'a, S: Sink> Parser<'a, '_, S> {
    #[inline]
    fn bare_frames(&mut self, position: usize) -> usize {
        let after = self.stack.push_bare_lines(self.text, position);
        self.pending.is_stack |= after != position;
        after
    }

    #[inline]
    fn line(&mut self, start: usize, end: usize) -> Result<()> {
        let whole = &self.text[start..end];
        let line = Line { text: whole.trim_ascii_end(), position: start };
        if whole.starts_with(b" 0x") {
            self.branch_entries(start + 1, end);
        } else if line.text.is_empty() || lines::is_comment(line.text) {
            self.end_without_branches(start);
        } else if line.text.starts_with(b"\t") {
            self.tabbed_line(line);
        } else {
            let entries_start = entries::find(line.text);
            let fields = &line.text[..entries_start.unwrap_or(line.text.len())];
            if events::is_event(fields) {
                self.end_without_branches(start);
            } else if let Some(offset) = entries_start {
                self.fields_before_entries(Line { text: fields, position: start })?;
                self.branch_entries(start + offset, end);
            } else {
                self.other_line(line, end);
            }
        }
        Ok(())
    }

    fn tabbed_line(&mut self, line: Line<'a>) {
        let text = &line.text[1..];
        let is_between_samples = !self.pending.is_stack && self.pending.heading.is_none();
        if is_between_samples && lines::is_disassembly(text) {
            return;
        }
        self.pending.is_stack = true;
        match lines::frame(text) {
            Some((address, note)) => self.stack.push(address, note),
            None => self.damage(line.position),
        }
    }

    /// A source line, a frame whose tab became spaces, a repeat count, a heading, or junk.
    fn other_line(&mut self, line: Line<'a>, end: usize) {
        let has_trailing_space = self.text[line.position + line.text.len()..end].starts_with(b" ");
        let is_before_frames = self.text.get(end + 1) == Some(&b'\t');
        let is_unindented_number = !has_trailing_space && line.text.iter().all(u8::is_ascii_hexdigit);
        if self.pending.is_stack {
            self.line_after_frames(line);
        } else if self.is_source_line(line) {
            self.stack.push_source_line(line.text);
        } else if is_unindented_number {
            self.unindented_number(line, is_before_frames);
        } else if let Some((address, note)) = lines::frame(line.text)
            && self.is_loose_address(line, note, is_before_frames)
        {
            self.stack.push(address, note);
        } else {
            self.start_sample(line);
        }
    }

    fn line_after_frames(&mut self, line: Line<'a>) {
        if lines::is_source_line(line.text) {
            self.stack.push_source_line(line.text);
        } else if let Some((address, note)) = lines::frame(line.text)
            && line.text.len() - note.len() > ADDRESS_WIDTH
        {
            self.stack.push(address, note);
        } else if line.text.starts_with(b" ")
            && (lines::has_registers(line.text) || lines::has_only_last_fields(line.text))
        {
            // The sample has no branches, so the fields around them have the line to themselves.
            self.end_sample(line.position);
        } else {
            self.damage(line.position);
        }
    }

    /// Whether the line is the source line under an address that was not printed as a frame.
    fn is_source_line(&self, line: Line) -> bool {
        let has_ip = |line: Line| Heading::parse(line.text).ip.is_some();
        let follows_address = || !self.stack.frames.is_empty() || self.pending.heading.is_some_and(has_ip);
        lines::is_source_line(line.text) && follows_address() && !has_ip(line) && !is_padded_number(line.text)
    }

    /// Whether a line that starts with spaces and a number starts with an address, and is not some other heading.
    fn is_loose_address(&self, line: Line, note: &[u8], is_before_frames: bool) -> bool {
        let width = line.text.len() - note.len();
        if width > ADDRESS_WIDTH {
            return true;
        }
        let is_first = self.stack.frames.is_empty();
        let has_trailing_space = self.text.get(line.position + line.text.len()) == Some(&b' ');
        let is_heading = has_trailing_space || is_first && (is_before_frames || is_padded_number(line.text));
        note.is_empty() && !is_heading
    }

    /// A repeat count, unless an editor took the trailing space from a heading, or the indentation from a frame.
    fn unindented_number(&mut self, line: Line<'a>, is_before_frames: bool) {
        let is_decimal = decimal(line.text).is_some();
        if is_before_frames && (self.chunk.has_headings || !is_decimal || self.next_frame_has_note(line)) {
            self.start_sample(line);
        } else if is_decimal && self.pending.count.is_none() && self.pending.damage.is_none() {
            self.end_without_branches(line.position);
            self.pending.count = Some(line);
        } else {
            self.damage(line.position);
        }
    }

    /// Repeat counts stand only before bare frames, so a symbol or a file shows that perf printed the number.
    fn next_frame_has_note(&self, line: Line) -> bool {
        let next_line = self.text[line.position..].split(|&byte| byte == b'\n').nth(1).unwrap_or_default();
        lines::frame(next_line.trim_ascii()).is_some_and(|(_, note)| !note.is_empty())
    }

    fn start_sample(&mut self, heading: Line<'a>) {
        // A count stands right before its sample.
        let is_counted = self.pending.heading.is_none() && self.stack.frames.is_empty();
        let count = self.pending.count.take_if(|_| is_counted && self.pending.damage.is_none());
        self.end_without_branches(heading.position);
        self.pending.count = count;
        self.pending.heading = Some(heading);
    }

    fn fields_before_entries(&mut self, fields: Line<'a>) -> Result<()> {
        let Pending { count, heading, is_stack, damage } = self.pending;
        let text = fields.text.trim_ascii_end();
        if fields.text.is_empty() && !is_stack && (count.is_some() || heading.is_some() || damage.is_some()) {
            let problem = "the lines have lost their indentation, so frames cannot be told from repeat counts";
            return Err(Error::new(problem)
                .at(self.place(fields.position))
                .fix("pass the perf.data, or the text as `perf script` printed it"));
        }
        if text.is_empty() || lines::has_registers(text) && (is_stack || !self.stack.frames.is_empty()) {
            return Ok(());
        }
        if is_stack {
            self.damage(fields.position);
        } else if !self.is_source_line(fields) {
            self.start_sample(Line { text, ..fields });
        } else if !self.stack.frames.is_empty() {
            // The last address was this sample's, and no frame.
            self.stack.frames.pop();
            let count = self.pending.count.take();
            self.end_without_branches(fields.position);
            self.pending.count = count;
        }
        Ok(())
    }

    #[inline]
    fn branch_entries(&mut self, start: usize, end: usize) {
        if !entries::parse(self.text, start, end, &mut self.branches) {
            self.damage(start);
        }
        self.end_sample(start);
    }

    fn damage(&mut self, position: usize) {
        self.pending.damage.get_or_insert(position);
    }

    /// Ends whatever is pending at a line that cannot be its branch entries.
    #[inline]
    fn end_without_branches(&mut self, position: usize) {
        let Pending { count, heading, is_stack, damage } = self.pending;
        if is_stack {
            self.end_sample(position);
        } else if !self.stack.frames.is_empty() || count.is_some() || heading.is_some() || damage.is_some() {
            self.end_loose_lines(position);
        }
    }

    #[cold]
    fn end_loose_lines(&mut self, position: usize) {
        let addresses = std::mem::take(&mut self.stack.frames);
        let damage = self.pending.damage.take();
        let first_line = self.pending.heading.or(self.pending.count);
        if self.pending.heading.is_some_and(|line| Heading::parse(line.text).is_recognized) {
            self.end_sample(position);
        } else if let Some(line) = first_line.filter(|_| self.pending.heading.is_some() || addresses.is_empty()) {
            self.note_unrecognized(line.position);
        }
        if let Some(damage) = damage {
            self.note_unrecognized(damage);
        }
        let mut count = self.pending.count.and_then(|line| decimal(line.text));
        let source = Origin { event: b"", task: TaskName::Absent, spaces: self.chunk.history.at(position as u64) };
        for location in addresses {
            let sample = Sample {
                count: count.take().unwrap_or(1),
                location,
                branches: &[],
                frames: &[],
                frame_notes: FrameNotes::Exact,
            };
            self.worker.sample(&sample, &source);
        }
        self.pending = Pending::default();
        self.stack.clear();
    }

    #[inline]
    fn end_sample(&mut self, position: usize) {
        let pending = std::mem::take(&mut self.pending);
        if let Some(damage) = pending.damage {
            let place = self.place(damage);
            self.worker.totals.damaged.note(place);
        } else {
            let heading = Heading::parse(pending.heading.map_or(b"", |line| line.text));
            // A task's name, its mode and the time of day can be any text, but not a long one.
            if let Some(line) = pending.heading
                && !heading.is_recognized
                && heading.event.is_empty()
                && line.text.len() > LONGEST_NAMELESS_HEADING
            {
                self.note_unrecognized(line.position);
            }
            // Frames may be file offsets, and a branch's target never is.
            let newest_target = self.branches.first().map(|newest| newest.to);
            let ip = heading.ip.filter(|_| self.stack.frames.is_empty());
            let sample = Sample {
                count: pending.count.and_then(|line| decimal(line.text)).unwrap_or(1),
                location: ip.or(newest_target).or(self.stack.frames.first().copied()).unwrap_or_default(),
                branches: &self.branches,
                frames: &self.stack.frames,
                frame_notes: FrameNotes::Printed(&self.stack.notes),
            };
            let spaces = self.chunk.history.at(position as u64);
            self.worker.sample(&sample, &Origin { event: heading.event, task: heading.task, spaces });
        }
        self.stack.clear();
        self.branches.clear();
    }

    fn note_unrecognized(&mut self, position: usize) {
        let place = self.place(position);
        self.worker.totals.unrecognized.note(place);
    }

    fn place(&mut self, position: usize) -> Place {
        let position = position.max(self.counted_to);
        self.line_number += count_lines(&self.text[self.counted_to..position]);
        self.counted_to = position;
        Place::Line(self.line_number)
    }
}

/// An id or a period that has a heading to itself.
fn is_padded_number(line: &[u8]) -> bool {
    NUMBER_WIDTHS.contains(&line.len()) && decimal(line.trim_ascii_start()).is_some()
}
