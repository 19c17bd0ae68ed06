//! Writes records as perf.data. The layouts are those of `perf_event_open(2)` and perf's `perf.data-file-format.txt`.

use std::collections::BTreeMap;
use std::io::Write;

use super::recording::{Branch, EVENT_NAMES, Fate, KERNEL_TEXT, Mapping, Record, Sample};

/// Bits of `sample_type`.
pub mod field {
    /// IP, TID, TIME and PERIOD, which every recording here has.
    pub const BASIC: u64 = 0x107;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const WEIGHT: u64 = 1 << 14;
    pub const DATA_SRC: u64 = 1 << 15;
    pub const IDENTIFIER: u64 = 1 << 16;
}

/// Record types.
pub mod kind {
    pub const MMAP: u32 = 1;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const HEADER_ATTR: u32 = 64;
    pub const FINISHED_ROUND: u32 = 68;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
}

/// Numbers of the optional sections.
pub mod feature {
    pub const BUILD_ID: u8 = 2;
    pub const EVENT_DESC: u8 = 12;
    pub const COMPRESSED: u8 = 27;
}

/// Bits of a record header's `misc`.
mod misc {
    pub const KERNEL: u16 = 1;
    pub const USER: u16 = 2;
    pub const COMM_EXEC: u16 = 1 << 13;
    pub const MMAP_BUILD_ID: u16 = 1 << 14;
    pub const BUILD_ID_SIZE: u16 = 1 << 15;
}

/// Bits of `read_format`. All but `GROUP` are always set here.
pub const READ_GROUP: u64 = 1 << 3;
const READ_TIMES_ID_AND_LOST: u64 = 0b1_0111;

/// Bits of `branch_sample_type`.
pub const BRANCH_HW_INDEX: u64 = 1 << 17;
pub const BRANCH_COUNTERS: u64 = 1 << 19;
const BRANCH_ANY_IN_USER_CODE: u64 = 0b1001;

/// A bit of the attribute's flags, which `--call-graph dwarf` sets.
pub const EXCLUDE_CALLCHAIN_USER: u64 = 1 << 22;

const MAGIC: &[u8] = b"PERFILE2";
const FILE_HEADER_SIZE: usize = 104;
const PERIOD: u64 = 5003;

#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    /// Named `EVENT_NAMES[0]`.
    Branches,
    /// Named `EVENT_NAMES[1]`.
    Cycles,
    /// Takes no samples, but carries the mappings of a system-wide recording.
    Dummy,
}

/// A choice of `perf record` options.
#[derive(Clone)]
pub struct PerfData {
    /// More than one needs `field::IDENTIFIER` or `field::ID`. The last carries the records that are not samples.
    pub events: Vec<Event>,
    /// Sample fields beyond `field::BASIC`.
    pub fields: u64,
    pub read_options: u64,
    pub branch_options: u64,
    /// Bits of the attribute's flags beyond the usual ones.
    pub attribute_flags: u64,
    pub attribute_size: usize,
    /// The contents of optional sections, by number.
    pub features: BTreeMap<u8, Vec<u8>>,
}

impl Default for PerfData {
    /// `perf record -g -b`.
    fn default() -> Self {
        Self::with_fields(field::CALLCHAIN | field::BRANCH_STACK)
    }
}

impl PerfData {
    pub fn with_fields(fields: u64) -> Self {
        let (events, features) = (vec![Event::Branches], BTreeMap::new());
        Self { events, fields, read_options: 0, branch_options: 0, attribute_flags: 0, attribute_size: 128, features }
    }

    pub fn adding_fields(self, fields: u64) -> Self {
        Self { fields: self.fields | fields, ..self }
    }

    pub fn with_feature(mut self, feature: u8, content: Vec<u8>) -> Self {
        self.features.insert(feature, content);
        self
    }

    pub fn with_event_names(self) -> Self {
        let mut section = halves(&[self.events.len() as i32, self.attribute_size as i32]);
        for (index, &event) in self.events.iter().enumerate() {
            let name = padded(if event == Event::Dummy { "dummy:u" } else { EVENT_NAMES[event as usize] });
            section.extend([self.attributes(event), halves(&[1, name.len() as i32]), name, event_id(index)].concat());
        }
        self.with_feature(feature::EVENT_DESC, section)
    }

    pub fn with_build_id(self, path: &str, id: &[u8]) -> Self {
        let entry = [halves(&[-1]), resized(id, 20), halves(&[id.len() as i32]), resized(path.as_bytes(), 256)];
        self.with_feature(feature::BUILD_ID, framed(0, misc::USER | misc::BUILD_ID_SIZE, &entry.concat()))
    }

    pub fn file(&self, records: &[Record]) -> Vec<u8> {
        self.file_around(&self.encode(records).concat())
    }

