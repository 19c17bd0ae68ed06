//! What the writer and the reader of the two binary formats have to agree on: magic numbers, sections and their flags.
//!
//! ```text
//! binary:      magic  version  summary  name table  profiles
//! extensible:  magic  version  number of sections  a header for each  the sections
//! ```
//!
//! Numbers are ULEB128, except that the number of sections, their headers and MD5 hashes are 64-bit little-endian.

use crate::model::settings::Format;

/// "SPROF42", followed by a byte for the format.
const MAGIC: u64 = 0x5350_524f_4634_3200;
const FORMAT_BINARY: u64 = 0xff;
const FORMAT_EXTENSIBLE: u64 = 4;

/// The bytes that the magic number takes as a ULEB128.
pub const MAGIC_LEN: usize = 9;

/// The magic number of one of the two binary formats.
pub fn magic(format: Format) -> u64 {
    let format_byte = if format == Format::Binary { FORMAT_BINARY } else { FORMAT_EXTENSIBLE };
    MAGIC | format_byte
}

/// The binary format that a file starts as.
pub fn format_of(head: &[u8]) -> Option<Format> {
    let mut input = gimli::EndianSlice::new(head, gimli::LittleEndian);
    let found = gimli::leb128::read::unsigned(&mut input).ok()?;
    [Format::Binary, Format::Extbinary].into_iter().find(|&format| magic(format) == found)
}

/// An entry in the table of sections. The file has its fields in this order.
#[derive(Clone, Copy)]
pub struct SectionHeader {
    pub kind: u64,
    /// The low 32 bits mean the same for all sections, and the high 32 depend on the kind.
    pub flags: u64,
    /// Where the section starts in the file.
    pub offset: u64,
    pub size: u64,
}

impl SectionHeader {
    /// The bytes that a header takes in the file.
    pub const LEN: usize = 32;
}

// The kinds of section.
pub const SUMMARY: u64 = 1;
pub const NAME_TABLE: u64 = 2;
/// The functions that the binary has, so that the compiler can tell a cold function from a new one.
pub const SYMBOL_LIST: u64 = 3;
/// Where each top-level profile starts, so that the compiler can load only those of its module.
pub const FUNCTION_OFFSETS: u64 = 4;
/// The checksums and attributes of the profiles.
pub const METADATA: u64 = 5;
pub const CONTEXT_TABLE: u64 = 6;
pub const PROFILES: u64 = 32;

/// The order of the headers, which is the order that sections are read in. Their order in the file differs, because
/// the offsets are known only once the profiles have been written.
pub const TABLE_ORDER: [u64; 7] =
    [SUMMARY, NAME_TABLE, CONTEXT_TABLE, FUNCTION_OFFSETS, PROFILES, SYMBOL_LIST, METADATA];

/// A flag of any section: it is compressed with zlib.
pub const COMPRESSED: u64 = 1;

// The flags of single kinds of section. Each name starts with its section.
pub const SUMMARY_FULL_CONTEXTS: u64 = 1 << 33;
pub const SUMMARY_FS_DISCRIMINATORS: u64 = 1 << 34;
pub const SUMMARY_PREINLINED: u64 = 1 << 36;
pub const SUMMARY_VTABLES: u64 = 1 << 37;
pub const NAMES_MD5: u64 = 1 << 32;
pub const NAMES_FIXED_LENGTH_MD5: u64 = 1 << 33;
/// Without this flag, the compiler strips `.__uniq.N` from a function's name before it looks for its profile.
pub const NAMES_UNIQUE_SUFFIXES: u64 = 1 << 34;
pub const OFFSETS_ORDERED: u64 = 1 << 32;
pub const METADATA_CHECKSUMS: u64 = 1 << 32;
pub const METADATA_ATTRIBUTES: u64 = 1 << 33;
