//! The header of a perf.data file, and the optional sections after its data.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::attr::{self, Event, Events};
use super::fields::Fields;
use super::records::{self, Record};
use crate::binary::build_id::BuildId;
use crate::error::{Error, Result};
use crate::limits;

const HEADER_BUILD_ID: u32 = 2;
pub const HEADER_EVENT_DESC: u32 = 12;

/// The size of a section's description: its offset and its size.
const SECTION: usize = 16;

pub struct Header {
    pub events: Events,
    pub data: Range<u64>,
    pub is_cut: bool,
}

pub fn read(file: &File, len: u64, mut list_build_id: impl FnMut(&[u8], BuildId)) -> Result<Header> {
    let read = |offset: u64, size: u64| {
        offset.checked_add(size).filter(|&end| end <= len && size <= limits::HEADER_BYTES)?;
        let mut bytes = vec![0; size as usize];
        file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    };
    let section = |mut description: Fields| read(description.u64()?, description.u64()?);
    let damaged = |part: &str| {
        Error::new(format_args!("the perf.data header is damaged: cannot read {part}"))
            .fix("copy or record the trace again")
    };

    let header = read(0, 104).ok_or_else(|| damaged("its first 104 bytes"))?;
    let word = |offset| Fields::at(&header, offset).u64().unwrap_or(0);
    let (attr_size, data_start, data_size, features) = (word(16) as usize, word(40), word(48), word(72));
    let attrs =
        section(Fields::at(&header, 24)).filter(|attrs| (attr::MIN_SIZE + SECTION..=attrs.len()).contains(&attr_size));
    let (mut events, mut id_bytes) = (Events::default(), 0);
    for entry in attrs.ok_or_else(|| damaged("its events"))?.chunks_exact(attr_size) {
        let (attr, ids) = entry.split_at(attr_size - SECTION);
        let ids = section(Fields(ids)).unwrap_or_default();
        id_bytes += ids.len() as u64;
        let event = Event::parse(attr).filter(|_| id_bytes <= limits::HEADER_BYTES);
        events.add(event.ok_or_else(|| damaged("its events"))?, &ids);
    }
    if data_start > len {
        return Err(damaged("where its data starts"));
    }

    // A recorder that was killed leaves a size of 0, and has written nothing after the data.
    let data_end = if data_size == 0 { len } else { data_start.saturating_add(data_size) };
    let feature = |bit: u32| {
        let index = (features & ((1 << bit) - 1)).count_ones() as u64;
        let description = read(data_end.checked_add(index * SECTION as u64)?, SECTION as u64)?;
        section(Fields(&description)).filter(|_| features >> bit & 1 == 1)
    };
    if let Some(names) = feature(HEADER_EVENT_DESC) {
        events.describe(&names);
    }
    let table = feature(HEADER_BUILD_ID).unwrap_or_default();
    let mut rest = &table[..];
    while let Some(record) = Record::at(rest) {
        records::build_id(&record).into_iter().for_each(|(path, id)| list_build_id(path, id));
        rest = &rest[record.len()..];
    }
    Ok(Header { events, data: data_start..data_end.min(len), is_cut: data_end > len })
}
