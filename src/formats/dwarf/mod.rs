//! Reads DWARF a unit at a time, on all cores, through a few cached pages per worker.
//!
//! [`DebugInfo::index`] skims every unit once, for the address ranges of its functions. Later, only the entries of
//! sampled functions and the line tables of their units are read: see [`DebugInfo::source_map`].

mod addresses;
mod coverage;
pub mod discriminator;
mod error;
pub mod files;
#[cfg(test)]
mod form_tests;
mod inlines;
pub mod line_program;
mod lines;
pub mod locate;
mod origin;
mod skim;
mod source_map;
pub mod suffixes;

use std::path::{Path, PathBuf};

use coverage::Coverage;
pub use error::UnreadableUnit;
use files::{Files, Session};
pub use origin::{Description, Naming};
use rayon::prelude::*;
pub use source_map::Detail;

use crate::base::address::CodeRange;
use crate::base::error::Result;
use crate::io::section::{ObjectFile, OpenObjectFile};
use crate::model::function::NameHash;
use crate::model::layout::Layout;

/// A debugging information entry.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct DieRef {
    /// An index into [`DebugInfo::units`].
    unit: u32,
    offset: u32,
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
    pub file: &'a dyn ObjectFile,
    /// What `dwz` moved out of `file`.
    pub supplement: Option<&'a dyn ObjectFile>,
    /// The package of split units, if the user named one. Otherwise it is looked for beside `file` and the binary.
    pub package: Option<&'a Path>,
    pub binary_path: &'a Path,
    pub open: OpenObjectFile,
}

pub struct DebugInfo {
    pub files: Files,
    layout: Layout,
    /// The offset of each unit in `.debug_info`.
    pub units: Vec<usize>,
    /// The indexes of those that an assembler wrote, sorted.
    assembly_units: Vec<u32>,
    coverage: Coverage,
    /// In the order of the entries, those of split units last.
    subprograms: Vec<Subprogram>,
    /// Split units that could not be opened.
    pub missing_dwo_files: Vec<PathBuf>,
}

impl DebugInfo {
    pub fn index(sources: &Sources, layout: &Layout) -> Result<Self> {
        let files = Files::open(sources)?;
        let skim = |session: &mut Session, (offset, index): (Result<usize>, u32)| {
            let offset = offset?;
            let skimmed = session.visit(offset, |unit| skim::unit(unit, index, layout))?;
            Ok((offset, skimmed.unwrap_or_default()))
        };
        let mut skimmed: Vec<_> = files.with_unit_offsets(|offsets| {
            offsets.zip(0..).par_bridge().map_init(|| Session::new(&files), skim).collect::<Result<_>>()
        })?;
        skimmed.sort_unstable_by_key(|&(offset, _)| offset);

        let units: Vec<usize> = skimmed.iter().map(|&(offset, _)| offset).collect();
        let assembly_units = (0..units.len() as u32).filter(|&unit| skimmed[unit as usize].1.is_assembly).collect();
        let claims = skimmed.iter_mut().map(|(_, unit)| std::mem::take(&mut unit.claim)).collect();
        let coverage = Coverage::new(&Session::new(&files), &units, claims, layout);
        let missing_dwo_files = skimmed.iter_mut().filter_map(|(_, unit)| unit.missing_dwo.take()).collect();
        skimmed.sort_by_key(|(_, unit)| unit.is_split);
        let subprograms = skimmed.into_iter().flat_map(|(_, unit)| unit.subprograms).collect();
        Ok(Self { files, layout: layout.clone(), units, assembly_units, coverage, subprograms, missing_dwo_files })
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

    /// Calls `found` with the description of each entry, from any thread.
    pub fn describe<T: Sync>(
        &self,
        dies: &mut [(DieRef, T)],
        naming: Naming,
        found: impl Fn(&T, Description) + Sync,
    ) -> Result<()> {
        dies.sort_unstable_by_key(|&(die, _)| die);
        let by_unit: Vec<_> = dies.chunk_by(|a, b| a.0.unit == b.0.unit).collect();
        by_unit.into_par_iter().try_for_each_init(
            || Session::new(&self.files),
            |session, dies| {
                session.visit(self.units[dies[0].0.unit as usize], |unit| {
                    for (die, tag) in dies {
                        found(tag, origin::describe(unit, die.offset as usize, naming)?);
                    }
                    Ok(())
                })?;
                Ok(())
            },
        )
    }
}
