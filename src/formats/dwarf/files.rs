//! The files that hold a binary's DWARF, and one thread's access to their units.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use gimli::{
    DebugInfoOffset, Dwarf, DwarfPackage, EndianSlice, LittleEndian, Reader, SectionId, Unit, UnitHeader, UnitRef,
};
use rayon::prelude::*;

use super::Sources;
use super::addresses::{self, Addresses};
use super::error::{UnitError, UnitResult, UnreadableUnit};
use crate::base::error::{InFile, Result};
use crate::base::lock;
use crate::io::paged::{Paged, Pages};
use crate::io::section::{ObjectFile, OpenObjectFile, Section};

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

/// Never read either, but gimli checks a package's index against their lengths.
const INDEXED: [SectionId; 5] = [
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
    SectionId::DebugTypes,
];

/// Units that stay open because entries of other units refer to them.
const CACHED_UNITS: usize = 32;

/// The DWARF sections of one file.
#[derive(Default)]
struct Sections {
    sections: Vec<(SectionId, Section)>,
    /// The offsets of the units that have been seen so far, and of the one after them.
    unit_offsets: Mutex<Vec<usize>>,
}

impl Sections {
    fn of(file: &dyn ObjectFile) -> Result<Self> {
        Self::named(file, NEEDED.into_iter().map(|id| (id, id.name())))
    }

    fn of_split(file: &dyn ObjectFile) -> Result<Self> {
        Self::named(file, NEEDED.into_iter().chain(INDEXED).filter_map(|id| Some((id, id.dwo_name()?))))
    }

    fn named(file: &dyn ObjectFile, names: impl Iterator<Item = (SectionId, &'static str)>) -> Result<Self> {
        let mut sections = Vec::new();
        for (id, name) in names {
            sections.extend(file.sections_named(name)?.into_iter().next().map(|section| (id, section)));
        }
        Ok(Self { sections, unit_offsets: vec![0].into() })
    }

    fn get(&self, id: SectionId) -> Option<&Section> {
        self.sections.iter().find(|(other, _)| *other == id).map(|(_, section)| section)
    }

    fn load(&self, pages: &Rc<Pages>) -> Dwarf<Paged> {
        let Ok(dwarf) = Dwarf::load(|id| Ok::<_, std::convert::Infallible>(pages.reader(self.get(id))));
        dwarf
    }

    /// What the length at `offset` in `.debug_info` says is there.
    fn extent_at(&self, offset: usize) -> Result<Extent> {
        let Some(info) = self.get(SectionId::DebugInfo).filter(|info| offset < info.len()) else {
            return Ok(Extent::EndOfSection);
        };
        let bytes = info.read(offset, 12)?;
        let Ok((len, format)) = EndianSlice::new(&bytes, LittleEndian).read_initial_length() else {
            return Ok(Extent::Damaged);
        };
        let end = (offset + usize::from(format.initial_length_size())).saturating_add(len);
        Ok(match len {
            0 => Extent::Padding { end },
            _ if end > info.len() => Extent::Damaged,
            _ => Extent::Unit { end },
        })
    }

    fn unit_containing(&self, offset: usize) -> UnitResult<usize> {
        let mut starts = lock(&self.unit_offsets);
        while let Some(&last) = starts.last().filter(|&&last| last <= offset) {
            match self.extent_at(last)? {
                Extent::Unit { end } | Extent::Padding { end } => starts.push(end),
                Extent::Damaged | Extent::EndOfSection => Err(gimli::Error::OffsetOutOfBounds(offset as u64))?,
            }
        }
        Ok(starts[starts.partition_point(|&start| start <= offset) - 1])
    }
}

enum Extent {
    Unit { end: usize },
    Padding { end: usize },
    Damaged,
    EndOfSection,
}

#[derive(Default)]
pub struct Files {
    path: PathBuf,
    main: Sections,
    supplement: Option<Sections>,
    package: Option<Sections>,
    /// Opens a `.dwo` file. Absent once the files have been given up.
    open: Option<OpenObjectFile>,
    /// Why units were left out, by offset.
    unreadable: Mutex<BTreeMap<usize, String>>,
}

impl Files {
    pub fn open(sources: &Sources) -> Result<Self> {
        let beside = [sources.file.path(), sources.binary_path].map(|path| path.with_added_extension("dwp"));
        let package = sources.package.or_else(|| beside.iter().map(PathBuf::as_path).find(|path| path.exists()));
        Ok(Self {
            path: sources.file.path().to_owned(),
            main: Sections::of(sources.file)?,
            supplement: sources.supplement.map(Sections::of).transpose()?,
            package: package.map(|path| Sections::of_split(&*(sources.open)(path)?)).transpose()?,
            open: Some(sources.open),
            unreadable: Mutex::default(),
        })
    }

