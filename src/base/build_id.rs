//! GNU build IDs, from the bytes of an ELF note or from what perf recorded.
//!
//! The linker gives each build its own, so they tell whether a trace or a debug file belongs to a binary.

use std::fmt;

use super::text;

/// perf keeps this many bytes of an ID.
const RECORDED_LEN: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BuildId(Box<[u8]>);

impl BuildId {
    /// Gives nothing for zeros, which are how perf writes "unknown".
    pub fn new(bytes: &[u8]) -> Option<Self> {
        if bytes.iter().all(|&byte| byte == 0) {
            return None;
        }
        Some(Self(bytes.into()))
    }

    pub fn from_hex(digits: &[u8]) -> Option<Self> {
        let mut bytes = Vec::new();
        for pair in digits.chunks(2) {
            bytes.push(text::hex(pair)? as u8);
        }
        Self::new(&bytes)
    }

    /// Compares as perf stores them: cut, or padded with zeros, to 20 bytes.
    pub fn matches(&self, other: &Self) -> bool {
        self.recorded_bytes().eq(other.recorded_bytes())
    }

    /// A form that is equal for IDs that match.
    pub fn as_recorded(&self) -> Self {
        Self(self.recorded_bytes().collect())
    }

    fn recorded_bytes(&self) -> impl Iterator<Item = u8> {
        (0..RECORDED_LEN).map(|index| self.0.get(index).copied().unwrap_or(0))
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for byte in &self.0 {
            write!(f, "{byte:02x}")?;
        }
        Ok(())
    }
}
