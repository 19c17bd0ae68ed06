//! Takes the wanted addresses, and gives the inline stack of each, as sorted [`SourceRange`]s.
//!
//! The addresses are divided among the units that cover them, and the units are read in parallel. Within a unit, the
//! scopes of one function at a time are joined with the rows of the line table, so that little is in memory at once.

use std::cmp::Reverse;
use std::sync::Mutex;

use foldhash::HashMap;
use rayon::prelude::*;

use super::coverage::IN_DISCARDED_CODE;
use super::error::UnitResult;
use super::inline_stacks::{Detail, InlineStack, Output, StackBuilder};
use super::lines::{self, Row};
use super::scopes::Scopes;
use super::unit::{OpenUnit, UnitReader};
use super::{DebugInfo, DieRef, Naming, Subprogram, UnitId, skim};
use crate::base::address::{CodeAddress, CodeRange, intersection, overlaps};
use crate::base::error::Result;
use crate::base::{lock, unshare};
use crate::model::layout::Layout;
use crate::model::profile::inline_paths::InlinePaths;
use crate::model::profile::location::Location;
use crate::model::profile::names::Names;
use crate::model::symbols::source_map::{SourceMap, SourceRange};

/// The work for one unit.
#[derive(Default)]
struct Task<'a> {
    /// The wanted addresses that the unit covers, sorted and disjoint.
    wanted: Vec<CodeRange>,
    /// The subprograms that may hold them.
    wanted_subprograms: Vec<&'a Subprogram>,
    all_subprograms: &'a [Subprogram],
}

impl DebugInfo {
    /// Symbolizes `wanted`, which is sorted and disjoint.
    pub fn source_map(
        &self,
        wanted: &[CodeRange],
        detail: Detail,
        names: &mut Names,
        paths: &mut InlinePaths,
    ) -> Result<SourceMap> {
        let output = Mutex::new(Output { names, paths, source_ranges: Vec::new() });
        self.tasks(wanted).into_iter().par_bridge().try_for_each_init(
            || UnitReader::new(&self.files),
            |reader, (unit, task)| -> Result<()> {
                let offset = self.unit_offsets[unit];
                reader.visit(offset, |unit| symbolize_unit(unit, task, detail, &self.layout, &output))?;
                Ok(())
            },
        )?;
        let mut source_ranges = unshare(output).source_ranges;
        source_ranges.par_sort_unstable_by_key(|source| source.range.start);
        source_ranges.shrink_to_fit();
        Ok(SourceMap(source_ranges))
    }

    /// Divides the wanted addresses among the units. It looks at no other unit, since some callers ask for one address.
    fn tasks(&self, wanted: &[CodeRange]) -> Vec<(UnitId, Task<'_>)> {
        let mut tasks = HashMap::<UnitId, Task>::default();
        for range in wanted {
            for covered in self.coverage.overlapping(range.clone()) {
                tasks.entry(covered.unit).or_default().wanted.push(intersection(range, &covered.range));
            }
        }
        for (&unit, task) in &mut tasks {
            task.all_subprograms = &self.subprograms[self.unit_subprograms[unit].clone()];
            for subprogram in task.all_subprograms {
                let is_wanted = overlaps(&task.wanted, subprogram.range.clone()).next().is_some();
                if is_wanted {
                    task.wanted_subprograms.push(subprogram);
                }
            }
        }
        let mut tasks: Vec<_> = tasks.into_iter().filter(|(_, task)| !task.wanted_subprograms.is_empty()).collect();
        // The largest go first, so that no thread is left to work alone at the end.
        tasks.sort_unstable_by_key(|(_, task)| Reverse(task.wanted_subprograms.len()));
        tasks
    }

    /// How many functions hold the address: its own, and those inlined there. This reads the function's entries.
    pub fn inline_depth(&self, address: CodeAddress) -> Option<u32> {
        let mut paths = InlinePaths::default();
        let wanted = address..address.next();
        let map = self.source_map(&[wanted], Detail::ProbeIndexes, &mut Names::default(), &mut paths);
        let map = map.map_err(|error| self.files.fail_on_closing(error)).ok()?;
        let callers = paths.callers(map.at(address)?.path);
        Some(1 + callers.count() as u32)
    }

