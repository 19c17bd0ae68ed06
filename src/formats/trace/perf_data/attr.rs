//! The recorded events.
//!
//! It takes each event's `perf_event_attr`, and tells which event a record is of and where its fields are. Records do
//! not describe themselves: which fields they have depends on the options of their event.

use foldhash::HashMap;

use super::fields::{Fields, WORD};
use crate::base::id::{IdVec, id_type};

// Bits of `sample_type`, each of which adds a field to the samples.
pub const PERF_SAMPLE_IP: u64 = 1;
pub const PERF_SAMPLE_TID: u64 = 1 << 1;
pub const PERF_SAMPLE_TIME: u64 = 1 << 2;
pub const PERF_SAMPLE_ADDR: u64 = 1 << 3;
pub const PERF_SAMPLE_READ: u64 = 1 << 4;
pub const PERF_SAMPLE_CALLCHAIN: u64 = 1 << 5;
pub const PERF_SAMPLE_ID: u64 = 1 << 6;
pub const PERF_SAMPLE_CPU: u64 = 1 << 7;
pub const PERF_SAMPLE_PERIOD: u64 = 1 << 8;
pub const PERF_SAMPLE_STREAM_ID: u64 = 1 << 9;
pub const PERF_SAMPLE_RAW: u64 = 1 << 10;
pub const PERF_SAMPLE_BRANCH_STACK: u64 = 1 << 11;
pub const PERF_SAMPLE_IDENTIFIER: u64 = 1 << 16;

// Bits of `branch_sample_type`.
const PERF_SAMPLE_BRANCH_ANY: u64 = 1 << 3;
const PERF_SAMPLE_BRANCH_ANY_CALL: u64 = 1 << 4;
const PERF_SAMPLE_BRANCH_ANY_RETURN: u64 = 1 << 5;
const PERF_SAMPLE_BRANCH_IND_CALL: u64 = 1 << 6;
const PERF_SAMPLE_BRANCH_COND: u64 = 1 << 10;
const PERF_SAMPLE_BRANCH_CALL_STACK: u64 = 1 << 11;
const PERF_SAMPLE_BRANCH_IND_JUMP: u64 = 1 << 12;
const PERF_SAMPLE_BRANCH_CALL: u64 = 1 << 13;
const PERF_SAMPLE_BRANCH_HW_INDEX: u64 = 1 << 17;

/// The bits that each ask for one kind of branch.
const BRANCH_KIND_FILTERS: u64 = PERF_SAMPLE_BRANCH_ANY_CALL
    | PERF_SAMPLE_BRANCH_ANY_RETURN
    | PERF_SAMPLE_BRANCH_IND_CALL
    | PERF_SAMPLE_BRANCH_COND
    | PERF_SAMPLE_BRANCH_IND_JUMP
    | PERF_SAMPLE_BRANCH_CALL;

// Bits of the word of flags.
const SAMPLE_ID_ALL: u64 = 1 << 18;
const EXCLUDE_CALLCHAIN_USER: u64 = 1 << 22;
const DEFER_CALLCHAIN: u64 = 1 << 38;

// Values of `type`.
const PERF_TYPE_HARDWARE: u32 = 0;
const PERF_TYPE_SOFTWARE: u32 = 1;
const PERF_TYPE_RAW: u32 = 4;

/// Where the fields of `perf_event_attr` are.
mod offset {
    pub const TYPE: usize = 0;
    pub const SIZE: usize = 4;
    pub const CONFIG: usize = 8;
    pub const SAMPLE_TYPE: usize = 24;
    pub const READ_FORMAT: usize = 32;
    pub const FLAGS: usize = 40;
    pub const BRANCH_SAMPLE_TYPE: usize = 72;
}

/// The size of the first version of the structure. Later ones only add to it.
pub const MIN_SIZE: usize = 64;

/// The size of the `perf_event_attr` that `bytes` start with. The first version left its `size` field at 0.
pub fn size(bytes: &[u8]) -> Option<usize> {
    let stated = Fields::at(bytes, offset::SIZE).u32()?;
    Some(MIN_SIZE.max(stated as usize))
}

#[derive(Clone)]
pub struct Event {
    pub name: Vec<u8>,
    sample_type: u64,
    pub read_format: u64,
    branch_sample_type: u64,
    /// Whether records other than samples end with a `sample_id`, which holds their time.
    has_id_trailer: bool,
    /// With `--call-graph dwarf` or deferred call chains, a sample has only the kernel's frames.
    pub lacks_user_frames: bool,
}

impl Event {
    pub fn parse(attr: &[u8]) -> Option<Self> {
        let word_at = |offset| Fields::at(attr, offset).u64();
        let kind = Fields::at(attr, offset::TYPE).u32()?;
        let config = word_at(offset::CONFIG)?;
        let sample_type = word_at(offset::SAMPLE_TYPE)?;
        let flags = word_at(offset::FLAGS)?;
        let has_call_chain = sample_type & PERF_SAMPLE_CALLCHAIN != 0;
        Some(Self {
            name: generic_name(kind, config).into_bytes(),
            sample_type,
            read_format: word_at(offset::READ_FORMAT)?,
            // The first versions of the structure end before this field.
            branch_sample_type: word_at(offset::BRANCH_SAMPLE_TYPE).unwrap_or(0),
            has_id_trailer: flags & SAMPLE_ID_ALL != 0,
            lacks_user_frames: has_call_chain && flags & (EXCLUDE_CALLCHAIN_USER | DEFER_CALLCHAIN) != 0,
        })
    }

    /// How many of `fields` the samples have. All but the variable ones are a word long.
    #[inline]
    pub fn count(&self, fields: u64) -> usize {
        (self.sample_type & fields).count_ones() as usize
    }

