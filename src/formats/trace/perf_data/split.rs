//! Cuts perf.data after whole records, acts on those that are not samples, and inflates those of `perf record -z`.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use zstd::stream::raw::{Decoder, Operation};

use super::attr::{self, Event, Events};
use super::fields::Fields;
use super::header::HEADER_EVENT_DESC;
use super::records::{self, *};
use super::reorder::{Chunk, Part, Reorder};
use crate::base::error::Result;
use crate::formats::trace::FileMatcher;
use crate::formats::trace::input::{PERF_MAGIC, PIPE_HEADER};
use crate::formats::trace::pump::{Block, Pool, Splitter};
use crate::formats::trace::tracker::Tracker;
use crate::model::facts::recording::Place;

const PERF_EVENT_UPDATE_NAME: u64 = 2;
const INFLATED_BLOCK: usize = 112 << 10;

pub struct RecordSplitter<'a, 't, C> {
    tracker: &'a mut Tracker<'t, C>,
    events: Arc<Events>,
    reorder: Reorder,
    /// Blocks that have not been looked at, and what is left of the one before them.
    unread: VecDeque<Block>,
    file: Framing,
    /// The position in the file of the first byte that has not been framed.
    position: u64,
    inflater: Option<Inflater>,
    /// Stands in for time in recordings that have no timestamps.
    sequence: u64,
    /// Whether framing has met the header of a recording, and waits there.
    is_at_header: bool,
    next_header: Option<u64>,
    state: State,
}

#[derive(PartialEq, Eq)]
enum State {
    Reading,
    /// All blocks have been pushed.
    Draining,
    /// All records have been read, or the framing was lost.
    Done,
}

/// The state of one stream of records between its blocks.
#[derive(Default)]
struct Framing {
    carry: Vec<u8>,
    /// Bytes of trace data that follow their record without being counted in its size.
    to_skip: u64,
}

/// All compressed records form one zstd stream, and the records inside can cross from one to the next.
struct Inflater {
    decoder: Decoder<'static>,
    /// Payloads, each with its record's position and how much of it has been used. An empty one ends a round.
    input: VecDeque<(u64, Vec<u8>, usize)>,
    framing: Framing,
    pool: Pool,
}

impl<'a, 't, C: FileMatcher> RecordSplitter<'a, 't, C> {
    pub fn new(tracker: &'a mut Tracker<'t, C>, events: Events, position: u64) -> Self {
        Self {
            tracker,
            events: Arc::new(events),
            reorder: Reorder::default(),
            unread: VecDeque::new(),
            file: Framing::default(),
            position,
            inflater: None,
            sequence: 0,
            is_at_header: false,
            next_header: None,
            state: State::Reading,
        }
    }

    /// Returns the position of the file-mode header that ended the records, if one did.
    pub fn end(mut self) -> Option<u64> {
        self.end_recording();
        self.next_header
    }

    fn end_recording(&mut self) {
        self.reorder.finish(&mut self.tracker.spaces);
        self.tracker.end_recording();
        let recording = &mut self.tracker.recording;
        for event in std::mem::take(&mut self.events).all() {
            recording.has_filtered_branches |= event.filters_branches();
            recording.lacks_user_frames |= event.has_branch_trace() && event.lacks_user_frames;
            recording.totals.events.entry(event.name.clone()).or_default();
        }
    }

    /// Acts on the header at the start of the carried bytes, once all records before it have been.
    fn pass_header(&mut self) -> Result<()> {
        self.is_at_header = false;
        if !self.file.carry.starts_with(PIPE_HEADER) {
            self.next_header = Some(self.position);
            self.state = State::Done;
            return Ok(());
        }
        if !self.events.all().is_empty() {
            self.end_recording();
            self.inflater = None;
        }
        self.file.to_skip = PIPE_HEADER.len() as u64;
        self.frame_file(Pool::default().block(0))
    }

    fn frame_file(&mut self, block: Block) -> Result<()> {
        let mut framing = std::mem::take(&mut self.file);
        self.position += self.frame(block, &mut framing, self.position, false)? as u64;
        self.file = framing;
        Ok(())
    }

