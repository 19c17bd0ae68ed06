//! Takes a linkage name, and gives its *stem*: the name without the hashes that change when the source does not.
//!
//! clang's `.__uniq.` suffix is a hash of the source file's path. rustc's names have hashes of the compiler's version,
//! and of each crate's version and settings. Several functions of one build can share a stem.

use std::borrow::Cow;

use bstr::ByteSlice;

use crate::diagnose::names::demangled;
use crate::model::function::NameHash;

const UNIQUE_SUFFIX: &str = ".__uniq.";

/// A legacy Rust name ends in `17h`, sixteen hexadecimal digits and `E`.
const LEGACY_HASH_LEN: usize = 20;

pub fn of(name: &[u8]) -> NameHash {
    if let Some(path) = without_legacy_hash(name) {
        return NameHash::of(path);
    }
    // In rustc's newer scheme, the hashes are all over the name, and references count bytes across them.
    if name.starts_with(b"_R")
        && let Some(path) = addr2line::demangle(&name.to_str_lossy(), gimli::DW_LANG_Rust)
    {
        return NameHash::of(path.as_bytes());
    }
    NameHash::of(&without_unique_suffix(name))
}

/// The name in the source, without parameters. A C function keeps it when it becomes static, and so is mangled.
pub fn plain_name(name: &[u8]) -> NameHash {
    let name = demangled(&without_unique_suffix(name));
    let mut depth = 0;
    for (position, bracket) in name.rmatch_indices(['(', ')']) {
        depth += if bracket == ")" { 1 } else { -1 };
        if depth == 0 {
            return NameHash::of(&name.as_bytes()[..position]);
        }
    }
    NameHash::of(name.as_bytes())
}

/// With a suffix, clang also mangles the name of a static C function. This gives the name that it has without one.
pub fn c_name(name: &[u8]) -> Option<&[u8]> {
    let rest = name.strip_prefix(b"_ZL").filter(|_| has_unique_suffix(name))?;
    let (digits, rest) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
    rest.get(..digits.to_str().ok()?.parse().ok()?)
}

pub fn has_unique_suffix(name: &[u8]) -> bool {
    name.contains_str(UNIQUE_SUFFIX)
}

pub fn without_unique_suffix(name: &[u8]) -> Cow<'_, [u8]> {
    let Some((before, after)) = name.split_once_str(UNIQUE_SUFFIX) else { return name.into() };
    let digits = after.iter().take_while(|byte| byte.is_ascii_digit()).count();
    [before, &after[digits..]].concat().into()
}

fn without_legacy_hash(name: &[u8]) -> Option<&[u8]> {
    let (path, ending) = name.split_at(name.len().checked_sub(LEGACY_HASH_LEN)?);
    let digits = ending.strip_prefix(b"17h")?.strip_suffix(b"E")?;
    let is_legacy = path.starts_with(b"_ZN") && digits.iter().all(u8::is_ascii_hexdigit);
    is_legacy.then_some(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_name_has_no_parameters() {
        assert!(plain_name(b"_ZL4stepPFviE.__uniq.123") == plain_name(b"step"));
        assert!(plain_name(b"_ZNK3Map4findEi") == plain_name(b"_ZN3Map4findEl"));
        assert!(plain_name(b"_ZN3Map4findEi") != plain_name(b"_ZN3Set4findEi"));
    }

    #[test]
    fn only_hashes_do_not_count() {
        for (a, b, is_same) in [
            ("_ZL4stepi.__uniq.123", "_ZL4stepi.__uniq.98765", true),
            ("_ZL4stepi.__uniq.123", "_ZL4stepi", true),
            ("_ZL4stepi.__uniq.123", "_ZL4stepl.__uniq.123", false),
            ("f.__uniq.1.omp_outlined", "f.__uniq.1", false),
            ("_ZN3app4step17h0123456789abcdefE", "_ZN3app4step17hfedcba9876543210E", true),
            ("_ZN3app4step17h0123456789abcdefE", "_ZN3app4stop17h0123456789abcdefE", false),
            ("_RNvCs1234_3app4step", "_RNvCsabcdefgh_3app4step", true),
            ("_RINvCs1234_3app4stepmE", "_RINvCs1234_3app4stepyE", false),
        ] {
            assert_eq!(of(a.as_bytes()) == of(b.as_bytes()), is_same, "{a} and {b}");
        }
    }
}
