//! The fields that perf prints ahead of a sample's frames or branch entries.
//!
//! They come in a fixed order, `comm pid/tid [cpu] misc tod time: period event: flags addr ip symbol (dso)`, but any
//! may be missing and a `comm` may hold spaces, digits and colons. So they are told apart by their shapes, and numbers
//! by the width to which perf pads them.

use std::ops::RangeInclusive;

use super::events;
use super::lines::ADDRESS_WIDTH;
use crate::base::address::RuntimeAddress;
use crate::base::text::{decimal, hex, words};
use crate::formats::trace::TaskName;

#[derive(Default)]
pub struct Heading<'a> {
    pub task: TaskName,
    pub event: &'a [u8],
    pub ip: Option<RuntimeAddress>,
    /// Whether the text has a field that only perf would print.
    pub is_recognized: bool,
}

/// An id is padded to five columns or to seven, after a space unless it starts the line. A period takes ten.
const ID_WIDTHS: RangeInclusive<usize> = 5..=8;

const COMM_WIDTH: usize = 16;

impl<'a> Heading<'a> {
    #[inline]
    pub fn parse(text: &'a [u8]) -> Self {
        if text.is_empty() { Self::default() } else { Self::parse_fields(text) }
    }

    fn parse_fields(text: &'a [u8]) -> Self {
        let mut heading = Self::default();
        let mut previous_number = None;
        let mut previous_end = 0;
        let mut is_past_id = false;
        for word in words(text) {
            let end = word.as_ptr().addr() - text.as_ptr().addr() + word.len();
            let width = end - previous_end;
            let number = decimal(word).and_then(|number| u32::try_from(number).ok());
            // A `comm` is padded as wide as an address, but has no space before it.
            if let Some(address) = hex(word).filter(|_| width > ADDRESS_WIDTH) {
                // `addr` and `weight` look alike, and come first.
                heading.ip = Some(RuntimeAddress(address));
                heading.is_recognized = true;
            } else if heading.ip.is_some() {
                // The word is part of a symbol or a path.
            } else if is_cpu(word) || is_time(word) {
                // The id comes right before these, however it is padded.
                if let Some(id) = previous_number.filter(|_| !is_past_id) {
                    heading.set_task(TaskName::Id(id));
                }
                heading.is_recognized = true;
                is_past_id = true;
            } else if let Some(event) = word.strip_suffix(b":") {
                heading.event = event;
                // A `comm` such as `tmux: server` has a word like this too, but short and without modifiers.
                is_past_id |= end > COMM_WIDTH || event.contains(&b':') || event.contains(&b'/');
            } else if let Some(task) = events::task(word, "/").filter(|_| !is_past_id) {
                heading.set_task(TaskName::Process(task.pid));
            } else if let Some(id) = number.filter(|_| !is_past_id && ID_WIDTHS.contains(&width)) {
                heading.set_task(TaskName::Id(id));
            }
            previous_number = number;
            previous_end = end;
        }
        heading
    }

    /// What came before an id is the `comm`, whatever it looked like.
    fn set_task(&mut self, task: TaskName) {
        self.task = task;
        self.event = b"";
        self.is_recognized = true;
    }
}

fn is_cpu(word: &[u8]) -> bool {
    matches!(word, [b'[', digits @ .., b']'] if decimal(digits).is_some())
}

fn is_time(word: &[u8]) -> bool {
    let [number @ .., b':'] = word else { return false };
    number.contains(&b'.') && number.iter().all(|&byte| byte == b'.' || byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_is_found_whatever_stands_beside_it() {
        for text in [
            "   4242 ",
            " 4242      20011 ",
            "db worker 12    4242      20011 cycles:u: ",
            "tmux: server    4242 U      1119.683659: ",
            "app    4242 U     2026-01-02 10:00:00.000001  1119.683659: ",
            "app 4242 [003] 1.5: ",
        ] {
            assert_eq!(Heading::parse(text.as_bytes()).task, TaskName::Id(4242), "{text}");
        }
        for text in ["db worker 12 ", "      4242 cycles:u: "] {
            assert_eq!(Heading::parse(text.as_bytes()).task, TaskName::Absent, "{text}");
        }
    }

    #[test]
    fn the_sampled_address_is_the_last_one() {
        let heading = Heading::parse(b"tmux: server  4242 cycles:u:     7ffd00001000           401136 f(int) (/app)");
        assert_eq!(heading.ip, Some(RuntimeAddress(0x40_1136)));
        assert_eq!(heading.event, b"cycles:u");
    }
}