    /// Acts on the whole records of a block, and keeps the rest in `framing`. Returns the bytes used.
    fn frame(&mut self, mut block: Block, framing: &mut Framing, position: u64, is_inflated: bool) -> Result<usize> {
        block.prepend(&mut framing.carry);
        let (bytes, mut samples, mut offset) = (block.bytes(), Vec::new(), 0);
        loop {
            let skipped = framing.to_skip.min((bytes.len() - offset) as u64);
            (framing.to_skip, offset) = (framing.to_skip - skipped, offset + skipped as usize);
            let rest = &bytes[offset..];
            let place = position + if is_inflated { 0 } else { offset as u64 };
            if rest.starts_with(PERF_MAGIC) && !is_inflated {
                self.is_at_header = rest.len() >= PIPE_HEADER.len();
                break;
            }
            let Some(record) = Record::at(rest) else {
                if Record::is_impossible(rest) {
                    self.stop(place, "a record's size is impossible, so the rest cannot be read");
                }
                break;
            };
            if record.kind == PERF_RECORD_SAMPLE {
                let time = self.events.of_sample(record.body).and_then(|event| event.sample_time(record.body));
                samples.push((offset as u32, time.unwrap_or(self.sequence)));
            } else {
                framing.to_skip = self.other_record(&record, place, is_inflated)?.unwrap_or(0);
            }
            offset += record.len();
        }
        block.carry_over(offset, &mut framing.carry);
        let part = Part { block, samples, events: self.events.clone(), position, is_inflated };
        self.reorder.push(part, &mut self.tracker.spaces);
        Ok(offset)
    }

    /// Returns how many bytes follow the record without being part of it.
    fn other_record(&mut self, record: &Record, place: u64, is_inflated: bool) -> Result<Option<u64>> {
        let mut fields = Fields(record.body);
        match record.kind {
            PERF_RECORD_MMAP | PERF_RECORD_MMAP2 | PERF_RECORD_COMM | PERF_RECORD_FORK | PERF_RECORD_EXIT => {
                self.sequence += 1;
                let time = self.events.record_time(record.body).unwrap_or(self.sequence);
                match records::event(record) {
                    Some(event) => {
                        self.tracker.change(event).into_iter().for_each(|change| self.reorder.push_change(time, change))
                    }
                    None => self.tracker.recording.totals.unrecognized.note(Place::Byte(place)),
                }
            }
            PERF_RECORD_FINISHED_ROUND => {
                match self.inflater.as_mut().filter(|inflater| !is_inflated && !inflater.input.is_empty()) {
                    Some(inflater) => inflater.input.push_back((place, Vec::new(), 0)),
                    None => self.reorder.end_round(),
                }
            }
            PERF_RECORD_COMPRESSED | PERF_RECORD_COMPRESSED2 if !is_inflated => {
                let len =
                    if record.kind == PERF_RECORD_COMPRESSED { Some(record.body.len() as u64) } else { fields.u64() };
                let payload = len.and_then(|len| fields.bytes(len)).filter(|payload| !payload.is_empty());
                if self.inflater.is_none() {
                    let (decoder, framing) = (Decoder::new()?, Framing::default());
                    self.inflater = Some(Inflater { decoder, input: VecDeque::new(), framing, pool: Pool::default() });
                }
                self.inflater
                    .iter_mut()
                    .for_each(|inflater| inflater.input.extend(payload.map(|bytes| (place, bytes.to_vec(), 0))));
            }
            PERF_RECORD_HEADER_TRACING_DATA => return Ok(fields.u32().map(u64::from)),
            PERF_RECORD_AUXTRACE => return Ok(fields.u64()),
            PERF_RECORD_LOST => {
                crate::base::add(&mut self.tracker.recording.lost, Fields::at(record.body, 8).u64().unwrap_or(0))
            }
            _ => _ = self.header_record(record),
        }
        Ok(None)
    }

