//! Takes the bytes and the address of one of Linux's patch tables, and gives the places that it lists.
//!
//! The kernel rewrites its own code and that of its modules, to suit the processor and its settings. These tables tell
//! it where. Nothing in a file states their layout, so a table is accepted only if all its entries point at code.

use std::ops::Range;

use crate::base::address::ElfAddress;

/// What the kernel does at the places of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patch {
    /// It replaces some instructions by others, or by no-ops.
    Alternative,
    /// It turns a call through `pv_ops` into a direct one, or into no-ops. From Linux 6.8 on, these are alternatives.
    Paravirt,
    /// It turns a branch to a retpoline into an indirect one, or sends it to another thunk.
    Retpoline,
    /// It turns a jump to the return thunk into a return, or sends it to another thunk.
    Return,
    /// It switches between a no-op and a jump.
    StaticKey,
    /// It turns a call of a trampoline into a direct one, or into a no-op. A tail call can become a return.
    StaticCall,
    /// It switches between a no-op and a call of the tracer.
    Ftrace,
}

/// Where a table is. A module has it as a section. The kernel's image may have it inside another, between two symbols.
pub struct Table {
    pub patch: Patch,
    pub section: &'static str,
    pub start_symbol: &'static str,
    pub end_symbol: &'static str,
}

const fn table(patch: Patch, section: &'static str, start_symbol: &'static str, end_symbol: &'static str) -> Table {
    Table { patch, section, start_symbol, end_symbol }
}

pub const TABLES: [Table; 7] = [
    table(Patch::Alternative, ".altinstructions", "__alt_instructions", "__alt_instructions_end"),
    table(Patch::Paravirt, ".parainstructions", "__parainstructions", "__parainstructions_end"),
    table(Patch::Retpoline, ".retpoline_sites", "__retpoline_sites", "__retpoline_sites_end"),
    table(Patch::Return, ".return_sites", "__return_sites", "__return_sites_end"),
    table(Patch::StaticKey, "__jump_table", "__start___jump_table", "__stop___jump_table"),
    table(Patch::StaticCall, ".static_call_sites", "__start_static_call_sites", "__stop_static_call_sites"),
    table(Patch::Ftrace, "__mcount_loc", "__start_mcount_loc", "__stop_mcount_loc"),
];

/// The section that holds the replacements of alternatives.
pub const REPLACEMENTS: &str = ".altinstr_replacement";

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub address: ElfAddress,
    /// It is absent if the place is one instruction.
    pub len: Option<u8>,
    /// The code of an alternative, unless that is only no-ops.
    pub replacement: Option<Range<ElfAddress>>,
}

/// One form of a table's entries. Distances have 32 bits, and count from the field that holds them.
#[derive(Clone, Copy)]
enum Form {
    /// The distance to an instruction, and fields that do not matter here.
    Distance { size: usize },
    /// The distances to an instruction and to where it may jump, and the key.
    JumpEntry,
    /// An instruction's address.
    Address,
    /// An address, a byte of type, a byte of length, and padding.
    ParavirtSite,
    /// The distances to the place and to its replacement, then a feature, and then the lengths of the two.
    AltInstr { size: usize, lengths_at: usize },
}

impl Patch {
    fn forms(self) -> &'static [Form] {
        match self {
            // The feature has 32 bits in Linux 6.12 and 7.2, and 16 in 6.1. Older kernels add the length of the padding.
            Self::Alternative => &[
                Form::AltInstr { size: 14, lengths_at: 12 },
                Form::AltInstr { size: 12, lengths_at: 10 },
                Form::AltInstr { size: 13, lengths_at: 10 },
            ],
            Self::Paravirt => &[Form::ParavirtSite],
            Self::Retpoline | Self::Return => &[Form::Distance { size: 4 }],
            Self::StaticKey => &[Form::JumpEntry],
            Self::StaticCall => &[Form::Distance { size: 8 }],
            Self::Ftrace => &[Form::Address],
        }
    }
}

/// Gives nothing if no known layout fits the table, which starts at `address`.
pub fn parse(
    patch: Patch,
    address: ElfAddress,
    bytes: &[u8],
    is_code: impl Fn(ElfAddress) -> bool,
) -> Option<Vec<Entry>> {
    patch.forms().iter().find_map(|form| form.parse(address, bytes, &is_code))
}

impl Form {
    fn size(self) -> usize {
        match self {
            Self::Distance { size } | Self::AltInstr { size, .. } => size,
            Self::JumpEntry | Self::ParavirtSite => 16,
            Self::Address => 8,
        }
    }

