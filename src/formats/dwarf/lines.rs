//! The rows of a unit's line table that cover the wanted addresses.

use gimli::{LineProgramHeader, Unit};

use super::error::UnitResult;
use super::line_program::{Registers, for_each_row};
use crate::base::address::{CodeAddress, CodeRange, ElfAddress, intersection, overlaps};
use crate::io::paged::Paged;
use crate::model::layout::Layout;

#[derive(Clone)]
pub struct Row {
    pub range: CodeRange,
    pub line: u32,
    pub discriminator: u32,
}

/// A run of rows at ascending addresses, and which of the kept rows are its own.
struct Sequence {
    end: CodeAddress,
    rows: std::ops::Range<usize>,
}

/// Disjoint rows in address order.
pub fn rows(unit: &Unit<Paged>, wanted: &[CodeRange], layout: &Layout) -> UnitResult<Vec<Row>> {
    let Some(program) = &unit.line_program else { return Ok(Vec::new()) };
    let header = program.header();
    let mut keeper = Keeper { header, wanted, layout, rows: Vec::new(), first_row: 0, near: NOT_YET_KNOWN };
    let (mut sequences, mut previous, mut unwanted_until) = (Vec::new(), None, ElfAddress(0));
    for_each_row(header, |&row, is_end| {
        if let Some(previous) = previous.replace(row).filter(|_| row.address > unwanted_until) {
            unwanted_until = keeper.offer(previous, row.address);
        }
        if is_end {
            sequences.push(keeper.end_sequence(row.address));
            (previous, unwanted_until) = (None, ElfAddress(0));
        }
    })?;
    let mut rows = keeper.rows;
    rows.truncate(keeper.first_row);
    normalize(&mut rows, sequences);
    Ok(rows)
}

const NOT_YET_KNOWN: CodeRange = CodeAddress(0)..CodeAddress(0);

/// Keeps the rows that overlap `wanted`.
struct Keeper<'a> {
    header: &'a LineProgramHeader<Paged>,
    wanted: &'a [CodeRange],
    layout: &'a Layout,
    rows: Vec<Row>,
    /// Where the current sequence starts in `rows`.
    first_row: usize,
    /// The wanted range that the last row was in or before.
    near: CodeRange,
}

impl Keeper<'_> {
    /// Returns the address up to which the sequence's next rows need not be offered.
    #[inline(never)]
    fn offer(&mut self, row: Registers, end: ElfAddress) -> ElfAddress {
        let range = self.layout.clamp(row.address, end);
        if range.start >= self.near.end {
            let next = overlaps(self.wanted, range.start..CodeAddress::LIMIT).next();
            self.near = next.unwrap_or(CodeAddress::LIMIT..CodeAddress::LIMIT);
        }
        if !range.is_empty() && self.near.start < range.end {
            let last_file = self.header.file_names().len() as u64 + u64::from(row.defined_files);
            let is_defined = self.header.version() < 5 && (1..=last_file).contains(&row.file);
            let has_file = is_defined || self.header.file(row.file).is_some();
            let (line, discriminator) = if has_file { (row.line, row.discriminator) } else { (0, 0) };
            match self.rows[self.first_row..].last_mut() {
                Some(last) if (last.range.end, last.line, last.discriminator) == (range.start, line, discriminator) => {
                    last.range.end = range.end;
                }
                _ => self.rows.push(Row { range, line, discriminator }),
            }
        }
        ElfAddress(self.layout.base.0.saturating_add(self.near.start.0.into()))
    }

    fn end_sequence(&mut self, end: ElfAddress) -> Sequence {
        let rows = std::mem::replace(&mut self.first_row, self.rows.len())..self.rows.len();
        self.near = NOT_YET_KNOWN;
        Sequence { end: self.layout.clamp(end, end).end, rows }
    }
}

/// Sequences of merged or discarded code overlap others. An address belongs to the first one that ends above it.
fn normalize(rows: &mut Vec<Row>, mut sequences: Vec<Sequence>) {
    sequences.sort_by_key(|sequence| sequence.end);
    let mut floor = CodeAddress(0);
    for sequence in sequences {
        for row in &mut rows[sequence.rows] {
            row.range = intersection(&row.range, &(floor..sequence.end));
        }
        floor = sequence.end;
    }
    rows.retain(|row| !row.range.is_empty());
    rows.sort_unstable_by_key(|row| row.range.start);
}