    /// The inline stack that LLVM's symbolizer finds in discarded code, wherever the binary's own code starts.
    pub fn discarded_code(&self, names: &mut Names, paths: &mut InlinePaths) -> Result<Option<SourceRange>> {
        let Some(id) = self.coverage.unit_of_discarded_code else { return Ok(None) };
        let address = CodeAddress(IN_DISCARDED_CODE);
        let output = Mutex::new(Output { names, paths, source_ranges: Vec::new() });
        UnitReader::new(&self.files).visit(self.unit_offsets[id], |unit| {
            // The index has no addresses below the code, so the unit is skimmed again with a layout that has them.
            let layout = &Layout::AT_ZERO;
            let subprograms = skim::unit(unit, id, layout)?.subprograms;
            let wanted = address..address.next();
            let task = Task {
                wanted: vec![wanted],
                wanted_subprograms: subprograms.iter().filter(|found| found.range.start <= address).collect(),
                all_subprograms: &[],
            };
            symbolize_unit(unit, task, Detail::Lines(Naming::AsStated), layout, &output)
        })?;
        Ok(unshare(output).source_ranges.pop())
    }
}

fn symbolize_unit(
    unit: &OpenUnit,
    task: Task,
    detail: Detail,
    layout: &Layout,
    output: &Mutex<Output>,
) -> UnitResult<()> {
    let mut rows = match detail {
        Detail::Lines(_) => lines::rows(&unit.skeleton, &task.wanted, layout)?,
        Detail::ProbeIndexes => Vec::new(),
    };
    let mut builder = StackBuilder::new(unit, task.all_subprograms, detail, output);
    let mut source_ranges = Vec::new();
    // The highest addresses go first, so that the rows can be freed from the end while the output grows.
    for group in group_overlapping(task.wanted_subprograms).into_iter().rev() {
        free_rows_from(&mut rows, group.span.end);
        let mut scopes = Scopes::default();
        for die in group.dies {
            scopes.read(unit.full_unit_ref(), die.unit_offset(), layout)?;
        }
        let mut known_stacks = vec![None; scopes.scopes.len()].into();
        for (addresses, scope) in scopes.innermost() {
            for part in overlaps(&task.wanted, intersection(&addresses, &group.span)) {
                let stack = builder.stack_of(scope, &scopes, &mut known_stacks)?;
                push_source_ranges(stack, part, &rows, &mut source_ranges);
            }
        }
        lock(output).source_ranges.append(&mut source_ranges);
    }
    Ok(())
}

/// Subprograms whose addresses overlap, as they do where the linker folded identical functions. Most groups have one.
struct Group {
    span: CodeRange,
    /// These are in file order.
    dies: Vec<DieRef>,
}

/// Returns the groups in address order.
fn group_overlapping(mut subprograms: Vec<&Subprogram>) -> Vec<Group> {
    subprograms.sort_unstable_by_key(|subprogram| subprogram.range.start);
    let mut groups: Vec<Group> = Vec::new();
    for Subprogram { range, die, .. } in subprograms {
        match groups.last_mut() {
            Some(group) if range.start < group.span.end => {
                group.span.end = group.span.end.max(range.end);
                group.dies.push(*die);
            }
            _ => groups.push(Group { span: range.clone(), dies: vec![*die] }),
        }
    }
    for group in &mut groups {
        group.dies.sort_unstable();
        group.dies.dedup();
    }
    groups
}

/// Drops the rows that start at or above `address`, and gives back their memory once that is an eighth of the whole.
fn free_rows_from(rows: &mut Vec<Row>, address: CodeAddress) {
    rows.truncate(rows.partition_point(|row| row.range.start < address));
    if rows.len() < rows.capacity() / 8 * 7 {
        rows.shrink_to_fit();
    }
}

/// Splits `range`, which lies in one scope, where its line changes. Addresses that no row covers are on line 0.
fn push_source_ranges(stack: InlineStack, range: CodeRange, rows: &[Row], output: &mut Vec<SourceRange>) {
    match stack {
        InlineStack::Empty => {}
        InlineStack::EndsAtCall { path, location } => output.push(SourceRange { range, path, location }),
        InlineStack::Complete { path, first_line } => {
            let mut push = |range: CodeRange, line, discriminator| {
                if !range.is_empty() {
                    let location = Location::from_line(line, first_line, discriminator);
                    output.push(SourceRange { range, path, location });
                }
            };
            let first_row = rows.partition_point(|row| row.range.end <= range.start);
            let mut position = range.start;
            for row in rows[first_row..].iter().take_while(|row| row.range.start < range.end) {
                let part = intersection(&row.range, &range);
                push(position..part.start, 0, 0);
                position = part.end;
                push(part, row.line, row.discriminator);
            }
            push(position..range.end, 0, 0);
        }
    }
}
