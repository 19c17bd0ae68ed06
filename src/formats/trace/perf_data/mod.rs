//! Reads perf.data, in file and pipe mode.
//!
//! It takes an opened input, gives each sample to a worker, and returns what else the trace held. Reading the file
//! itself spares the user `perf script`, which takes far longer than all of profgen. Layouts follow
//! `linux/perf_event.h` and perf's `perf.data-file-format.txt`.
//!
//! [`header`] finds the events and the records. [`split`] follows the records in order, [`reorder`] holds samples back
//! until their mappings are known, and the workers parse them with [`sample`].

mod attr;
mod fields;
mod header;
mod inflate;
mod records;
mod reorder;
mod sample;
mod split;

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use attr::Events;
use records::Record;
use reorder::Chunk;
use sample::SampleFields;
use split::RecordSplitter;

use super::input::{Format, Input, PERF_MAGIC, PIPE_HEADER, WholeFile};
use super::tracker::Tracker;
use super::{FileMatcher, FrameNotes, Origin, Sample, Sink, TaskName, Worker, pump};
use crate::base::error::Result;
use crate::base::lock;
use crate::model::facts::recording::{Place, Recording};

/// Reads every recording in the input: `cat` can have joined several.
pub(super) fn read<'a, S: Sink>(
    input: Input,
    format: Format,
    tracker: Tracker<impl FileMatcher>,
    setup: pump::Setup,
    new_worker: impl Fn() -> Worker<'a, S> + Sync,
) -> Result<(Recording, Vec<Worker<'a, S>>)> {
    let mut reader = Reader { tracker, setup, new_worker, workers: Vec::new() };
    if format == Format::PerfPipe && matches!(input, Input::Stream(_)) {
        reader.read_pipe_stream(input)?;
    } else {
        // Build IDs and event names come after the samples that they are needed for, so a stream will not do.
        reader.read_file(input.into_file()?)?;
    }
    let recording = Recording { format: "perf.data", ..reader.tracker.finish() };
    Ok((recording, reader.workers))
}

/// What lasts from one recording of the input to the next.
struct Reader<'tracker, 'setup, Matcher, W, NewWorker> {
    tracker: Tracker<'tracker, Matcher>,
    setup: pump::Setup<'setup>,
    new_worker: NewWorker,
    /// The workers of the last recording, which go on with the next.
    workers: Vec<W>,
}

impl<'a, Matcher, S, NewWorker> Reader<'_, '_, Matcher, Worker<'a, S>, NewWorker>
where
    Matcher: FileMatcher,
    S: Sink,
    NewWorker: Fn() -> Worker<'a, S> + Sync,
{
    fn read_pipe_stream(&mut self, input: Input) -> Result<()> {
        if let Some(next_header) = self.read_records(input, Events::default(), 0)? {
            let cause = "a file-mode recording follows, which cannot be read from a stream after a pipe-mode one";
            self.note_cut(next_header, cause);
        }
        Ok(())
    }

    fn read_file(&mut self, WholeFile { file, len, cut }: WholeFile) -> Result<()> {
        if let Some(error) = cut {
            self.note_cut(len, error);
        }
        let mut start = 0;
        while start < len {
            start = self.read_recording(&file, start..len)?;
        }
        Ok(())
    }

    /// Reads the recording at the start of `rest`, which is the unread part of the file. Returns where it ends.
    fn read_recording(&mut self, file: &File, rest: Range<u64>) -> Result<u64> {
        let head_len = (rest.end - rest.start).min(PIPE_HEADER.len() as u64);
        let mut head = vec![0; head_len as usize];
        file.read_exact_at(&mut head, rest.start)?;
        if head == PIPE_HEADER {
            let input = Input::File(file.try_clone()?, rest.clone());
            let next_header = self.read_records(input, Events::default(), rest.start)?;
            Ok(next_header.unwrap_or(rest.end))
        } else if head.starts_with(PERF_MAGIC) {
            self.read_file_mode_recording(file, rest)
        } else {
            self.note_cut(rest.start, "what follows the recording is no perf.data, and was not read");
            Ok(rest.end)
        }
    }

    fn read_file_mode_recording(&mut self, file: &File, rest: Range<u64>) -> Result<u64> {
        let header = match header::read(file, rest.clone(), |path, id| self.tracker.list_build_id(path, id)) {
            Ok(header) => header,
            Err(error) if rest.start == 0 => return Err(error),
            Err(_) => {
                self.note_cut(rest.start, "the header of a further recording is damaged");
                return Ok(rest.end);
            }
        };
        if header.is_cut {
            self.note_cut(rest.end, "the file ends inside its data");
        }
        let input = Input::File(file.try_clone()?, header.data.clone());
        match self.read_records(input, header.events, header.data.start)? {
            // A damaged header can give itself as the data, and must not be read for ever.
            Some(next_header) if next_header > rest.start => Ok(next_header),
            _ => Ok(header.end),
        }
    }

    /// Reads records up to the end of `input`, or up to a file-mode header, whose position it then returns.
    /// `position` is where `input` starts in the file.
    fn read_records(&mut self, input: Input, events: Events, position: u64) -> Result<Option<u64>> {
        let splitter = RecordSplitter::new(&mut self.tracker, events, position);
        let idle_workers = Mutex::new(std::mem::take(&mut self.workers));
        let take_worker = || lock(&idle_workers).pop().unwrap_or_else(&self.new_worker);
        let (splitter, workers) = pump::run(input, self.setup, splitter, take_worker, |worker, chunk| {
            parse_samples(&chunk, worker);
            Ok(())
        })?;
        self.workers = workers;
        Ok(splitter.end())
    }

    fn note_cut(&mut self, position: u64, cause: impl std::fmt::Display) {
        self.tracker.recording.note_cut(Place::Byte(position), cause);
    }
}

/// Gives the worker each sample of the chunk, with the address spaces of its time.
fn parse_samples(Chunk { samples, history }: &Chunk, worker: &mut Worker<impl Sink>) {
    let mut fields = SampleFields::default();
    let bytes = samples.block.bytes();
    for entry in &samples.entries {
        let body = match Record::at(&bytes[entry.offset as usize..]) {
            Some(record) => record.body,
            None => &[],
        };
        let event = match samples.events.of_sample(body) {
            Some(event) if fields.read(body, event).is_some() => event,
            _ => {
                let position = samples.source.position_of(entry.offset as usize);
                worker.totals.damaged.note(Place::Byte(position));
                continue;
            }
        };
        let sample = Sample {
            count: 1,
            location: fields.location(),
            branches: &fields.branches,
            frames: &fields.frames,
            frame_notes: if event.lacks_user_frames { FrameNotes::KernelOnly } else { FrameNotes::Exact },
        };
        let task = fields.pid.map_or(TaskName::Absent, TaskName::Process);
        worker.sample(&sample, &Origin { event: &event.name, task, spaces: history.at(entry.time) });
    }
}
