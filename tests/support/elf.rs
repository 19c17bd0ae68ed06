//! The few facts that tests need about a binary.

use std::ops::Range;

use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSymbol};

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