    /// What `perf record -o -` writes: no section table, and the events as records.
    pub fn pipe(&self, records: &[Record]) -> Vec<u8> {
        let mut stream = [MAGIC, &words(&[16])].concat();
        for (index, &event) in self.events.iter().enumerate() {
            stream.extend(framed(kind::HEADER_ATTR, 0, &[self.attributes(event), event_id(index)].concat()));
        }
        [stream, self.encode(records).concat()].concat()
    }

    /// What `perf record -z` writes: one zstd frame that never ends, cut into records at arbitrary places.
    pub fn compressed_file(self, records: &[Record], record_kind: u32) -> Vec<u8> {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        encoder.write_all(&self.encode(records).concat()).unwrap();
        encoder.flush().unwrap();
        let pieces = encoder.get_ref().chunks(1001).flat_map(|piece| {
            let sized = [words(&[piece.len() as u64]), resized(piece, piece.len().next_multiple_of(8))].concat();
            framed(record_kind, 0, if record_kind == kind::COMPRESSED2 { &sized } else { piece })
        });
        let data: Vec<_> = pieces.chain(finished_round()).collect();
        let [version, zstd, level, ratio, buffer_size] = [0, 1, 1, 5, 8 << 20];
        self.with_feature(feature::COMPRESSED, halves(&[version, zstd, level, ratio, buffer_size])).file_around(&data)
    }

    /// A file whose data section is `data`.
    pub fn file_around(&self, data: &[u8]) -> Vec<u8> {
        let ids: Vec<_> = (0..self.events.len()).flat_map(event_id).collect();
        let mut events = Vec::new();
        for (index, &event) in self.events.iter().enumerate() {
            events.extend([self.attributes(event), extent(FILE_HEADER_SIZE + 8 * index, 8)].concat());
        }
        let events_start = FILE_HEADER_SIZE + ids.len();
        let data_start = events_start + events.len();
        let feature_bits = self.features.keys().map(|feature| 1 << feature).sum();

        let mut file = [MAGIC, &words(&[FILE_HEADER_SIZE as u64, self.attribute_size as u64 + 16])].concat();
        file.extend([extent(events_start, events.len()), extent(data_start, data.len()), extent(0, 0)].concat());
        file.extend([&words(&[feature_bits, 0, 0, 0]), &ids, &events, data].concat());
        let mut section_start = file.len() + 16 * self.features.len();
        for section in self.features.values() {
            file.extend(extent(section_start, section.len()));
            section_start += section.len();
        }
        file.extend(self.features.values().flatten());
        file
    }

    /// The bytes of each record, timed in list order.
    pub fn encode(&self, records: &[Record]) -> Vec<Vec<u8>> {
        records.iter().zip((1_000_000_000..).step_by(1000)).map(|(record, time)| self.record(record, time)).collect()
    }

    fn attributes(&self, event: Event) -> Vec<u8> {
        const MMAP_COMM_TASK_SAMPLE_ID_ALL_MMAP2: u64 = 1 << 8 | 1 << 9 | 1 << 13 | 1 << 18 | 1 << 23;
        let (event_type, config, fields) = match event {
            Event::Branches => (0, 4, self.fields),
            Event::Cycles => (0, 0, self.fields),
            Event::Dummy => (1, 9, self.fields & !field::BRANCH_STACK),
        };
        let has_branches = fields & field::BRANCH_STACK != 0;
        let branch_type = if has_branches { BRANCH_ANY_IN_USER_CODE | self.branch_options } else { 0 };
        let read_format = READ_TIMES_ID_AND_LOST | self.read_options;
        let known = [
            halves(&[event_type, self.attribute_size as i32]),
            words(&[
                config,
                PERIOD,
                field::BASIC | fields,
                read_format,
                MMAP_COMM_TASK_SAMPLE_ID_ALL_MMAP2 | self.attribute_flags,
            ]),
            words(&[0, 0, 0, branch_type]),
        ];
        resized(&known.concat(), self.attribute_size)
    }

    fn record(&self, record: &Record, time: u64) -> Vec<u8> {
        let (pid, tid) = record.task();
        let task = halves(&[pid, tid]);
        let lineage = |parent| [halves(&[pid, parent, tid, parent]), words(&[time])].concat();
        let (kind, misc, body) = match record {
            Record::Sample(sample) => return self.sample(sample, time),
            Record::Mapping(mapping) => mapping_record(mapping, &task),
            Record::Exec { .. } => (kind::COMM, misc::COMM_EXEC, [task.clone(), padded("workload")].concat()),
            Record::Fork { parent, .. } => (kind::FORK, 0, lineage(*parent)),
            Record::Exit { .. } => (kind::EXIT, 0, lineage(1)),
        };
        let id = event_id(self.events.len() - 1);
        let ids = self.selected([
            (field::ID, id.clone()),
            (field::STREAM_ID, id.clone()),
            (field::CPU, words(&[0])),
            (field::IDENTIFIER, id),
        ]);
        framed(kind, misc, &[body, task, words(&[time]), ids].concat())
    }

