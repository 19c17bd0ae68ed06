//! Takes the bytes of a binary profile, and gives its fields one at a time.
//!
//! The file may be damaged, so every read is checked here, and the reader above only has to pass the errors on.

use std::borrow::Cow;
use std::io::Read;

use gimli::{EndianSlice, LittleEndian, Reader as _};

use super::sections::{COMPRESSED, SectionHeader};
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::model::profile::location::Location;

pub fn malformed() -> Error {
    Error::new("the profile is cut short or damaged")
}

/// The contents of a section of `file`, inflated if it is compressed.
pub fn section_contents(file: &[u8], header: SectionHeader) -> Result<Cow<'_, [u8]>> {
    let from_offset = file.get(header.offset as usize..).ok_or_else(malformed)?;
    let stored = from_offset.get(..header.size as usize).ok_or_else(malformed)?;
    if header.flags & COMPRESSED == 0 || stored.is_empty() {
        return Ok(Cow::Borrowed(stored));
    }
    Ok(Cow::Owned(inflate(stored)?))
}

/// A compressed section has its inflated length, its compressed length, and a zlib stream.
fn inflate(stored: &[u8]) -> Result<Vec<u8>> {
    let mut input = Input::new(stored);
    let inflated_len = input.number()?;
    let _compressed_len = input.number()?;
    if inflated_len > limits::INFLATED_PROFILE_BYTES {
        let limit_gib = limits::INFLATED_PROFILE_BYTES >> 30;
        return Err(Error::new(format_args!("it inflates past the limit of {limit_gib} GiB")));
    }
    // Asking for a byte more makes the decoder go on to the stream's checksum.
    let mut decoder = flate2::bufread::ZlibDecoder::new(input.rest.slice()).take(inflated_len + 1);
    let mut bytes = Vec::new();
    decoder.read_to_end(&mut bytes).map_err(|_| malformed())?;
    if bytes.len() as u64 == inflated_len { Ok(bytes) } else { Err(malformed()) }
}

/// A position in a file or a section. Each read moves it on.
pub struct Input<'a> {
    rest: EndianSlice<'a, LittleEndian>,
}

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: EndianSlice::new(bytes, LittleEndian) }
    }

    /// The number of bytes that have not been read.
    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// Reads a ULEB128.
    pub fn number(&mut self) -> Result<u64> {
        self.rest.read_uleb128().map_err(|_| malformed())
    }

    /// Reads a number of eight bytes.
    pub fn word(&mut self) -> Result<u64> {
        self.rest.read_u64().map_err(|_| malformed())
    }

    /// Reads text that ends in a zero byte.
    pub fn string(&mut self) -> Result<&'a [u8]> {
        let text = self.rest.read_null_terminated_slice().map_err(|_| malformed())?;
        Ok(text.slice())
    }

    pub fn location(&mut self) -> Result<Location> {
        let line = self.rest.read_uleb128_u32().map_err(|_| malformed())?;
        let discriminator = self.rest.read_uleb128_u32().map_err(|_| malformed())?;
        Ok(Location { line, discriminator })
    }

    /// Reads an index, and returns that item of `table`.
    pub fn item_of<T: Copy>(&mut self, table: &[T]) -> Result<T> {
        let index = self.number()? as usize;
        table.get(index).copied().ok_or_else(malformed)
    }

    pub fn section_header(&mut self) -> Result<SectionHeader> {
        let kind = self.word()?;
        let flags = self.word()?;
        let offset = self.word()?;
        let size = self.word()?;
        Ok(SectionHeader { kind, flags, offset, size })
    }
}
