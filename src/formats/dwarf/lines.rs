//! Takes a unit and the wanted addresses, and gives the rows of its line table that cover them.
//!
//! The whole line program has to be executed, but nearly all of its rows are for code without samples. They are dropped
//! as they come, so that the table is never held whole.

use std::ops::Range;

use gimli::{LineProgramHeader, Unit};

use super::error::UnitResult;
use super::line_program::{Registers, for_each_row};
use crate::base::address::{CodeAddress, CodeRange, ElfAddress, intersection, overlaps};
use crate::io::paged::Paged;
use crate::model::layout::Layout;

/// Consecutive addresses that have one line and one discriminator.
#[derive(Clone)]
pub struct Row {
    pub range: CodeRange,
    pub line: u32,
    pub discriminator: u32,
}

/// A line table is made of sequences, within each of which the addresses rise.
struct Sequence {
    end: CodeAddress,
    /// Which of the kept rows are its own.
    rows: Range<usize>,
}

/// The rows that overlap `wanted`, disjoint and in address order.
pub fn rows(unit: &Unit<Paged>, wanted: &[CodeRange], layout: &Layout) -> UnitResult<Vec<Row>> {
    let Some(program) = &unit.line_program else { return Ok(Vec::new()) };
    let header = program.header();
    let mut filter = RowFilter { header, wanted, layout, rows: Vec::new(), sequence_start: 0, next_wanted: UNKNOWN };
    let mut sequences = Vec::new();
    // A row ends where the next one starts, so each is held back until then.
    let mut previous = None;
    let mut unwanted_until = ElfAddress(0);
    for_each_row(header, |&row, ends_sequence| {
        if let Some(ended) = previous
            && row.address > unwanted_until
        {
            unwanted_until = filter.keep_if_wanted(ended, row.address);
        }
        previous = Some(row);
        if ends_sequence {
            sequences.push(filter.end_sequence(row.address));
            previous = None;
            unwanted_until = ElfAddress(0);
        }
    })?;
    let mut rows = filter.rows;
    // The rows of a sequence that never ends do not count.
    rows.truncate(filter.sequence_start);
    make_disjoint(&mut rows, sequences);
    Ok(rows)
}

/// Every row lies past this range, so the first one starts a search.
const UNKNOWN: CodeRange = CodeAddress(0)..CodeAddress(0);
/// No row reaches this range.
const NONE_LEFT: CodeRange = CodeAddress::LIMIT..CodeAddress::LIMIT;

/// Keeps the rows that overlap `wanted`.
struct RowFilter<'a> {
    header: &'a LineProgramHeader<Paged>,
    wanted: &'a [CodeRange],
    layout: &'a Layout,
    rows: Vec<Row>,
    /// Where the current sequence starts in `rows`.
    sequence_start: usize,
    /// The wanted range that the last row was in or before.
    next_wanted: CodeRange,
}

impl RowFilter<'_> {
    /// Takes a row that ends at `end`. Returns the address up to which the sequence's later rows are not wanted.
    #[inline(never)]
    fn keep_if_wanted(&mut self, row: Registers, end: ElfAddress) -> ElfAddress {
        let range = self.layout.clamp(row.address, end);
        if range.start >= self.next_wanted.end {
            self.next_wanted = overlaps(self.wanted, range.start..CodeAddress::LIMIT).next().unwrap_or(NONE_LEFT);
        }
        if !range.is_empty() && self.next_wanted.start < range.end {
            if self.has_file(&row) {
                self.push(Row { range, line: row.line, discriminator: row.discriminator });
            } else {
                self.push(Row { range, line: 0, discriminator: 0 });
            }
        }
        ElfAddress(self.layout.base.0.saturating_add(self.next_wanted.start.0.into()))
    }

    /// Whether the row's file is one that the header lists or that the program has defined.
    #[inline]
    fn has_file(&self, row: &Registers) -> bool {
        let last_file = self.header.file_names().len() as u64 + u64::from(row.defined_files);
        let is_defined = self.header.version() < 5 && (1..=last_file).contains(&row.file);
        is_defined || self.header.file(row.file).is_some()
    }

    /// Rows often differ only in their columns. Those become one.
    #[inline]
    fn push(&mut self, row: Row) {
        if let Some(last) = self.rows[self.sequence_start..].last_mut()
            && last.range.end == row.range.start
            && last.line == row.line
            && last.discriminator == row.discriminator
        {
            last.range.end = row.range.end;
        } else {
            self.rows.push(row);
        }
    }

    fn end_sequence(&mut self, end: ElfAddress) -> Sequence {
        let rows = self.sequence_start..self.rows.len();
        self.sequence_start = self.rows.len();
        self.next_wanted = UNKNOWN;
        Sequence { end: self.layout.nearest_code_address(end), rows }
    }
}

/// Sequences of merged or discarded code overlap others. An address belongs to the first one that ends above it.
fn make_disjoint(rows: &mut Vec<Row>, mut sequences: Vec<Sequence>) {
    sequences.sort_by_key(|sequence| sequence.end);
    let mut previous_end = CodeAddress(0);
    for sequence in sequences {
        let own_addresses = previous_end..sequence.end;
        for row in &mut rows[sequence.rows] {
            row.range = intersection(&row.range, &own_addresses);
        }
        previous_end = sequence.end;
    }
    rows.retain(|row| !row.range.is_empty());
    rows.sort_unstable_by_key(|row| row.range.start);
}
