//! The inline stack of every wanted address, as sorted runs of addresses that share one.

use std::sync::Mutex;

use foldhash::HashMap;
use rayon::prelude::*;

use super::coverage::IN_DISCARDED_CODE;
use super::error::UnitResult;
use super::files::{OpenUnit, Session};
use super::inlines::Scopes;
use super::lines::{self, Row};
use super::suffixes::Derivation;
use super::{DebugInfo, Description, DieRef, Naming, Subprogram, discriminator, origin, skim};
use crate::base::address::{CodeAddress, CodeRange, intersection, overlaps};
use crate::base::error::Result;
use crate::base::{lock, unshare};
use crate::model::function::NameHash;
use crate::model::layout::Layout;
use crate::model::profile::inline_paths::{InlinePaths, PathId};
use crate::model::profile::location::Location;
use crate::model::profile::names::{NameId, Names};
use crate::model::symbols::source_map::{SourceMap, SourceRange};

/// What a location is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// A line offset and a raw discriminator.
    Lines(Naming),
    /// The probe index of a call site. Line tables are not read, and the innermost location is zero.
    ProbeIndexes,
}

/// What all workers add to.
struct Shared<'a> {
    names: &'a mut Names,
    paths: &'a mut InlinePaths,
    runs: Vec<SourceRange>,
}

/// The wanted addresses of one unit, and the functions that may hold them.
#[derive(Default)]
struct Task<'a> {
    wanted: Vec<CodeRange>,
    functions: Vec<(CodeRange, DieRef)>,
    /// All those of the unit.
    subprograms: &'a [Subprogram],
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
        let mut tasks = HashMap::<u32, Task>::default();
        for (range, unit) in &self.coverage.units {
            overlaps(wanted, range.clone()).for_each(|part| tasks.entry(*unit).or_default().wanted.push(part));
        }
        for subprograms in self.subprograms.chunk_by(|a, b| a.die.unit == b.die.unit) {
            let Some(task) = tasks.get_mut(&subprograms[0].die.unit) else { continue };
            task.subprograms = subprograms;
            for subprogram in subprograms {
                if overlaps(&task.wanted, subprogram.range.clone()).next().is_some() {
                    task.functions.push((subprogram.range.clone(), subprogram.die));
                }
            }
        }
        let mut tasks: Vec<_> = tasks.into_iter().filter(|(_, task)| !task.functions.is_empty()).collect();
        // The largest go first, so that none is left to run alone at the end.
        tasks.sort_unstable_by_key(|(_, task)| std::cmp::Reverse(task.functions.len()));

        let shared = Mutex::new(Shared { names, paths, runs: Vec::new() });
        tasks.into_iter().par_bridge().try_for_each_init(
            || Session::new(&self.files),
            |session, (unit, task)| {
                let map = |unit: &OpenUnit| map_unit(unit, task, detail, &self.layout, &shared);
                session.visit(self.units[unit as usize], map).map(drop)
            },
        )?;
        let mut runs = unshare(shared).runs;
        runs.par_sort_unstable_by_key(|run| run.range.start);
        runs.shrink_to_fit();
        Ok(SourceMap(runs))
    }

    /// How many functions hold the address: its own, and those inlined there. This reads the function's entries.
    pub fn inline_depth(&self, address: CodeAddress) -> Option<u32> {
        let mut paths = InlinePaths::default();
        let wanted = address..address.next();
        let map = self.source_map(&[wanted], Detail::ProbeIndexes, &mut Names::default(), &mut paths).ok()?;
        Some(1 + paths.callers(map.at(address)?.path).count() as u32)
    }

    /// The inline stack that LLVM's symbolizer finds in discarded code, wherever the binary's own code starts.
    pub fn discarded_code(&self, names: &mut Names, paths: &mut InlinePaths) -> Result<Option<SourceRange>> {
        let Some(index) = self.coverage.discarding_unit else { return Ok(None) };
        let (address, shared) = (CodeAddress(IN_DISCARDED_CODE), Mutex::new(Shared { names, paths, runs: Vec::new() }));
        Session::new(&self.files).visit(self.units[index as usize], |unit| {
            let subprograms = skim::unit(unit, index, &Layout::AT_ZERO)?.subprograms.into_iter();
            let functions =
                subprograms.filter(|found| found.range.start <= address).map(|found| (found.range, found.die));
            let task =
                Task { wanted: vec![address..address.next(); 1], functions: functions.collect(), subprograms: &[] };
            map_unit(unit, task, Detail::Lines(Naming::AsStated), &Layout::AT_ZERO, &shared)
        })?;
        Ok(unshare(shared).runs.pop())
    }
}

