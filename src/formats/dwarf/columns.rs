//! Takes the wanted addresses, and gives the source column of each.
//!
//! A profile has no columns. But a line that only moved keeps its columns, so they help to find it in another build.

use std::collections::BTreeMap;

use super::line_program::{Registers, for_each_row};
use super::unit::UnitReader;
use super::{DebugInfo, UnitId};
use crate::base::address::{CodeRange, coalesce, overlaps};
use crate::base::error::Result;

/// Consecutive addresses that have one column.
pub struct ColumnRange {
    pub range: CodeRange,
    pub column: u32,
}

/// The code of some whole units.
#[derive(Default)]
pub struct UnitBatch {
    units: Vec<UnitId>,
    /// These are sorted and disjoint.
    pub code: Vec<CodeRange>,
}

impl DebugInfo {
    /// Divides all code that has debug info into batches of about `bytes`, so that each unit is read for only one.
    pub fn batches(&self, bytes: u32) -> Vec<UnitBatch> {
        let mut by_unit = BTreeMap::<UnitId, Vec<CodeRange>>::new();
        for covered in &self.coverage.ranges {
            by_unit.entry(covered.unit).or_default().push(covered.range.clone());
        }
        let mut batches = Vec::new();
        let mut batch = UnitBatch::default();
        let mut batch_bytes = 0;
        for (unit, ranges) in by_unit {
            if batch_bytes >= bytes {
                batches.push(std::mem::take(&mut batch));
                batch_bytes = 0;
            }
            batch_bytes += ranges.iter().map(|range| range.end.0 - range.start.0).sum::<u32>();
            batch.units.push(unit);
            batch.code.extend(ranges);
        }
        batches.push(batch);
        for batch in &mut batches {
            coalesce(&mut batch.code);
        }
        batches
    }

    /// The columns of a batch's code, sorted by address. Where the linker folded functions, the ranges overlap.
    pub fn columns(&self, batch: &UnitBatch) -> Result<Vec<ColumnRange>> {
        let reader = UnitReader::new(&self.files);
        let mut columns = Vec::new();
        for &unit in &batch.units {
            reader.visit(self.unit_offsets[unit], |unit| {
                let Some(program) = &unit.skeleton.line_program else { return Ok(()) };
                // A row ends where the next one starts, so each is held back until then.
                let mut previous: Option<Registers> = None;
                for_each_row(program.header(), |&row, ends_sequence| {
                    if let Some(Registers { address, column, .. }) = previous {
                        let parts = overlaps(&batch.code, self.layout.clamp(address, row.address));
                        columns.extend(parts.map(|range| ColumnRange { range, column }));
                    }
                    previous = if ends_sequence { None } else { Some(row) };
                })
            })?;
        }
        columns.sort_by_key(|found| found.range.start);
        Ok(columns)
    }
}
