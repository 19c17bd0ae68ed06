//! Starts the program, and gives it the signals and the job control that it would have had without the recorder.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use nix::sys::prctl;
use nix::unistd::{Pid, getpgid, getsid, tcgetpgrp, tcsetpgrp};

use super::RecordError;
use super::stand_in::StandIn;
use super::sys::{self, Delivery, InheritedSignals, JobChange};

/// A signal that never reaches the stand-in is forgotten after this many others.
const MAX_UNMATCHED_SIGNALS: usize = 1024;

/// The process that the recorder started.
pub(super) struct Program {
    pub process: Pid,
    stand_in: StandIn,
    /// The signals that came to the sampling process itself, and that the stand-in has yet to relay. Nobody has reason
    /// to name this process, so they went to the whole process group.
    sent_to_group: VecDeque<Delivery>,
    terminal: Option<File>,
    is_stopped: bool,
}

impl Program {
    pub fn start(
        name: &OsStr,
        arguments: &[OsString],
        signals: InheritedSignals,
        stand_in: StandIn,
    ) -> Result<Self, RecordError> {
        let mut command = Command::new(name);
        command.args(arguments);
        signals.restore_in(&mut command);
        // Orphans stay descendants of the recorder, which is how it finds them and why Yama lets it attach.
        prctl::set_child_subreaper(true)?;
        // What has been sent so far cannot have reached the program, not even through its group.
        let early: Vec<_> = std::iter::from_fn(|| sys::wait_for_signal(Duration::ZERO)).collect();

        let child = command.spawn().map_err(|cause| RecordError::Start { program: name.into(), cause })?;
        let mut program = Self {
            process: Pid::from_raw(child.id() as i32),
            stand_in,
            sent_to_group: VecDeque::new(),
            terminal: File::open("/dev/tty").ok(),
            is_stopped: false,
        };
        for delivery in early {
            if delivery.is_relayed {
                program.handle_signal(delivery);
            }
        }
        Ok(program)
    }

    /// Passes a signal on, unless the program has it already.
    pub fn handle_signal(&mut self, delivery: Delivery) {
        if !delivery.is_relayed {
            if self.sent_to_group.len() == MAX_UNMATCHED_SIGNALS {
                self.sent_to_group.pop_front();
            }
            self.sent_to_group.push_back(Delivery { is_relayed: true, ..delivery });
            return;
        }
        let Some(index) = self.sent_to_group.iter().position(|&earlier| earlier == delivery) else {
            sys::send(self.process, delivery.signal);
            return;
        };
        self.sent_to_group.remove(index);
        if self.has_split_the_job() {
            self.hand_over_terminal();
            self.signal_own_group(delivery.signal);
        }
    }

    /// Keeps the shell's view of the job true. The program's first thread must not be traced just now.
    pub fn follow_job_control(&mut self) {
        if self.hand_over_terminal() {
            // It may have tried to use the terminal already, and been stopped for that.
            self.signal_own_group(libc::SIGCONT);
        }
        match sys::poll_job_change(self.process) {
            Some(JobChange::Stopped) => {
                self.is_stopped = true;
                self.stand_in.stop();
            }
            Some(JobChange::Continued) => self.resume_stand_in(),
            None => {}
        }
    }

    /// Undoes what `follow_job_control` did, once the program has ended.
    pub fn end_job_control(&mut self) {
        if let Some(terminal) = &self.terminal
            && tcgetpgrp(terminal) == Ok(self.process)
            && self.stand_in.group == self.stand_in.process
        {
            let _ = tcsetpgrp(terminal, self.stand_in.group);
        }
        self.resume_stand_in();
    }

    fn resume_stand_in(&mut self) {
        if self.is_stopped {
            self.is_stopped = false;
            self.stand_in.resume();
        }
    }

    /// Whether the program has made a process group of its own, as `timeout` does, where alone it would have led the
    /// job's group already. Its group is then what the job's signals and the terminal are meant for.
    fn has_split_the_job(&self) -> bool {
        self.stand_in.group == self.stand_in.process
            && getpgid(Some(self.process)) == Ok(self.process)
            && getsid(Some(self.process)) == getsid(None)
    }

    /// Returns whether the terminal had to be handed over.
    fn hand_over_terminal(&self) -> bool {
        let Some(terminal) = &self.terminal else { return false };
        self.has_split_the_job()
            && tcgetpgrp(terminal) == Ok(self.stand_in.group)
            && tcsetpgrp(terminal, self.process).is_ok()
    }

    fn signal_own_group(&self, signal: sys::SignalNumber) {
        let group = Pid::from_raw(-self.process.as_raw());
        sys::send(group, signal);
    }
}

/// The files that a command's words name, with links resolved. The program may be found through `PATH`.
pub(super) fn files_of(name: &OsStr, arguments: &[OsString]) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::from(name)];
    paths.extend(arguments.iter().map(PathBuf::from));
    for folder in std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()) {
        paths.push(folder.join(name));
    }
    paths.iter().filter_map(|path| path.canonicalize().ok()).collect()
}