fn map_unit(
    unit: &OpenUnit,
    mut task: Task,
    detail: Detail,
    layout: &Layout,
    shared: &Mutex<Shared>,
) -> UnitResult<()> {
    let mut rows = match detail {
        Detail::Lines(_) => lines::rows(&unit.skeleton, &task.wanted, layout)?,
        Detail::ProbeIndexes => Vec::new(),
    };
    let mut mapper =
        Mapper { unit, subprograms: task.subprograms, detail, shared, functions: HashMap::default(), by_name: None };
    let mut runs = Vec::new();
    task.functions.sort_unstable_by_key(|(range, _)| range.start);
    let mut rest = &task.functions[..];
    let groups: Vec<_> = std::iter::from_fn(|| take_overlapping(&mut rest)).collect();
    // From the top down, so that the rows can go as the runs come.
    for (span, dies) in groups.into_iter().rev() {
        rows.truncate(rows.partition_point(|row| row.range.start < span.end));
        if rows.len() < rows.capacity() / 8 * 7 {
            rows.shrink_to_fit();
        }
        let mut scopes = Scopes::default();
        dies.iter().try_for_each(|die| scopes.read(unit.entries_ref(), die.offset as usize, layout))?;
        let mut resolved = vec![None; scopes.scopes.len()];
        for (piece, scope) in scopes.pieces() {
            for part in overlaps(&task.wanted, intersection(&piece, &span)) {
                let frame = mapper.resolve(&scopes, &mut resolved, scope)?;
                frame.push_runs(part, &rows, &mut runs);
            }
        }
        lock(shared).runs.append(&mut runs);
    }
    Ok(())
}

/// Takes the first function range and all that overlap it. Returns their span, and their entries in file order.
fn take_overlapping(sorted: &mut &[(CodeRange, DieRef)]) -> Option<(CodeRange, Vec<DieRef>)> {
    let (first, die) = sorted.split_off_first()?;
    let (mut span, mut dies) = (first.clone(), vec![*die]);
    while let Some((range, die)) = sorted.first().filter(|(range, _)| range.start < span.end) {
        span.end = span.end.max(range.end);
        dies.push(*die);
        *sorted = &sorted[1..];
    }
    dies.sort_unstable();
    dies.dedup();
    Some((span, dies))
}

/// The inline stack of a scope.
#[derive(Clone, Copy)]
enum Frame {
    /// The outermost function has no name, so there is no stack.
    Nameless,
    /// A scope further in has no name, so the stack ends at its call.
    Fixed(PathId, Location),
    /// The innermost location comes from the line table, relative to this line.
    Open(PathId, u32),
}

impl Frame {
    fn push_runs(self, range: CodeRange, rows: &[Row], runs: &mut Vec<SourceRange>) {
        let (path, declared_line) = match self {
            Self::Nameless => return,
            Self::Fixed(path, location) => return runs.push(SourceRange { range, path, location }),
            Self::Open(path, declared_line) => (path, declared_line),
        };
        let mut push = |range: CodeRange, line, discriminator| {
            if !range.is_empty() {
                runs.push(SourceRange {
                    range,
                    path,
                    location: Location::from_line(line, declared_line, discriminator),
                });
            }
        };
        let mut position = range.start;
        let first = rows.partition_point(|row| row.range.end <= range.start);
        for row in rows[first..].iter().take_while(|row| row.range.start < range.end) {
            let part = intersection(&row.range, &range);
            push(position..part.start, 0, 0);
            position = part.end;
            push(part, row.line, row.discriminator);
        }
        push(position..range.end, 0, 0);
    }
}

