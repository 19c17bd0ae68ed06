//! Takes the offset of a unit, and gives the unit, open for the length of one call.
//!
//! With split DWARF, the main file has only a *skeleton* of each unit, with its line table and address ranges. The
//! entries are in a *split unit*, in a package or a `.dwo` file. Both are opened together, so that callers need not
//! care. A damaged unit is caught here too, and costs only itself.

use std::cell::{OnceCell, RefCell};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use gimli::{
    Abbreviations, DebugAbbrevOffset, DebugInfoOffset, Dwarf, DwarfPackage, Reader, Unit, UnitHeader, UnitRef, UnitType,
};

use super::addresses::{self, Addresses};
use super::error::{UnitError, UnitResult, if_readable};
use super::files::Files;
use super::sections::Sections;
use crate::base::error::Result;
use crate::io::paged::{Paged, Pages};
use crate::io::section::ObjectFile;

/// This many units stay open because entries of the visited unit refer to them.
const CACHED_UNITS: usize = 32;

/// Which `.debug_info` an entry is in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum InfoSection {
    Main,
    Supplement,
    /// That of the split unit being visited.
    Split,
}

pub type SharedUnit = Rc<Unit<Paged>>;

/// The abbreviations that the last unit of a file had. After LTO or `dwz`, thousands of units share one long table.
pub struct LastTable {
    offset: DebugAbbrevOffset,
    abbreviations: Arc<Abbreviations>,
}

/// One thread's access to the units, with its own cache of pages.
pub struct UnitReader<'a> {
    files: &'a Files,
    pages: Rc<Pages>,
    /// The sections of the main file, which lead to those of the supplement.
    pub dwarf: Dwarf<Paged>,
    /// This is loaded when the first skeleton is met.
    package: OnceCell<Option<DwarfPackage<Paged>>>,
    main_table: RefCell<Option<LastTable>>,
    supplement_table: RefCell<Option<LastTable>>,
}

/// A unit of the main file while it is being visited.
pub struct OpenUnit<'a> {
    reader: &'a UnitReader<'a>,
    /// The unit in the main file, which has the line table and the address ranges. Unless it is split, it is whole.
    pub skeleton: SharedUnit,
    split: Option<SplitUnit>,
    /// Where the split unit should be, if it cannot be found.
    pub missing_dwo: Option<PathBuf>,
    /// The other units that entries have referred to, by section and offset.
    referenced: RefCell<HashMap<(InfoSection, usize), SharedUnit>>,
}

struct SplitUnit {
    dwarf: Dwarf<Paged>,
    unit: SharedUnit,
}

impl<'a> UnitReader<'a> {
    pub fn new(files: &'a Files) -> Self {
        let pages = Pages::new();
        let mut dwarf = files.main.load(&pages);
        if let Some(supplement) = &files.supplement {
            dwarf.set_sup(supplement.load(&pages));
        }
        Self {
            files,
            pages,
            dwarf,
            package: OnceCell::new(),
            main_table: RefCell::default(),
            supplement_table: RefCell::default(),
        }
    }

    /// Opens the unit at `offset` for the length of one call. A unit that cannot be read is noted, and gives nothing.
    pub fn visit<T>(&self, offset: usize, visit: impl FnOnce(&OpenUnit) -> UnitResult<T>) -> Result<Option<T>> {
        let mut error = match self.open(offset).and_then(|unit| visit(&unit)) {
            Ok(result) => return self.check_resources().map(|()| Some(result)),
            Err(error) => error,
        };
        // To gimli, a file that cannot be read looks like damage in the unit.
        if let Some(failure) = self.pages.take_failure() {
            error = UnitError::Fatal(failure);
        }
        match error {
            UnitError::Unreadable(cause) => {
                self.files.note_unreadable(offset, cause);
                Ok(None)
            }
            UnitError::Fatal(error) => {
                Err(error.at(format_args!("unit at .debug_info+{offset:#x}")).in_file(&self.files.path))
            }
        }
    }

