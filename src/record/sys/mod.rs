//! The system calls that `nix` lacks, offers only as `unsafe`, or offers only without real-time signals.

#![allow(unsafe_code)]

mod signals;
mod tracing;

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{SockType, getsockopt, sockopt};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid, pause};

pub(super) use self::signals::{Delivery, InheritedSignals, SignalNumber, die_of, relay, send, wait_for_signal};
pub(super) use self::tracing::{
    Ending, Event, JobChange, Stop, detach, poll_children, poll_job_change, reap_if_ended, vector_state,
};

/// Splits the process in two. It must have no other thread.
pub(super) fn fork_only_thread() -> nix::Result<ForkResult> {
    // SAFETY: `record` asks its caller for a process without other threads, so the child inherits no held lock.
    unsafe { fork() }
}

/// Gives `inspect` a child process that does nothing, and ends the child afterwards.
pub(super) fn with_idle_child<T>(inspect: impl FnOnce(Pid) -> T) -> nix::Result<T> {
    let parent = getpid();
    // SAFETY: the child makes only async-signal-safe calls.
    let ForkResult::Parent { child } = (unsafe { fork()? }) else {
        if prctl::set_pdeathsig(Signal::SIGKILL).is_ok() && getppid() == parent {
            pause();
        }
        // SAFETY: `_exit` runs no code of the parent's.
        unsafe { libc::_exit(0) }
    };
    let result = inspect(child);
    kill(child, Signal::SIGKILL)?;
    waitpid(child, None)?;
    Ok(result)
}

/// The type of a socket that `process` has open. Gives `None` for any other descriptor, and before Linux 5.6.
pub(super) fn socket_type(process: Pid, descriptor: RawFd) -> Option<SockType> {
    // SAFETY: both calls take only integers, and return a new descriptor that nothing else owns.
    let socket = unsafe {
        let own = |result: libc::c_long| (result >= 0).then(|| OwnedFd::from_raw_fd(result as RawFd));
        let process = own(libc::syscall(libc::SYS_pidfd_open, process.as_raw(), 0))?;
        own(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), descriptor, 0))?
    };
    getsockopt(&socket, sockopt::SockType).ok()
}

/// Copies this process's memory at `address`. The kernel does it, so a page that is not there is an error, not a fault.
pub(super) fn read_own_memory(address: u64, bytes: &mut [u8]) -> io::Result<()> {
    let file = File::from(memfd_create("profgen-page", MFdFlags::MFD_CLOEXEC)?);
    let source = std::ptr::without_provenance(address as usize);
    // SAFETY: the kernel checks the address, and only reads from it.
    Errno::result(unsafe { libc::write(file.as_raw_fd(), source, bytes.len()) })?;
    file.read_exact_at(bytes, 0)
}

/// Gives the calling thread the highest priority among ordinary threads, if this user may have that.
pub(super) fn try_to_raise_priority() {
    // SAFETY: the call takes only integers.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, -20) };
}

/// Asks for short turns on the processor, which from Linux 6.12 lets the calling thread preempt others as it wakes.
pub(super) fn try_to_shorten_time_slice() {
    const SHORTEST_NANOSECONDS: u64 = 100_000;
    let size = size_of::<libc::sched_attr>();
    // SAFETY: zeros are a valid `sched_attr`, and both calls stay within the size that they are given.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0 {
            attributes.sched_runtime = SHORTEST_NANOSECONDS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
