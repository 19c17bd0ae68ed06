//! Takes a function's symbol, and gives the name that people know it by.

use bstr::ByteSlice;

/// A symbol of C++ or Rust is demangled, and any other stays as it is.
///
/// A suffix such as `.__uniq.123` tells two functions apart, but stops the demanglers. So it is put back after the name.
pub fn demangled(symbol: &[u8]) -> String {
    let symbol = symbol.to_str_lossy();
    let demangle =
        |text: &str| Some(addr2line::demangle_auto(text.into(), None).into_owned()).filter(|name| name != text);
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
            ("_RNvCs1234_3app3run", "app::run"),
        ] {
            assert_eq!(demangled(symbol.as_bytes()), name);
        }
    }
}
