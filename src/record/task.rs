//! One thread of the program, and what `/proc` tells of it.

use std::fs::{self, File};
use std::io::Read;
use std::time::Duration;

use nix::time::ClockId;
use nix::unistd::Pid;
use procfs::process::{Schedstat, Stat, Status};
use procfs::{Current, FromRead, LoadAverage};

use super::sys::SignalNumber;

/// Enough for `status`, the longest of the files that are read.
const PROC_FILE_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct TaskId {
    pub process: Pid,
    pub thread: Pid,
}

impl TaskId {
    pub fn leader(process: Pid) -> Self {
        Self { process, thread: process }
    }

    pub fn all_in(process: Pid) -> impl Iterator<Item = Self> {
        numbered_entries(&format!("/proc/{process}/task")).map(move |thread| Self { process, thread })
    }

    /// Any thread of `process` that has not ended. The leader may have ended before the others.
    pub fn any_alive_in(process: Pid) -> Option<Self> {
        Self::all_in(process).find(|task| task.stat().is_some())
    }

    pub fn is_leader(self) -> bool {
        self.process == self.thread
    }

    pub fn read<T: FromRead>(self, name: &str) -> Option<T> {
        let file = File::open(format!("/proc/{}/task/{}/{name}", self.process, self.thread)).ok()?;
        let mut text = Vec::with_capacity(PROC_FILE_BYTES);
        // Through `take`, no call is spent on asking for the file's size.
        file.take(u64::MAX).read_to_end(&mut text).ok()?;
        // A thread's name need not be UTF-8.
        T::from_read(String::from_utf8_lossy(&text).as_bytes()).ok()
    }

    /// The thread's state, unless it has ended.
    pub fn stat(self) -> Option<Stat> {
        self.read::<Stat>("stat").filter(|stat| !matches!(stat.state, 'Z' | 'X'))
    }

    /// The thread's CPU time in user mode and in the kernel. It lags by up to a clock tick while the thread is running.
    pub fn cpu_time(self) -> Option<Duration> {
        match self.read::<Schedstat>("schedstat") {
            Some(stat) if stat.pcount > 0 => Some(Duration::from_nanos(stat.sum_exec_runtime)),
            // Some kernels keep only the coarser count.
            _ => self.read::<Stat>("stat").map(|stat| duration_of_ticks(stat.utime + stat.stime)),
        }
    }

    /// Whether the thread has a signal coming, and would not have been woken for any if it were not traced.
    pub fn has_only_ignored_signals_pending(self) -> bool {
        let Some(status) = self.read::<Status>("status") else { return false };
        let pending = (status.sigpnd | status.shdpnd) & !status.sigblk;
        pending != 0 && pending & !ignored_signals(&status) == 0
    }

    pub fn ignores(self, signal: SignalNumber) -> bool {
        self.read::<Status>("status").is_some_and(|status| ignored_signals(&status) & signal_bit(signal) != 0)
    }
}

fn ignored_signals(status: &Status) -> u64 {
    let by_default = signal_bit(libc::SIGCHLD) | signal_bit(libc::SIGURG) | signal_bit(libc::SIGWINCH);
    status.sigign | (by_default & !status.sigcgt)
}

fn signal_bit(signal: SignalNumber) -> u64 {
    1 << (signal - 1)
}

/// Converts the unit of time in `stat`, which is a hundredth of a second.
pub(super) fn duration_of_ticks(ticks: u64) -> Duration {
    Duration::from_secs(ticks) / procfs::ticks_per_second() as u32
}

/// The CPU time of all threads that `process` has had.
pub(super) fn process_cpu_time(process: Pid) -> Option<Duration> {
    let time = ClockId::pid_cpu_clock_id(process).ok()?.now().ok()?;
    Some(time.into())
}

/// The number that the kernel last gave to a new thread or process. The next ones get higher numbers, until they wrap.
pub(super) fn newest_id() -> Option<Pid> {
    let average = LoadAverage::current().ok()?;
    Some(Pid::from_raw(average.latest_pid as i32))
}

pub(super) fn all_processes() -> impl Iterator<Item = Pid> {
    numbered_entries("/proc")
}

/// The process or thread IDs that name the entries of a directory.
fn numbered_entries(directory: &str) -> impl Iterator<Item = Pid> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw)
}
