//! The header of a perf.data file, and the optional sections after its data.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::attr::{self, Event, Events};
use super::fields::Fields;
use super::records::{self, Record};
use crate::base::build_id::BuildId;
use crate::base::error::{Error, Result};
use crate::base::limits;

const HEADER_BUILD_ID: u32 = 2;
pub const HEADER_EVENT_DESC: u32 = 12;

/// The size of a section's description: its offset and its size.
const SECTION: usize = 16;

const HEADER_LEN: u64 = 104;
const ATTRS: usize = 24;
const FEATURE_BITS: Range<usize> = 72..104;

/// Positions are in the whole file.
pub struct Header {
    pub events: Events,
    pub data: Range<u64>,
    /// The end of the last section, where another recording may start.
    pub end: u64,
    pub is_cut: bool,
}

/// One recording's part of a file. The header's offsets count from its start.
struct Sections<'a> {
    file: &'a File,
    extent: Range<u64>,
    /// The greatest end of a section seen so far, as an offset.
    end: u64,
}

impl Sections<'_> {
    fn read(&mut self, offset: u64, size: u64) -> Option<Vec<u8>> {
        self.end = self.end.max(offset.saturating_add(size));
        let start = self.extent.start.checked_add(offset)?;
        if start.checked_add(size)? > self.extent.end || size > limits::HEADER_BYTES {
            return None;
        }
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, start).ok()?;
        Some(bytes)
    }

    fn described_by(&mut self, mut description: Fields) -> Option<Vec<u8>> {
        self.read(description.u64()?, description.u64()?)
    }
}

/// Reads the recording that starts `extent`.
pub fn read(file: &File, extent: Range<u64>, mut list_build_id: impl FnMut(&[u8], BuildId)) -> Result<Header> {
    let len = extent.end - extent.start;
    let mut sections = Sections { file, extent: extent.clone(), end: 0 };
    let header = sections.read(0, HEADER_LEN).ok_or_else(|| damaged("its first 104 bytes"))?;
    let word = |offset| Fields::at(&header, offset).u64().unwrap_or(0);
    let mut events = read_events(&mut sections, Fields::at(&header, ATTRS), word(16) as usize)?;
    let (data_start, data_size) = (word(40), word(48));
    if data_start > len {
        return Err(damaged("where its data starts"));
    }

    // A recorder that was killed leaves a size of 0, and has written nothing after the data.
    let data_end = if data_size == 0 { len } else { data_start.saturating_add(data_size) };
    let has_feature = |&bit: &u32| header[FEATURE_BITS][bit as usize / 8] >> (bit % 8) & 1 == 1;
    let features: Vec<u32> = (0..8 * FEATURE_BITS.len() as u32).filter(has_feature).collect();
    let table = sections.read(data_end, (features.len() * SECTION) as u64).unwrap_or_default();
    for (feature, description) in features.into_iter().zip(table.chunks_exact(SECTION)) {
        let mut description = Fields(description);
        match feature {
            HEADER_EVENT_DESC => _ = events.describe(&sections.described_by(description).unwrap_or_default()),
            HEADER_BUILD_ID => {
                read_build_ids(&sections.described_by(description).unwrap_or_default(), &mut list_build_id)
            }
            _ => {
                let (offset, size) = (description.u64().unwrap_or(0), description.u64().unwrap_or(0));
                sections.end = sections.end.max(offset.saturating_add(size));
            }
        }
    }
    Ok(Header {
        events,
        data: extent.start + data_start..extent.start + data_end.min(len),
        end: extent.start + sections.end.min(len),
        is_cut: data_end > len,
    })
}

/// Each entry of the section is a `perf_event_attr`, and then the description of a section with the event's ids.
fn read_events(sections: &mut Sections, description: Fields, entry_size: usize) -> Result<Events> {
    let entries = sections.described_by(description).unwrap_or_default();
    if !(attr::MIN_SIZE + SECTION..=entries.len()).contains(&entry_size) {
        return Err(damaged("its events"));
    }
    let mut events = Events::default();
    let mut id_bytes = 0;
    for entry in entries.chunks_exact(entry_size) {
        let (attr, ids) = entry.split_at(entry_size - SECTION);
        let ids = sections.described_by(Fields(ids)).unwrap_or_default();
        id_bytes += ids.len() as u64;
        let event = Event::parse(attr).filter(|_| id_bytes <= limits::HEADER_BYTES);
        events.add(event.ok_or_else(|| damaged("its events"))?, &ids);
    }
    Ok(events)
}

fn read_build_ids(mut table: &[u8], mut list: impl FnMut(&[u8], BuildId)) {
    while let Some(record) = Record::at(table) {
        if let Some((path, id)) = records::build_id(&record) {
            list(path, id);
        }
        table = &table[record.len()..];
    }
}

fn damaged(part: &str) -> Error {
    Error::new(format_args!("the perf.data header is damaged: cannot read {part}"))
        .fix("copy or record the trace again")
}