    fn sample(&self, sample: &Sample, time: u64) -> Vec<u8> {
        let id = event_id(sample.event);
        let (mode, context) = if sample.frames[0] >= KERNEL_TEXT { (misc::KERNEL, -128) } else { (misc::USER, -512) };
        let chain = [words(&[sample.frames.len() as u64 + 1, i64::cast_unsigned(context)]), words(&sample.frames)];
        let body = self.selected([
            (field::IDENTIFIER, id.clone()),
            (field::BASIC, [words(&sample.frames[..1]), halves(&[sample.pid, sample.tid]), words(&[time])].concat()),
            (field::ADDR, words(&[0xdead_beef])),
            (field::ID, id.clone()),
            (field::STREAM_ID, id.clone()),
            (field::CPU, words(&[0])),
            (field::BASIC, words(&[PERIOD])),
            (field::READ, self.counter_values(&id, time)),
            (field::CALLCHAIN, chain.concat()),
            (field::RAW, halves(&[12, -1, -1, -1])),
            (field::BRANCH_STACK, self.branch_stack(&sample.branches)),
            (field::WEIGHT, words(&[30])),
            (field::DATA_SRC, words(&[0])),
        ]);
        framed(kind::SAMPLE, mode, &body)
    }

    fn selected<const N: usize>(&self, fields: [(u64, Vec<u8>); N]) -> Vec<u8> {
        let chosen = fields.into_iter().filter(|(field, _)| (field::BASIC | self.fields) & field != 0);
        chosen.flat_map(|(_, bytes)| bytes).collect()
    }

    fn counter_values(&self, id: &[u8], time: u64) -> Vec<u8> {
        let (value, enabled, running, lost) = (time, time, time, words(&[0]));
        let head = if self.read_options & READ_GROUP == 0 {
            words(&[value, enabled, running])
        } else {
            words(&[1, enabled, running, value])
        };
        [&head, id, &lost].concat()
    }

    fn branch_stack(&self, branches: &[Branch]) -> Vec<u8> {
        const PREDICTED: u64 = 1 << 1;
        let mut stack = vec![branches.len() as u64];
        if self.branch_options & BRANCH_HW_INDEX != 0 {
            stack.push(7);
        }
        for branch in branches {
            let fate = match branch.fate {
                Fate::Taken => 0,
                Fate::WrongPath => 1 << 24,
                Fate::NotTaken => 1 << 33,
            };
            stack.extend([branch.source, branch.target, PREDICTED | fate]);
        }
        if self.branch_options & BRANCH_COUNTERS != 0 {
            stack.extend(branches.iter().map(|_| 3));
        }
        words(&stack)
    }
}

fn mapping_record(mapping: &Mapping, task: &[u8]) -> (u32, u16, Vec<u8>) {
    let mode = if mapping.pid < 0 { misc::KERNEL } else { misc::USER };
    let extent = [task, &words(&[mapping.start, mapping.size, mapping.file_offset])].concat();
    if mapping.is_version_1 {
        return (kind::MMAP, mode, [extent, padded(&mapping.path)].concat());
    }
    let (misc, identity) = match &mapping.build_id {
        Some(id) => (mode | misc::MMAP_BUILD_ID, [halves(&[id.len() as i32]), resized(id, 20)].concat()),
        // Device, inode and generation. Different files need different inodes.
        None => (mode, words(&[0xfe, mapping.path.bytes().map(u64::from).sum(), 0])),
    };
    let protection = libc::PROT_READ | if mapping.is_data { libc::PROT_WRITE } else { libc::PROT_EXEC };
    (kind::MMAP2, misc, [extent, identity, halves(&[protection, libc::MAP_PRIVATE]), padded(&mapping.path)].concat())
}

pub fn framed(kind: u32, misc: u16, body: &[u8]) -> Vec<u8> {
    let size = u16::try_from(8 + body.len()).expect("a record below 64 KiB");
    [&kind.to_le_bytes()[..], &misc.to_le_bytes(), &size.to_le_bytes(), body].concat()
}

pub fn finished_round() -> Vec<u8> {
    framed(kind::FINISHED_ROUND, 0, &[])
}

fn event_id(index: usize) -> Vec<u8> {
    words(&[100 + index as u64])
}

fn extent(offset: usize, size: usize) -> Vec<u8> {
    words(&[offset as u64, size as u64])
}

fn words(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn halves(values: &[i32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn resized(bytes: &[u8], size: usize) -> Vec<u8> {
    bytes.iter().copied().chain(std::iter::repeat(0)).take(size).collect()
}

/// A string with its terminator, filling whole words.
fn padded(text: &str) -> Vec<u8> {
    resized(text.as_bytes(), (text.len() + 1).next_multiple_of(8))
}
