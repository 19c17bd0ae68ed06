//! The few facts that tests need about a binary.

use std::mem::offset_of;
use std::ops::Range;

use object::elf::SectionHeader64;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSymbol};

fn parse(elf: &[u8]) -> ElfFile64<'_> {
    ElfFile64::parse(elf).expect("a 64-bit ELF file")
}

pub fn build_id(elf: &[u8]) -> Vec<u8> {
    parse(elf).build_id().unwrap().expect("a build ID").to_vec()
}

/// The addresses that a symbol covers.
pub fn symbol(elf: &[u8], name: &str) -> Range<u64> {
    let file = parse(elf);
    let symbol = file.symbol_by_name(name).unwrap_or_else(|| panic!("no symbol {name}"));
    symbol.address()..symbol.address() + symbol.size()
}

/// Where in the file the sections lie whose names begin with `prefix`.
pub fn sections(elf: &[u8], prefix: &str) -> Vec<Range<usize>> {
    let file = parse(elf);
    let named = file.sections().filter(|section| section.name().unwrap().starts_with(prefix));
    let extents = named.filter_map(|section| section.file_range());
    extents.map(|(start, size)| start as usize..(start + size) as usize).collect()
}

/// A copy in which a section has other contents, at the end of the file.
pub fn with_section(elf: &[u8], name: &str, contents: &[u8]) -> Vec<u8> {
    type Header = SectionHeader64<Endianness>;
    let file = parse(elf);
    let index = file.section_by_name(name).unwrap_or_else(|| panic!("no section {name}")).index().0;
    let header = file.elf_header().e_shoff.get(file.endian()) as usize + index * size_of::<Header>();
    let mut copy = [elf, contents].concat();
    for (field, value) in [(offset_of!(Header, sh_offset), elf.len()), (offset_of!(Header, sh_size), contents.len())] {
        copy[header + field..][..8].copy_from_slice(&(value as u64).to_le_bytes());
    }
    copy
}
