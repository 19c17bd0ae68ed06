//! Takes one file, and gives the DWARF sections that profiles need and the bounds of the units in `.debug_info`.
//!
//! The sections are only handles, which all threads share. Each thread makes its own readers of them.

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Mutex;

use gimli::{Dwarf, EndianSlice, LittleEndian, Reader, SectionId};

use super::error::UnitResult;
use crate::base::error::Result;
use crate::base::lock;
use crate::io::paged::{Paged, Pages};
use crate::io::section::{ObjectFile, Section};

/// The sections that profiles need. Locations, macros and name indexes are never read.
const NEEDED: [SectionId; 12] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugCuIndex,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
    SectionId::DebugTuIndex,
];

/// These are never read either, but gimli checks a package's index against their lengths.
const INDEXED: [SectionId; 5] = [
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
    SectionId::DebugTypes,
];

/// A unit starts with its length, which takes 4 bytes in 32-bit DWARF and 12 in 64-bit DWARF. Two bytes of version
/// follow, and from version 5 on, one of type.
const MAX_LENGTH_VERSION_AND_TYPE_BYTES: usize = 15;

/// The DWARF sections of one file.
#[derive(Default)]
pub struct Sections {
    sections: Vec<(SectionId, Section)>,
    /// The offsets of the units that [`Self::unit_containing`] has passed so far, and of the one after them.
    unit_offsets: Mutex<Vec<usize>>,
}

/// What lies at an offset in `.debug_info`, to judge by the length that is stated there.
pub enum Extent {
    Unit {
        end: usize,
    },
    /// It describes one type, and never any code. A C++ program can have a hundred of them for each other unit.
    TypeUnit {
        end: usize,
    },
    Padding {
        end: usize,
    },
    Damaged,
    EndOfSection,
}

impl Sections {
    pub fn of(file: &dyn ObjectFile) -> Result<Self> {
        Self::find(file, NEEDED, |id| Some(id.name()))
    }

    /// The sections of a `.dwo` file or of a package, which have other names.
    pub fn of_split(file: &dyn ObjectFile) -> Result<Self> {
        Self::find(file, NEEDED.into_iter().chain(INDEXED), SectionId::dwo_name)
    }

    fn find(
        file: &dyn ObjectFile,
        ids: impl IntoIterator<Item = SectionId>,
        name_of: fn(SectionId) -> Option<&'static str>,
    ) -> Result<Self> {
        let mut sections = Vec::new();
        for id in ids {
            if let Some(name) = name_of(id)
                && let Some(first) = file.sections_named(name)?.into_iter().next()
            {
                sections.push((id, first));
            }
        }
        Ok(Self { sections, unit_offsets: Mutex::new(vec![0]) })
    }

    pub fn get(&self, id: SectionId) -> Option<&Section> {
        let (_, section) = self.sections.iter().find(|(other, _)| *other == id)?;
        Some(section)
    }

    pub fn into_sections(self) -> impl Iterator<Item = Section> {
        self.sections.into_iter().map(|(_, section)| section)
    }

    /// Makes readers of the sections for the thread that has `pages`.
    pub fn load(&self, pages: &Rc<Pages>) -> Dwarf<Paged> {
        let Ok(dwarf) = Dwarf::load(|id| Ok::<_, Infallible>(pages.reader(self.get(id))));
        dwarf
    }

    pub fn extent_at(&self, offset: usize) -> Result<Extent> {
        let info = match self.get(SectionId::DebugInfo) {
            Some(info) if offset < info.len() => info,
            _ => return Ok(Extent::EndOfSection),
        };
        let bytes = info.read(offset, MAX_LENGTH_VERSION_AND_TYPE_BYTES)?;
        let mut header = EndianSlice::new(&bytes, LittleEndian);
        let Ok((len, format)) = header.read_initial_length() else {
            return Ok(Extent::Damaged);
        };
        let after_length = offset + usize::from(format.initial_length_size());
        let end = after_length.saturating_add(len);
        if len == 0 {
            Ok(Extent::Padding { end })
        } else if end > info.len() {
            Ok(Extent::Damaged)
        } else if header.starts_with(&[5, 0, gimli::DW_UT_type.0]) {
            Ok(Extent::TypeUnit { end })
        } else {
            Ok(Extent::Unit { end })
        }
    }

    /// The start of the unit that holds `offset`. Only a walk from the first unit can find it.
    pub fn unit_containing(&self, offset: usize) -> UnitResult<usize> {
        let mut starts = lock(&self.unit_offsets);
        while let Some(&last) = starts.last()
            && last <= offset
        {
            match self.extent_at(last)? {
                Extent::Unit { end } | Extent::TypeUnit { end } | Extent::Padding { end } => starts.push(end),
                Extent::Damaged | Extent::EndOfSection => {
                    return Err(gimli::Error::OffsetOutOfBounds(offset as u64).into());
                }
            }
        }
        let after = starts.partition_point(|&start| start <= offset);
        Ok(starts[after - 1])
    }
}
