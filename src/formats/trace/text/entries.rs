//! Branch entries: `0xFROM/0xTO/FLAGS`. With `dso`, each address has its file after it: `0xFROM(file)` in perf 6.1,
//! and `0xFROM (file)` in 6.12.

use bstr::ByteSlice;

use super::{lines, vector};
use crate::base::address::RuntimeAddress;
use crate::base::text::leading_hex;
use crate::formats::trace::Branch;

/// Where the entries of a line start.
#[inline]
pub fn find(line: &[u8]) -> Option<usize> {
    if line.starts_with(b" 0x") {
        return Some(1);
    }
    let starts = memchr::memchr_iter(b'x', line).filter_map(|x| x.checked_sub(1));
    starts.into_iter().find(|&start| {
        let is_word = line[start] == b'0' && (start == 0 || line[start - 1] == b' ');
        is_word && leading_hex(&line[start + 2..]).is_some_and(|(_, rest)| is_after_address(rest))
    })
}

fn is_after_address(text: &[u8]) -> bool {
    text.starts_with(b"/") || names_file(text)
}

/// Appends the taken branches of `text[start..end]`, and returns whether all were well-formed. `text` goes on past the
/// line so that it can be read a vector at a time. A line that ends the text may have been cut.
#[inline]
pub fn parse(text: &[u8], start: usize, end: usize, branches: &mut Vec<Branch>) -> bool {
    let (mut position, may_be_cut) = (start, end == text.len());
    loop {
        position = vector::entries(text, position, branches);
        let untrimmed = text.get(position..end).unwrap_or_default();
        let rest = untrimmed.trim_ascii_start();
        if rest.is_empty() {
            return true;
        }
        match entry(rest) {
            Some((_, flags, [])) if may_be_cut && flags.len() < b"/P/-/-".len() => return false,
            Some((branch, flags, after)) => {
                branches.extend(was_taken(flags).then_some(branch));
                position = end - after.len() + after.iter().take_while(|&&byte| byte == b' ').count();
            }
            // A cut `0x` leaves a `0`, which would pass for a field.
            None => return lines::has_only_last_fields(untrimmed) && !(may_be_cut && rest == b"0"),
        }
    }
}

/// One entry, its flags, and the text after it.
pub(super) fn entry(text: &[u8]) -> Option<(Branch, &[u8], &[u8])> {
    let (from, mut rest) = leading_hex(text.strip_prefix(b"0x")?)?;
    if names_file(rest) {
        rest = &rest[rest.find(")/0x")? + 1..];
    }
    let (to, mut rest) = leading_hex(rest.strip_prefix(b"/0x")?)?;
    if names_file(rest) {
        // A path may hold ")/" too, but hardly with a prediction flag after it.
        let is_flags =
            |text: &[u8]| matches!(text, [b'P' | b'M' | b'-', b'/', ..] | [b'P' | b'M' | b'-', b'N', b'/', ..]);
        rest = &rest[rest.find_iter(")/").find(|&close| is_flags(&rest[close + 2..]))? + 1..];
    }
    let (flags, after) = rest.split_at(rest.iter().position(|byte| !byte.is_ascii_graphic()).unwrap_or(rest.len()));
    let is_whole = matches!(flags, [] | [b'/', ..]) && after.first().is_none_or(u8::is_ascii_whitespace);
    is_whole.then_some((Branch { from: RuntimeAddress(from), to: RuntimeAddress(to) }, flags, after))
}

fn names_file(after_address: &[u8]) -> bool {
    after_address.starts_with(b"(") || after_address.starts_with(b" (")
}

/// An `N` after the prediction flag marks a branch that was not taken.
pub(super) fn was_taken(flags: &[u8]) -> bool {
    flags.get(2) != Some(&b'N') && !flags.contains_str("WRONG_PATH")
}
