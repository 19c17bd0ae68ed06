//! The shapes of the lines that `perf script` prints besides headings, branch entries and events.

use bstr::ByteSlice;

use crate::base::address::RuntimeAddress;
use crate::base::text::{decimal, leading_hex, words};

/// perf pads an address to this width.
pub const ADDRESS_WIDTH: usize = 16;

/// An address, and whatever follows it after a space: the symbol, the file, and the mark of an inlined frame.
pub fn frame(text: &[u8]) -> Option<(RuntimeAddress, &[u8])> {
    let (address, note) = leading_hex(text.trim_ascii_start())?;
    matches!(note, [] | [b' ', ..]).then_some((RuntimeAddress(address), note))
}

/// Whether a frame's line, or the source line under it, is that of an inlined function.
pub fn is_marked_inlined(text: &[u8]) -> bool {
    text.ends_with(b" (inlined)")
}

/// What `srcline` adds under an address, such as `  app.c:12`.
pub fn is_source_line(line: &[u8]) -> bool {
    matches!(line, [b' ', b' ', first, ..] if *first != b' ')
}

/// A line of `--header`, or the line of source code that `srccode` adds under a sample. Either can hold any text.
pub fn is_comment(line: &[u8]) -> bool {
    match line {
        [b'#'] | [b'#', b' ' | b'\t' | b'\r' | b'\n', ..] => true,
        [b'|', rest @ ..] => rest.split_str(" ").next().and_then(decimal).is_some(),
        _ => false,
    }
}

/// A line of the disassembly that `brstackinsn` adds under a sample, less its tab: an instruction, a label or a remark.
pub fn is_disassembly(text: &[u8]) -> bool {
    let is_instruction = leading_hex(text).is_some_and(|(_, rest)| {
        let digits = text.len() - rest.len();
        digits == ADDRESS_WIDTH && rest.starts_with(b"\t")
    });
    let is_label = !text.starts_with(b" ") && (text.ends_with(b":") || text.contains_str(":\t"));
    let is_remark = text == b"mismatch of LBR data and executable" || text == b"... not reaching sample ...";
    is_instruction || is_label || is_remark
}

/// What `iregs` and `uregs` print ahead of the branch entries, such as `ABI:2    AX:0x1f`.
pub fn has_registers(text: &[u8]) -> bool {
    words(text).next().is_some_and(|word| word.starts_with(b"ABI:") || word.contains_str(":0x"))
}

/// Whether `text` holds only fields that follow the branch entries: `insn`, `insnlen`, `phys_addr` and page sizes.
/// `disasm` and `ipc` come after a tab, and are not looked into.
pub fn has_only_last_fields(text: &[u8]) -> bool {
    let is_field = |word: &[u8]| {
        let number = word.strip_suffix(b"K").or(word.strip_suffix(b"M")).or(word.strip_suffix(b"G")).unwrap_or(word);
        matches!(word, b"insn:" | b"ilen:" | b"N/A") || number.iter().all(u8::is_ascii_hexdigit)
    };
    let before_tab = text.split_str("\t").next().unwrap_or_default();
    words(before_tab).all(is_field)
}
