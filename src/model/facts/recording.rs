//! What a trace holds, whichever binary it is read for.
//!
//! The readers of traces fill this in. It lets profgen say where every sample went, and where a trace is damaged.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::base::build_id::BuildId;
use crate::base::id::{IdVec, id_type};
use crate::base::{add, limits};

id_type! {
    /// A path and build ID that a trace maps. Ids mean nothing outside their trace.
    pub FileId
}

#[derive(Default)]
pub struct Recording {
    /// The name of the trace's format.
    pub format: &'static str,
    pub totals: Totals,
    pub files: IdVec<FileId, MappedFile>,
    /// How many mappings the trace reports, executable or not.
    pub mapping_events: u64,
    /// Whether processes were mapped over each other in a way that only their pids could tell apart.
    pub has_overlapping_processes: bool,
    /// Whether the branch hardware was set to record only some kinds of branch, or call stacks instead.
    pub has_filtered_branches: bool,
    /// Whether the program's frames were left to be found later, which only perf does.
    pub lacks_user_frames: bool,
    /// Records that the kernel dropped because perf did not keep up.
    pub lost: u64,
    /// Why the trace ends before it should.
    pub cut: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct MappedFile {
    pub path: Vec<u8>,
    pub build_id: Option<BuildId>,
}

/// Counts of samples. Each worker keeps its own.
#[derive(Default)]
pub struct Totals {
    pub samples: u64,
    pub with_branches: u64,
    pub with_stacks: u64,
    /// Samples of events or processes that were not selected.
    pub not_selected: u64,
    /// Selected samples that have no branches.
    pub without_branches: u64,
    /// Samples that do not name their process, and were selected because a selected process maps their addresses.
    pub selected_by_address: u64,
    /// Samples whose process is not known.
    pub without_pid: u64,
    /// By name, which is empty if the trace does not say.
    pub events: BTreeMap<Vec<u8>, EventTotals>,
    /// The samples that were taken in each file. Files past the end have none.
    pub by_file: IdVec<FileId, u64>,
    /// Those of them that were taken at a kernel's address where no binary of the run has code.
    pub unclaimed_in_kernel: BTreeMap<FileId, u64>,
    /// Samples that were taken at a kernel's address where nothing is mapped.
    pub unmapped_in_kernel: u64,
    /// Samples and events that could not be parsed.
    pub damaged: Places,
    /// Lines that are not perf's at all.
    pub unrecognized: Places,
}

#[derive(Default, Clone, Copy)]
pub struct EventTotals {
    pub samples: u64,
    pub with_branches: u64,
    pub with_stacks: u64,
}

impl EventTotals {
    #[inline]
    fn merge(&mut self, other: Self) {
        add(&mut self.samples, other.samples);
        add(&mut self.with_branches, other.with_branches);
        add(&mut self.with_stacks, other.with_stacks);
    }
}

/// Where something is in a trace: text has lines, and perf.data has bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Line(u64),
    Byte(u64),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(f, "line {line}"),
            Self::Byte(offset) => write!(f, "byte {offset}"),
        }
    }
}

pub type Places = Examples<Place>;

/// How often something happened, and the lowest few of the places where it did. Keeping the lowest, and not the first
/// to be seen, gives the same examples for any number of threads.
pub struct Examples<T> {
    pub count: u64,
    pub first: BTreeSet<T>,
}

impl<T> Default for Examples<T> {
    fn default() -> Self {
        Self { count: 0, first: BTreeSet::new() }
    }
}

impl<T: Ord> Examples<T> {
    #[cold]
    pub fn note(&mut self, place: T) {
        self.note_times(place, 1);
    }

    #[cold]
    pub fn note_times(&mut self, place: T, times: u64) {
        add(&mut self.count, times);
        self.keep(place);
    }

    pub fn merge(&mut self, other: Self) {
        add(&mut self.count, other.count);
        for place in other.first {
            self.keep(place);
        }
    }

