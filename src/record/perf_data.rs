//! Writes the perf.data format, as `tools/perf/Documentation/perf.data-file-format.txt` and `perf_event_open(2)`
//! describe it.
//!
//! ```text
//! header | event attribute | records | index of the feature sections | build IDs
//! ```

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::time::ClockId;
use nix::unistd::Pid;

use super::maps::Mapping;
use super::stretch::Sample;
use super::task::TaskId;

const HEADER_BYTES: u64 = 104;
/// `PERF_ATTR_SIZE_VER5`, which every perf since Linux 4.1 reads.
const ATTRIBUTE_BYTES: u64 = 112;
const RECORD_HEADER_BYTES: u16 = 8;
const SECTION_BYTES: u64 = 16;
const DATA_OFFSET: u64 = HEADER_BYTES + ATTRIBUTE_BYTES + SECTION_BYTES;
const HEADER_BUILD_ID: u64 = 2;
const HEADER_BRANCH_STACK: u64 = 15;
const MAX_BUILD_ID_BYTES: usize = 20;

const PERF_RECORD_COMM: u32 = 3;
const PERF_RECORD_EXIT: u32 = 4;
const PERF_RECORD_FORK: u32 = 7;
const PERF_RECORD_SAMPLE: u32 = 9;
const PERF_RECORD_MMAP2: u32 = 10;
const PERF_RECORD_FINISHED_ROUND: u32 = 68;
const PERF_RECORD_MISC_USER: u16 = 2;
const PERF_RECORD_MISC_COMM_EXEC: u16 = 1 << 13;
const PERF_RECORD_MISC_BUILD_ID_SIZE: u16 = 1 << 15;
const PERF_CONTEXT_USER: u64 = -512_i64 as u64;

/// Readers hold about two rounds in memory while they sort by time.
const RECORDS_PER_ROUND: u64 = 1000;

/// What all samples of a file have in common.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// The mean CPU time between two stops.
    pub period: Duration,
    pub has_stacks: bool,
}

pub(super) struct PerfDataWriter<W: Write> {
    out: BufWriter<W>,
    layout: Layout,
    records: u64,
    build_ids: BTreeSet<(PathBuf, Vec<u8>)>,
}

impl<W: Write + Seek> PerfDataWriter<W> {
    pub fn new(out: W, layout: Layout) -> io::Result<Self> {
        let mut out = BufWriter::new(out);
        out.write_all(&[0; HEADER_BYTES as usize])?;
        out.write_all(&attribute(layout).bytes)?;
        // The section of event IDs is empty: a single event needs none.
        out.write_all(&[0; SECTION_BYTES as usize])?;
        Ok(Self { out, layout, records: 0, build_ids: BTreeSet::new() })
    }

    pub fn task_started(&mut self, task: TaskId, parent: Pid) -> io::Result<()> {
        self.task_event(PERF_RECORD_FORK, task, parent)
    }

    pub fn task_ended(&mut self, task: TaskId, parent: Pid) -> io::Result<()> {
        self.task_event(PERF_RECORD_EXIT, task, parent)
    }

    pub fn task_named(&mut self, task: TaskId, name: &str) -> io::Result<()> {
        self.side_record(PERF_RECORD_COMM, 0, task, Fields::default().task(task).string(name.as_bytes()))
    }

    /// Tells readers that the process has lost its mappings.
    pub fn exec(&mut self, process: Pid, name: &str) -> io::Result<()> {
        let task = TaskId::leader(process);
        let fields = Fields::default().task(task).string(name.as_bytes());
        self.side_record(PERF_RECORD_COMM, PERF_RECORD_MISC_COMM_EXEC, task, fields)
    }

    pub fn mapping(&mut self, task: TaskId, mapping: &Mapping, build_id: Option<Vec<u8>>) -> io::Result<()> {
        let path = if mapping.path.as_os_str().is_empty() { Path::new("//anon") } else { &mapping.path };
        if let Some(id) = build_id {
            self.build_ids.insert((path.to_owned(), id));
        }
        let inode_generation = 0;
        let sharing = if mapping.shared { libc::MAP_SHARED } else { libc::MAP_PRIVATE };
        let fields = Fields::default()
            .task(task)
            .u64s([mapping.start, mapping.end - mapping.start, mapping.file_offset])
            .u32s([mapping.device_major, mapping.device_minor])
            .u64s([mapping.inode, inode_generation])
            .u32s([mapping.protection as u32, sharing as u32])
            .string(path.as_os_str().as_bytes());
        self.side_record(PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER, task, fields)
    }

