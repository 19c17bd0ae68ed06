//! Attaches to a thread for the length of one stop.
//!
//! Nothing here blocks, since a thread may take any time to stop: it may wait for a processor, a disk or a `vfork`.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use libc::user_regs_struct;
use nix::sys::ptrace;
use nix::unistd::{Pid, getpid};
use procfs::process::Status;

use super::sys::{self, Stop};
use super::system_call::{self, Transfer};
use super::tasks::TaskId;

/// The code segment of 64-bit programs.
const USER_CS: u64 = 0x33;
/// How often an attachment that brings no event is checked.
const PATIENCE: Duration = Duration::from_millis(20);

/// Holds at most one thread of each process. An `exec` waits for the tracer to reap the other threads while it holds a
/// lock that attaching needs, so a second attachment could deadlock.
#[derive(Default)]
pub(super) struct Tracer {
    by_process: HashMap<Pid, Attachment>,
}

struct Attachment {
    task: TaskId,
    transfer: Option<Transfer>,
    checked: Instant,
}

/// Where a thread was when it stopped as asked.
pub(super) enum Position<'a> {
    Program(&'a user_regs_struct),
    SystemCall,
    /// Its instructions and system calls are not those that the recorder knows.
    ThirtyTwoBitCode,
}

impl Tracer {
    pub fn is_idle(&self) -> bool {
        self.by_process.is_empty()
    }

    pub fn holds(&self, process: Pid) -> bool {
        self.by_process.contains_key(&process)
    }

    /// Asks a thread to stop. The tracer must not hold its process.
    pub fn interrupt(&mut self, task: TaskId) -> nix::Result<()> {
        // An `exec` that ends other threads can cancel the interrupt. Without a stop of its own, the thread would stay
        // attached for good.
        ptrace::seize(task.thread, ptrace::Options::PTRACE_O_TRACESYSGOOD | ptrace::Options::PTRACE_O_TRACEEXEC)?;
        let interrupt = |task: TaskId| ptrace::interrupt(task.thread).map(|()| task);
        // Attaching waits for an `exec` to finish, which gives the thread its leader's number.
        let task = interrupt(task).or_else(|_| interrupt(TaskId::leader(task.process)))?;
        self.by_process.insert(task.process, Attachment { task, transfer: None, checked: Instant::now() });
        Ok(())
    }

    /// Shows `visit` a thread that stopped as asked, and resumes the thread whatever it stopped for.
    pub fn handle_stop(&mut self, thread: Pid, stop: Stop, visit: impl FnOnce(TaskId, Position)) {
        let attachment = self.by_process.values_mut().find(|attachment| attachment.task.thread == thread);
        // Without an attachment, this is a thread that `exec` has renumbered.
        let outcome = attachment.map_or(Ok(Outcome::Release), |attachment| attachment.handle_stop(stop, visit));
        // Requests fail when the thread has been killed meanwhile. Its end is then the next event.
        if outcome != Ok(Outcome::Keep) && sys::detach(thread, stop).is_ok() {
            self.forget(thread);
        }
    }

    /// A leader's number stands for whichever thread of its process is held, since `exec` may have renumbered that.
    pub fn forget(&mut self, thread: Pid) {
        self.by_process.retain(|&process, attachment| thread != attachment.task.thread && thread != process);
    }

    /// Forgets threads whose end brings no event: a leader that ends before its threads, or one that `exec` replaces.
    pub fn forget_vanished(&mut self) {
        self.by_process.retain(|_, Attachment { task, checked, .. }| {
            if checked.elapsed() < PATIENCE {
                return true;
            }
            *checked = Instant::now();
            task.read::<Status>("status").is_some_and(|status| {
                status.tracerpid == getpid().as_raw() && !(task.is_leader() && status.state.starts_with('Z'))
            })
        });
    }

    /// Ends the transfers in progress with the count so far, because the recorder is about to exit.
    pub fn cut_transfers_short(&mut self) {
        for attachment in self.by_process.values().filter(|attachment| attachment.transfer.is_some()) {
            let _ = ptrace::interrupt(attachment.task.thread);
        }
    }
}

#[derive(PartialEq)]
enum Outcome {
    Release,
    /// The thread is running again, still attached.
    Keep,
}

impl Attachment {
    fn handle_stop(&mut self, stop: Stop, visit: impl FnOnce(TaskId, Position)) -> nix::Result<Outcome> {
        let Self { task, .. } = *self;
        if let Some(transfer) = self.transfer.take() {
            self.transfer = transfer.advance(task.thread, stop)?;
        } else if !matches!(stop, Stop::Group | Stop::Exec) {
            let registers = ptrace::getregs(task.thread)?;
            if registers.cs != USER_CS {
                visit(task, Position::ThirtyTwoBitCode);
                return Ok(Outcome::Release);
            }
            let in_call = system_call::was_interrupted(&registers);
            if in_call {
                system_call::restart_if_failed(task.thread, &registers)?;
            }
            if stop == Stop::Interrupt {
                visit(task, if in_call { Position::SystemCall } else { Position::Program(&registers) });
                if let Some(transfer) = Transfer::cut_short(task, &registers) {
                    self.transfer = transfer.start(task.thread)?;
                }
            }
        }
        Ok(if self.transfer.is_some() { Outcome::Keep } else { Outcome::Release })
    }
}
