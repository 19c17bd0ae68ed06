//! Waiting for children and traced threads, and the `ptrace` requests that need `unsafe`.

use std::ffi::c_int;
use std::mem;

use nix::errno::Errno;
use nix::unistd::Pid;

use super::SignalNumber;
use crate::record::lookahead::VectorState;

/// Why a traced thread has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::record) enum Stop {
    /// The recorder asked it to.
    Interrupt,
    /// It is entering or leaving a system call.
    SystemCall,
    /// It is about to receive a signal.
    Signal(SignalNumber),
    /// Job control has stopped its process.
    Group,
    /// It has run `exec`, and now has its leader's number.
    Exec,
}

/// News of a child or a traced thread.
#[derive(Clone, Copy, Debug)]
pub(in crate::record) enum Event {
    Stopped(Stop),
    Ended(Ending),
}

/// How a thread or process ended.
#[derive(Clone, Copy, Debug)]
pub(in crate::record) enum Ending {
    Exited(u8),
    Killed(SignalNumber),
}

/// What job control has done to a child.
#[derive(Clone, Copy, Debug)]
pub(in crate::record) enum JobChange {
    Stopped,
    Continued,
}

/// The fields of `siginfo_t` that `waitid` fills in.
struct Status {
    thread: Pid,
    code: c_int,
    value: c_int,
}

/// The next pending event. An end is reported until [`reap_if_ended`], an `exec` once, and any other stop until the
/// thread is resumed.
pub(in crate::record) fn poll_children() -> nix::Result<Option<(Pid, Event)>> {
    // The value of a stop has a signal in its low byte, and the kind of event in the next.
    const SYSTEM_CALL: c_int = libc::SIGTRAP | 0x80;
    const INTERRUPT: c_int = libc::SIGTRAP | (libc::PTRACE_EVENT_STOP << 8);
    const EXEC: c_int = libc::SIGTRAP | (libc::PTRACE_EVENT_EXEC << 8);
    // Collecting a stop takes its signal from the thread. Left in place, it is delivered even if the recorder dies.
    let Some(Status { thread, code, value }) = wait(None, libc::WEXITED | libc::WNOWAIT)? else { return Ok(None) };
    let event = match (code, value) {
        (libc::CLD_EXITED, _) => Event::Ended(Ending::Exited(value as u8)),
        (libc::CLD_KILLED | libc::CLD_DUMPED, _) => Event::Ended(Ending::Killed(value)),
        (_, INTERRUPT) => Event::Stopped(Stop::Interrupt),
        (_, SYSTEM_CALL) => Event::Stopped(Stop::SystemCall),
        (_, EXEC) => Event::Stopped(Stop::Exec),
        _ if value >> 8 == libc::PTRACE_EVENT_STOP => Event::Stopped(Stop::Group),
        _ => Event::Stopped(Stop::Signal(value)),
    };
    // Until this stop is collected, the kernel refuses requests under the thread's new number. It has no signal to lose.
    if let Event::Stopped(Stop::Exec) = event {
        wait(Some(thread), libc::WSTOPPED)?;
    }
    Ok(Some((thread, event)))
}

/// Whether a child has been stopped or continued since the last call.
pub(in crate::record) fn poll_job_change(child: Pid) -> Option<JobChange> {
    let changes = libc::WSTOPPED | libc::WCONTINUED;
    let change = match wait(Some(child), changes | libc::WNOWAIT).ok()??.code {
        libc::CLD_STOPPED => JobChange::Stopped,
        libc::CLD_CONTINUED => JobChange::Continued,
        // A stop for the tracer must stay in place. Any traced thread can get the child's number, by an `exec`.
        _ => return None,
    };
    wait(Some(child), changes).ok()?;
    Some(change)
}

/// Collects the end of a child or a traced thread, but leaves a stop in place.
pub(in crate::record) fn reap_if_ended(thread: Pid) {
    if let Ok(Some(status)) = wait(Some(thread), libc::WEXITED | libc::WNOWAIT)
        && matches!(status.code, libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED)
    {
        let _ = wait(Some(thread), libc::WEXITED);
    }
}

/// Asks for news of one thread, or of any, without blocking.
fn wait(thread: Option<Pid>, flags: c_int) -> nix::Result<Option<Status>> {
    let (id_type, id) = match thread {
        Some(thread) => (libc::P_PID, thread.as_raw() as libc::id_t),
        None => (libc::P_ALL, 0),
    };
    // SAFETY: all zeros are a valid `siginfo_t`, and `waitid` sets the fields that are read or leaves them zero.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        match Errno::result(libc::waitid(id_type, id, &mut info, libc::WNOHANG | libc::__WALL | flags)) {
            Err(Errno::ECHILD) => Ok(None),
            Err(errno) => Err(errno),
            Ok(_) if info.si_pid() == 0 => Ok(None),
            Ok(_) => {
                Ok(Some(Status { thread: Pid::from_raw(info.si_pid()), code: info.si_code, value: info.si_status() }))
            }
        }
    }
}

/// Lets a stopped thread go, with the signal that it stopped for.
pub(in crate::record) fn detach(thread: Pid, stop: Stop) -> nix::Result<()> {
    let signal = if let Stop::Signal(signal) = stop { signal } else { 0 };
    // SAFETY: this request takes no pointer.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_DETACH, thread.as_raw(), 0_usize, signal as usize) }).map(drop)
}

/// The x87, vector and mask registers of a stopped thread.
pub(in crate::record) fn vector_state(thread: Pid) -> nix::Result<VectorState> {
    const NT_X86_XSTATE: usize = 0x202;
    // SAFETY: the kernel writes at most `iov_len` bytes, in the standard format of this processor's `xsave`.
    unsafe {
        VectorState::from_xsave(|bytes| {
            let mut vector = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
            let result = libc::ptrace(libc::PTRACE_GETREGSET, thread.as_raw(), NT_X86_XSTATE, &raw mut vector);
            Errno::result(result).map(drop)
        })
    }
}
