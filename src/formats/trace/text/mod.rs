//! The output of `perf script`, from any version of perf and with any fields besides `brstack`.
//!
//! ```text
//! PERF_RECORD_MMAP2 42/42: [0x55d0c0a6b000(0x1f2000) @ 0x6a000 fe:00 1000 0]: r-xp /bin/app
//! app 42 [003] 1.5: cycles:u:  401c35 0x401dc9/0x401c77/P/-/-/0/ ...     a sample: heading, then branch entries
//!
//! 3                                                                      optional: how often the next one repeats
//! app 42 [003] 1.6: cycles:u:                                            a sample with a call stack: heading,
//!     4005dc leaf+0x1c (/bin/app)                                        frames (each after a tab),
//!     400634 main+0x24 (/bin/app)
//!  0x4005c8/0x4005dc/P/-/-/0/  0x40062f/0x4005b0/P/-/-/0/ ...            branch entries
//! ```

mod entries;
pub mod events;
mod heading;
mod lines;
mod parse;
mod split;
mod stack;
mod vector;

use super::input::Input;
use super::tracker::Tracker;
use super::{FileMatcher, Sink, Worker, pump};
use crate::base::error::Result;
use crate::model::facts::recording::Recording;

pub(super) fn read<'a, S: Sink>(
    input: Input,
    tracker: Tracker<impl FileMatcher>,
    setup: pump::Setup,
    new_worker: impl Fn() -> Worker<'a, S> + Sync,
) -> Result<(Recording, Vec<Worker<'a, S>>)> {
    let splitter = split::TextSplitter::new(tracker);
    let (splitter, workers) =
        pump::run(input, setup, splitter, new_worker, |worker, chunk| parse::chunk(&chunk, worker))?;
    Ok((Recording { format: "text", ..splitter.tracker.finish() }, workers))
}