    pub fn sample(&mut self, task: TaskId, sample: &Sample) -> io::Result<()> {
        // Neither "predicted" nor "mispredicted": that is not known.
        let branch_flags = 0;
        let period = self.layout.period.as_nanos() as u64;
        let mut fields = Fields::default().u64s([sample.ip]).task(task).u64s([now()?, period]);
        if self.layout.has_stacks {
            let innermost = [PERF_CONTEXT_USER, sample.ip];
            let length = innermost.len() + sample.callers.len();
            fields = fields.u64s([length as u64]).u64s(innermost).u64s(sample.callers.iter().copied());
        }
        fields = fields.u64s([sample.branches.len() as u64]);
        for branch in sample.branches.iter().rev() {
            fields = fields.u64s([branch.from, branch.to, branch_flags]);
        }
        self.record(PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER, fields)
    }

    /// Writes the build IDs and the header.
    pub fn finish(mut self) -> io::Result<W> {
        // Also for a recording without records: readers take an empty data section for that of a killed recorder.
        self.end_round()?;
        let data_end = self.out.stream_position()?;
        let build_ids: Vec<u8> = self.build_ids.iter().flat_map(|(path, id)| build_id_entry(path, id)).collect();
        let start = data_end + 2 * SECTION_BYTES;
        let size = build_ids.len() as u64;
        // The section of `HEADER_BRANCH_STACK` is empty: its bit says all.
        let index = Fields::default().u64s([start, size]).u64s([start + size, 0]);
        self.out.write_all(&index.bytes)?;
        self.out.write_all(&build_ids)?;

        let attribute_entry_bytes = ATTRIBUTE_BYTES + SECTION_BYTES;
        let unused_event_types = [0, 0];
        let header = Fields::default()
            .bytes(b"PERFILE2")
            .u64s([HEADER_BYTES, attribute_entry_bytes])
            .u64s([HEADER_BYTES, attribute_entry_bytes])
            .u64s([DATA_OFFSET, data_end - DATA_OFFSET])
            .u64s(unused_event_types)
            .u64s([(1 << HEADER_BUILD_ID) | (1 << HEADER_BRANCH_STACK), 0, 0, 0]);
        self.out.rewind()?;
        self.out.write_all(&header.bytes)?;
        Ok(self.out.into_inner()?)
    }

    fn task_event(&mut self, kind: u32, task: TaskId, parent: Pid) -> io::Result<()> {
        let ids = [task.process, parent, task.thread, parent].map(|id| id.as_raw() as u32);
        self.side_record(kind, 0, task, Fields::default().u32s(ids).u64s([now()?]))
    }

    /// Writes a record that is not a sample, and so ends with the fields that identify one.
    fn side_record(&mut self, kind: u32, misc: u16, task: TaskId, fields: Fields) -> io::Result<()> {
        self.record(kind, misc, fields.task(task).u64s([now()?]))
    }

    fn record(&mut self, kind: u32, misc: u16, fields: Fields) -> io::Result<()> {
        self.out.write_all(&fields.into_record(kind, misc))?;
        self.records += 1;
        if self.records.is_multiple_of(RECORDS_PER_ROUND) {
            self.end_round()?;
        }
        Ok(())
    }

    fn end_round(&mut self) -> io::Result<()> {
        self.out.write_all(&Fields::default().into_record(PERF_RECORD_FINISHED_ROUND, 0))
    }
}