    fn parse(self, start: ElfAddress, bytes: &[u8], is_code: &impl Fn(ElfAddress) -> bool) -> Option<Vec<Entry>> {
        // Padding comes before each paravirt entry, so the last can be short.
        if !bytes.len().is_multiple_of(self.size()) && !matches!(self, Self::ParavirtSite) {
            return None;
        }
        let mut entries = Vec::new();
        for (index, bytes) in bytes.chunks(self.size()).enumerate() {
            let fields = Fields { address: start.0.wrapping_add((index * self.size()) as u64), bytes };
            let entry = self.entry(fields, is_code)?;
            // The linker leaves zeros for padding and for code that it discarded.
            if entry.address == ElfAddress(0) || entry.len == Some(0) {
                continue;
            }
            if !is_code(entry.address) {
                return None;
            }
            entries.push(entry);
        }
        Some(entries)
    }

    fn entry(self, fields: Fields, is_code: &impl Fn(ElfAddress) -> bool) -> Option<Entry> {
        let instruction = |address| Entry { address, len: None, replacement: None };
        match self {
            Self::Distance { .. } => fields.relative(0).map(instruction),
            Self::JumpEntry => is_code(fields.relative(4)?).then_some(instruction(fields.relative(0)?)),
            Self::Address => fields.absolute().map(instruction),
            Self::ParavirtSite => Some(Entry { len: Some(fields.byte(9)?), ..instruction(fields.absolute()?) }),
            Self::AltInstr { lengths_at, .. } => {
                let len = fields.byte(lengths_at)?;
                let replacement_len = fields.byte(lengths_at + 1)?;
                let start = fields.relative(4)?;
                let replacement = start..ElfAddress(start.0.checked_add(replacement_len.into())?);
                let replacement = (!replacement.is_empty()).then_some(replacement);
                let is_sound = replacement_len <= len && (replacement.is_none() || is_code(start));
                is_sound.then_some(Entry { address: fields.relative(0)?, len: Some(len), replacement })
            }
        }
    }
}

/// The bytes of one entry.
#[derive(Clone, Copy)]
struct Fields<'a> {
    address: u64,
    bytes: &'a [u8],
}

impl Fields<'_> {
    fn byte(self, offset: usize) -> Option<u8> {
        self.bytes.get(offset).copied()
    }

    fn absolute(self) -> Option<ElfAddress> {
        Some(ElfAddress(u64::from_le_bytes(*self.bytes.first_chunk()?)))
    }

    fn relative(self, offset: usize) -> Option<ElfAddress> {
        let distance = i32::from_le_bytes(*self.bytes.get(offset..)?.first_chunk()?);
        Some(ElfAddress(self.address.wrapping_add(offset as u64).wrapping_add_signed(distance.into())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: i32 = 0x9000;

    /// `count` alternatives of five bytes, 16 bytes apart from 0x1000 on, each with a replacement of three at 0x2000.
    fn alternatives(count: i32, feature: &[u8], tail: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for index in 0..count {
            let entry = TABLE + bytes.len() as i32;
            bytes.extend((0x1000 + 16 * index - entry).to_le_bytes());
            bytes.extend((0x2000 - entry - 4).to_le_bytes());
            bytes.extend([feature, &[5, 3], tail].concat());
        }
        bytes
    }

    fn parse_alternatives(bytes: &[u8]) -> Option<Vec<Entry>> {
        parse(Patch::Alternative, ElfAddress(TABLE as u64), bytes, |address| (0x1000..0x3000).contains(&address.0))
    }

    /// 182 entries of 12 bytes are as long as 156 of 14 and 168 of 13, so only their contents tell the layout.
    #[test]
    fn each_layout_of_alternatives_is_found() {
        for (count, feature, tail) in [(156, &[7, 1, 0, 0][..], &[][..]), (182, &[7, 1], &[]), (168, &[7, 1], &[2])] {
            let replacement = || Some(ElfAddress(0x2000)..ElfAddress(0x2003));
            let entry =
                |index| Entry { address: ElfAddress(0x1000 + 16 * index), len: Some(5), replacement: replacement() };
            let expected: Vec<_> = (0..count as u64).map(entry).collect();
            assert_eq!(parse_alternatives(&alternatives(count, feature, tail)), Some(expected));
        }
    }

    #[test]
    fn an_unknown_layout_is_not_misread() {
        for count in 1..100 {
            assert_eq!(
                parse_alternatives(&alternatives(count, &[7, 1, 0, 0, 0, 0, 0, 0], &[])),
                None,
                "{count} entries"
            );
        }
    }
}
