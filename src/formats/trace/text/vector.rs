//! Reads the two commonest shapes of text, branch entries and bare frames, with AVX2 where the processor has it.
//!
//! Each function takes text and a position, appends what it read, and gives the next position. Most of a text trace has
//! these two shapes, so they set the speed of reading it.
//!
//! Both functions only ever take a shortcut: they stop at anything unusual, and the plain parser goes on from there.
#![allow(unsafe_code)]

use crate::base::address::RuntimeAddress;
use crate::formats::trace::Branch;

/// Appends the entries from `position` on, and returns the position of the first thing that is not a simple one.
#[inline]
pub fn entries(text: &[u8], position: usize, branches: &mut Vec<Branch>) -> usize {
    #[cfg(target_arch = "x86_64")]
    if avx2::is_available() {
        // SAFETY: the processor has the features that the function is compiled for.
        return unsafe { avx2::entries(text, position, branches) };
    }
    position
}

/// Appends the frames whose lines are a tab and sixteen columns of address, and returns the next line's position.
#[inline]
pub fn frames(text: &[u8], position: usize, frames: &mut Vec<RuntimeAddress>) -> usize {
    #[cfg(target_arch = "x86_64")]
    if avx2::is_available() {
        // SAFETY: as above.
        return unsafe { avx2::frames(text, position, frames) };
    }
    position
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use super::{Branch, RuntimeAddress};

    /// The longest entry that is taken, with room for the loads near its end.
    const WINDOW: usize = 128;
    /// A tab, sixteen columns of address, and a newline.
    const FRAME_LINE: usize = 18;
    /// The most hex digits of an address, and the bytes in half a vector.
    const MAX_DIGITS: usize = 16;

    /// Indexes for a byte shuffle, in which 0x80 gives a zero byte. The 16 from `16 - n` on reverse the first `n` bytes
    /// of a vector and clear the rest.
    ///
    /// ```text
    /// 15 14 13 ... 3 2 1 0 0x80 0x80 0x80 ...
    ///                ^ from here for n = 3: "4a7/0x..." becomes "7a4" and 13 zero bytes
    /// ```
    const REVERSE: [u8; 32] = {
        let mut indexes = [0x80; 32];
        let mut index = 0;
        while index < 16 {
            indexes[index] = 15 - index as u8;
            index += 1;
        }
        indexes
    };

    #[inline]
    pub fn is_available() -> bool {
        is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi1") && is_x86_feature_detected!("bmi2")
    }

    #[target_feature(enable = "avx2,bmi1,bmi2")]
    pub fn entries(text: &[u8], mut position: usize, branches: &mut Vec<Branch>) -> usize {
        while let Some(window) = text.get(position..).and_then(<[u8]>::first_chunk)
            && let Some((branch, len)) = entry(window)
        {
            branches.push(branch);
            position += len;
        }
        position
    }

    /// One entry, and its length with the spaces after it.
    ///
    /// ```text
    /// 0x4005c8/0x4005dc/P/-/-/0/  0x...
    ///         ^        ^        ^
    ///  first_slash  second_slash end
    /// ```
    #[target_feature(enable = "avx2,bmi1,bmi2")]
    fn entry(window: &[u8; WINDOW]) -> Option<(Branch, usize)> {
        let low = load32(window, 0);
        let high = load32(window, 32);
        let slashes = join(equal(low, b'/'), equal(high, b'/'));
        let first_slash = slashes.trailing_zeros() as usize;
        let second_slash = without_lowest_bit(slashes).trailing_zeros() as usize;
        let from_start = "0x".len();
        let to_start = first_slash + "/0x".len();
        let from_len = first_slash.wrapping_sub(from_start);
        let to_len = second_slash.wrapping_sub(to_start);
        if !is_address_len(from_len) || !is_address_len(to_len) {
            return None;
        }

        let mut end = join(stops(low), stops(high)).trailing_zeros() as usize;
        if end == 64 {
            end += stops(load32(window, 64)).trailing_zeros() as usize;
        }
        let has_prefixes = window[..from_start] == *b"0x" && window[first_slash + 1..to_start] == *b"0x";
        // A longer first flag has the `N` of a branch that was not taken.
        let first_flag_end = second_slash + 2;
        if !has_prefixes || window[first_flag_end] != b'/' || end <= first_flag_end || window[end] != b' ' {
            return None;
        }

        // The source goes in the lower half of the vector, and the target in the upper.
        let digits = _mm256_set_m128i(load16(window, to_start), load16(window, from_start));
        let order = _mm256_set_m128i(reversal(to_len), reversal(from_len));
        let reversed = _mm256_shuffle_epi8(digits, order);
        let cleared = mask(order);
        if hex_digits(reversed) | cleared != u32::MAX {
            return None;
        }
        let [from, to] = decode(reversed);
        let branch = Branch { from, to };
        // This is an `if` rather than arithmetic: it is predicted, so the next entry need not wait for these loads.
        if window[end + 1] == b' ' { Some((branch, end + 2)) } else { Some((branch, end + 1)) }
    }

    #[target_feature(enable = "avx2,bmi1,bmi2")]
    pub fn frames(text: &[u8], mut position: usize, frames: &mut Vec<RuntimeAddress>) -> usize {
        while let Some(line) = text.get(position..).and_then(<[u8]>::first_chunk::<FRAME_LINE>)
            && let [b'\t', .., b'\n'] = line
        {
            let reversed = _mm256_zextsi128_si256(_mm_shuffle_epi8(load16(line, 1), reversal(MAX_DIGITS)));
            let digits = hex_digits(reversed);
            let spaces = equal(reversed, b' ');
            // Reversed, a right-aligned number is some digits and then only spaces.
            if !is_only_low_bits(digits) || digits | spaces != 0xffff {
                break;
            }
            let [address, _] = decode(reversed);
            frames.push(address);
            position += FRAME_LINE;
        }
        position
    }

    #[inline]
    fn is_address_len(digits: usize) -> bool {
        (1..=MAX_DIGITS).contains(&digits)
    }

    /// ```text
    /// bits        0101000
    /// bits - 1    0100111
    /// both        0100000
    /// ```
    #[inline]
    fn without_lowest_bit(bits: u64) -> u64 {
        bits & bits.wrapping_sub(1)
    }

    /// Whether some bits are set, with no clear bit below any of them. Adding one then carries through them all.
    ///
    /// ```text
    /// bits        0000111    0010111
    /// bits + 1    0001000    0011000
    /// both        0000000    0010000
    /// ```
    #[inline]
    fn is_only_low_bits(bits: u32) -> bool {
        bits & (bits + 1) == 0 && bits != 0
    }

    /// The shuffle that reverses the first `len` bytes and clears the rest.
    #[target_feature(enable = "avx2")]
    fn reversal(len: usize) -> __m128i {
        load16(&REVERSE, MAX_DIGITS - len)
    }

    /// The number in each half, whose digits go from the lowest up. Spaces and zero bytes count as 0.
    ///
    /// ```text
    /// digits     '7'  'a'  '4'  0      for 0x4a7
    /// low_bits    7    1    4   0
    /// nibbles     7   10    4   0      a letter is 9 more than its low bits
    /// bytes        0xa7      0x04      of each pair, the first plus 16 times the second
    /// ```
    #[target_feature(enable = "avx2")]
    fn decode(digits: __m256i) -> [RuntimeAddress; 2] {
        let is_letter = _mm256_cmpgt_epi8(digits, _mm256_set1_epi8(b'9' as i8));
        let low_bits = _mm256_and_si256(digits, _mm256_set1_epi8(0x0f));
        let nibbles = _mm256_add_epi8(low_bits, _mm256_and_si256(is_letter, _mm256_set1_epi8(9)));
        let bytes = _mm256_maddubs_epi16(nibbles, _mm256_set1_epi16(i16::from_le_bytes([1, 16])));
        let packed = _mm256_packus_epi16(bytes, bytes);
        let lower = _mm256_extract_epi64::<0>(packed);
        let upper = _mm256_extract_epi64::<2>(packed);
        [RuntimeAddress(lower as u64), RuntimeAddress(upper as u64)]
    }

    /// A bit for each byte at which an entry ends: a blank, or a `W`, which only `SPEC_WRONG_PATH` has.
    #[target_feature(enable = "avx2")]
    fn stops(bytes: __m256i) -> u32 {
        // The comparison is signed, so bytes that are not ASCII count as blanks too.
        let blanks = _mm256_cmpgt_epi8(_mm256_set1_epi8(b'!' as i8), bytes);
        mask(blanks) | equal(bytes, b'W')
    }

    /// A bit for each byte that is a lower-case hex digit.
    #[target_feature(enable = "avx2")]
    fn hex_digits(bytes: __m256i) -> u32 {
        mask(_mm256_or_si256(within(bytes, b'0', 10), within(bytes, b'a', 6)))
    }

    /// Marks the bytes that are among the `len` values from `first` on. Adding a constant moves `first` to the lowest
    /// signed byte, so that one comparison tests both ends.
    ///
    /// ```text
    /// byte       '/'    '0'   ...   '9'    ':'
    /// shifted    127   -128   ...  -119   -118
    /// ```
    #[target_feature(enable = "avx2")]
    fn within(bytes: __m256i, first: u8, len: i8) -> __m256i {
        let shifted = _mm256_add_epi8(bytes, _mm256_set1_epi8(i8::MIN.wrapping_sub_unsigned(first)));
        _mm256_cmpgt_epi8(_mm256_set1_epi8(i8::MIN + len), shifted)
    }

    /// A bit for each byte that is `byte`.
    #[target_feature(enable = "avx2")]
    fn equal(bytes: __m256i, byte: u8) -> u32 {
        mask(_mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(byte as i8)))
    }

    /// The top bit of each byte, with the first byte's as the lowest.
    #[target_feature(enable = "avx2")]
    fn mask(bytes: __m256i) -> u32 {
        _mm256_movemask_epi8(bytes) as u32
    }

    /// The masks of two vectors that follow each other, as one.
    fn join(low: u32, high: u32) -> u64 {
        u64::from(low) | (u64::from(high) << 32)
    }

    #[target_feature(enable = "avx2")]
    fn load16<const N: usize>(bytes: &[u8; N], start: usize) -> __m128i {
        // SAFETY: the slice has the 16 bytes that are read, and the load needs no alignment.
        unsafe { _mm_loadu_si128(bytes[start..start + 16].as_ptr().cast()) }
    }

    #[target_feature(enable = "avx2")]
    fn load32(bytes: &[u8; WINDOW], start: usize) -> __m256i {
        // SAFETY: the slice has the 32 bytes that are read, and the load needs no alignment.
        unsafe { _mm256_loadu_si256(bytes[start..start + 32].as_ptr().cast()) }
    }
}

