//! Reads traces: `perf script` text and perf.data, in one pass, through bounded buffers, on all cores.
//!
//! A *splitter* sees the input in order. It cuts it into chunks of whole records, follows the mapping and task events,
//! and gives each chunk the address spaces of its own time. Workers parse the chunks, and pass each [`Sample`] to a
//! [`Sink`] of their own. Nothing here knows what a binary holds.

pub mod census;
pub mod event;
pub mod input;
mod perf_data;
mod pump;
pub mod spaces;
pub mod text;
mod tracker;

use std::path::Path;

use census::{Census, Recording};
use event::Mapping;
use input::{Format, Input};
use spaces::{FileId, Load, Space};

use crate::address::RuntimeAddress;
use crate::error::{InFile, Result};
use crate::options::TraceOptions;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
    pub from: RuntimeAddress,
    pub to: RuntimeAddress,
}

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
    /// Some versions of perf print file offsets instead. These are the ends of the frames' lines, which name each
    /// one's file if `dso` was printed; frames past the end of the list have none.
    Printed(&'a [&'a [u8]]),
}

/// Where one worker's samples go.
pub trait Sink: Send {
    /// Takes a sample that has branches, with the address spaces of its process and of the kernel.
    fn sample(&mut self, sample: &Sample, spaces: [&Space; 2]);
}

/// Decides which mappings are of a binary of interest.
pub trait Claims: Sync {
    /// Where the binaries are taken to be until a mapping says otherwise.
    fn assumed(&self) -> Vec<Load>;

    fn claim(&self, mapping: &Mapping, file: impl FnMut() -> FileId) -> Option<Load>;
}

/// Reads one trace on the current thread pool. Returns what it held, and each worker's sink.
pub fn read<S: Sink>(
    path: &Path,
    options: &TraceOptions,
    claims: &impl Claims,
    new_sink: impl Fn() -> S + Sync,
) -> Result<(Recording, Vec<S>)> {
    let read = || -> Result<_> {
        let (input, format) = Input::open(path)?;
        let tracker = tracker::Tracker::new(claims, options, format == Format::Text);
        let new_worker = || Worker { options, census: Census::default(), sink: new_sink() };
        let (mut recording, workers) = match format {
            Format::Text => text::read(input, tracker, options, new_worker)?,
            Format::PerfData | Format::PerfPipe => perf_data::read(input, format, tracker, options, new_worker)?,
        };
        let sinks = workers.into_iter().map(|worker: Worker<S>| {
            recording.census.merge(worker.census);
            worker.sink
        });
        let sinks = sinks.collect();
        Ok((recording, sinks))
    };
    read().in_file(input::display_path(path))
}

/// What is done with each sample, whatever the format.
struct Worker<'a, S> {
    options: &'a TraceOptions,
    census: Census,
    sink: S,
}

/// Which event and process a sample is of, as far as the trace says.
struct Source<'a> {
    event: &'a [u8],
    pid: Option<u32>,
    spaces: [&'a Space; 2],
}

impl<S: Sink> Worker<'_, S> {
    #[inline]
    fn sample(&mut self, sample: &Sample, source: &Source) {
        let file = source.spaces.iter().find_map(|space| space.file_at(sample.location));
        self.census.count(sample, source.event, file);
        let is_other_event = self.options.event.as_ref().is_some_and(|name| !census::event_is(source.event, name));
        let is_other_process = source.pid.zip(self.options.pid).is_some_and(|(pid, wanted)| pid != wanted);
        if sample.branches.is_empty() {
            return;
        }
        if is_other_event || is_other_process {
            crate::support::add(&mut self.census.not_selected, sample.count);
        } else {
            self.sink.sample(sample, source.spaces);
        }
    }
}
