//! Blocking, awaiting and sending signals, real-time ones included.

use std::ffi::c_int;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{mem, ptr};

use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::sys::time::TimeSpec;
use nix::unistd::Pid;

/// A signal's number, which may be that of a real-time signal.
pub(in crate::record) type SignalNumber = c_int;

/// A signal that has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::record) struct Delivery {
    pub signal: SignalNumber,
    /// Zero for the kernel, which sends the terminal's signals.
    pub sender: Pid,
    /// Whether it came to another process, which told of it through [`relay`].
    pub is_relayed: bool,
}

/// Rust's runtime ignores `SIGPIPE` before `main`, and gives children its default, whatever the process inherited.
static INHERITED_SIGPIPE_IS_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_INHERITED_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: zeros are a valid `sigaction`, and without a new action the call only fills in the old one.
        let handler = unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(libc::SIGPIPE, ptr::null(), &raw mut action);
            action.sa_sigaction
        };
        INHERITED_SIGPIPE_IS_IGNORED.store(handler == libc::SIG_IGN, Ordering::Relaxed);
    }
    note
};

/// The signal state that this process began with, and that the program is to get.
#[derive(Clone, Copy)]
pub(in crate::record) struct InheritedSignals {
    mask: SigSet,
    sigchld_is_ignored: bool,
}

impl InheritedSignals {
    /// Blocks signals so that [`wait_for_signal`] receives them, and gives `SIGCHLD` its default disposition.
    pub fn take_over() -> nix::Result<Self> {
        let mask = awaited_signals().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        // SAFETY: this installs no handler.
        let old_handler = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl)? };
        Ok(Self { mask, sigchld_is_ignored: matches!(old_handler, SigHandler::SigIgn) })
    }

    pub fn restore_in(self, command: &mut Command) {
        // SAFETY: the closure makes only async-signal-safe calls, and installs no handler.
        unsafe {
            command.pre_exec(move || {
                if self.sigchld_is_ignored {
                    signal(Signal::SIGCHLD, SigHandler::SigIgn)?;
                }
                if INHERITED_SIGPIPE_IS_IGNORED.load(Ordering::Relaxed) {
                    signal(Signal::SIGPIPE, SigHandler::SigIgn)?;
                }
                Ok(self.mask.thread_set_mask()?)
            });
        }
    }
}

/// All but the faults, which the copy of a thread can cause. With `SIGXFSZ` blocked, a recording that outgrows
/// `ulimit -f` is an error like a full disk.
fn awaited_signals() -> SigSet {
    let mut signals = SigSet::all();
    for fault in [Signal::SIGFPE, Signal::SIGILL, Signal::SIGSEGV] {
        signals.remove(fault);
    }
    signals
}

/// Waits for a signal, at most for `timeout`.
pub(in crate::record) fn wait_for_signal(timeout: Duration) -> Option<Delivery> {
    // SAFETY: all zeros are a valid `siginfo_t`, the pointers outlive the call, and the fields that are read are
    // integers that the signal's code vouches for.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        let signal = libc::sigtimedwait(awaited_signals().as_ref(), &mut info, TimeSpec::from(timeout).as_ref());
        if signal < 0 {
            return None;
        }
        if signal == libc::SIGRTMAX() && info.si_code == libc::SI_QUEUE {
            let value = info.si_value().sival_ptr.addr();
            let sender = Pid::from_raw((value / RELAY_RADIX) as i32);
            return Some(Delivery { signal: (value % RELAY_RADIX) as SignalNumber, sender, is_relayed: true });
        }
        let sender = if info.si_code <= libc::SI_USER { info.si_pid() } else { 0 };
        Some(Delivery { signal, sender: Pid::from_raw(sender), is_relayed: false })
    }
}

/// A relayed signal travels as the value `sender * RELAY_RADIX + signal` of the last real-time signal.
const RELAY_RADIX: usize = 256;

/// Tells `process` of a signal that has arrived here. It is handled after those that `process` got itself.
pub(in crate::record) fn relay(process: Pid, delivery: Delivery) {
    let value = delivery.sender.as_raw() as usize * RELAY_RADIX + delivery.signal as usize;
    let value = libc::sigval { sival_ptr: ptr::without_provenance_mut(value) };
    // SAFETY: the value is never used as a pointer.
    unsafe { libc::sigqueue(process.as_raw(), libc::SIGRTMAX(), value) };
}

/// Sends a signal as `kill` does. A failure is ignored, since the receiver may have just ended.
pub(in crate::record) fn send(receiver: Pid, signal: SignalNumber) {
    // SAFETY: the call takes only integers.
    unsafe { libc::kill(receiver.as_raw(), signal) };
}

/// Ends this process by `signal`, without a core dump. Returns if that signal does not end a process.
pub(in crate::record) fn die_of(signal: SignalNumber) {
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
