//! Takes a kernel module, and gives each of its sections an address, after which it reads like a linked binary.
//!
//! A module is a relocatable file, in which every section starts at 0. The kernel's loader puts the executable sections
//! one after another, in the order of the file and each at its alignment, and leaves out those that it frees after
//! loading. That is the module's *text*, and its start is the address that perf records. Up to Linux 6.3 the data
//! follows it, and from 6.4 on the data is allocated apart; the text is the same in both.
//!
//! Only distances within the text have to be the kernel's. All else just needs addresses of its own:
//!
//! ```text
//! OTHERS                       TEXT
//! | data, .init.text, ...      | .text, .static_call.text, .exit.text, ... |   | undefined symbols |
//! ```
//!
//! So code that is freed lies below the text, where profgen passes over it as it does over discarded code.

use bstr::ByteSlice;
use foldhash::HashMap;
use object::elf::{SHF_ALLOC, SHF_EXECINSTR};

use super::relocation::Relocator;
use super::{ElfFile, SectionHeader, damaged};
use crate::base::address::{ElfAddress, FileOffset};
use crate::base::error::{Error, Result};
use crate::model::layout::Segment;
use crate::model::module_name::ModuleName;

/// These lie in the top 2 GiB, as a real module does, so that relocations of 32 bits reach everything.
const OTHERS: u64 = 0xffff_ffff_8000_0000;
const TEXT: u64 = 0xffff_ffff_c000_0000;
const UNDEFINED_SYMBOLS: u64 = 0xffff_ffff_f000_0000;

/// Undefined symbols are this far apart, so that a small offset from one is not taken for another.
const UNDEFINED_SYMBOL_BYTES: u64 = 16;

/// `.modinfo` has a line for each device that a driver knows, and stays far below this.
const MODINFO_BYTES: usize = 16 << 20;

/// The address that stands for the symbol at an index of the table, if another module or the kernel defines it.
pub(super) fn undefined_symbol_address(index: usize) -> ElfAddress {
    ElfAddress(UNDEFINED_SYMBOLS.wrapping_add(index as u64 * UNDEFINED_SYMBOL_BYTES))
}

/// Lays the file out if it is a module, and otherwise leaves it as it is.
pub fn load(file: &mut ElfFile) -> Result<()> {
    let has_module_struct = file.sections.iter().any(|section| section.name == b".gnu.linkonce.this_module");
    let name_in_path = ModuleName::of_path(&file.path);
    if !file.is_relocatable || !has_module_struct && name_in_path.is_none() {
        return Ok(());
    }
    let info = ModuleInfo::of(file)?;
    let Some(name) = info.value("name=").map(ModuleName::new).or(name_in_path) else {
        return Err(Error::new("the module does not state its name").fix("name the file as the module, with .ko"));
    };

    let text_len = place_allocated_sections(&mut file.sections, info.can_be_unloaded())?;
    place_unallocated_sections(&mut file.sections);
    let text = Segment { address: ElfAddress(TEXT), offset: FileOffset(0), file_size: text_len, is_executable: true };
    file.segments = vec![text];
    file.module = Some(name);
    file.relocator = Some(Relocator::new(file)?);
    Ok(())
}

/// Gives the sections of a module's debug file the addresses that they have in the module.
///
/// Stripping renumbers sections, so they are paired by name, and in order where several have one name.
pub fn load_debug_file(debug: &mut ElfFile, module: &ElfFile) -> Result<()> {
    if module.module.is_none() || !debug.is_relocatable {
        return Ok(());
    }
    let mut addresses: HashMap<&[u8], Vec<ElfAddress>> = HashMap::default();
    for section in module.sections.iter().rev().filter(|section| is_allocated(section)) {
        addresses.entry(&section.name).or_default().push(section.address);
    }
    for section in debug.sections.iter_mut().filter(|section| is_allocated(section)) {
        let in_module = addresses.get_mut(section.name.as_slice()).and_then(Vec::pop);
        section.address = in_module.unwrap_or(ElfAddress(OTHERS));
    }
    place_unallocated_sections(&mut debug.sections);
    debug.relocator = Some(Relocator::new(debug)?);
    Ok(())
}

/// Returns the length of the text.
fn place_allocated_sections(sections: &mut [SectionHeader], can_be_unloaded: bool) -> Result<u64> {
    let mut text = Region { next: TEXT, end: UNDEFINED_SYMBOLS };
    let mut others = Region { next: OTHERS, end: TEXT };
    for section in sections.iter_mut().filter(|section| is_allocated(section)) {
        let is_freed = section.name.starts_with(b".init") || !can_be_unloaded && section.name.starts_with(b".exit");
        let is_text = section.flags.contains(SHF_EXECINSTR) && !is_freed;
        let region = if is_text { &mut text } else { &mut others };
        section.address = region.allocate(section).ok_or_else(|| damaged("its sections are too large to load"))?;
    }
    Ok(text.next - TEXT)
}

/// A linker joins the sections of one name, such as `.debug_info`. The address of each is its offset in the result.
fn place_unallocated_sections(sections: &mut [SectionHeader]) {
    let mut lengths: HashMap<Vec<u8>, u64> = HashMap::default();
    for section in sections.iter_mut().filter(|section| !is_allocated(section)) {
        let length = lengths.entry(section.name.clone()).or_default();
        section.address = ElfAddress(*length);
        *length = length.saturating_add(section.contents_len());
    }
}

pub(super) fn is_allocated(section: &SectionHeader) -> bool {
    section.flags.contains(SHF_ALLOC)
}

/// Addresses that are handed out in rising order.
struct Region {
    next: u64,
    end: u64,
}

impl Region {
    fn allocate(&mut self, section: &SectionHeader) -> Option<ElfAddress> {
        let start = self.next.checked_next_multiple_of(section.alignment.max(1))?;
        self.next = start.checked_add(section.size).filter(|&end| end <= self.end)?;
        Some(ElfAddress(start))
    }
}

/// The contents of `.modinfo`: strings of the form `key=value`, each ending in NUL.
struct ModuleInfo(Vec<u8>);

impl ModuleInfo {
    fn of(file: &ElfFile) -> Result<Self> {
        match file.section(".modinfo")? {
            Some(section) => Ok(Self(section.read(0, MODINFO_BYTES)?)),
            None => Ok(Self(Vec::new())),
        }
    }

    fn value(&self, key: &str) -> Option<&[u8]> {
        self.0.split(|&byte| byte == 0).find_map(|entry| entry.strip_prefix(key.as_bytes()))
    }

    /// Whether the kernel has `CONFIG_MODULE_UNLOAD`, as nearly all do. Without it, `.exit.text` is freed too.
    fn can_be_unloaded(&self) -> bool {
        self.value("vermagic=").is_none_or(|magic| magic.contains_str(" mod_unload"))
    }
}
