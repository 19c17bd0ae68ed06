//! Writes numbers as unsigned LEB128, and reads back those that profgen packed in its own memory.
//!
//! Most counts and distances are small, and so take one byte. Each byte holds seven bits, the lowest first, and its top
//! bit says whether another byte follows:
//!
//! ```text
//! 300 = 10_0101100    is    1_0101100 0_0000010
//! ```
//!
//! Reading trusts its input. Files are read with `gimli::leb128`, which checks.

/// The bit that says that another byte follows.
const MORE: u8 = 0x80;

/// Appends a number.
#[inline(always)]
pub fn push(bytes: &mut Vec<u8>, value: u64) {
    if value < u64::from(MORE) {
        bytes.push(value as u8);
    } else {
        push_long(bytes, value);
    }
}

#[inline]
fn push_long(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= u64::from(MORE) {
        bytes.push(value as u8 | MORE);
        value >>= 7;
    }
    bytes.push(value as u8);
}

/// Reads the first number, and moves `bytes` past it.
#[inline(always)]
pub fn take(bytes: &mut &[u8]) -> u64 {
    let (value, len) = match **bytes {
        [only @ ..MORE, ..] => (only.into(), 1),
        [low, high @ ..MORE, ..] => ((u64::from(high) << 7) | u64::from(low & !MORE), 2),
        _ => read_long(bytes),
    };
    *bytes = &bytes[len..];
    value
}

/// The first number, and its length.
#[inline]
fn read_long(bytes: &[u8]) -> (u64, usize) {
    let mut value = 0;
    let mut len = 0;
    for &byte in bytes {
        value |= u64::from(byte & !MORE) << (7 * len);
        len += 1;
        if byte < MORE {
            break;
        }
    }
    (value, len)
}

/// Moves `bytes` past `N` numbers, without a branch for each if they end within eight bytes.
#[inline(always)]
pub fn skip<const N: usize>(bytes: &mut &[u8]) {
    if let Some(&first_eight) = bytes.first_chunk()
        && let Some(len) = len_of_numbers::<N>(first_eight)
    {
        *bytes = &bytes[len..];
        return;
    }
    for _ in 0..N {
        take(bytes);
    }
}

/// How many bytes the first `N` numbers take, if they end within `bytes`. For `N` = 2, with the first byte on the left:
///
/// ```text
/// MORE bits        1 0 1 1 0 0 1 0
/// ends             0 1 0 0 1 1 0 1     A number ends in each byte that lacks the bit.
/// less the first   0 0 0 0 1 1 0 1     The second number ends in the fifth byte.
/// ```
#[inline(always)]
fn len_of_numbers<const N: usize>(bytes: [u8; 8]) -> Option<usize> {
    const MORE_IN_EACH_BYTE: u64 = u64::from_le_bytes([MORE; 8]);
    let mut ends = !u64::from_le_bytes(bytes) & MORE_IN_EACH_BYTE;
    for _ in 1..N {
        // This clears the lowest set bit.
        ends &= ends.wrapping_sub(1);
    }
    if ends == 0 {
        return None;
    }
    let last_byte = ends.trailing_zeros() as usize / 8;
    Some(last_byte + 1)
}