    /// Closes the files, and fails if a compressed section that was read has a wrong checksum.
    pub fn close(self) -> Result<()> {
        let files = [Some(self.main), self.supplement, self.package].into_iter().flatten();
        let sections: Vec<_> = files.flat_map(|file| file.sections).collect();
        sections.into_par_iter().try_for_each(|(_, section)| section.verify()).in_file(&self.path)
    }

    /// Runs `read` on the offsets of all units.
    pub fn with_unit_offsets<T: Send>(&self, read: impl FnOnce(&mut Offsets) -> T + Send) -> T {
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
            // Unless the end of this unit is found, there is no next one.
            let offset = std::mem::replace(position, usize::MAX);
            match self.main.extent_at(offset)? {
                Extent::Padding { end } => *position = end,
                Extent::Unit { end } => {
                    *position = end;
                    return Ok(Some(offset));
                }
                Extent::Damaged => {
                    let cause = "its length is wrong, so any units after it are lost too";
                    lock(&self.unreadable).insert(offset, cause.to_owned());
                    return Ok(None);
                }
                Extent::EndOfSection => return Ok(None),
            }
        }
    }

    /// The units that have been left out so far, in file order.
    pub fn unreadable_units(&self) -> Vec<UnreadableUnit> {
        let causes = lock(&self.unreadable);
        let unit = |(&offset, cause): (&usize, &String)| UnreadableUnit {
            file: self.path.clone(),
            offset,
            cause: cause.clone(),
        };
        causes.iter().map(unit).collect()
    }
}

type Offsets<'a> = dyn Iterator<Item = Result<usize>> + Send + 'a;

/// Which `.debug_info` an entry is in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    Main,
    Supplement,
    /// That of the split unit being visited.
    Split,
}

pub struct Session<'a> {
    files: &'a Files,
    pages: Rc<Pages>,
    pub dwarf: Dwarf<Paged>,
    package: OnceCell<Option<DwarfPackage<Paged>>>,
}

type SharedUnit = Rc<Unit<Paged>>;

/// A unit of the main file while it is being visited.
pub struct OpenUnit<'a> {
    session: &'a Session<'a>,
    /// The unit in the main file, which has the line table and the address ranges.
    pub skeleton: Rc<Unit<Paged>>,
    split: Option<SplitUnit>,
    pub missing_dwo: Option<PathBuf>,
    others: RefCell<HashMap<(Place, usize), SharedUnit>>,
}

struct SplitUnit {
    dwarf: Dwarf<Paged>,
    unit: Rc<Unit<Paged>>,
}

impl<'a> Session<'a> {
    pub fn new(files: &'a Files) -> Self {
        let pages = Pages::new();
        let mut dwarf = files.main.load(&pages);
        if let Some(supplement) = &files.supplement {
            dwarf.set_sup(supplement.load(&pages));
        }
        Self { files, pages, dwarf, package: OnceCell::new() }
    }

    /// Opens the unit at `offset` for the length of one call. A unit that cannot be read is noted, and gives nothing.
    pub fn visit<T>(&self, offset: usize, visit: impl FnOnce(&OpenUnit) -> UnitResult<T>) -> Result<Option<T>> {
        let error = match self.open(offset).and_then(|unit| visit(&unit)) {
            Ok(result) => return Ok(Some(result)),
            Err(error) => self.pages.take_failure().map_or(error, UnitError::Fatal),
        };
        match error {
            UnitError::Unreadable(cause) => {
                lock(&self.files.unreadable).entry(offset).or_insert(cause);
                Ok(None)
            }
            UnitError::Fatal(error) => {
                Err(error.at(format_args!("unit at .debug_info+{offset:#x}")).in_file(&self.files.path))
            }
        }
    }

    /// The sections of the split unit whose skeleton is at `offset`.
    pub fn split_dwarf(&self, offset: usize) -> Option<Dwarf<Paged>> {
        Some(self.open(offset).ok()?.split?.dwarf)
    }

