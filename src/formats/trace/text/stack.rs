//! Collects the frames of one call stack from their lines.
//!
//! perf gives an address a line for each function that was inlined there, and marks all but the last:
//!
//! ```text
//! 401169 helper (inlined)
//! 401169 main (/bin/app)        one frame
//! ```

use super::{lines, vector};
use crate::base::address::RuntimeAddress;
use crate::formats::trace::FrameNote;

#[derive(Default)]
pub struct Stack<'a> {
    pub frames: Vec<RuntimeAddress>,
    /// One for each frame, up to the last whose line has more than the address.
    pub notes: Vec<FrameNote<'a>>,
}

impl<'a> Stack<'a> {
    /// Takes the lines from `position` on that hold only an address. Returns the position of the next one.
    #[inline]
    pub fn push_bare_lines(&mut self, text: &[u8], position: usize) -> usize {
        if self.ends_inlined() { position } else { vector::frames(text, position, &mut self.frames) }
    }

    pub fn push(&mut self, address: RuntimeAddress, text: &'a [u8]) {
        let mut note = FrameNote { text, lines: 1, is_inlined: lines::is_marked_inlined(text) };
        if self.ends_inlined() && self.frames.last() == Some(&address) {
            self.frames.pop();
            note.lines += self.notes.pop().map_or(0, |earlier| earlier.lines);
        }
        if !text.is_empty() || note.lines > 1 {
            self.notes.resize(self.frames.len(), FrameNote::BARE);
            self.notes.push(note);
        }
        self.frames.push(address);
    }

    /// With `srcline`, the mark of an inlined function moves to the source line.
    pub fn push_source_line(&mut self, line: &[u8]) {
        if lines::is_marked_inlined(line) {
            self.notes.resize(self.frames.len(), FrameNote::BARE);
            if let Some(note) = self.notes.last_mut() {
                note.is_inlined = true;
            }
        }
    }

    pub fn clear(&mut self) {
        self.frames.clear();
        self.notes.clear();
    }

    #[inline]
    fn ends_inlined(&self) -> bool {
        self.notes.len() == self.frames.len() && self.notes.last().is_some_and(|note| note.is_inlined)
    }
}
