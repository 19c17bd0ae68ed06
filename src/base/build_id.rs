//! GNU build IDs, as ELF notes and perf record them.

use std::fmt;

/// perf keeps this many bytes of an ID.
const RECORDED_LEN: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BuildId(Box<[u8]>);

impl BuildId {
    /// Zeros are how perf writes "unknown".
    pub fn new(bytes: &[u8]) -> Option<Self> {
        bytes.iter().any(|&byte| byte != 0).then(|| Self(bytes.into()))
    }

    pub fn from_hex(digits: &[u8]) -> Option<Self> {
        let bytes = digits.chunks(2).map(|pair| crate::base::text::hex(pair).map(|byte| byte as u8));
        Self::new(&bytes.collect::<Option<Vec<_>>>()?)
    }

    /// Compares as perf stores them: cut, or padded with zeros, to 20 bytes.
    pub fn matches(&self, other: &Self) -> bool {
        (0..RECORDED_LEN).all(|index| self.0.get(index).unwrap_or(&0) == other.0.get(index).unwrap_or(&0))
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}
