//! Splits the recorder into two processes, so that nothing done to the command's own process can harm the program.
//!
//! ```text
//! shell -- stand-in -- sampling process -- program, if the recorder started it
//! ```
//!
//! The stand-in is the process that the user started and can name. It relays the signals that it gets, and ends as its
//! child does. If it is stopped, no thread of the program is left waiting for it. If it is killed, the sampling
//! process still completes the system calls that it has interrupted before it leaves.

use std::process::ExitCode;
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{ForkResult, Pid, getpgrp, getpid, getppid};

use super::sys::{self, Delivery, Ending, Event};

/// `timeout` signals its child and then its whole group. Both copies must have arrived before either is relayed.
const SETTLING_TIME: Duration = Duration::from_millis(5);
const IDLE_WAIT: Duration = Duration::from_secs(60);

/// Which of the two processes this is.
pub(super) enum Role {
    StandIn { sampling_process: Pid },
    Sampling(StandIn),
}

/// The stand-in, as the sampling process knows it.
#[derive(Clone, Copy)]
pub(super) struct StandIn {
    pub process: Pid,
    pub group: Pid,
}

impl StandIn {
    pub fn is_gone(self) -> bool {
        getppid() != self.process
    }

    /// Makes the shell see a stopped job.
    pub fn stop(self) {
        sys::send(self.process, libc::SIGSTOP);
    }

    pub fn resume(self) {
        sys::send(self.process, libc::SIGCONT);
    }
}

pub(super) fn split() -> nix::Result<Role> {
    let stand_in = StandIn { process: getpid(), group: getpgrp() };
    if let ForkResult::Parent { child } = sys::fork_only_thread()? {
        return Ok(Role::StandIn { sampling_process: child });
    }
    // `pkill profgen` is to reach only the stand-in.
    prctl::set_name(c"branch-recorder")?;
    // This only wakes the process, which then finds its parent gone.
    prctl::set_pdeathsig(Signal::SIGCHLD)?;
    Ok(Role::Sampling(stand_in))
}

/// Relays signals to the sampling process until that ends.
pub(super) fn stand_in_for(sampling_process: Pid) -> nix::Result<Ending> {
    loop {
        while let Some((child, Event::Ended(ending))) = sys::poll_children()? {
            sys::reap_if_ended(child);
            if child == sampling_process {
                return Ok(ending);
            }
        }
        for delivery in next_signals(sampling_process) {
            sys::relay(sampling_process, delivery);
        }
    }
}

/// Waits for a signal, and returns it with those that follow at once.
fn next_signals(sampling_process: Pid) -> Vec<Delivery> {
    let mut deliveries = Vec::new();
    let mut timeout = IDLE_WAIT;
    while let Some(delivery) = sys::wait_for_signal(timeout) {
        if delivery.signal == libc::SIGCHLD || delivery.sender == sampling_process {
            break;
        }
        if deliveries.is_empty() {
            std::thread::sleep(SETTLING_TIME);
        }
        // The kernel merges copies of a pending signal too, unless it is a real-time signal.
        if delivery.signal >= libc::SIGRTMIN() || !deliveries.contains(&delivery) {
            deliveries.push(delivery);
        }
        timeout = Duration::ZERO;
    }
    deliveries
}

/// Ends this process as another ended. A shell needs that to tell that Ctrl-C should end its script.
pub(super) fn imitate(ending: Ending) -> ExitCode {
    match ending {
        Ending::Exited(code) => code.into(),
        Ending::Killed(signal) => {
            sys::die_of(signal);
            (128 + signal as u8).into()
        }
    }
}
