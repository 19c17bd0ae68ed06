//! Reads the header of a file-mode recording, and the optional sections after its data, which perf calls *features*.
//!
//! It takes the file, and gives the events, the build IDs and the place of the records. All are needed before the first
//! sample can be read.
//!
//! ```text
//! | header | event ids | attrs | data: the records | a table of the features' sections | those sections |
//! ```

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

const HEADER_LEN: u64 = 104;

/// Where the fields of `perf_file_header` are.
mod offset {
    pub const ATTR_SIZE: usize = 16;
    pub const ATTRS: usize = 24;
    pub const DATA: usize = 40;
    pub const FEATURE_BITS: usize = 72;
}

/// What a recording's header says. Positions are in the whole file.
pub struct Header {
    pub events: Events,
    pub data: Range<u64>,
    /// The end of the last section, where another recording may start.
    pub end: u64,
    /// Whether the file ends before the data does.
    pub is_cut: bool,
}

/// A `perf_file_section`. The offset counts from the start of its recording.
#[derive(Clone, Copy)]
struct Section {
    offset: u64,
    size: u64,
}

impl Section {
    const ENCODED_LEN: usize = 16;

    /// `bytes` must hold both fields.
    fn parse(bytes: &[u8]) -> Self {
        let mut fields = Fields(bytes);
        let offset = fields.u64().unwrap_or(0);
        let size = fields.u64().unwrap_or(0);
        Self { offset, size }
    }

    fn end(self) -> u64 {
        self.offset.saturating_add(self.size)
    }
}

/// Reads the sections of one recording, and learns from them where it ends.
struct SectionReader<'a> {
    file: &'a File,
    /// From the start of the recording to the end of the file.
    extent: Range<u64>,
    /// The greatest end of a section seen so far, as an offset.
    end: u64,
}

impl SectionReader<'_> {
    fn skip(&mut self, section: Section) {
        self.end = self.end.max(section.end());
    }

    /// Gives nothing for a section that is not all in the file, or that is too large to be honest.
    fn read(&mut self, section: Section) -> Option<Vec<u8>> {
        self.skip(section);
        let start = self.extent.start.checked_add(section.offset)?;
        let end = start.checked_add(section.size)?;
        if end > self.extent.end || section.size > limits::HEADER_BYTES {
            return None;
        }
        let mut bytes = vec![0; section.size as usize];
        self.file.read_exact_at(&mut bytes, start).ok()?;
        Some(bytes)
    }

    fn read_or_empty(&mut self, section: Section) -> Vec<u8> {
        self.read(section).unwrap_or_default()
    }
}

/// Reads the header of the recording at the start of `extent`, and passes each path and its build ID to
/// `list_build_id`.
pub fn read(file: &File, extent: Range<u64>, mut list_build_id: impl FnMut(&[u8], BuildId)) -> Result<Header> {
    let len = extent.end - extent.start;
    let mut reader = SectionReader { file, extent: extent.clone(), end: 0 };
    let Some(header) = reader.read(Section { offset: 0, size: HEADER_LEN }) else {
        return Err(damaged("its first 104 bytes"));
    };
    let attr_size = Fields::at(&header, offset::ATTR_SIZE).u64().unwrap_or(0);
    let attrs = Section::parse(&header[offset::ATTRS..]);
    let mut events = read_events(&mut reader, attrs, attr_size as usize)?;

    let data = Section::parse(&header[offset::DATA..]);
    if data.offset > len {
        return Err(damaged("where its data starts"));
    }
    // A recorder that was killed leaves a size of 0, and has written nothing after the data.
    let data_end = if data.size == 0 { len } else { data.end() };

    let features = set_bits(&header[offset::FEATURE_BITS..]);
    let table_size = (features.len() * Section::ENCODED_LEN) as u64;
    let table = reader.read_or_empty(Section { offset: data_end, size: table_size });
    for (feature, entry) in features.into_iter().zip(table.chunks_exact(Section::ENCODED_LEN)) {
        let section = Section::parse(entry);
        match feature {
            HEADER_EVENT_DESC => {
                events.read_names(&reader.read_or_empty(section));
            }
            HEADER_BUILD_ID => read_build_ids(&reader.read_or_empty(section), &mut list_build_id),
            _ => reader.skip(section),
        }
    }
    Ok(Header {
        events,
        data: extent.start + data.offset..extent.start + data_end.min(len),
        end: extent.start + reader.end.min(len),
        is_cut: data_end > len,
    })
}

/// The numbers of the bits that are set, in rising order.
///
/// ```text
/// byte     0                  1
/// bit      7 6 5 4 3 2 1 0    15 14 13 12 11 10 9 8
/// value    0 0 0 0 0 1 0 0     0  0  0  1  0  0 0 0     gives 2 and 12
/// ```
fn set_bits(bitmap: &[u8]) -> Vec<u32> {
    let is_set = |bit: u32| bitmap[bit as usize / 8] & (1 << (bit % 8)) != 0;
    let bit_count = 8 * bitmap.len() as u32;
    (0..bit_count).filter(|&bit| is_set(bit)).collect()
}

/// Each entry of `attrs` is a `perf_event_attr`, and then the section that holds the event's ids.
fn read_events(reader: &mut SectionReader, attrs: Section, entry_size: usize) -> Result<Events> {
    let entries = reader.read_or_empty(attrs);
    if entry_size < attr::MIN_SIZE + Section::ENCODED_LEN || entry_size > entries.len() {
        return Err(damaged("its events"));
    }
    let mut events = Events::default();
    let mut id_bytes = 0;
    for entry in entries.chunks_exact(entry_size) {
        let (attr, id_section) = entry.split_at(entry_size - Section::ENCODED_LEN);
        let ids = reader.read_or_empty(Section::parse(id_section));
        // Every event of a damaged file could name the same large section, so the limit is on the sum.
        id_bytes += ids.len() as u64;
        if id_bytes > limits::HEADER_BYTES {
            return Err(damaged("its events"));
        }
        let event = Event::parse(attr).ok_or_else(|| damaged("its events"))?;
        events.add(event, &ids);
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
