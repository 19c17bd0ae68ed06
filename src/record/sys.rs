//! The calls about tracing, children and signals that `nix` lacks, or offers only without real-time signals.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{mem, ptr};

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, kill, signal};
use nix::sys::socket::{SockType, getsockopt, sockopt};
use nix::sys::time::TimeSpec;
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid, pause};

use super::lookahead::VectorState;

/// A signal's number, which may be that of a real-time signal.
pub(super) type SignalNumber = c_int;

/// Why a traced thread has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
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
pub(super) enum Event {
    Stopped(Stop),
    Ended(Ending),
}

/// How a thread or process ended.
#[derive(Clone, Copy, Debug)]
pub(super) enum Ending {
    Exited(u8),
    Killed(SignalNumber),
}

/// The next pending event. An end or an `exec` is reported once, and any other stop until the thread is let go.
pub(super) fn poll_children() -> nix::Result<Option<(Pid, Event)>> {
    const SYSTEM_CALL: c_int = libc::SIGTRAP | 0x80;
    const INTERRUPT: c_int = libc::SIGTRAP | libc::PTRACE_EVENT_STOP << 8;
    const EXEC: c_int = libc::SIGTRAP | libc::PTRACE_EVENT_EXEC << 8;
    // Collecting a stop takes its signal from the thread. Left in place, it is delivered even if the recorder dies.
    let info = match wait(libc::P_ALL, 0, libc::WEXITED | libc::WNOWAIT) {
        Err(Errno::ECHILD) => return Ok(None),
        result => result?,
    };
    // SAFETY: `waitid` sets these fields or leaves them zero.
    let (thread, status) = unsafe { (info.si_pid(), info.si_status()) };
    let event = match (info.si_code, status) {
        _ if thread == 0 => return Ok(None),
        (libc::CLD_EXITED, _) => Event::Ended(Ending::Exited(status as u8)),
        (libc::CLD_KILLED | libc::CLD_DUMPED, _) => Event::Ended(Ending::Killed(status)),
        (_, INTERRUPT) => Event::Stopped(Stop::Interrupt),
        (_, SYSTEM_CALL) => Event::Stopped(Stop::SystemCall),
        (_, EXEC) => Event::Stopped(Stop::Exec),
        _ if status >> 8 == libc::PTRACE_EVENT_STOP => Event::Stopped(Stop::Group),
        _ => Event::Stopped(Stop::Signal(status)),
    };
    // This fails if an `exec` in the thread's process has released it first.
    let collect = |kind| _ = wait(libc::P_PID, thread as libc::id_t, kind);
    match event {
        Event::Ended(_) => collect(libc::WEXITED),
        // Until then, the kernel refuses requests under the thread's new number. This stop has no signal to lose.
        Event::Stopped(Stop::Exec) => collect(libc::WSTOPPED),
        Event::Stopped(_) => {}
    }
    Ok(Some((Pid::from_raw(thread), event)))
}

fn wait(kind: libc::idtype_t, id: libc::id_t, flags: c_int) -> nix::Result<libc::siginfo_t> {
    // SAFETY: all zeros are a valid `siginfo_t`, and the call writes nothing else.
    unsafe {
        let mut info = mem::zeroed();
        Errno::result(libc::waitid(kind, id, &mut info, libc::WNOHANG | libc::__WALL | flags))?;
        Ok(info)
    }
}

/// Lets a stopped thread go, with the signal that it stopped for.
pub(super) fn detach(thread: Pid, stop: Stop) -> nix::Result<()> {
    let signal = if let Stop::Signal(signal) = stop { signal } else { 0 };
    // SAFETY: this request takes no pointer.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_DETACH, thread.as_raw(), 0_usize, signal as usize) }).map(drop)
}

/// The x87, vector and mask registers of a stopped thread.
pub(super) fn vector_state(thread: Pid) -> nix::Result<VectorState> {
    const NT_X86_XSTATE: usize = 0x202;
    // SAFETY: the kernel writes at most `iov_len` bytes, in the standard format of this processor's `xsave`.
    unsafe {
        VectorState::from_xsave(|bytes| {
            let mut vector = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
            Errno::result(libc::ptrace(libc::PTRACE_GETREGSET, thread.as_raw(), NT_X86_XSTATE, &raw mut vector))
                .map(drop)
        })
    }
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
    // With `SIGCHLD` ignored, the kernel reaps the child and this fails.
    let _ = waitpid(child, None);
    Ok(result)
}

/// Rust's runtime ignores `SIGPIPE` before `main`, and gives children its default, whatever the process inherited.
static INHERITED_SIGPIPE_IS_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_INHERITED_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: zeros are a valid `sigaction`, and without a new action the call only fills in the old one.
        let handler = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGPIPE, std::ptr::null(), &raw mut action);
            action.sa_sigaction
        };
        INHERITED_SIGPIPE_IS_IGNORED.store(handler == libc::SIG_IGN, Ordering::Relaxed);
    }
    note
};

/// Gives `SIGCHLD` its default disposition and blocks `signals`, so that [`wait_for_signal`] receives them. What
/// `command` starts gets the inherited dispositions and mask.
pub(super) fn take_over_signals(signals: &SigSet, command: &mut Command) -> nix::Result<()> {
    let mask = signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: this installs no handler.
    let ignored = matches!(unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl)? }, SigHandler::SigIgn);
    // SAFETY: the closure makes only async-signal-safe calls, and installs no handler.
    unsafe {
        command.pre_exec(move || {
            if ignored {
                signal(Signal::SIGCHLD, SigHandler::SigIgn)?;
            }
            if INHERITED_SIGPIPE_IS_IGNORED.load(Ordering::Relaxed) {
                signal(Signal::SIGPIPE, SigHandler::SigIgn)?;
            }
            Ok(mask.thread_set_mask()?)
        });
    }
    Ok(())
}

/// Waits for one of the blocked `signals`. Returns it with its sender, or with none if the kernel sent it.
pub(super) fn wait_for_signal(signals: &SigSet, timeout: Duration) -> Option<(Signal, Option<Pid>)> {
    // SAFETY: all zeros are a valid `siginfo_t`, the pointers outlive the call, and a user's signal has a sender.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        let number = libc::sigtimedwait(signals.as_ref(), &mut info, TimeSpec::from(timeout).as_ref());
        let sender = (info.si_code <= libc::SI_USER).then(|| Pid::from_raw(info.si_pid()));
        Some((Signal::try_from(number).ok()?, sender))
    }
}

/// Ends this process by `signal`, without a core dump. Returns if that signal does not end a process.
pub(super) fn die_of(signal: SignalNumber) {
    let _ = prctl::set_dumpable(false);
    // SAFETY: these calls install no handler, and their pointers outlive them.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        let mut set = *SigSet::empty().as_ref();
        libc::sigaddset(&mut set, signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, ptr::null_mut());
        libc::raise(signal);
    }
}

/// Whether a descriptor of `process` is a socket without message boundaries. Says no before Linux 5.6.
pub(super) fn is_stream_socket(process: Pid, descriptor: RawFd) -> bool {
    // SAFETY: both calls take only integers, and return a new descriptor that nothing else owns.
    let socket = unsafe {
        let own = |result| Errno::result(result).map(|new: libc::c_long| OwnedFd::from_raw_fd(new as RawFd));
        own(libc::syscall(libc::SYS_pidfd_open, process.as_raw(), 0))
            .and_then(|process| own(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), descriptor, 0)))
    };
    socket.and_then(|socket| getsockopt(&socket, sockopt::SockType)) == Ok(SockType::Stream)
}
