//! Reads little-endian fields from the front of a slice.
//!
//! Running out of bytes gives `None`, so a damaged record is skipped with `?` and is never read out of bounds.

/// The size of most fields of perf.data, in bytes.
pub const WORD: usize = 8;

/// The bytes that have not been read yet.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    /// The fields from `offset` on.
    #[inline]
    pub fn at(bytes: &'a [u8], offset: usize) -> Self {
        Self(bytes.get(offset..).unwrap_or_default())
    }

    #[inline]
    pub fn bytes(&mut self, len: u64) -> Option<&'a [u8]> {
        let len = usize::try_from(len).ok()?;
        self.0.split_off(..len)
    }

    #[inline]
    pub fn words(&mut self, count: u64) -> Option<&'a [[u8; WORD]]> {
        let len = count.checked_mul(WORD as u64)?;
        let (words, _) = self.bytes(len)?.as_chunks();
        Some(words)
    }

    #[inline]
    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// The bytes up to the first NUL.
    pub fn string(self) -> &'a [u8] {
        let len = memchr::memchr(0, self.0).unwrap_or(self.0.len());
        &self.0[..len]
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*head)
    }
}
