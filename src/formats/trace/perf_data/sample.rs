//! Parses a `PERF_RECORD_SAMPLE`, as far as its branch stack. The fields after that do not matter.
//!
//! It takes a record's body and its event, and gives the address, the process, the frames and the taken branches. This
//! runs for every sample, so it allocates nothing once its buffers have grown.

use super::attr::*;
use super::fields::Fields;
use crate::base::address::RuntimeAddress;
use crate::formats::trace::Branch;

/// Call chain entries from here up mark whose frames follow, such as the kernel's or the user's.
const PERF_CONTEXT_MAX: u64 = -4095i64 as u64;
/// What follows is not a frame but the key of a later record.
const PERF_CONTEXT_USER_DEFERRED: u64 = -640i64 as u64;

// Bits of `read_format`.
const PERF_FORMAT_TOTAL_TIME_ENABLED: u64 = 1;
const PERF_FORMAT_TOTAL_TIME_RUNNING: u64 = 1 << 1;
const PERF_FORMAT_ID: u64 = 1 << 2;
const PERF_FORMAT_GROUP: u64 = 1 << 3;
const PERF_FORMAT_LOST: u64 = 1 << 4;

/// The fields of one word that lie between the task and the first field of variable length.
const UNUSED_WORDS: u64 =
    PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD;

/// A `perf_branch_entry` has a source, a target and flags.
const WORDS_PER_BRANCH: usize = 3;

/// The fields of the last sample read. The buffers are reused.
#[derive(Default)]
pub struct SampleFields {
    ip: Option<RuntimeAddress>,
    pub pid: Option<u32>,
    pub frames: Vec<RuntimeAddress>,
    pub branches: Vec<Branch>,
}

impl SampleFields {
    /// Gives nothing if the body is too short for its fields.
    #[inline]
    pub fn read(&mut self, body: &[u8], event: &Event) -> Option<()> {
        let mut fields = Fields(body);
        if event.has(PERF_SAMPLE_IDENTIFIER) {
            let _id = fields.u64()?;
        }
        self.ip = None;
        if event.has(PERF_SAMPLE_IP) {
            self.ip = Some(RuntimeAddress(fields.u64()?));
        }
        self.pid = None;
        if event.has(PERF_SAMPLE_TID) {
            self.pid = Some(fields.u32()?);
            let _tid = fields.u32()?;
        }
        let _unused = fields.words(event.count(UNUSED_WORDS) as u64)?;
        if event.has(PERF_SAMPLE_READ) {
            skip_counter_values(&mut fields, event.read_format)?;
        }
        self.frames.clear();
        if event.has(PERF_SAMPLE_CALLCHAIN) {
            self.read_call_chain(&mut fields)?;
        }
        if event.has(PERF_SAMPLE_RAW) {
            let len = fields.u32()?;
            let _raw = fields.bytes(len.into())?;
        }
        self.branches.clear();
        if event.has_branch_trace() {
            self.read_branch_stack(&mut fields, event)?;
        }
        Some(())
    }

    /// Where the program was. Without an instruction pointer, the newest branch's target is the nearest to that.
    #[inline]
    pub fn location(&self) -> RuntimeAddress {
        match (self.ip, self.branches.first()) {
            (Some(ip), _) => ip,
            (None, Some(newest)) => newest.to,
            (None, None) => RuntimeAddress::default(),
        }
    }

    #[inline]
    fn read_call_chain(&mut self, fields: &mut Fields) -> Option<()> {
        let len = fields.u64()?;
        for &entry in fields.words(len)? {
            let entry = u64::from_le_bytes(entry);
            if entry < PERF_CONTEXT_MAX {
                self.frames.push(RuntimeAddress(entry));
            } else if entry == PERF_CONTEXT_USER_DEFERRED {
                break;
            }
        }
        Some(())
    }

    #[inline]
    fn read_branch_stack(&mut self, fields: &mut Fields, event: &Event) -> Option<()> {
        let len = fields.u64()?;
        if event.has_hardware_index() {
            let _index = fields.u64()?;
        }
        let words = fields.words(len.checked_mul(WORDS_PER_BRANCH as u64)?)?;
        let (entries, _) = words.as_chunks::<WORDS_PER_BRANCH>();
        for entry in entries {
            let [from, to, flags] = entry.map(u64::from_le_bytes);
            if was_taken(flags) {
                self.branches.push(Branch { from: RuntimeAddress(from), to: RuntimeAddress(to) });
            }
        }
        Some(())
    }
}

/// Steps over a `read_format` structure, which has the value of one counter, or those of a whole group.
#[inline]
fn skip_counter_values(fields: &mut Fields, read_format: u64) -> Option<()> {
    let count = |formats: u64| u64::from((read_format & formats).count_ones());
    let counters = if read_format & PERF_FORMAT_GROUP != 0 { fields.u64()? } else { 1 };
    let words_per_counter = 1 + count(PERF_FORMAT_ID | PERF_FORMAT_LOST);
    let shared_words = count(PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING);
    let words = counters.checked_mul(words_per_counter)?.checked_add(shared_words)?;
    fields.words(words)?;
    Some(())
}

/// Whether the flags of a branch entry say that it was taken, and not only speculatively.
///
/// ```text
/// bit    33           25..24    23..20    19..4     3..0
///        not_taken    spec      type      cycles    prediction and transactions
/// ```
#[inline]
fn was_taken(flags: u64) -> bool {
    const NOT_TAKEN: u64 = 1 << 33;
    const SPEC: u64 = 0b11 << 24;
    const SPEC_WRONG_PATH: u64 = 0b01 << 24;
    flags & NOT_TAKEN == 0 && flags & SPEC != SPEC_WRONG_PATH
}
