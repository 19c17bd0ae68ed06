//! Takes the places where a binary's DWARF may be, and gives the open files that all threads share.
//!
//! Besides the main file, there may be a supplement that `dwz` made, and a package (`.dwp`) of split units. This also
//! remembers the units that could not be read, since any thread of any stage may meet one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use gimli::SectionId;
use rayon::prelude::*;

use super::Sources;
use super::error::{UnreadableUnit, if_readable};
use super::sections::{Extent, Sections};
use crate::base::error::{Error, InFile, Result};
use crate::base::lock;
use crate::io::section::{ObjectFile, OpenObjectFile, Section};

#[derive(Default)]
pub struct Files {
    /// The path of the main file.
    pub path: PathBuf,
    pub main: Sections,
    pub supplement: Option<Sections>,
    pub package: Option<Sections>,
    /// This is absent once the files have been given up.
    open: Option<OpenObjectFile>,
    /// Why units were left out. The key is the unit's offset.
    unreadable: Mutex<BTreeMap<usize, String>>,
    failure: Mutex<Option<Error>>,
}

type UnitOffsets<'a> = dyn Iterator<Item = Result<usize>> + Send + 'a;

impl Files {
    pub fn open(sources: &Sources) -> Result<Self> {
        let main = Sections::of(sources.file)?;
        let supplement = sources.supplement.map(Sections::of).transpose()?;
        let package = match package_path(sources) {
            Some(path) => {
                let file = (sources.open)(&path)?;
                Some(Sections::of_split(file.as_ref())?)
            }
            None => None,
        };
        let path = sources.file.path().to_owned();
        Ok(Self {
            path,
            main,
            supplement,
            package,
            open: Some(sources.open),
            unreadable: Mutex::default(),
            failure: Mutex::default(),
        })
    }

    pub fn open_dwo(&self, path: &Path) -> Result<Option<Box<dyn ObjectFile>>> {
        let Some(open) = self.open else { return Ok(None) };
        if_readable(open(path))
    }

    /// Keeps the error of a caller that cannot pass it on, for [`Self::close`].
    pub fn fail_on_closing(&self, error: Error) {
        lock(&self.failure).get_or_insert(error);
    }

    /// Closes the files, and fails if a compressed section that was read has a wrong checksum.
    pub fn close(self) -> Result<()> {
        if let Some(error) = lock(&self.failure).take() {
            return Err(error);
        }
        let files = [Some(self.main), self.supplement, self.package].into_iter().flatten();
        let sections: Vec<Section> = files.flat_map(Sections::into_sections).collect();
        sections.into_par_iter().try_for_each(Section::verify).in_file(&self.path)
    }

    /// Calls `read` with the offsets of all but type units. If `.debug_info` is compressed, it is inflated meanwhile.
    pub fn with_unit_offsets<T: Send>(&self, read: impl FnOnce(&mut UnitOffsets) -> T + Send) -> T {
        let mut position = 0;
        let mut offsets = std::iter::from_fn(move || self.next_unit(&mut position).in_file(&self.path).transpose());
        match self.main.get(SectionId::DebugInfo) {
            Some(info) => info.while_inflating(|| read(&mut offsets)),
            None => read(&mut offsets),
        }
    }

    /// The offset of the first unit from `position` on. Moves `position` past it.
    fn next_unit(&self, position: &mut usize) -> Result<Option<usize>> {
        loop {
            let offset = *position;
            // Unless the end of this unit is found, there is no next one.
            *position = usize::MAX;
            match self.main.extent_at(offset)? {
                Extent::TypeUnit { end } | Extent::Padding { end } => *position = end,
                Extent::Unit { end } => {
                    *position = end;
                    return Ok(Some(offset));
                }
                Extent::Damaged => {
                    let cause = "its length is wrong, so any units after it are lost too";
                    self.note_unreadable(offset, cause.to_owned());
                    return Ok(None);
                }
                Extent::EndOfSection => return Ok(None),
            }
        }
    }

    /// Only the first cause is kept for each unit.
    pub fn note_unreadable(&self, unit_offset: usize, cause: String) {
        lock(&self.unreadable).entry(unit_offset).or_insert(cause);
    }

    /// The units that have been left out so far, in file order.
    pub fn unreadable_units(&self) -> Vec<UnreadableUnit> {
        let mut units = Vec::new();
        for (&offset, cause) in lock(&self.unreadable).iter() {
            units.push(UnreadableUnit { file: self.path.clone(), offset, cause: cause.clone() });
        }
        units
    }
}

/// The package that the user named, or else one beside the main file or the binary.
fn package_path(sources: &Sources) -> Option<PathBuf> {
    if let Some(named) = sources.package {
        return Some(named.to_owned());
    }
    let candidates = [sources.file.path(), sources.binary_path].map(|path| path.with_added_extension("dwp"));
    candidates.into_iter().find(|path| path.exists())
}
