//! Takes a binary's DWARF and code, and adds the lines, columns and calls of each function to a build.
//!
//! An inlined function can be anywhere, so all units are read. Each worker holds one batch of them at a time.

use std::sync::Mutex;

use rayon::prelude::*;

use super::builder::Builder;
use super::calls::Entries;
use super::probes::PlacedProbe;
use super::{Function, Mark, is_in_source};
use crate::base::address::{CodeAddress, CodeRange};
use crate::base::error::Result;
use crate::base::lock;
use crate::binary::Binary;
use crate::formats::dwarf::columns::{ColumnRange, UnitBatch};
use crate::formats::dwarf::discriminator::Discriminators;
use crate::formats::dwarf::{Detail, Naming};
use crate::model::profile::inline_paths::{InlinePaths, PathId};
use crate::model::profile::location::Location;
use crate::model::profile::names::{NameId, Names};
use crate::model::symbols::source_map::SourceMap;

/// The bytes of code in one batch.
const BATCH_BYTES: u32 = 256 << 10;

/// `probes` is sorted by address. Each gains the line of its instruction.
pub fn read(binary: &Binary, entries: &Entries, probes: &[PlacedProbe], builder: &mut Builder) -> Result<()> {
    let is_for_alignment = builder.wanted.is_for_alignment;
    let builder = Mutex::new(builder);
    // A batch is read on all threads too. A thread that waits for that must not start on another batch, and so pile
    // them up, which `par_bridge` sees to.
    binary.debug_info.batches(BATCH_BYTES).into_iter().par_bridge().try_for_each(|batch| {
        let source = Source::read(binary, &batch, is_for_alignment)?;
        let instructions = entries.marks_in(binary, &batch.code, is_for_alignment);

        let mut builder = lock(&builder);
        source.add_columns(&mut builder);
        source.add_inlined_calls(&mut builder);
        for instruction in instructions {
            if let Some(found) = source.map.at(instruction.address) {
                source.add(found.path, found.location, instruction.mark, &mut builder);
            }
        }
        for range in &batch.code {
            source.add_lines_of_probes(probes, range, &mut builder);
        }
        Ok(())
    })
}

/// What the debug info says of one batch.
struct Source {
    names: Names,
    paths: InlinePaths,
    map: SourceMap,
    columns: Vec<ColumnRange>,
    discriminators: Discriminators,
}

impl Source {
    fn read(binary: &Binary, batch: &UnitBatch, has_columns: bool) -> Result<Self> {
        let mut names = Names::default();
        let mut paths = InlinePaths::default();
        let map = binary.debug_info.source_map(&batch.code, Detail::Lines(Naming::BySource), &mut names, &mut paths)?;
        let columns = if has_columns { binary.debug_info.columns(batch)? } else { Vec::new() };
        let discriminators =
            Discriminators { are_flow_sensitive: binary.has_fs_discriminators, ignore_duplication: true };
        Ok(Self { names, paths, map, columns, discriminators })
    }

    fn add_columns(&self, builder: &mut Builder) {
        for found in self.map.ranges() {
            let first = self.columns.partition_point(|other| other.range.start <= found.range.start);
            let later = self.columns[first..].iter().take_while(|other| other.range.start < found.range.end);
            for column in later.map(|other| other.column).chain([self.column_at(found.range.start)]) {
                self.add(found.path, found.location, Mark::Column(column), builder);
            }
        }
    }

    fn add_inlined_calls(&self, builder: &mut Builder) {
        for path in (0..self.paths.len()).map(PathId::from) {
            if let Some((caller, call)) = self.paths.caller(path) {
                let callee = self.paths.name(path);
                self.function(callee, builder);
                self.add(caller, call, Mark::Call(self.names.guid(callee)), builder);
            }
        }
    }

    /// A probe has no line of its own. The instruction at its address mostly is the first one of its block.
    fn add_lines_of_probes(&self, probes: &[PlacedProbe], range: &CodeRange, builder: &mut Builder) {
        let first = probes.partition_point(|probe| probe.address < range.start);
        for probe in probes[first..].iter().take_while(|probe| probe.address < range.end) {
            let Some(found) = self.map.at(probe.address) else { continue };
            let is_own = |name| self.names.guid(name) == probe.function;
            let (location, column) = if is_own(self.paths.name(found.path)) {
                (found.location, self.column_at(probe.address))
            } else if let Some((_, call)) = self.paths.callers(found.path).find(|&(name, _)| is_own(name)) {
                (call, 0)
            } else {
                continue;
            };
            if is_in_source(location, false)
                && let Some(function) = builder.build.functions.get_mut(&probe.function)
            {
                function.probes.push(Location::probe(probe.index), Mark::Source { line: location.line, column });
            }
        }
    }

    /// Column 0 stands for an unknown one.
    fn column_at(&self, address: CodeAddress) -> u32 {
        let after = self.columns.partition_point(|found| found.range.start <= address);
        self.columns[..after].last().filter(|found| address < found.range.end).map_or(0, |found| found.column)
    }

    /// Adds a mark to the innermost function of `path`. The location is as DWARF has it.
    fn add(&self, path: PathId, location: Location, mark: Mark, builder: &mut Builder) {
        let location = builder.build.source_location(self.discriminators.base_location(location));
        let function = self.function(self.paths.name(path), builder);
        if function.is_outlined && is_in_source(location, false) {
            function.lines.push(location, mark);
        }
    }

    fn function<'a>(&self, name: NameId, builder: &'a mut Builder) -> &'a mut Function {
        builder.function(self.names.guid(name), self.names.get(name))
    }
}
