//! The recorded events, whose `perf_event_attr` says which fields their records have.

use foldhash::HashMap;

use super::fields::Fields;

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

const PERF_SAMPLE_BRANCH_ANY: u64 = 1 << 3;
const PERF_SAMPLE_BRANCH_CALL_STACK: u64 = 1 << 11;
const PERF_SAMPLE_BRANCH_HW_INDEX: u64 = 1 << 17;
/// `ANY_CALL`, `ANY_RETURN`, `IND_CALL`, `COND`, `IND_JUMP` and `CALL`.
const BRANCH_KIND_FILTERS: u64 = 0b111 << 4 | 1 << 10 | 0b11 << 12;

const SAMPLE_ID_ALL: u64 = 1 << 18;
const EXCLUDE_CALLCHAIN_USER: u64 = 1 << 22;
const DEFER_CALLCHAIN: u64 = 1 << 38;

/// The size of the first version of the structure. Later ones only add to it.
pub const MIN_SIZE: usize = 64;

#[derive(Clone)]
pub struct Event {
    pub name: Vec<u8>,
    pub sample_type: u64,
    pub read_format: u64,
    branch_sample_type: u64,
    has_id_trailer: bool,
    /// With `--call-graph dwarf` or deferred call chains, a sample has only the kernel's frames.
    pub lacks_user_frames: bool,
}

impl Event {
    pub fn parse(attr: &[u8]) -> Option<Self> {
        let word = |offset| Fields::at(attr, offset).u64();
        let (kind, config) = (Fields(attr).u32()?, word(8)?);
        Some(Self {
            name: generic_name(kind, config).into_bytes(),
            sample_type: word(24)?,
            read_format: word(32)?,
            has_id_trailer: word(40)? & SAMPLE_ID_ALL != 0,
            lacks_user_frames: word(24)? & PERF_SAMPLE_CALLCHAIN != 0
                && word(40)? & (EXCLUDE_CALLCHAIN_USER | DEFER_CALLCHAIN) != 0,
            branch_sample_type: word(72).unwrap_or(0),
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

    pub fn filters_branches(&self) -> bool {
        let kinds = self.branch_sample_type;
        let is_partial = kinds & PERF_SAMPLE_BRANCH_ANY == 0 && kinds & BRANCH_KIND_FILTERS != 0;
        self.has(PERF_SAMPLE_BRANCH_STACK) && (is_partial || !self.has_branch_trace())
    }

    #[inline]
    pub fn sample_time(&self, body: &[u8]) -> Option<u64> {
        let offset = 8 * self.count(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID);
        Fields::at(body, offset).u64().filter(|_| self.has(PERF_SAMPLE_TIME) && self.has_id_trailer)
    }
}

#[derive(Clone, Default)]
pub struct Events {
    list: Vec<Event>,
    by_id: HashMap<u64, usize>,
}

impl Events {
    pub fn add(&mut self, event: Event, ids: &[u8]) {
        self.by_id.extend(ids.as_chunks().0.iter().map(|&id| (u64::from_le_bytes(id), self.list.len())));
        self.list.push(event);
    }

    pub fn all(&self) -> &[Event] {
        &self.list
    }

    /// Names the event with `id`, or failing that the one at `index`.
    pub fn rename(&mut self, id: Option<u64>, index: Option<usize>, name: &[u8]) {
        let index = id.and_then(|id| self.by_id.get(&id).copied()).or(index);
        if let Some(event) = index.and_then(|index| self.list.get_mut(index)) {
            event.name = name.to_vec();
        }
    }

    /// Takes the names from a `HEADER_EVENT_DESC` feature, as far as it is well-formed.
    pub fn describe(&mut self, feature: &[u8]) -> Option<()> {
        let mut fields = Fields(feature);
        let (count, attr_size) = (fields.u32()?, fields.u32()?);
        for index in 0..count as usize {
            fields.bytes(attr_size.into())?;
            let (id_count, name_len) = (fields.u32()?, fields.u32()?);
            let name = Fields(fields.bytes(name_len.into())?).string();
            let ids = fields.words(id_count.into())?;
            self.rename(ids.first().copied().map(u64::from_le_bytes), Some(index), name);
        }
        Some(())
    }

    /// perf makes sure that all events have their id in the same place.
    #[inline]
    pub fn of_sample(&self, body: &[u8]) -> Option<&Event> {
        let first = self.list.first()?;
        let offset = match self.list.len() {
            1 => return Some(first),
            _ if first.has(PERF_SAMPLE_IDENTIFIER) => 0,
            _ if first.has(PERF_SAMPLE_ID) => {
                8 * first.count(PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR)
            }
            _ => return Some(first),
        };
        Some(self.with_id(Fields::at(body, offset).u64()?).unwrap_or(first))
    }

    /// The time in the trailer of a record that is not a sample.
    pub fn record_time(&self, body: &[u8]) -> Option<u64> {
        let from_end = |words: usize| Fields::at(body, body.len().checked_sub(8 * words)?).u64();
        let first = self.list.first().filter(|event| event.has_id_trailer)?;
        let named = from_end(1).filter(|_| first.has(PERF_SAMPLE_IDENTIFIER)).and_then(|id| self.with_id(id));
        let event = Some(named.unwrap_or(first)).filter(|event| event.has(PERF_SAMPLE_TIME))?;
        from_end(1 + event.count(PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER))
    }

    fn with_id(&self, id: u64) -> Option<&Event> {
        self.by_id.get(&id).map(|&index| &self.list[index])
    }
}

/// What perf calls an event, for files that do not say.
fn generic_name(kind: u32, config: u64) -> String {
    let hardware = ["cycles", "instructions", "cache-references", "cache-misses", "branches", "branch-misses"];
    let name = match (kind, config) {
        (0, _) => hardware.get(config as u32 as usize).copied(),
        (1, 0) => Some("cpu-clock"),
        (1, 1) => Some("task-clock"),
        (1, 9) => Some("dummy"),
        (4, _) => return format!("r{config:x}"),
        _ => None,
    };
    name.map_or_else(|| format!("type{kind}/config={config:#x}/"), str::to_owned)
}
