//! Unsigned LEB128 for output and for profgen's own packed memory. Files are read with `gimli::leb128`, which checks.

#[inline(always)]
pub fn push(bytes: &mut Vec<u8>, value: u64) {
    if value < 0x80 { bytes.push(value as u8) } else { push_long(bytes, value) }
}

#[inline]
fn push_long(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

#[inline(always)]
pub fn take(bytes: &mut &[u8]) -> u64 {
    let (value, len) = match **bytes {
        [only @ ..0x80, ..] => (only.into(), 1),
        [low, high @ ..0x80, ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, 2),
        _ => read_long(bytes),
    };
    *bytes = &bytes[len..];
    value
}

#[inline]
fn read_long(bytes: &[u8]) -> (u64, usize) {
    let (mut value, mut len) = (0, 0);
    for byte in bytes {
        value |= u64::from(byte & 0x7f) << (7 * len);
        len += 1;
        if *byte < 0x80 {
            break;
        }
    }
    (value, len)
}

/// Steps over `N` numbers, without a branch for each if they end within a word.
#[inline(always)]
pub fn skip<const N: usize>(bytes: &mut &[u8]) {
    let word = bytes.first_chunk().map_or(u64::MAX, |&word| u64::from_le_bytes(word));
    let ends = (1..N).fold(!word & 0x8080_8080_8080_8080, |ends, _| ends & ends.wrapping_sub(1));
    match ends {
        0 => (0..N).for_each(|_| _ = take(bytes)),
        _ => *bytes = &bytes[ends.trailing_zeros() as usize / 8 + 1..],
    }
}
