//! Takes the spans and the binary's code, and gives the count of any instruction.
//!
//! It keeps a bit for each byte of the spans. The binary's table of classes is ten times that, and can then be freed
//! before the tree grows.

use rayon::prelude::*;

use crate::base::address::{CodeAddress, CodeRange};
use crate::binary::code::Code;
use crate::model::symbols::spans::Span;

pub struct InstructionCounts<'a> {
    /// They are sorted by address.
    runs: Vec<Run<'a>>,
}

/// Spans that follow each other without a gap, as those of one function do.
struct Run<'a> {
    spans: &'a [Span],
    range: CodeRange,
    /// A bit for each address, which is set where an instruction starts.
    starts: Box<[u8]>,
}

impl<'a> InstructionCounts<'a> {
    /// `spans` is sorted.
    pub fn new(spans: &'a [Span], code: &Code) -> Self {
        let runs = spans.par_chunk_by(|a, b| a.range.end == b.range.start);
        Self { runs: runs.map(|spans| Run::new(spans, code)).collect() }
    }

    pub fn cursor(&self) -> Cursor<'_> {
        Cursor { runs: &self.runs, last: None }
    }
}

impl<'a> Run<'a> {
    fn new(spans: &'a [Span], code: &Code) -> Self {
        let range = spans[0].range.start..spans[spans.len() - 1].range.end;
        let mut starts = vec![0; (range.end.0 - range.start.0).div_ceil(8) as usize];
        for address in code.instructions(range.clone()) {
            let offset = (address.0 - range.start.0) as usize;
            starts[offset / 8] |= 1 << (offset % 8);
        }
        Self { spans, range, starts: starts.into() }
    }

    #[inline]
    fn starts_instruction(&self, address: CodeAddress) -> bool {
        let offset = (address.0 - self.range.start.0) as usize;
        self.starts[offset / 8] & (1 << (offset % 8)) != 0
    }
}

/// Remembers the last span, since neighbouring probes are mostly in one.
pub struct Cursor<'a> {
    runs: &'a [Run<'a>],
    last: Option<(&'a Run<'a>, &'a Span)>,
}

impl<'a> Cursor<'a> {
    /// Gives nothing unless an instruction of some span starts at `address`.
    #[inline]
    pub fn count_at(&mut self, address: CodeAddress) -> Option<u64> {
        let (run, span) = match self.last {
            Some((run, span)) if span.range.contains(&address) => (run, span),
            Some((run, _)) if run.range.contains(&address) => self.move_to(run, address),
            _ => {
                let index = self.runs.partition_point(|run| run.range.end <= address);
                let run = self.runs.get(index).filter(|run| run.range.contains(&address))?;
                self.move_to(run, address)
            }
        };
        if run.starts_instruction(address) { Some(span.count) } else { None }
    }

    #[inline]
    fn move_to(&mut self, run: &'a Run<'a>, address: CodeAddress) -> (&'a Run<'a>, &'a Span) {
        let span = &run.spans[run.spans.partition_point(|span| span.range.end <= address)];
        *self.last.insert((run, span))
    }
}
