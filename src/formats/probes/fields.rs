//! Takes the bytes of a probe section, and gives its headers and probes one at a time.

use gimli::{EndianSlice, LittleEndian, Reader};

use crate::base::error::{Error, Remedy, Result};
use crate::io::section::{Scanner, Section};
use crate::model::profile::names::Guid;

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;

pub struct DescriptorHeader {
    pub guid: Guid,
    pub checksum: u64,
    pub name_len: usize,
}

impl DescriptorHeader {
    #[inline]
    pub fn parse(bytes: &mut Bytes) -> gimli::Result<Self> {
        let guid = Guid(bytes.read_u64()?);
        let checksum = bytes.read_u64()?;
        let name_len = bytes.read_uleb128_u32()? as usize;
        Ok(Self { guid, checksum, name_len })
    }
}

#[derive(Clone, Copy)]
pub struct RecordHeader {
    pub function: Guid,
    pub probes: u64,
    pub inlinees: u64,
}

impl RecordHeader {
    #[inline]
    pub fn parse(bytes: &mut Bytes) -> gimli::Result<Self> {
        let function = Guid(bytes.read_u64()?);
        let probes = bytes.read_uleb128()?;
        let inlinees = bytes.read_uleb128()?;
        Ok(Self { function, probes, inlinees })
    }
}

// Two of a probe's flags say which fields it has.
const HAS_DISCRIMINATOR: u8 = 0x40;
const ADDRESS_IS_DELTA: u8 = 0x80;

/// A probe as the section has it.
pub struct EncodedProbe {
    pub index: u32,
    pub flags: u8,
    /// It is a difference, a GUID or an absolute address, as the flags say.
    pub address_field: u64,
    pub discriminator: u32,
}

impl EncodedProbe {
    #[inline]
    pub fn parse(bytes: &mut Bytes) -> gimli::Result<Self> {
        let index = bytes.read_uleb128_u32()?;
        let flags = bytes.read_u8()?;
        let address_field =
            if flags & ADDRESS_IS_DELTA != 0 { bytes.read_sleb128()? as u64 } else { bytes.read_u64()? };
        let discriminator = if flags & HAS_DISCRIMINATOR != 0 { bytes.read_uleb128_u32()? } else { 0 };
        Ok(Self { index, flags, address_field, discriminator })
    }

    #[inline]
    pub fn has_address_delta(&self) -> bool {
        self.flags & ADDRESS_IS_DELTA != 0
    }
}

/// Any header or probe fits in this many bytes.
pub const FIELDS_LEN: usize = 64;

/// Reads a section from start to end, without holding it whole.
pub struct Input<'a> {
    scanner: Scanner<'a>,
    pub position: usize,
    len: usize,
    name: &'static str,
}

impl<'a> Input<'a> {
    /// It reads no further than `len`.
    pub fn records(section: &'a Section, len: usize) -> Self {
        Self { scanner: section.scanner_to(len), position: 0, len, name: ".pseudo_probe" }
    }

    pub fn descriptors(section: &'a Section) -> Self {
        Self { scanner: section.scanner(), position: 0, len: section.len(), name: ".pseudo_probe_desc" }
    }

    pub fn is_at_end(&self) -> bool {
        self.position == self.len
    }

    /// Runs `parse` on the next bytes, of which there are `len` unless the section ends.
    #[inline]
    pub fn read<T>(&mut self, len: usize, parse: impl FnOnce(&mut Bytes) -> gimli::Result<T>) -> Result<T> {
        let bytes = self.scanner.ahead(self.position, len)?;
        let mut rest = EndianSlice::new(bytes, LittleEndian);
        let parsed = parse(&mut rest);
        self.position += bytes.len() - rest.len();
        parsed.map_err(|_| self.damaged("a record is cut short or malformed"))
    }

    #[cold]
    pub fn damaged(&self, problem: impl std::fmt::Display) -> Error {
        Error::new(problem).at(format_args!("{}+{:#x}", self.name, self.position)).remedy(Remedy::LinesForProbes)
    }
}
