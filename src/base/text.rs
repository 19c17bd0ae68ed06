//! Takes text as bytes, and gives its lines, words and numbers.
//!
//! Symbols and paths need not be UTF-8, so no input is read as a `str`. The checks for text that an editor or a shell
//! has re-encoded are here too, so that every reader names the cause in the same words.

use std::fmt;
use std::io::{BufRead, Read};

use bstr::ByteSlice;

use super::error::{Error, Result};
use super::limits;

pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Displays text from an input. Characters that would drive a terminal or reorder a line are escaped.
pub struct Printable<T>(pub T);

impl<T: AsRef<[u8]>> fmt::Display for Printable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for character in self.0.as_ref().chars() {
            let sets_direction = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if character.is_control() || sets_direction {
                write!(f, "{}", character.escape_default())?;
            } else {
                write!(f, "{character}")?;
            }
        }
        Ok(())
    }
}

/// Gives nothing unless there are digits, only digits, and the number fits.
fn number(digits: &[u8], radix: u32) -> Option<u64> {
    if digits.is_empty() {
        return None;
    }
    let mut value = 0u64;
    for &byte in digits {
        let digit = char::from(byte).to_digit(radix)?;
        value = value.checked_mul(radix.into())?.checked_add(digit.into())?;
    }
    Some(value)
}

pub fn decimal(digits: &[u8]) -> Option<u64> {
    number(digits, 10)
}

/// A hexadecimal number, with or without `0x`.
pub fn hex(digits: &[u8]) -> Option<u64> {
    number(digits.strip_prefix(b"0x").unwrap_or(digits), 16)
}

/// Splits off the hexadecimal digits that `text` starts with.
pub fn leading_hex(text: &[u8]) -> Option<(u64, &[u8])> {
    let len = text.iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
    let (digits, rest) = text.split_at(len);
    Some((number(digits, 16)?, rest))
}

pub fn words(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// Whether the text starts with the byte order mark of UTF-16.
pub fn is_utf16(text: &[u8]) -> bool {
    matches!(text, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
}

pub fn utf16_error() -> Error {
    Error::new("the text is in UTF-16").fix("convert it: `iconv -f utf-16 -t utf-8`")
}

/// Fails if the lines at the start of `text` end in carriage returns alone.
pub fn check_line_ends(text: &[u8]) -> Result<()> {
    let first_line = &text[..memchr::memchr(b'\n', text).unwrap_or(text.len())];
    // A progress message may have one carriage return, and a binary file any number.
    let mut carriage_returns = memchr::memchr_iter(b'\r', first_line.trim_ascii_end());
    let has_several = carriage_returns.nth(1).is_some();
    if !has_several || first_line.contains(&0) {
        return Ok(());
    }
    Err(Error::new("the line ends are carriage returns (CR) alone").fix("convert them: `tr '\\r' '\\n'`"))
}

pub fn line_too_long() -> Error {
    Error::limit(format_args!("a line is longer than the limit of {} MiB", limits::TEXT_RECORD_BYTES >> 20))
}

/// Calls `visit` with each line that is not blank, without trailing white space. Errors gain the line's number.
pub fn for_each_line(mut reader: impl BufRead, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut buffer = Vec::new();
    for number in 1u64.. {
        buffer.clear();
        // One byte more than the limit is enough to tell that a line is too long.
        let mut limited = reader.by_ref().take(limits::TEXT_RECORD_BYTES as u64 + 1);
        if limited.read_until(b'\n', &mut buffer)? == 0 {
            break;
        }
        let at_line = |error: Error| error.at(format_args!("line {number}"));
        if buffer.len() > limits::TEXT_RECORD_BYTES {
            return Err(at_line(line_too_long()));
        }
        let line = buffer.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&buffer).trim_ascii_end();
        if line.is_empty() {
            continue;
        }
        if number == 1 {
            check_first_line(line).map_err(at_line)?;
        }
        visit(line).map_err(at_line)?;
    }
    Ok(())
}

fn check_first_line(line: &[u8]) -> Result<()> {
    if is_utf16(line) {
        return Err(utf16_error());
    }
    check_line_ends(line)
}
