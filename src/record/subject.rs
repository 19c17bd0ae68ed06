//! What is being recorded: a program that the recorder started, or processes that were running already.
//!
//! The two differ in what a signal means, and in what ends the recording.

use std::time::Duration;

use nix::unistd::{Pid, getpid};

use super::program::Program;
use super::stand_in::StandIn;
use super::sys::{self, Delivery, Ending, Event};
use super::task::TaskId;

/// Once sampling is over, this is how soon a program that makes its own process group gets the terminal.
const IDLE_WAIT: Duration = Duration::from_millis(100);

pub(super) struct Subject {
    kind: Kind,
    stand_in: StandIn,
    /// How the recorder is to end, once that is known.
    ending: Option<Ending>,
}

enum Kind {
    Started(Program),
    Running(Vec<Pid>),
}

impl Subject {
    pub fn started(program: Program, stand_in: StandIn) -> Self {
        Self { kind: Kind::Started(program), stand_in, ending: None }
    }

    pub fn running(processes: Vec<Pid>, stand_in: StandIn) -> Self {
        Self { kind: Kind::Running(processes), stand_in, ending: None }
    }

    /// Whether the subject has ended, or the user has ended the recording.
    pub fn wants_end(&self) -> bool {
        self.ending.is_some() || self.stand_in.is_gone()
    }

    /// Sleeps until a traced thread or a child has news, a signal arrives or `timeout` has passed.
    pub fn wait(&mut self, timeout: Duration) {
        let Some(delivery) = sys::wait_for_signal(timeout) else { return };
        // A failed write makes this process signal itself.
        if delivery.signal == libc::SIGCHLD || delivery.sender == getpid() {
            return;
        }
        match &mut self.kind {
            Kind::Started(program) => program.handle_signal(delivery),
            Kind::Running(_) => self.obey(delivery),
        }
    }

    /// Looks for the changes that bring no event.
    pub fn check(&mut self, is_traced: impl Fn(Pid) -> bool) {
        match &mut self.kind {
            Kind::Started(program) => {
                if self.ending.is_none() && !is_traced(program.process) && !self.stand_in.is_gone() {
                    program.follow_job_control();
                }
            }
            Kind::Running(processes) => {
                processes.retain(|&process| TaskId::any_alive_in(process).is_some());
                if processes.is_empty() {
                    self.ending = Some(Ending::Exited(0));
                }
            }
        }
    }

    pub fn note_end(&mut self, thread: Pid, ending: Ending) {
        if let Kind::Started(program) = &mut self.kind
            && thread == program.process
        {
            program.end_job_control();
            self.ending = Some(ending);
        }
    }

    /// Waits for a started program to finish, and returns how the recorder is to end. No thread may be traced.
    pub fn wait_for_end(mut self) -> nix::Result<Ending> {
        while matches!(self.kind, Kind::Started(_)) && !self.wants_end() {
            self.check(|_| false);
            match sys::poll_children()? {
                Some((child, Event::Ended(ending))) => {
                    sys::reap_if_ended(child);
                    self.note_end(child, ending);
                }
                _ => self.wait(IDLE_WAIT),
            }
        }
        Ok(self.ending.unwrap_or(Ending::Exited(0)))
    }

    /// While running processes are recorded, a signal is meant for the recorder itself.
    fn obey(&mut self, delivery: Delivery) {
        match delivery.signal {
            libc::SIGCONT | libc::SIGWINCH | libc::SIGURG => {}
            // The recorder runs under `nohup`.
            libc::SIGHUP if TaskId::leader(getpid()).ignores(libc::SIGHUP) => {}
            libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => self.stand_in.stop(),
            _ => self.ending = Some(Ending::Exited(0)),
        }
    }
}
