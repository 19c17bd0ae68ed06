//! Parses the branch entries of a line of text, and gives the taken branches.
//!
//! An entry is `0xFROM/0xTO/FLAGS`. With `dso`, each address has its file after it: `0xFROM(file)` in perf 6.1, and
//! `0xFROM (file)` in 6.12. This is the plain parser, which reads every form. It leaves the commonest to [`vector`].

use bstr::ByteSlice;

use super::{lines, vector};
use crate::base::address::RuntimeAddress;
use crate::base::text::leading_hex;
use crate::formats::trace::Branch;

/// The shortest flags that any perf prints.
const SHORTEST_FLAGS: &[u8] = b"/P/-/-";

/// Where the entries of a line start.
#[inline]
pub fn find(line: &[u8]) -> Option<usize> {
    if line.starts_with(b" 0x") {
        return Some(1);
    }
    // An `x` is much rarer than a `0`, so it is the one to search for.
    for x in memchr::memchr_iter(b'x', line) {
        if x != 0 && starts_entry(line, x - 1) {
            return Some(x - 1);
        }
    }
    None
}

/// Whether a word starts at `start` that is the first address of an entry. An `x` is known to follow `start`.
#[inline]
fn starts_entry(line: &[u8], start: usize) -> bool {
    let starts_word = start == 0 || line[start - 1] == b' ';
    if line[start] != b'0' || !starts_word {
        return false;
    }
    match leading_hex(&line[start + 2..]) {
        Some((_, rest)) => rest.starts_with(b"/") || names_file(rest),
        None => false,
    }
}

/// Appends the taken branches of `text[start..end]`, and returns whether all were well-formed. `text` goes on past the
/// line so that it can be read a vector at a time. A line that ends the text may have been cut.
#[inline]
pub fn parse(text: &[u8], start: usize, end: usize, branches: &mut Vec<Branch>) -> bool {
    let may_be_cut = end == text.len();
    let mut position = start;
    loop {
        position = vector::entries(text, position, branches);
        let untrimmed = text.get(position..end).unwrap_or_default();
        let rest = untrimmed.trim_ascii_start();
        if rest.is_empty() {
            return true;
        }
        let Some(Entry { branch, flags, after }) = entry(rest) else {
            // A cut `0x` leaves a `0`, which would pass for a field.
            let is_cut = may_be_cut && rest == b"0";
            return lines::has_only_last_fields(untrimmed) && !is_cut;
        };
        // Without whole flags, the second address may have lost digits too.
        if may_be_cut && after.is_empty() && flags.len() < SHORTEST_FLAGS.len() {
            return false;
        }
        if was_taken(flags) {
            branches.push(branch);
        }
        let spaces = after.iter().take_while(|&&byte| byte == b' ').count();
        position = end - after.len() + spaces;
    }
}

pub(super) struct Entry<'a> {
    pub branch: Branch,
    /// From the slash after the second address on. Empty if there are none.
    pub flags: &'a [u8],
    /// The text after the entry.
    pub after: &'a [u8],
}

/// Parses the entry that `text` starts with.
pub(super) fn entry(text: &[u8]) -> Option<Entry<'_>> {
    let (from, mut rest) = leading_hex(text.strip_prefix(b"0x")?)?;
    if names_file(rest) {
        let close = rest.find(")/0x")?;
        rest = &rest[close + 1..];
    }
    let (to, mut rest) = leading_hex(rest.strip_prefix(b"/0x")?)?;
    if names_file(rest) {
        // A path may hold ")/" too, but hardly with a prediction flag after it.
        let close = rest.find_iter(")/").find(|&close| starts_with_prediction(&rest[close + 2..]))?;
        rest = &rest[close + 1..];
    }
    let flags_len = rest.iter().position(|byte| !byte.is_ascii_graphic()).unwrap_or(rest.len());
    let (flags, after) = rest.split_at(flags_len);
    let address_ends = flags.is_empty() || flags.starts_with(b"/");
    let flags_end = after.first().is_none_or(u8::is_ascii_whitespace);
    if !address_ends || !flags_end {
        return None;
    }
    let branch = Branch { from: RuntimeAddress(from), to: RuntimeAddress(to) };
    Some(Entry { branch, flags, after })
}

/// The first flag is `P` for predicted, `M` for mispredicted or `-` for unknown. An `N` may follow it.
fn starts_with_prediction(text: &[u8]) -> bool {
    matches!(text, [b'P' | b'M' | b'-', b'/', ..] | [b'P' | b'M' | b'-', b'N', b'/', ..])
}

fn names_file(after_address: &[u8]) -> bool {
    after_address.starts_with(b"(") || after_address.starts_with(b" (")
}

/// An `N` after the prediction flag marks a branch that was not taken, and `WRONG_PATH` one that was undone.
pub(super) fn was_taken(flags: &[u8]) -> bool {
    flags.get(2) != Some(&b'N') && !flags.contains_str("WRONG_PATH")
}
