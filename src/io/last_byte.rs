//! Takes a stream of text, passes it on, and tells whether it stopped in the middle of a line.
//!
//! A parser cannot notice that by itself, because a number that is cut short still reads as a number.

use std::io::{self, Read};

/// Passes bytes through, and remembers the last.
pub struct LastByte<R> {
    input: R,
    last: Option<u8>,
}

impl<R> LastByte<R> {
    pub fn new(input: R) -> Self {
        Self { input, last: None }
    }

    /// Whether the last line so far lacks its line end.
    pub fn is_inside_line(&self) -> bool {
        self.last.is_some_and(|byte| byte != b'\n' && byte != b'\r')
    }
}

impl<R: Read> Read for LastByte<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.input.read(buffer)?;
        if let Some(&byte) = buffer[..len].last() {
            self.last = Some(byte);
        }
        Ok(len)
    }
}
