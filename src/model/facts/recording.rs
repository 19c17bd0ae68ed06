//! What a trace holds, whichever binary it is read for.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::base::build_id::BuildId;
use crate::base::id::{IdVec, id_type};
use crate::base::{add, limits};

id_type! {
    pub FileId
}

#[derive(Default)]
pub struct Recording {
    pub format: &'static str,
    pub totals: Totals,
    pub files: IdVec<FileId, MappedFile>,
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
    /// Samples that `--event` or `--pid` left out.
    pub not_selected: u64,
    /// Those of the others that have no branches.
    pub without_branches: u64,
    /// Samples that `--pid` let in although the trace does not say which process they are of.
    pub selected_by_address: u64,
    pub without_pid: u64,
    /// By name, which is empty if the trace does not say.
    pub events: BTreeMap<Vec<u8>, EventTotals>,
    /// Indexed by [`FileId`].
    pub by_file: Vec<u64>,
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

/// How often something happened, and the lowest few of the places where it did.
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
        other.first.into_iter().for_each(|place| self.keep(place));
    }

    fn keep(&mut self, place: T) {
        if self.first.len() < limits::DETAILS {
            self.first.insert(place);
        } else if self.first.last().is_some_and(|last| place < *last) && self.first.insert(place) {
            self.first.pop_last();
        }
    }
}

impl Totals {
    #[inline]
    pub fn count(&mut self, counts: EventTotals, event: &[u8], file: Option<FileId>) {
        self.add_event(event, counts);
        if let Some(file) = file {
            self.add_file(file.0 as usize, counts.samples);
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.events.iter().for_each(|(event, &counts)| self.add_event(event, counts));
        other.by_file.iter().enumerate().for_each(|(file, &count)| self.add_file(file, count));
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
        // An empty slice points nowhere, and `memcmp` takes a slow path on such a pointer.
        let known = match name {
            [] => self.events.first_entry().filter(|first| first.key().is_empty()).map(|first| first.into_mut()),
            _ => self.events.get_mut(name),
        };
        let Some(event) = known else {
            self.events.insert(name.to_vec(), counts);
            return;
        };
        add(&mut event.samples, counts.samples);
        add(&mut event.with_branches, counts.with_branches);
        add(&mut event.with_stacks, counts.with_stacks);
    }

    #[inline]
    fn add_file(&mut self, file: usize, count: u64) {
        if file >= self.by_file.len() {
            self.by_file.resize(file + 1, 0);
        }
        add(&mut self.by_file[file], count);
    }
}

impl Recording {
    /// Keeps the first cause.
    pub fn note_cut(&mut self, place: Place, cause: impl fmt::Display) {
        self.cut.get_or_insert_with(|| format!("{place}: {cause}"));
    }

    /// Gives up every file that the trace mentions, by id.
    pub fn take_files(&mut self) -> Vec<SampledFile> {
        let counts = std::mem::take(&mut self.totals.by_file);
        let with_count = |(index, MappedFile { path, build_id }): (usize, MappedFile)| SampledFile {
            id: FileId(index as u32),
            path,
            build_id,
            samples: counts.get(index).copied().unwrap_or(0),
        };
        std::mem::take(&mut self.files).into_iter().enumerate().map(with_count).collect()
    }
}

pub struct SampledFile {
    pub id: FileId,
    pub path: Vec<u8>,
    pub build_id: Option<BuildId>,
    /// Those that were taken in it.
    pub samples: u64,
}
