//! A place in a function, which LLVM calls a `LineLocation`, and its form as text.
//!
//! It is relative to the function's start, so that a profile still matches after code above the function has changed.

use std::fmt;

use bstr::ByteSlice;

use crate::base::text::decimal;

/// A line, counted from the function's first, and a discriminator; or a probe's index and discriminator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    pub line: u32,
    pub discriminator: u32,
}

impl Location {
    /// The compiler keeps 16 bits of the offset, so a line above the function's own wraps around.
    pub fn from_line(line: u32, declared_line: u32, discriminator: u32) -> Self {
        Self { line: line.wrapping_sub(declared_line) & 0xffff, discriminator }
    }

    /// The location of the pseudo probe with this index.
    pub fn probe(index: u32) -> Self {
        Self { line: index, discriminator: 0 }
    }

    /// The line in the high half and the discriminator in the low. It sorts the same, and compares without a branch.
    #[inline(always)]
    pub fn key(self) -> u64 {
        (u64::from(self.line) << 32) | u64::from(self.discriminator)
    }

    /// Reads `LINE` or `LINE.DISCRIMINATOR`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (line, discriminator) = text.split_once_str(".").unwrap_or((text, b"0"));
        let line = u32::try_from(decimal(line)?).ok()?;
        let discriminator = u32::try_from(decimal(discriminator)?).ok()?;
        Some(Self { line, discriminator })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.discriminator {
            0 => write!(f, "{}", self.line),
            discriminator => write!(f, "{}.{discriminator}", self.line),
        }
    }
}
