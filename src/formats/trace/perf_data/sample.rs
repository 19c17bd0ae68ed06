//! A `PERF_RECORD_SAMPLE`, as far as its branch stack. The fields after that do not matter.

use super::attr::*;
use super::fields::Fields;
use crate::base::address::RuntimeAddress;
use crate::formats::trace::Branch;

/// Call chain entries from here up mark whose frames follow, such as the kernel's or the user's.
const PERF_CONTEXT_MAX: u64 = -4095i64 as u64;
/// What follows is not a frame but the key of a later record.
const PERF_CONTEXT_USER_DEFERRED: u64 = -640i64 as u64;

const PERF_FORMAT_GROUP: u64 = 1 << 3;
/// `TOTAL_TIME_ENABLED` and `TOTAL_TIME_RUNNING`.
const FORMATS_PER_READ: u64 = 0b11;
/// `ID` and `LOST`.
const FORMATS_PER_VALUE: u64 = 1 << 2 | 1 << 4;

const NOT_TAKEN: u64 = 1 << 33;
const SPECULATION: u64 = 3 << 24;
const PERF_BR_SPEC_WRONG_PATH: u64 = 1 << 24;

/// The fields of the last sample read. The buffers are reused.
#[derive(Default)]
pub struct Parts {
    pub ip: Option<RuntimeAddress>,
    pub pid: Option<u32>,
    pub frames: Vec<RuntimeAddress>,
    pub branches: Vec<Branch>,
}

impl Parts {
    #[inline]
    pub fn read(&mut self, body: &[u8], event: &Event) -> Option<()> {
        let mut fields = Fields(body);
        let mut optional =
            |field| Some(fields.words(event.count(field) as u64)?.first().copied().map(u64::from_le_bytes));
        optional(PERF_SAMPLE_IDENTIFIER)?;
        self.ip = optional(PERF_SAMPLE_IP)?.map(RuntimeAddress);
        self.pid = optional(PERF_SAMPLE_TID)?.map(|ids| ids as u32);
        optional(
            PERF_SAMPLE_TIME
                | PERF_SAMPLE_ADDR
                | PERF_SAMPLE_ID
                | PERF_SAMPLE_STREAM_ID
                | PERF_SAMPLE_CPU
                | PERF_SAMPLE_PERIOD,
        )?;
        if event.has(PERF_SAMPLE_READ) {
            let words = |formats: u64| u64::from((event.read_format & formats).count_ones());
            let values = if event.read_format & PERF_FORMAT_GROUP != 0 { fields.u64()? } else { 1 };
            fields.words(values.checked_mul(1 + words(FORMATS_PER_VALUE))?.checked_add(words(FORMATS_PER_READ))?)?;
        }

        self.frames.clear();
        if event.has(PERF_SAMPLE_CALLCHAIN) {
            let len = fields.u64()?;
            let chain = fields.words(len)?.iter().copied().map(u64::from_le_bytes);
            let frames = chain
                .take_while(|&entry| entry != PERF_CONTEXT_USER_DEFERRED)
                .filter(|&entry| entry < PERF_CONTEXT_MAX);
            self.frames.extend(frames.map(RuntimeAddress));
        }
        if event.has(PERF_SAMPLE_RAW) {
            let len = fields.u32()?;
            fields.bytes(len.into())?;
        }

        self.branches.clear();
        if event.has_branch_trace() {
            let len = fields.u64()?;
            fields.words(event.has_hardware_index().into())?;
            for entry in fields.words(len.checked_mul(3)?)?.as_chunks::<3>().0 {
                let [from, to, flags] = entry.map(u64::from_le_bytes);
                if flags & NOT_TAKEN == 0 && flags & SPECULATION != PERF_BR_SPEC_WRONG_PATH {
                    self.branches.push(Branch { from: RuntimeAddress(from), to: RuntimeAddress(to) });
                }
            }
        }
        Some(())
    }
}