    fn open(&self, offset: usize) -> UnitResult<OpenUnit<'_>> {
        let skeleton = Rc::new(read_unit(&self.dwarf, self.dwarf.unit_header(DebugInfoOffset(offset))?)?);
        let (mut split, mut missing_dwo) = (None, None);
        if let (Some(name), Some(_)) = (skeleton.dwo_name()?, skeleton.dwo_id) {
            let name = path_of(&self.dwarf.attr_string(&skeleton, name)?)?;
            let stated = skeleton.comp_dir.as_ref().map(path_of).transpose()?.unwrap_or_default().join(&name);
            split = self.open_split(&skeleton, &stated, &name);
            missing_dwo = split.is_none().then_some(stated);
        }
        Ok(OpenUnit { session: self, skeleton, split, missing_dwo, others: RefCell::default() })
    }

    /// Looks in the package, then where the compiler wrote the `.dwo` file, then beside the binary.
    fn open_split(&self, skeleton: &Unit<Paged>, stated: &Path, name: &Path) -> Option<SplitUnit> {
        let packaged = self.package().and_then(|package| package.find_cu(skeleton.dwo_id?, &self.dwarf).ok()?);
        let paths = [stated.to_owned(), self.files.path.with_file_name(name)];
        let separate =
            paths.iter().filter_map(|path| self.files.open?(path).ok()).flat_map(|file| self.load_dwo(&*file));
        packaged.into_iter().chain(separate).find_map(|dwarf| {
            let mut units = dwarf.units().map_while(Result::ok).filter_map(|header| read_unit(&dwarf, header).ok());
            let mut unit = units.find(|unit| unit.dwo_id == skeleton.dwo_id)?;
            unit.copy_relocated_attributes(skeleton);
            Some(SplitUnit { dwarf, unit: Rc::new(unit) })
        })
    }

    /// One `Dwarf` per `.debug_info.dwo` section: GCC gives each type unit a section of its own.
    fn load_dwo(&self, file: &dyn ObjectFile) -> Vec<Dwarf<Paged>> {
        let Ok(sections) = Sections::of_split(file) else { return Vec::new() };
        let infos = file.sections_named(".debug_info.dwo").unwrap_or_default().into_iter().rev();
        let load = |info: Section| {
            let mut dwarf = sections.load(&self.pages);
            dwarf.debug_info = self.pages.reader(Some(&info)).into();
            dwarf.make_dwo(&self.dwarf);
            dwarf
        };
        infos.map(load).collect()
    }

    fn package(&self) -> Option<&DwarfPackage<Paged>> {
        let load = || {
            let sections = self.files.package.as_ref()?;
            DwarfPackage::load(|id| gimli::Result::Ok(self.pages.reader(sections.get(id))), self.pages.reader(None))
                .ok()
        };
        self.package.get_or_init(load).as_ref()
    }
}

impl OpenUnit<'_> {
    pub fn is_split(&self) -> bool {
        self.split.is_some()
    }

    /// The unit that has the entries: the split one, if there is one.
    pub fn entries(&self) -> (Place, &Rc<Unit<Paged>>) {
        self.split.as_ref().map_or((Place::Main, &self.skeleton), |split| (Place::Split, &split.unit))
    }

    pub fn entries_ref(&self) -> UnitRef<'_, Paged> {
        let (place, unit) = self.entries();
        unit.unit_ref(self.dwarf(place))
    }

    pub fn dwarf(&self, place: Place) -> &Dwarf<Paged> {
        let main = &self.session.dwarf;
        match (place, &self.split, main.sup()) {
            (Place::Split, Some(split), _) => &split.dwarf,
            (Place::Supplement, _, Some(supplement)) => supplement,
            _ => main,
        }
    }

    /// The unit that holds the entry at `offset` in a `.debug_info`.
    pub fn unit_containing(&self, place: Place, offset: DebugInfoOffset) -> UnitResult<Rc<Unit<Paged>>> {
        let files = self.session.files;
        let start = match (place, &files.supplement) {
            (Place::Split, _) => return Ok(self.entries().1.clone()),
            (Place::Supplement, Some(supplement)) => supplement.unit_containing(offset.0)?,
            (Place::Supplement, None) => {
                return Err(UnitError::Unreadable("it refers to a supplementary file that is not named".to_owned()));
            }
            (Place::Main, _) => files.main.unit_containing(offset.0)?,
        };
        let mut others = self.others.borrow_mut();
        if let Some(unit) = others.get(&(place, start)) {
            return Ok(unit.clone());
        }
        if others.len() == CACHED_UNITS {
            others.clear();
        }
        let dwarf = self.dwarf(place);
        let mut unit = read_unit(dwarf, dwarf.unit_header(DebugInfoOffset(start))?)?;
        unit.line_program = None;
        Ok(others.entry((place, start)).or_insert(Rc::new(unit)).clone())
    }
}

/// As `Dwarf::unit`, but with LLVM's ways to give an address too.
pub fn read_unit(dwarf: &Dwarf<Paged>, header: UnitHeader<Paged>) -> gimli::Result<Unit<Paged>> {
    let mut table = dwarf.abbreviations(&header)?;
    if addresses::has_llvm_form(&table) {
        table = Arc::new(addresses::with_standard_forms(&dwarf.debug_abbrev, header.debug_abbrev_offset())?);
    }
    let mut unit = Unit::new_with_abbreviations(dwarf, header, table)?;
    unit.low_pc = Addresses::of_entry(unit.unit_ref(dwarf), unit.header.root_offset())?.low.unwrap_or(0);
    Ok(unit)
}

fn path_of(string: &Paged) -> gimli::Result<PathBuf> {
    Ok(OsStr::from_bytes(&string.to_slice()?).into())
}