    /// Fails if a read lacked room, though its caller took that for damage which it could pass over.
    pub fn check_resources(&self) -> Result<()> {
        match self.pages.take_failure() {
            Some(failure) if failure.is_lack_of_resources() => Err(failure.in_file(&self.files.path)),
            _ => Ok(()),
        }
    }

    /// The sections of the split unit whose skeleton is at `offset`.
    pub fn split_dwarf(&self, offset: usize) -> Option<Dwarf<Paged>> {
        let unit = self.open(offset).ok()?;
        Some(unit.split?.dwarf)
    }

    fn open(&self, offset: usize) -> UnitResult<OpenUnit<'_>> {
        let header = self.dwarf.unit_header(DebugInfoOffset(offset))?;
        let skeleton = Rc::new(read_unit(&self.dwarf, header, &mut self.main_table.borrow_mut())?);
        let mut split = None;
        let mut missing_dwo = None;
        if let Some(name) = skeleton.dwo_name()?
            && skeleton.dwo_id.is_some()
        {
            let name = path_of(&self.dwarf.attr_string(&skeleton, name)?)?;
            let stated_path = match &skeleton.comp_dir {
                Some(directory) => path_of(directory)?.join(&name),
                None => name.clone(),
            };
            split = self.open_split(&skeleton, &stated_path, &name)?;
            if split.is_none() {
                missing_dwo = Some(stated_path);
            }
        }
        Ok(OpenUnit { reader: self, skeleton, split, missing_dwo, referenced: RefCell::default() })
    }

    /// Looks in the package, then where the compiler wrote the `.dwo` file, then beside the main file.
    fn open_split(&self, skeleton: &Unit<Paged>, stated_path: &Path, name: &Path) -> Result<Option<SplitUnit>> {
        if let Some(package) = self.package()
            && let Some(id) = skeleton.dwo_id
            && let Ok(Some(dwarf)) = package.find_cu(id, &self.dwarf)
            && let Some(split) = SplitUnit::find(dwarf, skeleton)
        {
            return Ok(Some(split));
        }
        for path in [stated_path, &self.files.path.with_file_name(name)] {
            let Some(file) = self.files.open_dwo(path)? else { continue };
            for dwarf in if_readable(self.load_dwo(file.as_ref()))?.unwrap_or_default() {
                if let Some(split) = SplitUnit::find(dwarf, skeleton) {
                    return Ok(Some(split));
                }
            }
        }
        Ok(None)
    }

    /// Gives one `Dwarf` for each `.debug_info.dwo` section, from the last to the first. There can be several, because
    /// GCC gives each type unit a section of its own.
    fn load_dwo(&self, file: &dyn ObjectFile) -> Result<Vec<Dwarf<Paged>>> {
        let sections = Sections::of_split(file)?;
        let mut loaded = Vec::new();
        for info in file.sections_named(".debug_info.dwo")?.iter().rev() {
            let mut dwarf = sections.load(&self.pages);
            dwarf.debug_info = self.pages.reader(Some(info)).into();
            dwarf.make_dwo(&self.dwarf);
            loaded.push(dwarf);
        }
        Ok(loaded)
    }

    fn package(&self) -> Option<&DwarfPackage<Paged>> {
        self.package.get_or_init(|| self.load_package()).as_ref()
    }

    fn load_package(&self) -> Option<DwarfPackage<Paged>> {
        let sections = self.files.package.as_ref()?;
        let load_section = |id| gimli::Result::Ok(self.pages.reader(sections.get(id)));
        let empty_section = self.pages.reader(None);
        DwarfPackage::load(load_section, empty_section).ok()
    }
}

impl SplitUnit {
    /// The unit in `dwarf` that belongs to `skeleton`.
    fn find(dwarf: Dwarf<Paged>, skeleton: &Unit<Paged>) -> Option<Self> {
        let headers = dwarf.units().map_while(Result::ok);
        let headers = headers.filter(|header| !matches!(header.type_(), UnitType::SplitType { .. }));
        let mut units = headers.filter_map(|header| read_unit(&dwarf, header, &mut None).ok());
        let mut unit = units.find(|unit| unit.dwo_id == skeleton.dwo_id)?;
        unit.copy_relocated_attributes(skeleton);
        Some(Self { dwarf, unit: Rc::new(unit) })
    }
}