#[cfg(test)]
mod tests {
    use super::super::entries::{self as plain, was_taken};
    use super::*;
    use crate::base::text::hex;

    /// Texts made from `pattern` with numbers of every width, half of them with one byte changed.
    fn texts(pattern: impl Fn(&mut fastrand::Rng) -> String) -> impl Iterator<Item = Vec<u8>> {
        let mut random = fastrand::Rng::with_seed(1);
        (0..20_000).map(move |_| {
            let mut text = pattern(&mut random).into_bytes();
            if random.bool() {
                let index = random.usize(..text.len());
                text[index] = *random.choice(b"0afgxAFNW/( \t\n\0\xb0:`").unwrap();
            }
            text.resize(256, b'\n');
            text
        })
    }

    fn number(random: &mut fastrand::Rng) -> u64 {
        random.u64(..) >> random.u32(..64)
    }

    /// A comparison shows nothing unless the shortcut was taken, so a processor without it fails the test.
    #[track_caller]
    fn assert_shortcut_was_taken(times: usize) {
        assert!(times > 5000, "the shortcut was taken only {times} times; this test needs AVX2, BMI1 and BMI2");
    }

    #[test]
    #[cfg_attr(not(target_arch = "x86_64"), ignore = "only x86-64 has the shortcut")]
    fn entries_equal_the_plain_parser() {
        let flags = [
            "P/-/-/0/",
            "M/X/A/123/COND/-",
            "PN/-/-/1/",
            "P/-/-/0/RET/SPEC_WRONG_PATH",
            "-/-/-/0/CALL/NON_SPEC_CORRECT_PATH",
        ];
        let pattern = |random: &mut fastrand::Rng| {
            format!("{:#x}/{:#x}/{} ", number(random), number(random), random.choice(flags).unwrap())
        };
        let mut shortcuts = 0;
        for text in texts(pattern) {
            let mut branches = Vec::new();
            let end = entries(&text, 0, &mut branches);
            if end != 0 {
                let expected = plain::entry(&text).unwrap();
                assert!(was_taken(expected.flags));
                assert_eq!(branches, [expected.branch]);
                assert_eq!(text[end..].trim_ascii_start(), expected.after.trim_ascii_start());
                shortcuts += 1;
            }
        }
        assert_shortcut_was_taken(shortcuts);
    }

    #[test]
    #[cfg_attr(not(target_arch = "x86_64"), ignore = "only x86-64 has the shortcut")]
    fn frames_equal_the_plain_parser() {
        let mut shortcuts = 0;
        for text in texts(|random| format!("\t{:16x}\n", number(random))) {
            let mut addresses = Vec::new();
            if frames(&text, 0, &mut addresses) != 0 {
                assert_eq!(addresses, [RuntimeAddress(hex(text[..18].trim_ascii()).unwrap())]);
                shortcuts += 1;
            }
        }
        assert_shortcut_was_taken(shortcuts);
    }
}
