//! Assembles the lines of a chunk into samples.

use super::heading::Heading;
use super::split::{Chunk, count_lines};
use super::{entries, events, vector};
use crate::address::RuntimeAddress;
use crate::error::{Error, Result};
use crate::limits;
use crate::support::add;
use crate::support::text::{BYTE_ORDER_MARK, decimal, leading_hex};
use crate::trace::census::Place;
use crate::trace::{Branch, FrameNotes, Sample, Sink, Source, Worker};

pub fn chunk(chunk: &Chunk, worker: &mut Worker<impl Sink>) -> Result<()> {
    let text = chunk.block.bytes();
    let mut parser = Parser {
        chunk,
        worker,
        counted: (0, chunk.first_line),
        pending: Pending::default(),
        frames: Vec::with_capacity(128),
        frame_notes: Vec::new(),
        branches: Vec::with_capacity(32),
    };
    let mut position = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
    while position < text.len() {
        if text[position] == b'\t' {
            let after_frames = vector::frames(text, position, &mut parser.frames);
            parser.pending.is_stack |= after_frames != position;
            position = after_frames;
        }
        if parser.pending.is_stack && parser.frames.len() > limits::STACK_FRAMES {
            let problem = format_args!("a call stack has more frames than the limit of {}", limits::STACK_FRAMES);
            return Err(Error::new(problem)
                .at(parser.place(position))
                .fix("print it with `perf script --max-stack 127`"));
        }
        let end = memchr::memchr(b'\n', &text[position..]).map_or(text.len(), |len| position + len);
        parser.line(text, position, end);
        position = end + 1;
    }
    // perf ends every call stack with branch entries or an empty line.
    if parser.pending.is_stack {
        parser.pending.damage.get_or_insert(text.len());
    }
    parser.end_without_branches(text.len());
    Ok(())
}

struct Parser<'a, 'w, S> {
    chunk: &'a Chunk,
    worker: &'a mut Worker<'w, S>,
    /// A position and its line number. Lines are counted only when a message needs one.
    counted: (usize, u64),
    pending: Pending<'a>,
    frames: Vec<RuntimeAddress>,
    frame_notes: Vec<&'a [u8]>,
    branches: Vec<Branch>,
}

/// What has been read of the current sample.
#[derive(Default)]
struct Pending<'a> {
    count: Option<u64>,
    /// With its position.
    heading: Option<(&'a [u8], usize)>,
    /// Whether a frame came after a tab. Without one, a lone address may be a sample that has no branches.
    is_stack: bool,
    /// The position of a line that made no sense.
    damage: Option<usize>,
}

