//! The constants of the two binary formats.

use crate::model::settings::Format;

/// "SPROF42", followed by a byte for the format.
const MAGIC: u64 = 0x5350_524f_4634_3200;
pub const MAGIC_LEN: usize = 9;

pub fn magic(format: Format) -> u64 {
    MAGIC | if format == Format::Binary { 0xff } else { 4 }
}

/// The binary format that a file starts as.
pub fn format_of(head: &[u8]) -> Option<Format> {
    let found = gimli::leb128::read::unsigned(&mut gimli::EndianSlice::new(head, gimli::LittleEndian)).ok()?;
    [Format::Binary, Format::Extbinary].into_iter().find(|&format| magic(format) == found)
}

pub const SUMMARY: u64 = 1;
pub const NAME_TABLE: u64 = 2;
pub const SYMBOL_LIST: u64 = 3;
pub const FUNCTION_OFFSETS: u64 = 4;
pub const METADATA: u64 = 5;
pub const CONTEXT_TABLE: u64 = 6;
pub const PROFILES: u64 = 32;

/// The order of the table, which is that of reading. The file's own order differs.
pub const TABLE_ORDER: [u64; 7] =
    [SUMMARY, NAME_TABLE, CONTEXT_TABLE, FUNCTION_OFFSETS, PROFILES, SYMBOL_LIST, METADATA];

/// A flag of any section.
pub const COMPRESSED: u64 = 1;

pub const SUMMARY_FULL_CONTEXTS: u64 = 1 << 33;
pub const SUMMARY_FS_DISCRIMINATORS: u64 = 1 << 34;
pub const SUMMARY_PREINLINED: u64 = 1 << 36;
pub const SUMMARY_VTABLES: u64 = 1 << 37;
pub const NAMES_MD5: u64 = 1 << 32;
pub const NAMES_FIXED_LENGTH_MD5: u64 = 1 << 33;
pub const NAMES_UNIQUE_SUFFIXES: u64 = 1 << 34;
pub const OFFSETS_ORDERED: u64 = 1 << 32;
pub const METADATA_CHECKSUMS: u64 = 1 << 32;
pub const METADATA_ATTRIBUTES: u64 = 1 << 33;
