//! perf.data, in file and pipe mode. Layouts follow `linux/perf_event.h` and perf's `perf.data-file-format.txt`.

mod attr;
mod fields;
mod header;
mod records;
mod reorder;
mod sample;
mod split;

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use attr::Events;
use reorder::Chunk;
use split::RecordSplitter;

use super::input::{Format, Input, PERF_MAGIC, PIPE_HEADER};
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
        if let Some(position) = reader.records(input, Events::default(), 0)? {
            let cause = "a file-mode recording follows, which cannot be read from a stream after a pipe-mode one";
            reader.tracker.recording.note_cut(Place::Byte(position), cause);
        }
    } else {
        // Build IDs and event names come after the samples that they are needed for, so a stream will not do.
        let (file, len, cut) = input.into_file()?;
        if let Some(error) = cut {
            reader.tracker.recording.note_cut(Place::Byte(len), error);
        }
        let mut start = 0;
        while start < len {
            start = reader.recording(&file, start..len)?;
        }
    }
    Ok((Recording { format: "perf.data", ..reader.tracker.finish() }, reader.workers))
}

struct Reader<'t, 'o, C, W, N> {
    tracker: Tracker<'t, C>,
    setup: pump::Setup<'o>,
    new_worker: N,
    /// Those of the last recording, which go on with the next.
    workers: Vec<W>,
}

impl<'a, C: FileMatcher, S: Sink, N: Fn() -> Worker<'a, S> + Sync> Reader<'_, '_, C, Worker<'a, S>, N> {
    /// Reads the recording that starts `extent`, and returns where it ends.
    fn recording(&mut self, file: &File, extent: Range<u64>) -> Result<u64> {
        let mut head = vec![0; (extent.end - extent.start).min(PIPE_HEADER.len() as u64) as usize];
        file.read_exact_at(&mut head, extent.start)?;
        if head == PIPE_HEADER {
            let input = Input::File(file.try_clone()?, extent.clone());
            return Ok(self.records(input, Events::default(), extent.start)?.unwrap_or(extent.end));
        }
        if !head.starts_with(PERF_MAGIC) {
            let cause = "what follows the recording is no perf.data, and was not read";
            self.tracker.recording.note_cut(Place::Byte(extent.start), cause);
            return Ok(extent.end);
        }
        let header = match header::read(file, extent.clone(), |path, id| self.tracker.list_build_id(path, id)) {
            Ok(header) => header,
            Err(error) if extent.start == 0 => return Err(error),
            Err(_) => {
                let cause = "the header of a further recording is damaged";
                self.tracker.recording.note_cut(Place::Byte(extent.start), cause);
                return Ok(extent.end);
            }
        };
        if header.is_cut {
            self.tracker.recording.note_cut(Place::Byte(extent.end), "the file ends inside its data");
        }
        let input = Input::File(file.try_clone()?, header.data.clone());
        let next = self.records(input, header.events, header.data.start)?;
        Ok(next.filter(|&next| next > extent.start).unwrap_or(header.end))
    }

    /// Reads records up to the end of `input`, or up to a file-mode header, whose position it then returns.
    fn records(&mut self, input: Input, events: Events, position: u64) -> Result<Option<u64>> {
        let splitter = RecordSplitter::new(&mut self.tracker, events, position);
        let idle = std::sync::Mutex::new(std::mem::take(&mut self.workers));
        let worker = || lock(&idle).pop().unwrap_or_else(&self.new_worker);
        let (splitter, workers) = pump::run(input, self.setup, splitter, worker, |worker, chunk| {
            parse(&chunk, worker);
            Ok(())
        })?;
        self.workers = workers;
        Ok(splitter.end())
    }
}

fn parse(chunk: &Chunk, worker: &mut Worker<impl Sink>) {
    let mut parts = sample::Parts::default();
    let bytes = chunk.part.block.bytes();
    for &(offset, time) in &chunk.part.samples {
        let body = records::Record::at(&bytes[offset as usize..]).map_or(&[][..], |record| record.body);
        let event = chunk.part.events.of_sample(body);
        let Some((event, ())) = event.and_then(|event| Some((event, parts.read(body, event)?))) else {
            worker.totals.damaged.note(Place::Byte(chunk.part.position_of(offset)));
            continue;
        };
        let sample = Sample {
            count: 1,
            location: parts.ip.or(parts.branches.first().map(|newest| newest.to)).unwrap_or_default(),
            branches: &parts.branches,
            frames: &parts.frames,
            frame_notes: if event.lacks_user_frames { FrameNotes::KernelOnly } else { FrameNotes::Exact },
        };
        let task = parts.pid.map_or(TaskName::Absent, TaskName::Process);
        worker.sample(&sample, &Origin { event: &event.name, task, spaces: chunk.history.at(time) });
    }
}
