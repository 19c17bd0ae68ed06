//! The rows of a unit's line table that cover the wanted addresses.

use gimli::{DebugLine, DebugLineOffset, IncompleteLineProgram, LittleEndian, Reader, Unit};

use crate::address::{CodeAddress, CodeRange, ElfAddress, intersection, overlaps};
use crate::binary::layout::Layout;
use crate::binary::paged::Paged;
use crate::error::Result;

/// A program of up to this many bytes is mapped whole, because gimli is much faster on a slice than on pages.
const MAPPED_PROGRAM: usize = 768 << 10;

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
pub fn rows(unit: &Unit<Paged>, wanted: &[CodeRange], layout: &Layout) -> Result<Vec<Row>> {
    let Some(program) = &unit.line_program else { return Ok(Vec::new()) };
    let (start, instructions) = (program.header().offset().0, program.header().raw_program_buf());
    match instructions.remaining().filter(|(_, span)| span.end - start <= MAPPED_PROGRAM) {
        Some((section, span)) => {
            let mut scanner = section.scanner_to(span.end);
            let mapped = DebugLine::new(scanner.ahead(start, span.end - start)?, LittleEndian);
            run(mapped.program(DebugLineOffset(0), unit.header.address_size(), None, None)?, wanted, layout)
        }
        None => run(program.clone(), wanted, layout),
    }
}

fn run<R: Reader>(program: IncompleteLineProgram<R>, wanted: &[CodeRange], layout: &Layout) -> Result<Vec<Row>> {
    let (mut kept, mut sequences) = (Vec::<Row>::new(), Vec::new());
    let (mut first_kept, mut open) = (0, None::<(ElfAddress, u32, u32)>);
    // The wanted range that the last row was in or before; most rows are answered by it alone.
    let mut near = CodeAddress(0)..CodeAddress(0);
    let mut rows = program.rows();
    while let Some((header, row)) = rows.next_row()? {
        let address = ElfAddress(row.address());
        if let Some((start, line, discriminator)) = open {
            let range = layout.clamp(start, address);
            if range.start >= near.end {
                let rest = range.start..CodeAddress::LIMIT;
                near = overlaps(wanted, rest).next().unwrap_or(CodeAddress::LIMIT..CodeAddress::LIMIT);
            }
            if !range.is_empty() && near.start < range.end {
                match kept[first_kept..].last_mut() {
                    Some(last)
                        if (last.range.end, last.line, last.discriminator) == (range.start, line, discriminator) =>
                    {
                        last.range.end = range.end;
                    }
                    _ => kept.push(Row { range, line, discriminator }),
                }
            }
        }
        if row.end_sequence() {
            sequences.push(Sequence { end: layout.clamp(address, address).end, rows: first_kept..kept.len() });
            (first_kept, open, near) = (kept.len(), None, CodeAddress(0)..CodeAddress(0));
        } else if row.file(header).is_some() {
            open = Some((address, row.line().map_or(0, |line| line.get() as u32), row.discriminator() as u32));
        } else {
            open = Some((address, 0, 0));
        }
    }
    kept.truncate(first_kept);
    settle(&mut kept, sequences);
    Ok(kept)
}

/// Sequences of merged or discarded code overlap others. An address belongs to the first one that ends above it.
fn settle(rows: &mut Vec<Row>, mut sequences: Vec<Sequence>) {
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
