//! Takes an ELF file, and gives its symbols, and their names with or without the suffixes that compilers add.
//!
//! A large binary has millions of symbols. So the table is streamed whenever it is needed, and a name is read only when
//! it is asked for.

use bstr::ByteSlice;
use object::LittleEndian as LE;
use object::elf::{self, Sym64};
use object::read::elf::Sym;

use super::{ElfFile, SectionHeader, damaged, module};
use crate::base::address::ElfAddress;
use crate::base::error::Result;
use crate::io::paged::{Paged, Pages};
use crate::io::section::Section;

pub struct SymbolTable {
    entries: Section,
    strings: Section,
    /// What each section of the table's own file holds, by section index.
    homes: Vec<Home>,
    /// In a module, a symbol's value counts from its section. These are the sections' addresses, by index.
    section_addresses: Option<Vec<ElfAddress>>,
}

/// The kind of section that a symbol is defined in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Home {
    Code,
    /// Allocated, and neither code nor `.bss`.
    Data,
    Other,
}

pub struct Symbol {
    /// In a module, an undefined symbol has an address too: one past the code, at which the calls to it arrive.
    pub address: ElfAddress,
    pub size: u64,
    pub is_function: bool,
    pub home: Home,
    pub name: SymbolName,
}

/// The offset of a name in the string table.
#[derive(Clone, Copy)]
pub struct SymbolName(u32);

/// One thread's reader of the string table.
pub struct SymbolNames(Paged);

impl Home {
    /// `section` belongs to `binary` or to its debug file.
    fn of(section: &SectionHeader, binary: &ElfFile) -> Self {
        // A debug file has the binary's sections, but all without contents.
        let is_stored = || section.has_contents() || section.name.to_str().is_ok_and(|name| binary.has(name));
        if section.flags.contains(elf::SHF_EXECINSTR) {
            Self::Code
        } else if section.flags.contains(elf::SHF_ALLOC) && is_stored() {
            Self::Data
        } else {
            Self::Other
        }
    }
}

impl SymbolTable {
    /// The `.symtab` of `file`, which is `binary` or its debug file.
    pub fn of(file: &ElfFile, binary: &ElfFile) -> Result<Option<Self>> {
        let Some(table) = file.sections.iter().find(|section| section.kind == elf::SHT_SYMTAB) else { return Ok(None) };
        let strings = file.sections.get(table.link).ok_or_else(|| damaged("the symbol table has no strings"))?;
        let homes = file.sections.iter().map(|section| Home::of(section, binary)).collect();
        let section_addresses =
            file.is_relocatable.then(|| file.sections.iter().map(|section| section.address).collect());
        Ok(Some(Self { entries: file.contents(table)?, strings: file.contents(strings)?, homes, section_addresses }))
    }

    /// Visits the symbols in table order.
    pub fn for_each(&self, mut visit: impl FnMut(Symbol) -> Result<()>) -> Result<()> {
        const SIZE: usize = size_of::<Sym64<LE>>();
        let mut scanner = self.entries.scanner();
        for index in 0..self.entries.len() / SIZE {
            let bytes = scanner.ahead(index * SIZE, SIZE)?;
            let (entry, _) =
                object::from_bytes::<Sym64<LE>>(bytes).map_err(|()| damaged("the symbol table is cut short"))?;
            let section_index = usize::from(entry.st_shndx(LE).0);
            visit(Symbol {
                address: self.address_of(entry, index),
                size: entry.st_size(LE),
                is_function: entry.st_type() == elf::STT_FUNC,
                home: self.homes.get(section_index).copied().unwrap_or(Home::Other),
                name: SymbolName(entry.st_name(LE)),
            })?;
        }
        Ok(())
    }

    #[inline]
    fn address_of(&self, entry: &Sym64<LE>, index: usize) -> ElfAddress {
        let value = entry.st_value(LE);
        let Some(section_addresses) = &self.section_addresses else { return ElfAddress(value) };
        let section = entry.st_shndx(LE);
        // The first entry is no symbol, and stands for 0.
        if index == 0 || section == elf::SHN_ABS {
            return ElfAddress(value);
        }
        match section_addresses.get(usize::from(section.0)) {
            Some(start) if section != elf::SHN_UNDEF => ElfAddress(start.0.wrapping_add(value)),
            _ => module::undefined_symbol_address(index),
        }
    }

    pub fn names(&self) -> SymbolNames {
        SymbolNames(Pages::new().reader(Some(&self.strings)))
    }
}

impl SymbolNames {
    pub fn get(&self, name: SymbolName) -> Result<Vec<u8>> {
        self.0.string_at(name.0 as usize).map_err(|_| damaged("a symbol's name lies outside the string table"))
    }
}

/// The name under which the compiler looks for a function's profile.
pub fn canonical_name(name: &[u8]) -> &[u8] {
    without_suffixes(name, &[".llvm.", ".part."])
}

/// The name of the function that a clone, a coroutine part or a split part was made from.
pub fn origin_name(name: &[u8]) -> &[u8] {
    let suffixes = [
        ".cleanup",
        ".destroy",
        ".resume",
        ".cold",
        ".warm",
        ".llvm.",
        ".part.",
        ".isra.",
        ".constprop.",
        ".lto_priv.",
    ];
    without_suffixes(name, &suffixes)
}

/// Tries each suffix once, in order. It goes only if the name's last dot is its own first or last character. So `.cold`
/// goes from `f.cold` but not from `f.cold.1`, and `.llvm.` goes from `f.llvm.12` together with the number.
fn without_suffixes<'a>(mut name: &'a [u8], suffixes: &[&str]) -> &'a [u8] {
    if !name.contains(&b'.') {
        return name;
    }
    for suffix in suffixes {
        if let Some(start) = name.rfind(suffix)
            && let Some(last_dot) = name.rfind_byte(b'.')
            && (last_dot == start || last_dot == start + suffix.len() - 1)
        {
            name = &name[..start];
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suffixes_go_only_from_the_end() {
        assert_eq!(canonical_name(b"f.part.0.llvm.12"), b"f");
        assert_eq!(canonical_name(b"f.__uniq.7.llvm.12"), b"f.__uniq.7");
        assert_eq!(canonical_name(b"f.cold"), b"f.cold");
        assert_eq!(origin_name(b"f.isra.0.cold"), b"f");
        assert_eq!(origin_name(b"f.cold.1"), b"f.cold.1");
    }
}
