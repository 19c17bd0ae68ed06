//! Reads traces: `perf script` text and perf.data, in one pass, through bounded buffers, on all cores.
//!
//! A *splitter* sees the input in order. It cuts it into chunks of whole records, follows the mapping and task events,
//! and gives each chunk the address spaces of its own time. Workers parse the chunks, and pass each [`Sample`] to a
//! [`Sink`] of their own. Nothing here knows what a binary holds.

mod blocks;
pub mod event;
pub mod input;
mod perf_data;
mod processes;
mod pump;
pub mod selection;
pub mod spaces;
pub mod text;
mod tracker;

use event::Mapping;
use input::{Format, Input};
use processes::Spaces;
use selection::Choice;
use spaces::{Load, Space};

use crate::base::add;
use crate::base::address::RuntimeAddress;
use crate::base::error::Result;
use crate::base::watcher::Watcher;
use crate::io::input::Source;
use crate::model::facts::recording::{EventTotals, FileId, Recording, Totals};
use crate::model::settings::TraceSettings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
    pub from: RuntimeAddress,
    pub to: RuntimeAddress,
}

#[derive(Clone, Copy)]
pub struct Sample<'a> {
    /// How many identical samples this stands for.
    pub count: u64,
    /// Where the program was.
    pub location: RuntimeAddress,
    /// Taken branches, newest first.
    pub branches: &'a [Branch],
    /// The sampled address, then the return addresses outwards. Empty without a call stack.
    pub frames: &'a [RuntimeAddress],
    pub frame_notes: FrameNotes<'a>,
}

/// What is known about a sample's frames besides their values.
#[derive(Clone, Copy)]
pub enum FrameNotes<'a> {
    /// They are addresses.
    Exact,
    /// They are only the kernel's. perf left those of the program to be found later, as `--call-graph dwarf` does.
    KernelOnly,
    /// They come from text, where some versions of perf print file offsets. Frames past the end of the list have
    /// nothing on their lines but the number.
    Printed(&'a [FrameNote<'a>]),
}

/// What the lines of a printed frame say besides its number.
#[derive(Clone, Copy)]
pub struct FrameNote<'a> {
    /// The end of its last line, which names the file if `dso` was printed.
    pub text: &'a [u8],
    /// perf prints a line for each function that was inlined at the address.
    pub lines: u32,
    /// Whether even the last line is marked as inlined, as happens where the symbol has another name than the function
    /// has in the debug info. The lines may then be those of several frames of a recursion.
    pub is_inlined: bool,
}

impl Sample<'_> {
    /// Its branches' ends, and its own address.
    pub fn addresses(&self) -> impl Iterator<Item = RuntimeAddress> {
        self.branches.iter().flat_map(|branch| [branch.from, branch.to]).chain([self.location])
    }
}

impl FrameNote<'_> {
    pub const BARE: Self = Self { text: b"", lines: 1, is_inlined: false };
}

/// Where one worker's samples go.
pub trait Sink: Send {
    /// Takes a chosen sample, with the address spaces of its process and of the kernel. It has branches, unless only
    /// instruction pointers are used.
    fn sample(&mut self, sample: &Sample, spaces: [&Space; 2]);
}

/// Decides which mappings are of a binary of interest.
pub trait FileMatcher: Sync {
    /// Where the binaries are taken to be until a mapping says otherwise.
    fn assumed(&self) -> Vec<Load>;

    fn place(&self, mapping: &Mapping, file: impl FnMut() -> FileId) -> Option<Load>;
}

/// Reads one trace on the current thread pool. Returns what it held, and each worker's sink.
pub fn read<S: Sink>(
    source: Source,
    settings: &TraceSettings,
    watcher: &dyn Watcher,
    matcher: &impl FileMatcher,
    new_sink: impl Fn() -> S + Sync,
) -> Result<(Recording, Vec<S>)> {
    let (input, format) = Input::open(source)?;
    let tracker = tracker::Tracker::new(matcher, settings, watcher, format == Format::Text);
    let pump = pump::Setup { block_len: settings.chunk_size as usize, watcher };
    let new_worker = || Worker { settings, totals: Totals::default(), sink: new_sink() };
    let (mut recording, workers) = match format {
        Format::Text => text::read(input, tracker, pump, new_worker)?,
        Format::PerfData | Format::PerfPipe => perf_data::read(input, format, tracker, pump, new_worker)?,
    };
    let mut sinks = Vec::new();
    for worker in workers {
        recording.totals.merge(worker.totals);
        sinks.push(worker.sink);
    }
    Ok((recording, sinks))
}

/// What is done with each sample, whatever the format.
struct Worker<'a, S> {
    settings: &'a TraceSettings,
    totals: Totals,
    sink: S,
}

/// What a sample says of its task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TaskName {
    Process(u32),
    /// Text prints a process's id and a thread's alike.
    Id(u32),
    #[default]
    Absent,
}

/// Which event and process a sample is of, as far as the trace says.
struct Origin<'a> {
    event: &'a [u8],
    task: TaskName,
    /// As they were when it was taken.
    spaces: &'a Spaces,
}

impl<S: Sink> Worker<'_, S> {
    #[inline]
    fn sample(&mut self, sample: &Sample, origin: &Origin) {
        let pid = match origin.task {
            TaskName::Process(pid) => Some(pid),
            TaskName::Id(id) => origin.spaces.process_of(id),
            TaskName::Absent => None,
        };
        let spaces = origin.spaces.of(pid);
        let file = spaces.iter().find_map(|space| space.file_at(sample.location));
        let counts = EventTotals {
            samples: sample.count,
            with_branches: if sample.branches.is_empty() { 0 } else { sample.count },
            with_stacks: if sample.frames.is_empty() { 0 } else { sample.count },
        };
        self.totals.count(counts, origin.event, file);
        if sample.location.is_in_kernel() && spaces.iter().all(|space| space.load_at(sample.location).is_none()) {
            self.totals.count_unclaimed(sample.count, file);
        }
        if pid.is_none() {
            add(&mut self.totals.without_pid, sample.count);
        }

        let choice = selection::choose(self.settings, sample, origin, pid);
        if choice == Choice::Other {
            add(&mut self.totals.not_selected, sample.count);
        } else if sample.branches.is_empty() && !self.settings.uses_only_ips {
            add(&mut self.totals.without_branches, sample.count);
        } else {
            if choice == Choice::ByAddress {
                add(&mut self.totals.selected_by_address, sample.count);
            }
            self.sink.sample(sample, spaces);
        }
    }
}
