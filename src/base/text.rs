//! Numbers and lines in text that need not be UTF-8.

use std::fmt;
use std::io::{BufRead, Read};

use bstr::ByteSlice;

use super::error::{Error, Result};
use super::limits;

pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Text from an input, with what would drive a terminal or reorder a line escaped.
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

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    digits.first()?;
    digits.iter().try_fold(0u64, |value, &digit| {
        value.checked_mul(radix.into())?.checked_add(char::from(digit).to_digit(radix)?.into())
    })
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
    let (digits, rest) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_hexdigit()).count());
    Some((number(digits, 16)?, rest))
}

pub fn words(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

pub fn is_utf16(text: &[u8]) -> bool {
    matches!(text, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
}

pub fn utf16_error() -> Error {
    Error::new("the text is in UTF-16").fix("convert it: `iconv -f utf-16 -t utf-8`")
}

/// Fails if the first line of `text` ends in a carriage return alone.
pub fn check_line_ends(text: &[u8]) -> Result<()> {
    let first_line = &text[..memchr::memchr(b'\n', text).unwrap_or(text.len())];
    // Progress messages and binary files have the odd one too.
    let ends = memchr::memchr_iter(b'\r', first_line.trim_ascii_end());
    if ends.take(2).count() < 2 || first_line.contains(&0) {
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
        if reader.by_ref().take(limits::TEXT_RECORD_BYTES as u64 + 1).read_until(b'\n', &mut buffer)? == 0 {
            break;
        }
        let line = buffer.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&buffer).trim_ascii_end();
        let outcome = match buffer.len() {
            len if len > limits::TEXT_RECORD_BYTES => Err(line_too_long()),
            _ if line.is_empty() => Ok(()),
            _ if number == 1 && is_utf16(line) => Err(utf16_error()),
            _ if number == 1 => check_line_ends(line).and_then(|()| visit(line)),
            _ => visit(line),
        };
        outcome.map_err(|error| error.at(format_args!("line {number}")))?;
    }
    Ok(())
}
