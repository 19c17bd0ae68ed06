//! Takes the [`Class`]es of sixteen bytes of code, and gives one word that answers for all of them at once.
//!
//! Every range of every sample is checked against the code, so it pays to look at sixteen bytes in one operation.
//! Each byte has four bits, and the lowest address has the lowest bits:
//!
//! ```text
//! byte of code     15    ...     2      1      0
//! word           | 1110 | ... | 1000 | 0001 | 1000 |
//!                 Return       Plain Interior Plain
//! ```
//!
//! Shifting the word left by one, two or three moves a lower bit of every class into the place of its bit 3. So a
//! question about one class's bits is asked of all sixteen, and [`BIT_3`] picks out the answers.

use crate::model::instruction::Class;

/// How many bytes of code one word describes.
pub const BYTES_PER_WORD: u32 = 16;
const BITS_PER_CLASS: u32 = 4;

/// Bit 3 of each class, which is set where an instruction starts.
const BIT_3: u64 = 0x8888_8888_8888_8888;
/// Bit 2 of each class, which is set for a barrier and for a thunk.
const BIT_2: u64 = 0x4444_4444_4444_4444;

#[derive(Clone, Copy)]
pub struct ClassWord(pub u64);

/// Some consecutive bytes of a word, as a mask of their classes' bits.
#[derive(Clone, Copy)]
pub struct Selection(u64);

impl Selection {
    /// The bytes `start..end`, of which there must be at least one.
    ///
    /// ```text
    /// from_start    1111 ... 1111 1111 0000     start = 1
    /// below_end     0000 ... 1111 1111 1111     end = 3
    /// ```
    #[inline]
    pub fn of(start: u32, end: u32) -> Self {
        let from_start = u64::MAX << (start * BITS_PER_CLASS);
        let below_end = u64::MAX >> (u64::BITS - end * BITS_PER_CLASS);
        Self(from_start & below_end)
    }
}

impl ClassWord {
    /// The word that has `classes` from its byte `first` on, and [`Class::Unknown`] elsewhere.
    pub fn pack(first: u32, classes: &[Class]) -> Self {
        let mut bits = 0;
        for &class in classes.iter().rev() {
            bits = (bits << BITS_PER_CLASS) | class as u64;
        }
        Self(bits << (first * BITS_PER_CLASS))
    }

    #[inline]
    pub fn get(self, byte: u32) -> Class {
        Class::from_bits(self.0 >> (byte * BITS_PER_CLASS))
    }

    /// Clears the other bytes, so that they count for nothing.
    #[inline]
    pub fn only(self, bytes: Selection) -> Self {
        Self(self.0 & bytes.0)
    }

    /// Whether any of `bytes` is [`Class::Unknown`], which is the only class without a set bit.
    #[inline]
    pub fn has_unknown(self, bytes: Selection) -> bool {
        let any_bit = self.0 | (self.0 << 1) | (self.0 << 2) | (self.0 << 3);
        (!any_bit & BIT_3 & bytes.0) != 0
    }

    #[inline]
    pub fn has_barrier(self) -> bool {
        (self.0 & BIT_2) != 0
    }

    #[inline]
    pub fn count_instructions(self) -> u32 {
        (self.0 & BIT_3).count_ones()
    }

    /// How many bytes start an instruction or lie inside one.
    ///
    /// ```text
    /// 1xxx   an instruction   counts, by bit 3
    /// 0001   Interior         counts, by bit 0 without bit 1
    /// 0000   Unknown
    /// 0010   Undecodable
    /// 0011   Outside
    /// 01x0   Thunk, Prefix
    /// ```
    #[inline]
    pub fn count_instruction_bytes(self) -> u32 {
        let bit_0 = self.0 << 3;
        let bit_1 = self.0 << 2;
        let is_interior = bit_0 & !bit_1;
        ((self.0 | is_interior) & BIT_3).count_ones()
    }

    /// The bytes at which instructions start, in ascending order.
    #[inline]
    pub fn instruction_starts(self) -> impl Iterator<Item = u32> {
        let mut starts = self.0 & BIT_3;
        std::iter::from_fn(move || {
            if starts == 0 {
                return None;
            }
            let byte = starts.trailing_zeros() / BITS_PER_CLASS;
            // This clears the lowest set bit.
            starts &= starts - 1;
            Some(byte)
        })
    }
}
