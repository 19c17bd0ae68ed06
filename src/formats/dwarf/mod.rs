//! Takes the files that hold a binary's DWARF, and gives its functions and the inline stacks of its addresses.
//!
//! Debug info is often many times larger than the code, and little of it is about sampled code. So it is read a unit
//! at a time, on all cores, through a few cached pages per worker, and in two passes:
//!
//! 1. [`DebugInfo::index`] skims every unit for the address ranges of its functions.
//! 2. [`DebugInfo::source_map`] reads only the entries of sampled functions, and the line tables of their units.

mod addresses;
pub mod columns;
mod coverage;
mod description;
pub mod discriminator;
mod error;
mod files;
#[cfg(test)]
mod form_tests;
mod inline_stacks;
mod line_program;
#[cfg(test)]
mod line_program_tests;
mod lines;
pub mod locate;
mod scopes;
mod sections;
mod skim;
mod skip;
mod source_map;
pub mod suffixes;
mod unit;

use std::ops::Range;
use std::path::{Path, PathBuf};

use coverage::Coverage;
pub use description::{Description, Naming};
pub use error::UnreadableUnit;
use files::Files;
pub use inline_stacks::Detail;
use rayon::prelude::*;
use skim::Skimmed;
use unit::{OpenUnit, UnitReader};

use crate::base::address::CodeRange;
use crate::base::error::Result;
use crate::base::id::{IdVec, id_type};
use crate::io::section::{ObjectFile, OpenObjectFile};
use crate::model::function::NameHash;
use crate::model::layout::Layout;

id_type! {
    /// A unit of the main file's `.debug_info`. Units are numbered in file order, and type units not at all.
    UnitId
}

/// A debugging information entry (DIE).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct DieRef {
    unit: UnitId,
    /// The distance from the start of the unit.
    offset: u32,
}

impl DieRef {
    fn unit_offset(self) -> gimli::UnitOffset {
        gimli::UnitOffset(self.offset as usize)
    }
}

/// One address range of a `DW_TAG_subprogram`.
pub struct Subprogram {
    pub range: CodeRange,
    pub die: DieRef,
    /// Absent if the entry has no name, or if the range starts below the code, as that of discarded code does.
    pub function: Option<NameHash>,
}

/// Where a binary's DWARF is.
pub struct Sources<'a> {
    /// The main file, which is the binary or its separate debug file.
    pub file: &'a dyn ObjectFile,
    /// What `dwz` moved out of `file`.
    pub supplement: Option<&'a dyn ObjectFile>,
    /// The package of split units, if the user named one. Otherwise it is looked for beside `file` and the binary.
    pub package: Option<&'a Path>,
    pub binary_path: &'a Path,
    /// Opens the package and `.dwo` files.
    pub open: OpenObjectFile,
}

/// The open files of a binary's DWARF, and an index of its units and functions.
pub struct DebugInfo {
    files: Files,
    layout: Layout,
    /// Where each unit starts in `.debug_info`.
    unit_offsets: IdVec<UnitId, usize>,
    /// The units that an assembler wrote, sorted.
    assembly_units: Vec<UnitId>,
    coverage: Coverage,
    /// These are in the order of their entries, with those of split units last.
    subprograms: Vec<Subprogram>,
    /// Which of them each unit has.
    unit_subprograms: IdVec<UnitId, Range<usize>>,
    /// The files of the split units that could not be opened.
    pub missing_dwo_files: Vec<PathBuf>,
}