    /// What a pipe has in place of a header. A malformed record is skipped, like one of an unknown kind.
    fn header_record(&mut self, record: &Record) -> Option<()> {
        let mut fields = Fields(record.body);
        match record.kind {
            PERF_RECORD_HEADER_ATTR => {
                let len = (Fields::at(record.body, 4).u32()? as usize).max(attr::MIN_SIZE);
                let (attr, ids) = record.body.split_at_checked(len)?;
                Arc::make_mut(&mut self.events).add(Event::parse(attr)?, ids);
            }
            PERF_RECORD_HEADER_BUILD_ID => {
                records::build_id(record).map(|(path, id)| self.tracker.list_build_id(path, id))?
            }
            PERF_RECORD_EVENT_UPDATE if fields.u64()? == PERF_EVENT_UPDATE_NAME => {
                let id = fields.u64();
                Arc::make_mut(&mut self.events).rename(id, None, fields.string());
            }
            PERF_RECORD_HEADER_FEATURE if fields.u64()? == u64::from(HEADER_EVENT_DESC) => {
                Arc::make_mut(&mut self.events).describe(fields.0)?;
            }
            _ => {}
        }
        Some(())
    }

    /// Inflates and frames one block, if there is any input for one.
    fn inflate(&mut self) -> Result<bool> {
        let Some(mut inflater) = self.inflater.take_if(|inflater| !inflater.input.is_empty()) else { return Ok(false) };
        let (mut block, mut len, position) = (inflater.pool.block(INFLATED_BLOCK), 0, inflater.input[0].0);
        let mut ends_round = false;
        while let Some((place, payload, used)) =
            inflater.input.front_mut().filter(|_| len < INFLATED_BLOCK && !ends_round)
        {
            ends_round = payload.is_empty();
            if !ends_round {
                let Ok(status) = inflater.decoder.run_on_buffers(&payload[*used..], &mut block.bytes_mut()[len..])
                else {
                    self.stop(*place, "a compressed record is damaged, so the rest cannot be read");
                    break;
                };
                (*used, len) = (*used + status.bytes_read, len + status.bytes_written);
            }
            // The decoder may hold more output while the block is full.
            if ends_round || *used == payload.len() && len < INFLATED_BLOCK {
                inflater.input.pop_front();
            }
        }
        block.truncate(len);
        self.frame(block, &mut inflater.framing, position, true)?;
        if ends_round {
            self.reorder.end_round();
        }
        self.inflater = Some(inflater);
        Ok(true)
    }

    fn stop(&mut self, position: u64, cause: &str) {
        self.tracker.recording.note_cut(Place::Byte(position), cause);
        self.state = State::Done;
    }
}

impl<C: FileMatcher> Splitter for RecordSplitter<'_, '_, C> {
    type Chunk = Chunk;
    type Scan = ();

    fn scan(_: &[u8]) {}

    fn push(&mut self, block: Block, (): ()) -> Result<()> {
        self.unread.extend((self.state == State::Reading).then_some(block));
        Ok(())
    }

    fn finish(&mut self, cut: Option<io::Error>) -> Result<()> {
        if let Some(error) = cut {
            self.tracker.recording.note_cut(Place::Byte(self.position), error);
        }
        if self.state == State::Reading {
            self.state = State::Draining;
        }
        Ok(())
    }

    /// Does only as much work as gives a chunk, because a small compressed block can hold any number of them.
    fn pop(&mut self) -> Result<Option<Chunk>> {
        while self.reorder.ready.is_empty() {
            if self.state == State::Done {
                self.reorder.finish(&mut self.tracker.spaces);
                break;
            }
            if self.inflate()? {
                continue;
            }
            if self.is_at_header {
                self.pass_header()?;
            } else if let Some(block) = self.unread.pop_front() {
                self.frame_file(block)?;
            } else if self.state == State::Reading {
                break;
            } else if !self.file.carry.is_empty()
                || self.inflater.as_ref().is_some_and(|inflater| !inflater.framing.carry.is_empty())
            {
                self.stop(self.position, "the data ends inside a record");
            } else {
                self.state = State::Done;
            }
        }
        Ok(self.reorder.ready.pop_front())
    }
}