    #[inline]
    pub fn has(&self, field: u64) -> bool {
        self.sample_type & field != 0
    }

    pub fn has_hardware_index(&self) -> bool {
        self.branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX != 0
    }

    /// With `--call-graph lbr`, the entries are the open calls rather than the last branches.
    pub fn has_branch_trace(&self) -> bool {
        self.has(PERF_SAMPLE_BRANCH_STACK) && self.branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK == 0
    }

    /// Whether the samples have branch entries that leave out some of the taken branches.
    pub fn filters_branches(&self) -> bool {
        let wants_any = self.branch_sample_type & PERF_SAMPLE_BRANCH_ANY != 0;
        let wants_some_kinds = !wants_any && self.branch_sample_type & BRANCH_KIND_FILTERS != 0;
        self.has(PERF_SAMPLE_BRANCH_STACK) && (wants_some_kinds || !self.has_branch_trace())
    }

    /// A sample's time. It is of no use, and so is absent, unless the mappings have a time too.
    #[inline]
    pub fn sample_time(&self, body: &[u8]) -> Option<u64> {
        if !self.has(PERF_SAMPLE_TIME) || !self.has_id_trailer {
            return None;
        }
        let words_before = self.count(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID);
        Fields::at(body, WORD * words_before).u64()
    }
}

id_type! {
    /// The position of an event among those of its recording.
    EventIndex
}

/// The events of one recording.
#[derive(Clone, Default)]
pub struct Events {
    list: IdVec<EventIndex, Event>,
    /// The kernel gives an event an id for each CPU or thread that it is opened on. Records carry these ids.
    by_id: HashMap<u64, EventIndex>,
}

impl Events {
    /// `ids` has a word for each of the event's ids.
    pub fn add(&mut self, event: Event, ids: &[u8]) {
        let index = self.list.push_and_get_key(event);
        let (ids, _) = ids.as_chunks();
        for &id in ids {
            self.by_id.insert(u64::from_le_bytes(id), index);
        }
    }

    pub fn all(&self) -> &[Event] {
        &self.list.raw
    }

    /// Names the event that has `id`, if there is one.
    pub fn rename(&mut self, id: u64, name: &[u8]) {
        if let Some(&index) = self.by_id.get(&id) {
            self.list[index].name = name.to_vec();
        }
    }

    /// Takes the names from a `HEADER_EVENT_DESC` feature, as far as it is well-formed.
    pub fn read_names(&mut self, feature: &[u8]) -> Option<()> {
        let mut fields = Fields(feature);
        let event_count = fields.u32()?;
        let attr_size = fields.u32()?;
        for position in 0..event_count {
            let _attr = fields.bytes(attr_size.into())?;
            let id_count = fields.u32()?;
            let name_len = fields.u32()?;
            let name = Fields(fields.bytes(name_len.into())?).string();
            let ids = fields.words(id_count.into())?;

            // An event without a known id is taken to be listed in the order of the header.
            let by_id = ids.first().and_then(|&id| self.by_id.get(&u64::from_le_bytes(id)));
            let index = by_id.copied().unwrap_or(EventIndex(position));
            if let Some(event) = self.list.get_mut(index) {
                event.name = name.to_vec();
            }
        }
        Some(())
    }

    /// The event of a sample. perf makes sure that all events have their id in the same place.
    #[inline]
    pub fn of_sample(&self, body: &[u8]) -> Option<&Event> {
        let first = self.list.first()?;
        if self.list.len() == 1 {
            return Some(first);
        }
        let words_before_id = if first.has(PERF_SAMPLE_IDENTIFIER) {
            0
        } else if first.has(PERF_SAMPLE_ID) {
            first.count(PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR)
        } else {
            return Some(first);
        };
        let id = Fields::at(body, WORD * words_before_id).u64()?;
        Some(self.with_id(id).unwrap_or(first))
    }

    /// The time in the trailer of a record that is not a sample. Each word of the trailer is optional:
    ///
    /// ```text
    /// ... | pid, tid | time | id | stream_id | cpu | identifier |
    /// ```
    pub fn record_time(&self, body: &[u8]) -> Option<u64> {
        let word_from_end = |words: usize| {
            let offset = body.len().checked_sub(WORD * words)?;
            Fields::at(body, offset).u64()
        };
        let mut event = self.list.first()?;
        if !event.has_id_trailer {
            return None;
        }
        if event.has(PERF_SAMPLE_IDENTIFIER)
            && let Some(id) = word_from_end(1)
            && let Some(identified) = self.with_id(id)
        {
            event = identified;
        }
        if !event.has(PERF_SAMPLE_TIME) {
            return None;
        }
        let words_after =
            event.count(PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER);
        word_from_end(1 + words_after)
    }

    fn with_id(&self, id: u64) -> Option<&Event> {
        self.by_id.get(&id).map(|&index| &self.list[index])
    }
}

/// What perf calls an event, for files that do not say.
fn generic_name(kind: u32, config: u64) -> String {
    let hardware = ["cycles", "instructions", "cache-references", "cache-misses", "branches", "branch-misses"];
    let name = match (kind, config) {
        // On a processor with two kinds of core, the upper half says which kind is meant.
        (PERF_TYPE_HARDWARE, _) => hardware.get(config as u32 as usize).copied(),
        (PERF_TYPE_SOFTWARE, 0) => Some("cpu-clock"),
        (PERF_TYPE_SOFTWARE, 1) => Some("task-clock"),
        (PERF_TYPE_SOFTWARE, 9) => Some("dummy"),
        (PERF_TYPE_RAW, _) => return format!("r{config:x}"),
        _ => None,
    };
    match name {
        Some(name) => name.to_owned(),
        None => format!("type{kind}/config={config:#x}/"),
    }
}
