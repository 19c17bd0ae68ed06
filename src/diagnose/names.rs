//! Takes a function's symbol, and gives the name that people know it by.

use std::fmt;

use bstr::ByteSlice;
use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// A symbol can refer to its own parts, so that its name doubles with every few bytes. Past this, it stays mangled.
const MOST_NAME_BYTES: usize = 64 << 10;

/// The demangler's default is too low for the templates of the standard library.
const RECURSION_LIMIT: u32 = 512;

/// Keeps the search of [`demangle_template_name`] linear.
const MOST_OPENINGS: usize = 32;

/// A symbol of C++ or Rust is demangled, and any other stays as it is.
///
/// A suffix such as `.__uniq.123` tells two functions apart, but stops the demanglers. So it is put back after the name.
pub fn demangled(symbol: &[u8]) -> String {
    let symbol = symbol.to_str_lossy();
    // Rust's older mangling has dots of its own, and ends in `E`.
    let searched_from = if symbol.contains("..") { symbol.rfind('E').unwrap_or(0) } else { 0 };
    let suffix_start = symbol[searched_from..].find('.').map_or(symbol.len(), |dot| searched_from + dot);
    let (stem, suffix) = symbol.split_at(suffix_start);
    match demangle(stem) {
        Some(name) if suffix.is_empty() => name,
        Some(name) => format!("{name} [{suffix}]"),
        None => demangle(&symbol).unwrap_or_else(|| symbol.into_owned()),
    }
}

fn demangle(symbol: &str) -> Option<String> {
    // Without the prefix, the C function `f` would be the type `float`.
    if !symbol.starts_with("_Z") && !symbol.starts_with("_R") {
        return None;
    }
    addr2line::demangle(symbol, gimli::DW_LANG_Rust)
        .or_else(|| demangle_cpp(symbol))
        .or_else(|| demangle_template_name(symbol))
}

/// Since release 18, clang may declare a template's parameters among its arguments, which the demangler cannot read.
/// This gives the name up to those arguments.
fn demangle_template_name(symbol: &str) -> Option<String> {
    let declaration = ["Tn", "Tk", "Ty", "Tp"].iter().filter_map(|code| symbol.find(code)).min()?;
    let closing = if symbol.starts_with("_ZN") { "E" } else { "" };
    // An `I` opens a list of arguments. The symbol can end before it only if that list is within no other.
    let mut openings = symbol[..declaration].rmatch_indices('I').take(MOST_OPENINGS);
    let name = openings.find_map(|(opening, _)| demangle_cpp(&format!("{}{closing}", &symbol[..opening])))?;
    Some(name + "<…>")
}

fn demangle_cpp(symbol: &str) -> Option<String> {
    let parsed = Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(RECURSION_LIMIT)).ok()?;
    let mut name = BoundedName(String::new());
    parsed.structured_demangle(&mut name, &DemangleOptions::new().recursion_limit(RECURSION_LIMIT)).ok()?;
    Some(name.0)
}

struct BoundedName(String);

impl fmt::Write for BoundedName {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() <= MOST_NAME_BYTES { Ok(()) } else { Err(fmt::Error) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suffix_follows_the_demangled_name() {
        for (symbol, name) in [
            ("main", "main"),
            ("f", "f"),
            ("step.__uniq.12", "step.__uniq.12"),
            ("_ZL4stepi", "step(int)"),
            ("_ZL4stepi.__uniq.12", "step(int) [.__uniq.12]"),
            ("_ZN3app9a..b..run17h0123456789abcdefE.llvm.7", "app::a::b::run [.llvm.7]"),
            ("_ZN3BoxIiE3putILb1ETnNSt9enable_ifIXT_EbE4typeELb1EEEvv", "Box<int>::put<…>"),
            ("_RNvCs1234_3app3run", "app::run"),
        ] {
            assert_eq!(demangled(symbol.as_bytes()), name);
        }
    }

    #[test]
    fn a_name_that_doubles_with_each_parameter_stays_mangled() {
        // Each parameter is a pair of the one before it.
        let pairs: String =
            "0123456789ABCDEFGHIJKLMNOPQRSTUVWXY".chars().map(|id| format!("S_IS{id}_S{id}_E")).collect();
        assert_eq!(
            demangled(format!("_Z1f1PIiiE{}", &pairs[..10]).as_bytes()),
            "f(P<int, int>, P<P<int, int>, P<int, int> >)"
        );
        let symbol = format!("_Z1f1PIiiE{pairs}");
        assert_eq!(demangled(symbol.as_bytes()), symbol);
    }
}