impl OpenUnit<'_> {
    pub fn is_split(&self) -> bool {
        self.split.is_some()
    }

    /// The unit that has the entries: the split one, if there is one.
    pub fn full_unit(&self) -> &SharedUnit {
        match &self.split {
            Some(split) => &split.unit,
            None => &self.skeleton,
        }
    }

    /// The section that [`Self::full_unit`] is in.
    pub fn section(&self) -> InfoSection {
        if self.is_split() { InfoSection::Split } else { InfoSection::Main }
    }

    /// [`Self::full_unit`] together with the sections that its attributes refer to.
    pub fn full_unit_ref(&self) -> UnitRef<'_, Paged> {
        self.full_unit().unit_ref(self.dwarf(self.section()))
    }

    /// All the sections of the file that has `section`.
    pub fn dwarf(&self, section: InfoSection) -> &Dwarf<Paged> {
        let main = &self.reader.dwarf;
        match section {
            InfoSection::Main => main,
            InfoSection::Supplement => main.sup().unwrap_or(main),
            InfoSection::Split => self.split.as_ref().map_or(main, |split| &split.dwarf),
        }
    }

    /// The unit that holds the entry at `offset` in `section`.
    pub fn unit_containing(&self, section: InfoSection, offset: DebugInfoOffset) -> UnitResult<SharedUnit> {
        let files = self.reader.files;
        let sections = match section {
            InfoSection::Split => return Ok(self.full_unit().clone()),
            InfoSection::Main => &files.main,
            InfoSection::Supplement => files.supplement.as_ref().ok_or_else(|| {
                UnitError::Unreadable("it refers to a supplementary file that is not named".to_owned())
            })?,
        };
        let start = sections.unit_containing(offset.0)?;

        let mut referenced = self.referenced.borrow_mut();
        if let Some(unit) = referenced.get(&(section, start)) {
            return Ok(unit.clone());
        }
        if referenced.len() == CACHED_UNITS {
            referenced.clear();
        }
        let dwarf = self.dwarf(section);
        let table = if section == InfoSection::Main { &self.reader.main_table } else { &self.reader.supplement_table };
        let mut unit = read_unit(dwarf, dwarf.unit_header(DebugInfoOffset(start))?, &mut table.borrow_mut())?;
        // Only names are read from such a unit, and the header of a line program can list thousands of files.
        unit.line_program = None;
        let unit = Rc::new(unit);
        referenced.insert((section, start), unit.clone());
        Ok(unit)
    }
}

/// Does what `Dwarf::unit` does, but also knows LLVM's own ways to give an address.
pub fn read_unit(
    dwarf: &Dwarf<Paged>,
    header: UnitHeader<Paged>,
    last_table: &mut Option<LastTable>,
) -> gimli::Result<Unit<Paged>> {
    let offset = header.debug_abbrev_offset();
    let abbreviations = match last_table.take().filter(|last| last.offset == offset) {
        Some(last) => last.abbreviations,
        None => read_abbreviations(dwarf, offset)?,
    };
    *last_table = Some(LastTable { offset, abbreviations: abbreviations.clone() });
    let mut unit = Unit::new_with_abbreviations(dwarf, header, abbreviations)?;
    let root = Addresses::of_entry(unit.unit_ref(dwarf), unit.header.root_offset())?;
    unit.low_pc = root.low_pc.unwrap_or(0);
    Ok(unit)
}

fn read_abbreviations(dwarf: &Dwarf<Paged>, offset: DebugAbbrevOffset) -> gimli::Result<Arc<Abbreviations>> {
    let mut abbreviations = dwarf.debug_abbrev.abbreviations(offset)?;
    if addresses::has_llvm_form(&abbreviations) {
        abbreviations = addresses::with_standard_forms(&dwarf.debug_abbrev, offset)?;
    }
    Ok(Arc::new(abbreviations))
}

fn path_of(string: &Paged) -> gimli::Result<PathBuf> {
    Ok(OsStr::from_bytes(&string.to_slice()?).into())
}
