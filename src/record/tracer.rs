//! Attaches to a thread for the length of one stretch, and lets it go as it was.
//!
//! Nothing here waits for a thread, since one may take any time to stop: it may need a processor, a disk or a `vfork`.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use libc::user_regs_struct;
use nix::sys::ptrace;
use nix::unistd::{Pid, gettid};
use procfs::process::Status;

use super::remainder::Remainder;
use super::sys::{self, Stop};
use super::system_call;
use super::task::TaskId;

/// The code segment of 64-bit programs.
const USER_CS: u64 = 0x33;
/// The processor sets this flag when an instruction faults, or when it interrupts one that has a `rep` prefix.
const RESUME_FLAG: u64 = 1 << 16;
/// How often an attachment that brings no event is checked.
const PATIENCE: Duration = Duration::from_millis(50);
/// A thread that waits in a system call is followed for about this long. No debugger can attach to it meanwhile.
const MAX_FOLLOWED_WAIT: Duration = Duration::from_secs(1);

/// Where a stopped thread is.
pub(super) enum Position<'a> {
    /// It stopped as asked, in user mode.
    Program(&'a user_regs_struct),
    /// It stopped as asked, in a system call or a page fault.
    Kernel,
    /// It stopped as asked, in code whose instructions and system calls are not those that the recorder knows.
    ThirtyTwoBitCode,
    /// It has returned from the system call that it was followed through.
    AfterSystemCall(&'a user_regs_struct),
}

/// What is to become of a stopped thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Next {
    Release,
    /// It runs on, and stops again when it returns from its next system call.
    FollowSystemCall,
}

/// The threads that the calling thread is attached to. When that thread ends, the kernel lets them go.
pub(super) struct Tracer {
    attachments: HashMap<Pid, Attachment>,
    reaper: Reaper,
}

struct Attachment {
    task: TaskId,
    goal: Goal,
    /// Whether it has entered a system call, so that its next stop for one is the exit.
    is_in_call: bool,
    /// When it was last asked to stop or resumed.
    since: Instant,
    checked: Instant,
}

enum Goal {
    /// It has been asked to stop.
    Stop,
    Follow,
    Complete(Box<Remainder>),
    /// As `Complete`, but asked to stop with what it has.
    Abandon(Box<Remainder>),
}

/// Breaks a deadlock between attaching and `exec`, from another thread of the recorder.
///
/// An `exec` ends the other threads of its process and waits until the tracer has reaped those that it holds. It does
/// so under a lock that attaching needs.
#[derive(Clone, Default)]
pub(super) struct Reaper {
    /// While the tracer attaches to a thread, the others that it holds in that process.
    siblings: Arc<Mutex<Vec<Pid>>>,
}

impl Reaper {
    pub fn reap_siblings(&self) {
        for &thread in self.siblings().iter() {
            sys::reap_if_ended(thread);
        }
    }