/// Turns scopes into interned inline stacks.
struct Mapper<'a, 'b> {
    unit: &'a OpenUnit<'a>,
    subprograms: &'a [Subprogram],
    detail: Detail,
    shared: &'a Mutex<Shared<'b>>,
    /// By unit offset. A function without a name is absent.
    functions: HashMap<usize, Option<Function>>,
    /// The entries of `subprograms`, once one is looked for.
    by_name: Option<HashMap<NameHash, DieRef>>,
}

#[derive(Clone, Copy)]
struct Function {
    name: NameId,
    first_line: u32,
    /// Whether it is only a part of the function that has the name.
    is_part: bool,
}

impl Mapper<'_, '_> {
    fn resolve(&mut self, scopes: &Scopes, resolved: &mut [Option<Frame>], index: u32) -> UnitResult<Frame> {
        if let Some(frame) = resolved[index as usize] {
            return Ok(frame);
        }
        let scope = &scopes.scopes[index as usize];
        let caller = match scope.parent.map(|parent| self.resolve(scopes, resolved, parent)).transpose()? {
            None => None,
            Some(Frame::Open(path, line)) if self.detail != Detail::ProbeIndexes => {
                Some((path, Location::from_line(scope.call_line, line, scope.call_discriminator)))
            }
            Some(Frame::Open(path, _)) => {
                Some((path, Location::probe(discriminator::probe_index(scope.call_discriminator))))
            }
            Some(ended) => return Ok(ended),
        };
        let frame = match (self.function(scope.function)?, caller) {
            (Some(Function { name, first_line, is_part }), _) => {
                let paths = &mut lock(self.shared).paths;
                let path = if is_part { paths.push_detached(name) } else { paths.push(caller, name) };
                Frame::Open(path, first_line)
            }
            (None, Some((path, call))) => Frame::Fixed(path, call),
            (None, None) => Frame::Nameless,
        };
        resolved[index as usize] = Some(frame);
        Ok(frame)
    }

    fn function(&mut self, offset: usize) -> UnitResult<Option<Function>> {
        if let Some(&known) = self.functions.get(&offset) {
            return Ok(known);
        }
        let description = match self.detail {
            Detail::Lines(naming) => self.describe_with_first_line(offset, naming)?,
            Detail::ProbeIndexes => {
                Description { declared_line: 0, ..origin::describe(self.unit, offset, Naming::AsStated)? }
            }
        };
        let function = description.name.map(|name| Function {
            name: lock(self.shared).names.intern(&name),
            first_line: description.declared_line,
            is_part: description.derivation != Derivation::Whole,
        });
        self.functions.insert(offset, function);
        Ok(function)
    }

    /// An outlined region takes the first line of the function that it came from, which is in the same unit. If that
    /// function is gone, the region's lines cannot be placed in it, and the region keeps its own name.
    fn describe_with_first_line(&mut self, offset: usize, naming: Naming) -> UnitResult<Description> {
        let mut description = origin::describe(self.unit, offset, naming)?;
        if description.derivation != Derivation::OutlinedRegion || description.declared_line != 0 {
            return Ok(description);
        }
        let by_name = self.by_name.get_or_insert_with(|| {
            self.subprograms.iter().filter_map(|subprogram| Some((subprogram.function?, subprogram.die))).collect()
        });
        let Some(whole) = description.name.as_deref().and_then(|name| by_name.get(&NameHash::of(name))) else {
            return origin::describe(self.unit, offset, Naming::AsStated);
        };
        description.declared_line = origin::describe(self.unit, whole.offset as usize, naming)?.declared_line;
        Ok(description)
    }
}
