//! Reads the two commonest shapes of text, branch entries and bare frames, with AVX2 where the processor has it.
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
    const FRAME_LINE: usize = 18;

    /// Read from `16 - n` on, this reverses the first `n` bytes of a vector and clears the rest.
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
        while let Some((branch, len)) =
            text.get(position..).and_then(<[u8]>::first_chunk).and_then(|window| entry(window))
        {
            branches.push(branch);
            position += len;
        }
        position
    }

    /// One entry, and its length with the spaces after it.
    #[target_feature(enable = "avx2,bmi1,bmi2")]
    fn entry(window: &[u8; WINDOW]) -> Option<(Branch, usize)> {
        let (low, high) = (load32(window, 0), load32(window, 32));
        let slashes = join(equal(low, b'/'), equal(high, b'/'));
        let first = slashes.trailing_zeros() as usize;
        let second = (slashes & slashes.wrapping_sub(1)).trailing_zeros() as usize;
        let (from_len, to_len) = (first.wrapping_sub(2), second.wrapping_sub(first + 3));
        if from_len.wrapping_sub(1) >= 16 || to_len.wrapping_sub(1) >= 16 {
            return None;
        }
        // An entry ends at the first blank. A `W` stops it too, as only SPEC_WRONG_PATH has one.
        let stops = |bytes| mask(_mm256_cmpgt_epi8(_mm256_set1_epi8(b'!' as i8), bytes)) | equal(bytes, b'W');
        let mut end = join(stops(low), stops(high)).trailing_zeros() as usize;
        if end == 64 {
            end += stops(load32(window, 64)).trailing_zeros() as usize;
        }
        let is_simple = window[..2] == *b"0x" && window[first + 1..first + 3] == *b"0x" && window[second + 2] == b'/';
        if !is_simple || end <= second + 2 || window[end] != b' ' {
            return None;
        }

        let digits = _mm256_set_m128i(load16(window, first + 3), load16(window, 2));
        let order = _mm256_set_m128i(load16(&REVERSE, 16 - to_len), load16(&REVERSE, 16 - from_len));
        let reversed = _mm256_shuffle_epi8(digits, order);
        if hex_digits(reversed) | mask(order) != u32::MAX {
            return None;
        }
        let (from, to) = decode(reversed);
        // Branches rather than arithmetic: they are predicted, so the next entry need not wait for these loads.
        let branch = Branch { from, to };
        if window[end + 1] == b' ' { Some((branch, end + 2)) } else { Some((branch, end + 1)) }
    }

    #[target_feature(enable = "avx2,bmi1,bmi2")]
    pub fn frames(text: &[u8], mut position: usize, frames: &mut Vec<RuntimeAddress>) -> usize {
        while let Some(line @ [b'\t', .., b'\n']) = text.get(position..).and_then(<[u8]>::first_chunk::<FRAME_LINE>) {
            let reversed = _mm256_zextsi128_si256(_mm_shuffle_epi8(load16(line, 1), load16(&REVERSE, 0)));
            let (digits, spaces) = (hex_digits(reversed), equal(reversed, b' '));
            if digits & (digits + 1) != 0 || digits == 0 || digits | spaces != 0xffff {
                break;
            }
            frames.push(decode(reversed).0);
            position += FRAME_LINE;
        }
        position
    }

    /// The number in each half, whose digits run from the lowest up. Spaces and zero bytes count as 0.
    #[target_feature(enable = "avx2")]
    fn decode(digits: __m256i) -> (RuntimeAddress, RuntimeAddress) {
        let is_letter = _mm256_cmpgt_epi8(digits, _mm256_set1_epi8(b'9' as i8));
        let low_bits = _mm256_and_si256(digits, _mm256_set1_epi8(0x0f));
        let nibbles = _mm256_add_epi8(low_bits, _mm256_and_si256(is_letter, _mm256_set1_epi8(9)));
        let bytes = _mm256_maddubs_epi16(nibbles, _mm256_set1_epi16(0x1001));
        let packed = _mm256_packus_epi16(bytes, bytes);
        (
            RuntimeAddress(_mm256_extract_epi64::<0>(packed) as u64),
            RuntimeAddress(_mm256_extract_epi64::<2>(packed) as u64),
        )
    }

    #[target_feature(enable = "avx2")]
    fn hex_digits(bytes: __m256i) -> u32 {
        // Shifts the range to start at the lowest signed byte, so that one comparison tests both its ends.
        let within = |first: u8, len: i8| {
            let shifted = _mm256_add_epi8(bytes, _mm256_set1_epi8(0x80u8.wrapping_sub(first) as i8));
            _mm256_cmpgt_epi8(_mm256_set1_epi8(i8::MIN + len), shifted)
        };
        mask(_mm256_or_si256(within(b'0', 10), within(b'a', 6)))
    }

    #[target_feature(enable = "avx2")]
    fn equal(bytes: __m256i, byte: u8) -> u32 {
        mask(_mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(byte as i8)))
    }

    #[target_feature(enable = "avx2")]
    fn mask(bytes: __m256i) -> u32 {
        _mm256_movemask_epi8(bytes) as u32
    }

    fn join(low: u32, high: u32) -> u64 {
        u64::from(low) | u64::from(high) << 32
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
    use super::super::entries::{entry, was_taken};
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

    fn assert_shortcut_was_tried(taken: usize) {
        #[cfg(target_arch = "x86_64")]
        assert_eq!(taken > 5000, avx2::is_available());
    }

    #[test]
    fn entries_equal_the_plain_parser() {
        let flags = [
            "P/-/-/0/",
            "M/X/A/123/COND/-",
            "PN/-/-/1/",
            "P/-/-/0/RET/SPEC_WRONG_PATH",
            "-/-/-/0/CALL/NON_SPEC_CORRECT_PATH",
        ];
        let mut taken = 0;
        for text in texts(|r| format!("{:#x}/{:#x}/{} ", number(r), number(r), r.choice(flags).unwrap())) {
            let mut branches = Vec::new();
            let end = entries(&text, 0, &mut branches);
            if end != 0 {
                let (branch, flags, rest) = entry(&text).unwrap();
                assert!(was_taken(flags));
                assert_eq!((branches, text[end..].trim_ascii_start()), (vec![branch], rest.trim_ascii_start()));
                taken += 1;
            }
        }
        assert_shortcut_was_tried(taken);
    }

    #[test]
    fn frames_equal_the_plain_parser() {
        let mut taken = 0;
        for text in texts(|r| format!("\t{:16x}\n", number(r))) {
            let mut addresses = Vec::new();
            if frames(&text, 0, &mut addresses) != 0 {
                assert_eq!(addresses, [RuntimeAddress(hex(text[..18].trim_ascii()).unwrap())]);
                taken += 1;
            }
        }
        assert_shortcut_was_tried(taken);
    }
}
