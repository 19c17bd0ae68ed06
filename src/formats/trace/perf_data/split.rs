//! The serial part of reading perf.data.
//!
//! It takes the blocks of the file in order, cuts them after whole records, and acts on the records that are not
//! samples. It gives chunks whose samples any worker can parse. Of a sample it reads only the time, because every other
//! thread waits while this one works.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use super::attr::{self, Event, Events};
use super::fields::Fields;
use super::header::HEADER_EVENT_DESC;
use super::inflate::{BlockEnd, Inflated, Inflater};
use super::records::{self, *};
use super::reorder::{BlockSource, Chunk, Reorder, SampleBlock, SampleEntry};
use crate::base::add;
use crate::base::error::Result;
use crate::formats::trace::FileMatcher;
use crate::formats::trace::blocks::{Block, Pool};
use crate::formats::trace::input::{PERF_MAGIC, PIPE_HEADER};
use crate::formats::trace::pump::Splitter;
use crate::formats::trace::tracker::Tracker;
use crate::model::facts::recording::Place;

const PERF_EVENT_UPDATE_NAME: u64 = 2;

pub struct RecordSplitter<'a, 'tracker, Matcher> {
    tracker: &'a mut Tracker<'tracker, Matcher>,
    events: Arc<Events>,
    reorder: Reorder,
    /// Blocks of the file that have not been looked at.
    unread: VecDeque<Block>,
    file_remainder: Remainder,
    /// The position in the file of the first byte that has not been split.
    position: u64,
    /// Absent until the first compressed record.
    inflater: Option<Inflater>,
    inflated_remainder: Remainder,
    /// The number of task and mapping records so far. It stands in for time in recordings that have no timestamps.
    sequence: u64,
    /// Whether splitting has met the header of a recording, and waits there.
    is_at_header: bool,
    /// The position of the file-mode header that ended the records.
    next_header: Option<u64>,
    state: State,
}

#[derive(PartialEq, Eq)]
enum State {
    Reading,
    /// All blocks have been pushed.
    Draining,
    /// All records have been read, or the next one cannot be found.
    Done,
}

/// What one block of a stream of records leaves for the next.
#[derive(Default)]
struct Remainder {
    /// The start of a record whose end is in a later block.
    carry: Vec<u8>,
    /// How many bytes lie before the next record.
    to_skip: u64,
}

impl Remainder {
    /// Skips as much as it should of `available` bytes, and returns how many that is.
    #[inline]
    fn skip(&mut self, available: usize) -> usize {
        let skipped = self.to_skip.min(available as u64);
        self.to_skip -= skipped;
        skipped as usize
    }
}

