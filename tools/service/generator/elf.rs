//! Writes finished sections as an x86-64 executable that is not position-independent.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

pub const TEXT_ADDRESS: u32 = 0x40_1000;
pub const TEXT_OFFSET: u64 = 0x1000;

/// Kinds of section.
const PROGBITS: u32 = 1;
const SYMTAB: u32 = 2;
const STRTAB: u32 = 3;

/// Places in the table of sections.
const TEXT_INDEX: u16 = 1;
const STRTAB_INDEX: u32 = 3;

const SYMBOL_SIZE: usize = 24;

#[derive(Default)]
pub struct Sections {
    pub text: Vec<u8>,
    pub probes: Vec<u8>,
    pub descriptors: Vec<u8>,
    pub debug_abbrev: Vec<u8>,
    pub debug_info: Vec<u8>,
    pub debug_str: Vec<u8>,
    symbols: Vec<u8>,
    symbol_names: Vec<u8>,
}

impl Sections {
    pub fn add_symbol(&mut self, name: &str, addresses: &Range<u32>) {
        const GLOBAL_FUNCTION: u8 = 0x12;
        if self.symbols.is_empty() {
            self.symbols.extend([0; SYMBOL_SIZE]);
            self.symbol_names.push(0);
        }
        self.symbols.extend((self.symbol_names.len() as u32).to_le_bytes());
        self.symbols.extend([GLOBAL_FUNCTION, 0]);
        self.symbols.extend(TEXT_INDEX.to_le_bytes());
        push_words(&mut self.symbols, [addresses.start.into(), addresses.len() as u64]);
        self.symbol_names.extend(name.as_bytes());
        self.symbol_names.push(0);
    }
}

pub fn write(sections: &Sections, path: &Path) -> io::Result<()> {
    let mut listed: Vec<(&str, u32, &[u8])> = vec![
        (".text", PROGBITS, &sections.text),
        (".symtab", SYMTAB, &sections.symbols),
        (".strtab", STRTAB, &sections.symbol_names),
        (".pseudo_probe", PROGBITS, &sections.probes),
        (".pseudo_probe_desc", PROGBITS, &sections.descriptors),
        (".debug_abbrev", PROGBITS, &sections.debug_abbrev),
        (".debug_info", PROGBITS, &sections.debug_info),
        (".debug_str", PROGBITS, &sections.debug_str),
    ];
    let names: String = listed.iter().map(|(name, ..)| format!("\0{name}")).collect::<String>() + "\0.shstrtab\0";
    listed.push((".shstrtab", STRTAB, names.as_bytes()));

    let mut table = vec![0; 64];
    let mut name_offset = 1;
    let mut offset = TEXT_OFFSET;
    for &(name, kind, bytes) in &listed {
        const ALLOCATED_AND_EXECUTABLE: u64 = 0b110;
        let [flags, address] = if name == ".text" { [ALLOCATED_AND_EXECUTABLE, TEXT_ADDRESS.into()] } else { [0, 0] };
        let [link, first_global, entry_size] =
            if kind == SYMTAB { [STRTAB_INDEX, 1, SYMBOL_SIZE as u32] } else { [0; 3] };
        push_halves(&mut table, [name_offset, kind]);
        push_words(&mut table, [flags, address, offset, bytes.len() as u64]);
        push_halves(&mut table, [link, first_global]);
        push_words(&mut table, [8, entry_size.into()]);
        name_offset += name.len() as u32 + 1;
        offset += bytes.len().next_multiple_of(8) as u64;
    }

    let mut file = File::create(path)?;
    file.write_all(&first_page(sections.text.len() as u64, offset, listed.len() as u16 + 1))?;
    for (_, _, bytes) in listed {
        file.write_all(bytes)?;
        file.write_all(&[0; 8][..bytes.len().next_multiple_of(8) - bytes.len()])?;
    }
    file.write_all(&table)
}

/// The file header, and the program header of the code.
fn first_page(text_len: u64, table_offset: u64, sections: u16) -> Vec<u8> {
    let mut page = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    let [executable, x86_64, version] = [2, 62, 1];
    push_halves(&mut page, [executable | x86_64 << 16, version]);
    push_words(&mut page, [TEXT_ADDRESS.into(), 64, table_offset]);
    push_halves(&mut page, [0]);
    let [header_size, segment_size, segments, section_size] = [64, 56, 1, 64];
    page.extend(
        [header_size, segment_size, segments, section_size, sections, sections - 1].map(u16::to_le_bytes).concat(),
    );

    let [load, read_and_execute] = [1, 0b101];
    push_halves(&mut page, [load, read_and_execute]);
    push_words(&mut page, [TEXT_OFFSET, TEXT_ADDRESS.into(), TEXT_ADDRESS.into(), text_len, text_len, 0x1000]);
    page.resize(TEXT_OFFSET as usize, 0);
    page
}

#[inline]
pub fn push_words<const N: usize>(bytes: &mut Vec<u8>, words: [u64; N]) {
    bytes.extend_from_slice(words.map(u64::to_le_bytes).as_flattened());
}

#[inline]
pub fn push_halves<const N: usize>(bytes: &mut Vec<u8>, halves: [u32; N]) {
    bytes.extend_from_slice(halves.map(u32::to_le_bytes).as_flattened());
}

pub fn push_uleb128(bytes: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

pub fn push_sleb128(bytes: &mut Vec<u8>, mut value: i64) {
    while !(-0x40..0x40).contains(&value) {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8 & 0x7f);
}
