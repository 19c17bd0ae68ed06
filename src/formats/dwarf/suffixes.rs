//! Takes a linkage name, and gives the name of the function in the source that LLVM made this one from.
//!
//! The compiler applies a profile before it splits or clones functions, so it looks up only the names of the source.

use bstr::ByteSlice;

use crate::base::text::decimal;

/// How a function came to be. Where several apply, the later variant decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Derivation {
    /// The function of the source, or a whole copy of it. A call of it is a call of that function.
    #[default]
    Whole,
    /// The part of a coroutine that resumes or destroys it. Its lines count from the coroutine's first.
    CoroutinePart,
    /// A region that was moved to a function of its own. Debug info gives it no first line.
    OutlinedRegion,
}

const COROUTINE_PARTS: [&[u8]; 3] = [b"resume", b"destroy", b"cleanup"];

/// The name in the source, and how `name` derives from it.
pub fn source_name(name: &[u8]) -> (&[u8], Derivation) {
    let mut name = name;
    let mut derivation = Derivation::Whole;
    while let Some((shorter, by_suffix)) = without_last_suffix(name) {
        name = shorter;
        derivation = derivation.max(by_suffix);
    }
    (name, derivation)
}

/// Takes off one of `.resume`, `.destroy`, `.cleanup`, `.cold.N`, `.N.extracted`, `.llvm.N`, `.memprof.N` and
/// `.specialized.N`, and says what the suffix stands for.
fn without_last_suffix(name: &[u8]) -> Option<(&[u8], Derivation)> {
    let (rest, last) = name.rsplit_once_str(".")?;
    if COROUTINE_PARTS.contains(&last) {
        return Some((rest, Derivation::CoroutinePart));
    }
    let (rest, before_last) = rest.rsplit_once_str(".")?;
    let is_number = |word| decimal(word).is_some();
    match (before_last, last) {
        (b"cold", number) | (number, b"extracted") if is_number(number) => Some((rest, Derivation::OutlinedRegion)),
        (b"llvm" | b"memprof" | b"specialized", number) if is_number(number) => Some((rest, Derivation::Whole)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_suffixes_of_the_optimizer_go() {
        for (name, source, derivation) in [
            ("f.resume", "f", Derivation::CoroutinePart),
            ("f.__uniq.7.llvm.12.destroy", "f.__uniq.7", Derivation::CoroutinePart),
            ("f.resume.cold.1", "f", Derivation::OutlinedRegion),
            ("f.1.extracted", "f", Derivation::OutlinedRegion),
            ("f.specialized.2.memprof.1", "f", Derivation::Whole),
            // The front end makes these, so the compiler does look them up.
            ("f.__uniq.7", "f.__uniq.7", Derivation::Whole),
            ("f.omp_outlined.1", "f.omp_outlined.1", Derivation::Whole),
            ("f.__await_suspend_wrapper__await", "f.__await_suspend_wrapper__await", Derivation::Whole),
            ("f.avx2.0", "f.avx2.0", Derivation::Whole),
        ] {
            assert_eq!(source_name(name.as_bytes()), (source.as_bytes(), derivation), "{name}");
        }
    }
}