    fn siblings(&self) -> MutexGuard<'_, Vec<Pid>> {
        self.siblings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tracer {
    pub fn new(reaper: Reaper) -> Self {
        Self { attachments: HashMap::default(), reaper }
    }

    pub fn holds(&self, thread: Pid) -> bool {
        self.attachments.contains_key(&thread)
    }

    /// A thread that is being followed may have taken another way than its copy, and never come to a system call.
    pub fn can_interrupt(&self, task: TaskId) -> bool {
        self.attachments.get(&task.thread).is_none_or(Attachment::is_heading_for_call)
    }

    /// Asks a thread to stop.
    pub fn interrupt(&mut self, task: TaskId) -> nix::Result<()> {
        if let Some(attachment) = self.attachments.get_mut(&task.thread) {
            attachment.goal = Goal::Stop;
            return ptrace::interrupt(task.thread);
        }
        self.seize(task)?;
        let mut task = task;
        if ptrace::interrupt(task.thread).is_err() {
            // Attaching waits for an `exec` to finish, which gives the thread its leader's number.
            task = TaskId::leader(task.process);
            ptrace::interrupt(task.thread)?;
        }
        let now = Instant::now();
        let attachment = Attachment { task, goal: Goal::Stop, is_in_call: false, since: now, checked: now };
        self.attachments.insert(task.thread, attachment);
        Ok(())
    }

    /// Shows `visit` a thread that has reached a [`Position`], and resumes the thread whatever it stopped for.
    pub fn handle_stop(&mut self, thread: Pid, stop: Stop, visit: impl FnOnce(TaskId, Position) -> Next) {
        if stop == Stop::Exec {
            self.forget(thread);
        }
        if let Some(attachment) = self.attachments.get_mut(&thread)
            && attachment.handle_stop(stop, visit) == Ok(Next::FollowSystemCall)
        {
            attachment.since = Instant::now();
            // Requests fail when the thread has been killed meanwhile. Its end is then the next event.
            let _ = ptrace::syscall(thread, None);
        } else if sys::detach(thread, stop).is_ok() {
            self.attachments.remove(&thread);
        }
    }

    /// Forgets a thread that has ended or has run `exec`. If it has the leader's number, no other is left.
    pub fn forget(&mut self, thread: Pid) {
        self.attachments.retain(|_, Attachment { task, .. }| thread != task.thread && thread != task.process);
    }

    /// Forgets threads whose end brings no event: a leader that ends before its threads, or one that `exec` replaces.
    pub fn forget_vanished(&mut self) {
        self.attachments.retain(|_, Attachment { task, checked, .. }| {
            if checked.elapsed() < PATIENCE {
                return true;
            }
            *checked = Instant::now();
            let Some(status) = task.read::<Status>("status") else { return false };
            let is_ended_leader = task.is_leader() && status.state.starts_with('Z');
            status.tracerpid == gettid().as_raw() && !is_ended_leader
        });
    }

    /// Whether a thread has been waiting in a followed system call for too long.
    pub fn has_long_wait(&self) -> bool {
        self.attachments.values().any(|held| held.is_in_followed_call() && held.since.elapsed() > MAX_FOLLOWED_WAIT)
    }

    /// Whether the tracer's thread can end without any thread of the program noticing.
    ///
    /// That is the only way to let go of a thread in a system call without waking it.
    pub fn can_leave(&self) -> bool {
        self.attachments.values().all(Attachment::is_in_followed_call)
    }

    /// Stops following the threads that have not reached their system call.
    pub fn recall_followed(&mut self) {
        for attachment in self.attachments.values_mut() {
            if attachment.is_heading_for_call() {
                attachment.goal = Goal::Stop;
                let _ = ptrace::interrupt(attachment.task.thread);
            }
        }
    }

    /// Makes the calls that are being completed return what they have. Returns how many there are.
    pub fn abandon_remainders(&mut self) -> u64 {
        let mut count = 0;
        for attachment in self.attachments.values_mut() {
            attachment.goal = match std::mem::replace(&mut attachment.goal, Goal::Stop) {
                Goal::Complete(remainder) => {
                    count += 1;
                    let _ = ptrace::interrupt(attachment.task.thread);
                    Goal::Abandon(remainder)
                }
                other => other,
            };
        }
        count
    }

    fn seize(&self, task: TaskId) -> nix::Result<()> {
        let held = self.attachments.values().map(|attachment| attachment.task);
        // An `exec` needs no help with the leader, whose end is also the program's exit status.
        let siblings = held.filter(|other| other.process == task.process && !other.is_leader());
        self.reaper.siblings().extend(siblings.map(|sibling| sibling.thread));
        // An `exec` that ends other threads can cancel the interrupt. Without a stop of its own, the thread would stay
        // attached for good.
        let options = ptrace::Options::PTRACE_O_TRACESYSGOOD | ptrace::Options::PTRACE_O_TRACEEXEC;
        let result = ptrace::seize(task.thread, options);
        self.reaper.siblings().clear();
        result
    }
}

impl Attachment {
    fn is_heading_for_call(&self) -> bool {
        matches!(self.goal, Goal::Follow) && !self.is_in_call
    }

    fn is_in_followed_call(&self) -> bool {
        matches!(self.goal, Goal::Follow) && self.is_in_call
    }

