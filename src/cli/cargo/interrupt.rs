//! Lets this process outlive a Ctrl-C that is meant for its child.

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::base::error::Result;

/// Returns the result of `wait`, and whether Ctrl-C was pressed meanwhile.
///
/// The signal is blocked, so there must be no other thread, and `wait` must start no process, which would inherit that.
pub fn survive<T>(wait: impl FnOnce() -> T) -> Result<(T, bool)> {
    let outcome = || {
        let interrupt = SigSet::from(Signal::SIGINT);
        let pending = SignalFd::with_flags(&interrupt, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        interrupt.thread_block()?;
        let result = wait();
        let was_interrupted = pending.read_signal()?.is_some();
        interrupt.thread_unblock()?;
        std::io::Result::Ok((result, was_interrupted))
    };
    Ok(outcome()?)
}
