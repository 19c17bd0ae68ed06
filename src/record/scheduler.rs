//! Arranges for a thread to be stopped at a truly random point of its work.
//!
//! A request to stop a thread on another processor takes microseconds to arrive, but the thread sees it at once if it
//! leaves a system call. So the first microseconds after each call would never get a stop, and for many servers that
//! is all of their code. The recorder therefore moves to the thread's processor and sleeps there. Its own timer then
//! preempts the thread, which stays where it is until it has been asked to stop.

use std::time::Duration;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl;
use nix::time::ClockId;
use nix::unistd::Pid;

use super::sys;

/// The sleep must outlast the switch to the thread, which is no random point.
const NAP_MICROSECONDS: std::ops::Range<u64> = 30..90;

/// The kernel's number for a processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cpu(pub usize);

/// Helps the calling thread to run as soon as it wakes, since threads of the program wait for it.
pub(super) fn prepare_sampling_thread() {
    sys::try_to_raise_priority();
    sys::try_to_shorten_time_slice();
    // With slack, the timer would join the next of the program's own timers.
    let _ = prctl::set_timerslack(1);
}

/// Takes `cpu` from whichever thread is running there.
pub(super) fn preempt(cpu: Cpu) {
    let mut only_cpu = CpuSet::new();
    let this_thread = Pid::from_raw(0);
    // A container may keep the recorder from that processor. Stops are then less even, but work all the same.
    if only_cpu.set(cpu.0).and_then(|()| sched_setaffinity(this_thread, &only_cpu)).is_ok() {
        std::thread::sleep(Duration::from_micros(fastrand::u64(NAP_MICROSECONDS)));
    }
}

pub(super) fn own_cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default()
}