    fn handle_stop(&mut self, stop: Stop, visit: impl FnOnce(TaskId, Position) -> Next) -> nix::Result<Next> {
        let registers = ptrace::getregs(self.task.thread)?;
        if stop == Stop::SystemCall && !self.is_in_call {
            self.is_in_call = true;
            // Releasing a thread wakes it as a signal would, which would abort most calls from here.
            let can_be_followed = system_call::can_be_followed(registers.orig_rax as i64);
            return Ok(if can_be_followed { Next::FollowSystemCall } else { Next::Release });
        }
        self.is_in_call = false;

        match (std::mem::replace(&mut self.goal, Goal::Follow), stop) {
            (Goal::Complete(remainder), _) => self.go_on_completing(remainder, stop, &registers),
            (Goal::Abandon(mut remainder), _) => {
                if stop == Stop::SystemCall {
                    remainder.add_result(&registers);
                }
                remainder.finish()?;
                Ok(Next::Release)
            }
            (_, Stop::Group | Stop::Exec) => Ok(Next::Release),
            _ if registers.cs != USER_CS => Ok(visit(self.task, Position::ThirtyTwoBitCode)),
            (_, Stop::Signal(_)) => {
                system_call::restart_if_failed(self.task.thread, &registers)?;
                Ok(Next::Release)
            }
            (Goal::Follow, Stop::SystemCall) => self.leave_followed_call(&registers, visit),
            (Goal::Follow, Stop::Interrupt) => self.repair_call(&registers),
            (Goal::Stop, _) if system_call::is_in_call(&registers) || self.is_in_page_fault(&registers) => {
                visit(self.task, Position::Kernel);
                self.repair_call(&registers)
            }
            (Goal::Stop, _) => Ok(visit(self.task, Position::Program(&registers))),
        }
    }

    fn leave_followed_call(
        &mut self,
        registers: &user_regs_struct,
        visit: impl FnOnce(TaskId, Position) -> Next,
    ) -> nix::Result<Next> {
        // Even a signal that the program ignores wakes a thread that is traced.
        let is_cut_short =
            Remainder::of(self.task, registers).is_some() && self.task.has_only_ignored_signals_pending();
        if is_cut_short || system_call::was_aborted(registers) {
            return self.repair_call(registers);
        }
        Ok(visit(self.task, Position::AfterSystemCall(registers)))
    }

    /// Undoes what waking the thread did to its system call, if it is in one.
    fn repair_call(&mut self, registers: &user_regs_struct) -> nix::Result<Next> {
        system_call::restart_if_failed(self.task.thread, registers)?;
        let Some(remainder) = Remainder::of(self.task, registers) else { return Ok(Next::Release) };
        remainder.prepare_call()?;
        self.goal = Goal::Complete(Box::new(remainder));
        Ok(Next::FollowSystemCall)
    }

    fn go_on_completing(
        &mut self,
        mut remainder: Box<Remainder>,
        stop: Stop,
        registers: &user_regs_struct,
    ) -> nix::Result<Next> {
        let goes_on = match stop {
            Stop::SystemCall => remainder.add_result(registers),
            // An earlier request of the recorder's own.
            Stop::Interrupt => true,
            // Any other signal would have cut the call short without the recorder too.
            Stop::Signal(signal) => self.task.ignores(signal),
            Stop::Group | Stop::Exec => false,
        };
        if !goes_on {
            remainder.finish()?;
            return Ok(Next::Release);
        }
        remainder.prepare_call()?;
        self.goal = Goal::Complete(remainder);
        Ok(Next::FollowSystemCall)
    }

    fn is_in_page_fault(&self, registers: &user_regs_struct) -> bool {
        const REP_PREFIXES: [u8; 2] = [0xf2, 0xf3];
        if registers.eflags & RESUME_FLAG == 0 {
            return false;
        }
        let code = ptrace::read(self.task.thread, registers.rip as ptrace::AddressType);
        code.is_ok_and(|word| !REP_PREFIXES.contains(&(word as u8)))
    }
}