    fn keep(&mut self, place: T) {
        let is_full = self.first.len() >= limits::DETAILS;
        if is_full && self.first.last().is_some_and(|highest| place >= *highest) {
            return;
        }
        self.first.insert(place);
        if self.first.len() > limits::DETAILS {
            self.first.pop_last();
        }
    }
}

impl Totals {
    /// Counts samples of one event that were taken in `file`.
    #[inline]
    pub fn count(&mut self, counts: EventTotals, event: &[u8], file: Option<FileId>) {
        self.add_event(event, counts);
        if let Some(file) = file {
            self.add_file(file, counts.samples);
        }
    }

    /// Counts samples that were taken in the kernel's half of the addresses, and in no binary of the run.
    pub fn count_unclaimed(&mut self, samples: u64, file: Option<FileId>) {
        match file {
            Some(file) => add(self.unclaimed_in_kernel.entry(file).or_default(), samples),
            None => add(&mut self.unmapped_in_kernel, samples),
        }
    }

    pub fn merge(&mut self, other: Self) {
        for (event, &counts) in &other.events {
            self.add_event(event, counts);
        }
        for (file, &count) in other.by_file.iter_enumerated() {
            self.add_file(file, count);
        }
        for (file, count) in other.unclaimed_in_kernel {
            add(self.unclaimed_in_kernel.entry(file).or_default(), count);
        }
        add(&mut self.unmapped_in_kernel, other.unmapped_in_kernel);
        add(&mut self.not_selected, other.not_selected);
        add(&mut self.without_branches, other.without_branches);
        add(&mut self.selected_by_address, other.selected_by_address);
        add(&mut self.without_pid, other.without_pid);
        self.damaged.merge(other.damaged);
        self.unrecognized.merge(other.unrecognized);
    }

    #[inline]
    fn add_event(&mut self, name: &[u8], counts: EventTotals) {
        add(&mut self.samples, counts.samples);
        add(&mut self.with_branches, counts.with_branches);
        add(&mut self.with_stacks, counts.with_stacks);
        if let Some(event) = self.event_mut(name) {
            event.merge(counts);
        } else {
            self.events.insert(name.to_vec(), counts);
        }
    }

    #[inline]
    fn event_mut(&mut self, name: &[u8]) -> Option<&mut EventTotals> {
        if !name.is_empty() {
            return self.events.get_mut(name);
        }
        // An empty slice points nowhere, and `memcmp` takes a slow path on such a pointer. The empty name sorts
        // first, so it can be found without a comparison.
        let first = self.events.first_entry()?;
        if first.key().is_empty() { Some(first.into_mut()) } else { None }
    }

    #[inline]
    fn add_file(&mut self, file: FileId, count: u64) {
        let needed_len = usize::from(file) + 1;
        if self.by_file.len() < needed_len {
            self.by_file.resize(needed_len, 0);
        }
        add(&mut self.by_file[file], count);
    }
}

impl Recording {
    /// Notes that the trace ends early. Only the first cause is kept, since later ones follow from it.
    pub fn note_cut(&mut self, place: Place, cause: impl fmt::Display) {
        if self.cut.is_none() {
            self.cut = Some(format!("{place}: {cause}"));
        }
    }

    /// Takes out every file that the trace mentions, in the order of their ids.
    pub fn take_files(&mut self) -> Vec<SampledFile> {
        let counts = std::mem::take(&mut self.totals.by_file);
        let files = std::mem::take(&mut self.files);
        let mut sampled = Vec::with_capacity(files.len());
        for (id, MappedFile { path, build_id }) in files.into_iter_enumerated() {
            let samples = counts.get(id).copied().unwrap_or(0);
            sampled.push(SampledFile { path, build_id, samples });
        }
        sampled
    }
}

pub struct SampledFile {
    pub path: Vec<u8>,
    pub build_id: Option<BuildId>,
    /// How many samples were taken in it.
    pub samples: u64,
}