impl DebugInfo {
    /// Opens the files and skims every unit.
    pub fn index(sources: &Sources, layout: &Layout) -> Result<Self> {
        let files = Files::open(sources)?;
        let mut units = skim_all(&files, layout)?;

        let mut unit_offsets = IdVec::with_capacity(units.len());
        let mut unit_ranges = IdVec::with_capacity(units.len());
        let mut assembly_units = Vec::new();
        let mut missing_dwo_files = Vec::new();
        for unit in &mut units {
            let id = unit_offsets.push_and_get_key(unit.offset);
            unit_ranges.push(std::mem::take(&mut unit.contents.ranges));
            if unit.contents.is_assembly {
                assembly_units.push(id);
            }
            if let Some(path) = unit.contents.missing_dwo.take() {
                missing_dwo_files.push(path);
            }
        }
        let reader = UnitReader::new(&files);
        let coverage = Coverage::new(&reader, &unit_offsets, unit_ranges, layout);
        reader.check_resources()?;
        drop(reader);

        units.sort_by_key(|unit| unit.contents.is_split);
        let mut subprograms = Vec::with_capacity(units.iter().map(|unit| unit.contents.subprograms.len()).sum());
        let mut unit_subprograms: IdVec<UnitId, _> = vec![0..0; units.len()].into();
        for SkimmedUnit { id, contents, .. } in units {
            let start = subprograms.len();
            subprograms.extend(contents.subprograms);
            unit_subprograms[id] = start..subprograms.len();
        }
        let layout = layout.clone();
        Ok(Self {
            files,
            layout,
            unit_offsets,
            assembly_units,
            coverage,
            subprograms,
            unit_subprograms,
            missing_dwo_files,
        })
    }

    /// Gives up the open files, after which nothing can be read. The result closes them, and fails if what was read of
    /// them was damaged. That takes a while if they have compressed sections.
    pub fn take_files(&mut self) -> impl FnOnce() -> Result<()> + Send + use<> {
        let files = std::mem::take(&mut self.files);
        || files.close()
    }

    /// Whether an entry describes assembly code, which no compiler will look up.
    pub fn is_assembly(&self, die: DieRef) -> bool {
        self.assembly_units.binary_search(&die.unit).is_ok()
    }

    /// The units that have been left out so far.
    pub fn unreadable_units(&self) -> Vec<UnreadableUnit> {
        self.files.unreadable_units()
    }

    pub fn subprograms(&self) -> &[Subprogram] {
        &self.subprograms
    }

    /// Describes the function of each entry. Each comes with a key of the caller's, which is passed to `found` along
    /// with the description, from any thread.
    pub fn describe<Key: Sync>(
        &self,
        dies: &mut [(DieRef, Key)],
        naming: Naming,
        found: impl Fn(&Key, Description) + Sync,
    ) -> Result<()> {
        dies.sort_unstable_by_key(|&(die, _)| die);
        let by_unit: Vec<_> = dies.chunk_by(|(a, _), (b, _)| a.unit == b.unit).collect();
        by_unit.into_par_iter().try_for_each_init(
            || UnitReader::new(&self.files),
            |reader, dies| {
                let (first, _) = dies[0];
                reader.visit(self.unit_offsets[first.unit], |unit| {
                    for (die, key) in dies {
                        found(key, description::describe(unit, die.unit_offset(), naming)?);
                    }
                    Ok(())
                })?;
                Ok(())
            },
        )
    }
}

struct SkimmedUnit {
    id: UnitId,
    /// Where the unit starts in `.debug_info`.
    offset: usize,
    /// This is empty if the unit cannot be read.
    contents: Skimmed,
}

/// Skims the units in parallel, and returns them in file order.
fn skim_all(files: &Files, layout: &Layout) -> Result<Vec<SkimmedUnit>> {
    let skim_one = |reader: &mut UnitReader, (index, offset): (usize, Result<usize>)| {
        let offset = offset?;
        let id = UnitId::from(index);
        let contents = reader.visit(offset, |unit: &OpenUnit| skim::unit(unit, id, layout))?;
        Ok(SkimmedUnit { id, offset, contents: contents.unwrap_or_default() })
    };
    let mut units: Vec<SkimmedUnit> = files.with_unit_offsets(|offsets| {
        offsets.enumerate().par_bridge().map_init(|| UnitReader::new(files), skim_one).collect::<Result<_>>()
    })?;
    units.sort_unstable_by_key(|unit| unit.offset);
    Ok(units)
}
