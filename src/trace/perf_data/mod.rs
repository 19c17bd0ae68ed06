//! perf.data, in file and pipe mode. Layouts follow `linux/perf_event.h` and perf's `perf.data-file-format.txt`.

mod attr;
mod fields;
mod header;
mod records;
mod reorder;
mod sample;
mod split;

use reorder::Chunk;

use super::census::{Place, Recording};
use super::input::{Format, Input};
use super::tracker::Tracker;
use super::{Claims, FrameNotes, Sample, Sink, Source, Worker, pump};
use crate::error::Result;
use crate::options::TraceOptions;

pub(super) fn read<'a, S: Sink>(
    input: Input,
    format: Format,
    mut tracker: Tracker<impl Claims>,
    options: &TraceOptions,
    new_worker: impl Fn() -> Worker<'a, S> + Sync,
) -> Result<(Recording, Vec<Worker<'a, S>>)> {
    let (input, events, start) = if format == Format::PerfPipe {
        (input, attr::Events::default(), 0)
    } else {
        // Build IDs and event names come after the samples that they are needed for, so a stream will not do.
        let (file, len, cut) = input.into_file()?;
        let header = header::read(&file, len, |path, id| tracker.list_build_id(path, id))?;
        let cut =
            cut.map(|error| error.to_string()).or(header.is_cut.then(|| "the file ends inside its data".to_owned()));
        tracker.recording.cut = cut.map(|cause| format!("{}: {cause}", Place::Byte(len)));
        (Input::File(file, header.data.clone()), header.events, header.data.start)
    };
    let splitter = split::RecordSplitter::new(tracker, events, start);
    let (splitter, workers) = pump::run(input, options, splitter, new_worker, |worker, chunk| {
        parse(&chunk, worker);
        Ok(())
    })?;
    Ok((Recording { format: "perf.data", ..splitter.into_recording() }, workers))
}

fn parse(chunk: &Chunk, worker: &mut Worker<impl Sink>) {
    let mut parts = sample::Parts::default();
    let bytes = chunk.part.block.bytes();
    for &(offset, time) in &chunk.part.samples {
        let body = records::Record::at(&bytes[offset as usize..]).map_or(&[][..], |record| record.body);
        let event = chunk.part.events.of_sample(body);
        let Some((event, ())) = event.and_then(|event| Some((event, parts.read(body, event)?))) else {
            worker.census.damaged.note(Place::Byte(chunk.part.position_of(offset)));
            continue;
        };
        let sample = Sample {
            count: 1,
            location: parts.ip.or(parts.branches.first().map(|newest| newest.to)).unwrap_or_default(),
            branches: &parts.branches,
            frames: &parts.frames,
            frame_notes: FrameNotes::Exact,
        };
        worker.sample(
            &sample,
            &Source { event: &event.name, pid: parts.pid, spaces: chunk.history.at(time).of(parts.pid) },
        );
    }
}