impl<'a, 'tracker, Matcher: FileMatcher> RecordSplitter<'a, 'tracker, Matcher> {
    /// `position` is where the first block starts in the file.
    pub fn new(tracker: &'a mut Tracker<'tracker, Matcher>, events: Events, position: u64) -> Self {
        Self {
            tracker,
            events: Arc::new(events),
            reorder: Reorder::default(),
            unread: VecDeque::new(),
            file_remainder: Remainder::default(),
            position,
            inflater: None,
            inflated_remainder: Remainder::default(),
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
        let events = std::mem::take(&mut self.events);
        let recording = &mut self.tracker.recording;
        for event in events.all() {
            recording.has_filtered_branches |= event.filters_branches();
            recording.lacks_user_frames |= event.has_branch_trace() && event.lacks_user_frames;
            // An event is listed even if it took no samples.
            recording.totals.events.entry(event.name.clone()).or_default();
        }
    }

    /// Acts on the header at the start of the carried bytes. All records before it have been split.
    fn pass_header(&mut self) -> Result<()> {
        self.is_at_header = false;
        if !self.file_remainder.carry.starts_with(PIPE_HEADER) {
            self.next_header = Some(self.position);
            self.state = State::Done;
            return Ok(());
        }
        let follows_a_recording = !self.events.all().is_empty();
        if follows_a_recording {
            self.end_recording();
            self.inflater = None;
            self.inflated_remainder = Remainder::default();
        }
        // The records after the header are among the carried bytes, so an empty block is enough to go on.
        self.file_remainder.to_skip = PIPE_HEADER.len() as u64;
        self.split_file_block(Pool::default().block(0))
    }

    fn split_file_block(&mut self, block: Block) -> Result<()> {
        let mut remainder = std::mem::take(&mut self.file_remainder);
        let used = self.split_block(block, BlockSource::File(self.position), &mut remainder)?;
        self.position += used as u64;
        self.file_remainder = remainder;
        Ok(())
    }

    fn split_inflated_block(&mut self, Inflated { block, position, end }: Inflated) -> Result<()> {
        if let BlockEnd::Damage(position) = end {
            self.stop(position, "a compressed record is damaged, so the rest cannot be read");
        }
        let mut remainder = std::mem::take(&mut self.inflated_remainder);
        self.split_block(block, BlockSource::Inflated(position), &mut remainder)?;
        self.inflated_remainder = remainder;
        if let BlockEnd::RoundEnd = end {
            self.reorder.end_round();
        }
        Ok(())
    }

    /// Acts on the whole records of a block, and keeps the rest in `remainder`. Returns how many bytes it used.
    fn split_block(&mut self, mut block: Block, source: BlockSource, remainder: &mut Remainder) -> Result<usize> {
        block.prepend(&mut remainder.carry);
        let bytes = block.bytes();
        let mut entries = Vec::new();
        let mut offset = 0;
        loop {
            offset += remainder.skip(bytes.len() - offset);
            let rest = &bytes[offset..];
            if rest.starts_with(PERF_MAGIC) && source.is_file() {
                // With fewer bytes, it takes the next block to tell which kind of header this is.
                self.is_at_header = rest.len() >= PIPE_HEADER.len();
                break;
            }
            let Some(record) = Record::at(rest) else {
                if Record::is_impossible(rest) {
                    self.stop(source.position_of(offset), "a record's size is impossible, so the rest cannot be read");
                }
                break;
            };
            if record.kind == PERF_RECORD_SAMPLE {
                entries.push(SampleEntry { offset: offset as u32, time: self.sample_time(&record) });
            } else {
                self.other_record(&record, source, offset)?;
                remainder.to_skip = records::trailing_len(&record);
            }
            offset += record.len();
        }
        block.carry_over(offset, &mut remainder.carry);
        let samples = SampleBlock { block, source, entries, events: self.events.clone() };
        self.reorder.push(samples, &mut self.tracker.spaces);
        Ok(offset)
    }

    #[inline]
    fn sample_time(&self, record: &Record) -> u64 {
        let timestamp = self.events.of_sample(record.body).and_then(|event| event.sample_time(record.body));
        timestamp.unwrap_or(self.sequence)
    }

    /// Acts on a record that is not a sample, and is at `offset` in a block from `source`.
    fn other_record(&mut self, record: &Record, source: BlockSource, offset: usize) -> Result<()> {
        let position = source.position_of(offset);
        match record.kind {
            PERF_RECORD_MMAP | PERF_RECORD_MMAP2 | PERF_RECORD_COMM | PERF_RECORD_FORK | PERF_RECORD_EXIT => {
                self.task_or_mapping_record(record, position);
            }
            PERF_RECORD_FINISHED_ROUND => match &mut self.inflater {
                Some(inflater) if source.is_file() && inflater.has_input() => inflater.push_round_end(position),
                _ => self.reorder.end_round(),
            },
            PERF_RECORD_COMPRESSED | PERF_RECORD_COMPRESSED2 if source.is_file() => {
                self.compressed_record(record, position)?;
            }
            PERF_RECORD_LOST => add(&mut self.tracker.recording.lost, records::lost_count(record).unwrap_or(0)),
            _ => {
                self.header_record(record);
            }
        }
        Ok(())
    }

    fn task_or_mapping_record(&mut self, record: &Record, position: u64) {
        self.sequence += 1;
        let Some(event) = records::event(record) else {
            self.tracker.recording.totals.unrecognized.note(Place::Byte(position));
            return;
        };
        if let Some(change) = self.tracker.change(event) {
            let time = self.events.record_time(record.body).unwrap_or(self.sequence);
            self.reorder.push_change(time, change);
        }
    }

    fn compressed_record(&mut self, record: &Record, position: u64) -> Result<()> {
        let inflater = match &mut self.inflater {
            Some(inflater) => inflater,
            None => self.inflater.insert(Inflater::new()?),
        };
        if let Some(payload) = records::compressed_payload(record) {
            inflater.push_payload(position, payload);
        }
        Ok(())
    }

    /// Acts on what a pipe has in place of a header. A malformed record is skipped, like one of an unknown kind.
    fn header_record(&mut self, record: &Record) -> Option<()> {
        let mut fields = Fields(record.body);
        match record.kind {
            PERF_RECORD_HEADER_ATTR => {
                let (attr, ids) = record.body.split_at_checked(attr::size(record.body)?)?;
                Arc::make_mut(&mut self.events).add(Event::parse(attr)?, ids);
            }
            PERF_RECORD_HEADER_BUILD_ID => {
                let (path, id) = records::build_id(record)?;
                self.tracker.list_build_id(path, id);
            }
            PERF_RECORD_EVENT_UPDATE => {
                let updated = fields.u64()?;
                let id = fields.u64()?;
                if updated == PERF_EVENT_UPDATE_NAME {
                    Arc::make_mut(&mut self.events).rename(id, fields.string());
                }
            }
            PERF_RECORD_HEADER_FEATURE => {
                let feature = fields.u64()?;
                if feature == u64::from(HEADER_EVENT_DESC) {
                    Arc::make_mut(&mut self.events).read_names(fields.0)?;
                }
            }
            _ => {}
        }
        Some(())
    }

    /// Ends the reading once every block has been split.
    fn end_of_data(&mut self) {
        if self.file_remainder.carry.is_empty() && self.inflated_remainder.carry.is_empty() {
            self.state = State::Done;
        } else {
            self.stop(self.position, "the data ends inside a record");
        }
    }

    fn stop(&mut self, position: u64, cause: &str) {
        self.tracker.recording.note_cut(Place::Byte(position), cause);
        self.state = State::Done;
    }
}

impl<Matcher: FileMatcher> Splitter for RecordSplitter<'_, '_, Matcher> {
    type Chunk = Chunk;
    /// Nothing can be done ahead: where a block's records start is known only from the block before it.
    type Scan = ();

    fn scan(_: &[u8]) {}

    fn push(&mut self, block: Block, (): ()) -> Result<()> {
        if self.state == State::Reading {
            self.unread.push_back(block);
        }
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
            if let Some(inflater) = &mut self.inflater
                && let Some(inflated) = inflater.next_block()?
            {
                self.split_inflated_block(inflated)?;
            } else if self.is_at_header {
                self.pass_header()?;
            } else if let Some(block) = self.unread.pop_front() {
                self.split_file_block(block)?;
            } else if self.state == State::Draining {
                self.end_of_data();
            } else {
                break;
            }
        }
        Ok(self.reorder.ready.pop_front())
    }
}
