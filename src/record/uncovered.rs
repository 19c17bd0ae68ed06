//! Tracks the CPU time of a process that no stop stands for.
//!
//! A thread takes the time since its last stop with it when it ends. For short-lived threads, that is most of their
//! time. The process's own clock still has it, so it is added to the stops of other young threads, which are most
//! likely doing the same work.

use std::time::Duration;

/// Each stop of a young thread takes one part in this many of the uncovered time, so that no single stop dominates.
const SHARES: u32 = 4;

/// How much of the program's work the stops stand for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Coverage {
    /// The CPU time of the processes while they were being recorded.
    pub total: Duration,
    /// The part of it that belongs to threads which ended before the recorder got to them.
    pub missed: Duration,
}

#[derive(Default)]
pub(super) struct UncoveredTime {
    /// The CPU time of the process when sampling began.
    at_start: Duration,
    /// The same at the last update.
    process_time: Duration,
    /// The part of `process_time` that belongs to threads which have ended.
    of_ended_threads: Duration,
    /// The part of that which stops stand for, or which came before sampling began.
    covered: Duration,
}

impl UncoveredTime {
    pub fn update(&mut self, process_time: Duration, of_live_threads: Duration) {
        self.process_time = process_time;
        self.of_ended_threads = process_time.saturating_sub(of_live_threads);
    }

    /// Leaves all time so far out of account.
    pub fn start_afresh(&mut self) {
        self.at_start = self.process_time;
        self.covered = self.of_ended_threads;
    }

    /// Notes the end of a thread, `covered` of whose time needs no further stop.
    pub fn note_covered(&mut self, covered: Duration) {
        self.covered += covered;
    }

    /// The time that a stop of a young thread is to stand for besides its own.
    pub fn take_share(&mut self) -> Duration {
        let share = self.uncovered() / SHARES;
        self.covered += share;
        share
    }

    /// Adds this process to `coverage`, once all of its threads have ended.
    pub fn close(self, coverage: &mut Coverage) {
        coverage.total += self.process_time.saturating_sub(self.at_start);
        coverage.missed += self.process_time.saturating_sub(self.covered);
    }

    fn uncovered(&self) -> Duration {
        self.of_ended_threads.saturating_sub(self.covered)
    }
}
