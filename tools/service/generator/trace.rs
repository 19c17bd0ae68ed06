//! Writes samples as `perf record -g -b -o -` would, or as `perf script -F ip,brstack --show-mmap-events` prints them.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::elf::{TEXT_ADDRESS, TEXT_OFFSET, push_halves, push_words};
use super::walk::Sample;

const PID: u32 = 4242;
const BUFFER_LEN: usize = 256 << 10;
const SAMPLES_PER_ROUND: u64 = 512;

/// Types of record.
const SAMPLE: u32 = 9;
const MMAP2: u32 = 10;
const HEADER_ATTR: u32 = 64;
const FINISHED_ROUND: u32 = 68;

#[derive(Clone, Copy)]
pub enum Format {
    PerfData,
    Text,
}

pub struct TraceWriter<W> {
    format: Format,
    output: W,
    buffer: Vec<u8>,
    /// It also serves as the time.
    samples: u64,
}

impl<W: Write> TraceWriter<W> {
    /// Starts a trace in which the `code_len` bytes of code of `binary` are mapped.
    pub fn new(format: Format, output: W, binary: &Path, code_len: usize) -> Self {
        let mut writer = Self { format, output, buffer: Vec::new(), samples: 0 };
        let len = code_len.next_multiple_of(0x1000) as u64;
        match format {
            Format::PerfData => writer.start_perf_data(binary, len),
            Format::Text => {
                let extent = format!("[{TEXT_ADDRESS:#x}({len:#x}) @ {TEXT_OFFSET:#x} fe:00 1 0]");
                let line = format!("PERF_RECORD_MMAP2 {PID}/{PID}: {extent}: r-xp {}\n", binary.display());
                writer.buffer.extend(line.as_bytes());
            }
        }
        writer
    }

    pub fn write(&mut self, sample: &Sample) -> io::Result<()> {
        self.samples += 1;
        match self.format {
            Format::PerfData => self.push_record(sample),
            Format::Text => self.push_lines(sample)?,
        }
        if self.buffer.len() >= BUFFER_LEN {
            self.flush()?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.output.write_all(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }

    fn push_lines(&mut self, sample: &Sample) -> io::Result<()> {
        writeln!(self.buffer)?;
        for frame in &sample.frames {
            writeln!(self.buffer, "\t{frame:16x}")?;
        }
        for branch in &sample.branches {
            write!(self.buffer, " {:#x}/{:#x}/P/-/-/0/ ", branch.source, branch.target)?;
        }
        writeln!(self.buffer)
    }

    fn start_perf_data(&mut self, binary: &Path, len: u64) {
        const IP_TID_TIME_CALLCHAIN_BRANCH_STACK: u64 = 0b111 | 1 << 5 | 1 << 11;
        const MMAP_SAMPLE_ID_ALL_MMAP2: u64 = 1 << 8 | 1 << 18 | 1 << 23;
        const ANY_BRANCH_IN_USER_CODE: u64 = 0b1001;
        self.buffer.extend(b"PERFILE2");
        push_words(&mut self.buffer, [16]);
        self.record(HEADER_ATTR, |body| {
            let [hardware, attribute_size] = [0, 128];
            let [branch_instructions, period, event_id] = [4, 100_003, 1];
            push_halves(body, [hardware, attribute_size]);
            push_words(body, [branch_instructions, period, IP_TID_TIME_CALLCHAIN_BRANCH_STACK, 0]);
            push_words(body, [MMAP_SAMPLE_ID_ALL_MMAP2, 0, 0, 0, ANY_BRANCH_IN_USER_CODE, 0, 0, 0, 0, 0, 0, event_id]);
        });
        self.record(MMAP2, |body| {
            let [device, inode, time] = [0xfe, 1, 0];
            let [read_and_execute, private] = [0b101, 2];
            push_halves(body, [PID, PID]);
            push_words(body, [TEXT_ADDRESS.into(), len, TEXT_OFFSET, device, inode, 0]);
            push_halves(body, [read_and_execute, private]);
            body.extend(binary.as_os_str().as_bytes());
            body.resize((body.len() + 1).next_multiple_of(8), 0);
            push_halves(body, [PID, PID]);
            push_words(body, [time]);
        });
    }

    fn push_record(&mut self, sample: &Sample) {
        const USER_CONTEXT: u64 = (-512i64).cast_unsigned();
        const PREDICTED: u64 = 1 << 1;
        let time = self.samples;
        self.record(SAMPLE, |body| {
            push_words(body, [sample.frames[0].into()]);
            push_halves(body, [PID, PID]);
            push_words(body, [time, sample.frames.len() as u64 + 1, USER_CONTEXT]);
            for &frame in &sample.frames {
                push_words(body, [frame.into()]);
            }
            push_words(body, [sample.branches.len() as u64]);
            for branch in &sample.branches {
                push_words(body, [branch.source.into(), branch.target.into(), PREDICTED]);
            }
        });
        if self.samples.is_multiple_of(SAMPLES_PER_ROUND) {
            self.record(FINISHED_ROUND, |_| {});
        }
    }

    fn record(&mut self, kind: u32, push_body: impl FnOnce(&mut Vec<u8>)) {
        const MISC_USER: u32 = 2;
        let start = self.buffer.len();
        push_halves(&mut self.buffer, [kind, MISC_USER]);
        push_body(&mut self.buffer);
        let size = (self.buffer.len() - start) as u16;
        self.buffer[start + 6..start + 8].copy_from_slice(&size.to_le_bytes());
    }
}
