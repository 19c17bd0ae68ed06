//! The fields that perf prints ahead of a sample's frames or branch entries.
//!
//! They come in a fixed order, `comm pid/tid [cpu] time: period event: ip symbol (dso)`, but any may be missing and
//! a `comm` may hold spaces and digits. So they are told apart by their shapes.

use super::events;
use crate::address::RuntimeAddress;
use crate::support::text::{decimal, hex, words};
use crate::trace::spaces::Spaces;

#[derive(Default)]
pub struct Heading<'a> {
    pub pid: Option<u32>,
    pub event: &'a [u8],
    pub ip: Option<RuntimeAddress>,
    /// Whether the text has a field that only perf would print.
    pub is_recognized: bool,
}

/// perf pads an address to this width, and no id is as wide.
const ADDRESS_WIDTH: usize = 16;

impl<'a> Heading<'a> {
    #[inline]
    pub fn parse(text: &'a [u8], spaces: &Spaces) -> Self {
        if text.is_empty() { Self::default() } else { Self::parse_fields(text, spaces) }
    }

    fn parse_fields(text: &'a [u8], spaces: &Spaces) -> Self {
        let mut heading = Self::default();
        let (mut previous, mut previous_end, mut is_past_id) = (None, 0, false);
        for word in words(text) {
            let end = word.as_ptr().addr() - text.as_ptr().addr() + word.len();
            let number = decimal(word).and_then(|number| u32::try_from(number).ok());
            // A `comm` is padded just as wide, but has no space before it.
            let address = hex(word).filter(|_| end - previous_end > ADDRESS_WIDTH);
            if let Some(address) = address {
                (heading.ip, heading.is_recognized) = (Some(RuntimeAddress(address)), true);
                break;
            } else if let Some(task) = events::task(word, "/").filter(|_| !is_past_id) {
                (heading.pid, heading.is_recognized, is_past_id) = (Some(task.pid), true, true);
            } else if is_cpu(word) || is_time(word) {
                // The id comes right before these, whatever the comm looked like.
                heading.pid = if is_past_id { heading.pid } else { previous.and_then(|id| spaces.process_of(id)) };
                (heading.is_recognized, is_past_id) = (true, true);
            } else if let Some(event) = word.strip_suffix(b":") {
                (heading.event, is_past_id) = (event, true);
            } else if let Some(pid) = number.filter(|_| !is_past_id).and_then(|id| spaces.process_of(id)) {
                (heading.pid, heading.is_recognized) = (Some(pid), true);
            }
            (previous, previous_end) = (number, end);
        }
        heading
    }
}

fn is_cpu(word: &[u8]) -> bool {
    matches!(word, [b'[', digits @ .., b']'] if decimal(digits).is_some())
}

fn is_time(word: &[u8]) -> bool {
    let [number @ .., b':'] = word else { return false };
    number.contains(&b'.') && number.iter().all(|&byte| byte == b'.' || byte.is_ascii_digit())
}
