//! Ends the command with an error where the system's limits would abort or kill it.
//!
//! The process cannot unwind from there, so it exits on the spot. No earlier output is harmed, because new ones have no
//! name until they are complete. All this is process-wide, so the library does none of it.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_int;
use std::io::{Cursor, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{mem, ptr};

use crate::base::error::Remedy;
use crate::base::resources::Shortage;
use crate::diagnose::errors::words_for;

/// The kernel counts processor time in ticks of all threads together. This much is left to print the error in.
const PROCESSOR_TIME_MARGIN: Duration = Duration::from_millis(100);

/// The margin is wider by one part in this many of the limit, as a long job may have many threads.
const PROCESSOR_TIME_PARTS: u32 = 100;

/// The system's allocator, except that a failure is an error of the command and no abort.
pub struct Allocator;

// SAFETY: every call goes to the system's allocator unchanged, and none unwinds.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        granted(unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        granted(unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        granted(unsafe { System.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}

#[inline]
fn granted(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        exit_for(Shortage::Memory);
    }
    block
}

/// Turns the signals of `ulimit -f` and `ulimit -t` into errors. Child processes inherit none of it.
pub fn handle_signals() {
    // The write that drew the signal then fails, like one to a full disk.
    extern "C" fn go_on(_: c_int) {}
    extern "C" fn exit(_: c_int) {
        exit_for(Shortage::ProcessorTime);
    }
    handle(libc::SIGXFSZ, go_on);

    // The hard limit kills without a warning, and the soft one is raised as it is reached. So the error comes just
    // before, from the profiling timer, which runs on the same clock as they do.
    let Ok((soft, hard)) = rlimit::Resource::CPU.get() else { return };
    let seconds = if has_default_action(libc::SIGXCPU) { soft } else { hard };
    if seconds != rlimit::INFINITY && handle(libc::SIGPROF, exit) {
        let limit = Duration::from_secs(seconds);
        let margin = PROCESSOR_TIME_MARGIN + limit / PROCESSOR_TIME_PARTS;
        start_profiling_timer(limit.saturating_sub(margin + processor_time_used()));
    }
}

fn has_default_action(signal: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and without a new action the call only fills in the old one.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_DFL
    }
}

/// Returns false, and changes nothing, if the signal is ignored or has a handler already.
fn handle(signal: c_int, handler: extern "C" fn(c_int)) -> bool {
    if !has_default_action(signal) {
        return false;
    }
    // SAFETY: zeros are a valid `sigaction`, and both handlers make only async-signal-safe calls.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handler as libc::sighandler_t;
        action.sa_flags = libc::SA_RESTART;
        libc::sigaction(signal, &raw const action, ptr::null_mut()) == 0
    }
}

/// It includes that of any program which this one replaced, as the limit does.
fn processor_time_used() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer outlives the call.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn start_profiling_timer(after: Duration) {
    let never = libc::timeval { tv_sec: 0, tv_usec: 0 };
    // A time of 0 would stop the timer.
    let first = libc::timeval { tv_sec: after.as_secs() as _, tv_usec: after.subsec_micros().max(1) as _ };
    let timer = libc::itimerval { it_interval: never, it_value: first };
    // SAFETY: the pointer outlives the call.
    unsafe { libc::setitimer(libc::ITIMER_PROF, &raw const timer, ptr::null_mut()) };
}

/// It neither allocates nor takes a lock, since it is called from the allocator and from signal handlers.
#[cold]
fn exit_for(shortage: Shortage) -> ! {
    static IS_EXITING: AtomicBool = AtomicBool::new(false);
    if IS_EXITING.swap(true, Ordering::Relaxed) {
        // Another thread is printing the error, and will end this one.
        std::thread::sleep(Duration::from_secs(1));
    } else {
        let mut message = Cursor::new([0; 512]);
        _ = writeln!(message, "profgen: error: {shortage}\n  fix: {}", words_for(Remedy::Relieve(shortage)));
        // SAFETY: the cursor's position is within its buffer.
        unsafe { libc::write(libc::STDERR_FILENO, message.get_ref().as_ptr().cast(), message.position() as usize) };
    }
    // SAFETY: it runs no destructor or handler, and so touches nothing that another thread may be using.
    unsafe { libc::_exit(libc::EXIT_FAILURE) }
}