impl<'a, S: Sink> Parser<'a, '_, S> {
    #[inline]
    fn line(&mut self, text: &'a [u8], start: usize, end: usize) {
        let line = &text[start..end];
        if line.starts_with(b" 0x") {
            return self.branch_line(text, start, start + 1, end);
        }
        let trimmed = line.trim_ascii_end();
        let has_trailing_space = line[trimmed.len()..].starts_with(b" ");
        match trimmed {
            [] => self.end_without_branches(start),
            [b'\t', frame @ ..] => {
                self.pending.is_stack = true;
                if !self.frame(frame) {
                    self.pending.damage.get_or_insert(start);
                }
            }
            _ => match entries::find(trimmed) {
                found if events::is_event(&trimmed[..found.unwrap_or(trimmed.len())]) => {
                    self.end_without_branches(start)
                }
                _ if trimmed[0] == b'#' => self.end_without_branches(start),
                Some(offset) => self.branch_line(text, start, start + offset, end),
                None => self.other_line(trimmed, has_trailing_space, start),
            },
        }
    }

    /// A repeat count, a frame whose tab became spaces, a source line, a heading, or junk.
    fn other_line(&mut self, line: &'a [u8], has_trailing_space: bool, start: usize) {
        let is_address = !has_trailing_space && line.trim_ascii_start().iter().all(u8::is_ascii_hexdigit);
        if let Some(count) = decimal(line).filter(|_| !has_trailing_space && self.frames.is_empty()) {
            self.end_without_branches(start);
            self.pending.count = Some(count);
        } else if is_address {
            self.pending.damage = self.pending.damage.or((!self.frame(line)).then_some(start));
        } else if !self.pending.is_stack {
            let count = self.pending.count.take();
            self.end_without_branches(start);
            self.pending = Pending { count, heading: Some((line, start)), ..Pending::default() };
        } else if !line.starts_with(b"  ") {
            self.pending.damage.get_or_insert(start);
        }
    }

    /// Takes an address, with perhaps a symbol and a file after it.
    fn frame(&mut self, text: &'a [u8]) -> bool {
        let Some((address, note @ ([] | [b' ', ..]))) = leading_hex(text.trim_ascii_start()) else { return false };
        // perf repeats a frame for each function that was inlined at its address.
        let was_inlined = self.frame_notes.len() == self.frames.len()
            && self.frame_notes.last().is_some_and(|note| note.ends_with(b"(inlined)"));
        if was_inlined && self.frames.pop_if(|last| last.0 == address).is_some() {
            self.frame_notes.pop();
        }
        if !note.is_empty() {
            self.frame_notes.resize(self.frames.len(), b"");
            self.frame_notes.push(note);
        }
        self.frames.push(RuntimeAddress(address));
        true
    }

    #[inline]
    fn branch_line(&mut self, text: &'a [u8], start: usize, entries_start: usize, end: usize) {
        let fields = text[start..entries_start].trim_ascii_end();
        if !fields.is_empty() && !self.pending.is_stack {
            let count = self.pending.count.take();
            self.end_without_branches(start);
            self.pending = Pending { count, heading: Some((fields, start)), ..Pending::default() };
        }
        if !entries::parse(text, entries_start, end, &mut self.branches) {
            self.pending.damage.get_or_insert(start);
        }
        self.end_sample(start);
    }

    /// Ends whatever is pending at a line that cannot be its branch entries.
    #[inline]
    fn end_without_branches(&mut self, position: usize) {
        if self.pending.is_stack {
            self.end_sample(position);
        } else if !self.frames.is_empty() || self.pending.heading.is_some() {
            self.end_loose_lines(position);
        }
        self.pending = Pending::default();
    }

    #[cold]
    fn end_loose_lines(&mut self, position: usize) {
        let addresses = std::mem::take(&mut self.frames);
        if let Some((text, start)) = self.pending.heading {
            if Heading::parse(text, self.chunk.history.at(start as u64)).is_recognized {
                self.end_sample(position);
            } else {
                let place = self.place(start);
                self.worker.census.unrecognized.note(place);
            }
        }
        for location in addresses {
            let sample = Sample { count: 1, location, branches: &[], frames: &[], frame_notes: FrameNotes::Exact };
            self.worker.sample(
                &sample,
                &Source { event: b"", pid: None, spaces: self.chunk.history.at(position as u64).of(None) },
            );
        }
    }

    #[inline]
    fn end_sample(&mut self, position: usize) {
        let pending = std::mem::take(&mut self.pending);
        if let Some(damage) = pending.damage {
            let place = self.place(damage);
            self.worker.census.damaged.note(place);
        } else {
            let spaces = self.chunk.history.at(position as u64);
            let heading = Heading::parse(pending.heading.map_or(b"", |(text, _)| text), spaces);
            // Frames may be file offsets, and a branch's target never is.
            let location =
                heading.ip.or(self.branches.first().map(|newest| newest.to)).or(self.frames.first().copied());
            let sample = Sample {
                count: pending.count.unwrap_or(1),
                location: location.unwrap_or_default(),
                branches: &self.branches,
                frames: &self.frames,
                frame_notes: FrameNotes::Printed(&self.frame_notes),
            };
            add(&mut self.worker.census.without_pid, heading.pid.is_none().into());
            self.worker
                .sample(&sample, &Source { event: heading.event, pid: heading.pid, spaces: spaces.of(heading.pid) });
        }
        self.frames.clear();
        self.frame_notes.clear();
        self.branches.clear();
    }

    fn place(&mut self, position: usize) -> Place {
        let (from, line) = self.counted;
        let position = position.max(from);
        self.counted = (position, line + count_lines(&self.chunk.block.bytes()[from..position]));
        Place::Line(self.counted.1)
    }
}