/// The `perf_event_attr` of a task clock with user-mode branch stacks.
fn attribute(layout: Layout) -> Fields {
    const PERF_TYPE_SOFTWARE: u32 = 1;
    const PERF_COUNT_SW_TASK_CLOCK: u64 = 1;

    const PERF_SAMPLE_IP: u64 = 1 << 0;
    const PERF_SAMPLE_TID: u64 = 1 << 1;
    const PERF_SAMPLE_TIME: u64 = 1 << 2;
    const PERF_SAMPLE_CALLCHAIN: u64 = 1 << 5;
    const PERF_SAMPLE_PERIOD: u64 = 1 << 8;
    const PERF_SAMPLE_BRANCH_STACK: u64 = 1 << 11;

    const INHERIT: u64 = 1 << 1;
    const EXCLUDE_KERNEL: u64 = 1 << 5;
    const EXCLUDE_HV: u64 = 1 << 6;
    const MMAP: u64 = 1 << 8;
    const COMM: u64 = 1 << 9;
    const TASK: u64 = 1 << 13;
    const SAMPLE_ID_ALL: u64 = 1 << 18;
    const MMAP2: u64 = 1 << 23;
    const COMM_EXEC: u64 = 1 << 24;

    const BRANCH_SAMPLE_TYPE_OFFSET: usize = 72;
    const PERF_SAMPLE_BRANCH_USER: u64 = 1 << 0;
    const PERF_SAMPLE_BRANCH_ANY: u64 = 1 << 3;

    let mut sample_type =
        PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_PERIOD | PERF_SAMPLE_BRANCH_STACK;
    if layout.has_stacks {
        sample_type |= PERF_SAMPLE_CALLCHAIN;
    }
    let period = layout.period.as_nanos() as u64;
    let read_format = 0;
    let flags = INHERIT | EXCLUDE_KERNEL | EXCLUDE_HV | MMAP | COMM | TASK | SAMPLE_ID_ALL | MMAP2 | COMM_EXEC;
    Fields::default()
        .u32s([PERF_TYPE_SOFTWARE, ATTRIBUTE_BYTES as u32])
        .u64s([PERF_COUNT_SW_TASK_CLOCK, period, sample_type, read_format, flags])
        .zeros_up_to(BRANCH_SAMPLE_TYPE_OFFSET)
        .u64s([PERF_SAMPLE_BRANCH_USER | PERF_SAMPLE_BRANCH_ANY])
        .zeros_up_to(ATTRIBUTE_BYTES as usize)
}

fn build_id_entry(path: &Path, id: &[u8]) -> Vec<u8> {
    // This stands where a guest machine's process would.
    const HOST: u32 = u32::MAX;
    let id = &id[..id.len().min(MAX_BUILD_ID_BYTES)];
    let unused_kind = 0;
    Fields::default()
        .u32s([HOST])
        .bytes(id)
        .zeros_up_to(size_of_val(&HOST) + MAX_BUILD_ID_BYTES)
        .u32s([id.len() as u32])
        .string(path.as_os_str().as_bytes())
        .into_record(unused_kind, PERF_RECORD_MISC_USER | PERF_RECORD_MISC_BUILD_ID_SIZE)
}

fn now() -> io::Result<u64> {
    Ok(Duration::from(ClockId::CLOCK_MONOTONIC.now()?).as_nanos() as u64)
}

/// The little-endian bytes of a structure, built field by field.
#[derive(Default)]
struct Fields {
    bytes: Vec<u8>,
}

impl Fields {
    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.bytes.extend(bytes);
        self
    }

    fn u32s(mut self, values: impl IntoIterator<Item = u32>) -> Self {
        for value in values {
            self.bytes.extend(value.to_le_bytes());
        }
        self
    }

    fn u64s(mut self, values: impl IntoIterator<Item = u64>) -> Self {
        for value in values {
            self.bytes.extend(value.to_le_bytes());
        }
        self
    }

    fn task(self, task: TaskId) -> Self {
        self.u32s([task.process.as_raw() as u32, task.thread.as_raw() as u32])
    }

    /// Terminates the text, and pads the structure to whole words.
    fn string(self, text: &[u8]) -> Self {
        let text = &text[..text.len().min(libc::PATH_MAX as usize - 1)];
        let end = (self.bytes.len() + text.len() + 1).next_multiple_of(8);
        self.bytes(text).zeros_up_to(end)
    }

    fn zeros_up_to(mut self, offset: usize) -> Self {
        self.bytes.resize(offset, 0);
        self
    }

    /// Puts a `perf_event_header` in front. Paths, stacks and branches are bounded, so the size fits.
    fn into_record(self, kind: u32, misc: u16) -> Vec<u8> {
        let size = RECORD_HEADER_BYTES + self.bytes.len() as u16;
        let header = Self::default().u32s([kind]).bytes(&misc.to_le_bytes()).bytes(&size.to_le_bytes());
        header.bytes(&self.bytes).bytes
    }
}
