//! The loop that stops threads, samples them and lets them go, until the recording is over.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::pace::MAX_TICK;
use super::sampler::Sampler;
use super::scheduler::{self, Cpu};
use super::subject::Subject;
use super::sys::{self, Event};
use super::task::TaskId;
use super::tasks::Tasks;
use super::tracer::{Next, Position, Reaper, Tracer};
use super::{Observer, Settings};

/// A tick tries this many processors to find a thread to stop.
const MAX_CPUS_PER_TICK: usize = 4;
/// How long the end of a recording waits for the system calls that are being completed, and then for their threads.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
const REAPER_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Delay {
        until: Instant,
    },
    Sampling {
        since: Instant,
    },
    /// Sampling is over, and the last threads are being let go.
    Releasing {
        since: Instant,
    },
}

pub(super) struct Session<'a> {
    subject: &'a mut Subject,
    sampler: &'a mut Sampler,
    observer: &'a mut dyn Observer,
    tasks: Tasks,
    period: Duration,
    duration: Option<Duration>,
    phase: Phase,
    next_tick: Instant,
    /// Processors take turns. This one had the last.
    last_cpu: Cpu,
}

impl<'a> Session<'a> {
    pub fn new(
        settings: &Settings,
        tasks: Tasks,
        subject: &'a mut Subject,
        sampler: &'a mut Sampler,
        observer: &'a mut dyn Observer,
    ) -> Self {
        let now = Instant::now();
        Self {
            subject,
            sampler,
            observer,
            tasks,
            period: settings.period,
            duration: settings.duration,
            phase: Phase::Delay { until: now + settings.delay },
            next_tick: now,
            last_cpu: Cpu(0),
        }
    }

    /// Samples until the recording is over, and leaves no thread attached.
    pub fn run(mut self) -> nix::Result<()> {
        while !matches!(self.phase, Phase::Releasing { .. }) {
            self.trace_on_new_thread()?;
        }
        self.sampler.note(self.tasks.end_all());
        self.sampler.totals.coverage = self.tasks.coverage();
        Ok(())
    }

    /// The end of the new thread lets go of the threads that still wait in system calls, without waking them.
    fn trace_on_new_thread(&mut self) -> nix::Result<()> {
        let reaper = Reaper::default();
        let tracer = Tracer::new(reaper.clone());
        let (sender, receiver) = mpsc::channel();
        std::thread::scope(|scope| {
            let tracing = std::thread::Builder::new().spawn_scoped(scope, move || sender.send(self.trace(tracer)));
            let tracing = tracing.map_err(|_| Errno::EAGAIN)?;
            loop {
                match receiver.recv_timeout(REAPER_INTERVAL) {
                    Ok(result) => {
                        let _ = tracing.join();
                        return result;
                    }
                    Err(RecvTimeoutError::Timeout) => reaper.reap_siblings(),
                    // The thread has panicked, and the scope passes that on.
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
            }
        })
    }

    /// Returns when the recording is over, or when a thread has been held for too long.
    fn trace(&mut self, mut tracer: Tracer) -> nix::Result<()> {
        scheduler::prepare_sampling_thread();
        loop {
            let had_event = self.handle_event(&mut tracer)?;
            if Instant::now() >= self.next_tick || self.subject.wants_end() {
                self.tick(&mut tracer);
            }
            if !had_event && self.should_leave(&tracer) {
                return Ok(());
            }
            let timeout =
                if had_event { Duration::ZERO } else { self.next_tick.saturating_duration_since(Instant::now()) };
            self.subject.wait(timeout);
        }
    }

    fn should_leave(&self, tracer: &Tracer) -> bool {
        match self.phase {
            Phase::Releasing { since } => tracer.can_leave() || since.elapsed() > 2 * RELEASE_TIMEOUT,
            _ => tracer.can_leave() && tracer.has_long_wait(),
        }
    }

    fn tick(&mut self, tracer: &mut Tracer) {
        let started = scheduler::own_cpu_time();
        tracer.forget_vanished();
        self.subject.check(|thread| tracer.holds(thread));
        self.advance_phase();
        let mut pause = MAX_TICK;
        match self.phase {
            Phase::Delay { until } => {
                self.sampler.note(self.tasks.search());
                pause = pause.min(until.saturating_duration_since(Instant::now()));
            }
            Phase::Sampling { since } => {
                self.sampler.note(self.tasks.search());
                self.interrupt_due_threads(tracer);
                self.observer.progress(since.elapsed(), self.sampler.totals.samples);
                // Ticks come a little too often, so that each thread's CPU time sets its pace. With very many
                // threads, looking at them must still leave time for sampling them.
                let cost = scheduler::own_cpu_time() - started;
                pause = pause.min(self.period).max(cost).mul_f64(0.25 + fastrand::f64());
            }
            Phase::Releasing { since } => {
                tracer.recall_followed();
                if since.elapsed() > RELEASE_TIMEOUT {
                    self.sampler.totals.calls_cut_short += tracer.abandon_remainders();
                }
            }
        }
        self.next_tick = Instant::now() + pause;
    }

    fn advance_phase(&mut self) {
        let now = Instant::now();
        let is_over = self.subject.wants_end() || !self.sampler.wants_more();
        match self.phase {
            Phase::Releasing { .. } => {}
            _ if is_over => self.phase = Phase::Releasing { since: now },
            Phase::Delay { until } if now >= until => {
                self.sampler.note(self.tasks.start_afresh());
                self.phase = Phase::Sampling { since: now };
            }
            Phase::Sampling { since } if self.duration.is_some_and(|duration| now - since >= duration) => {
                self.phase = Phase::Releasing { since: now };
            }
            Phase::Delay { .. } | Phase::Sampling { .. } => {}
        }
    }

    /// Stops the threads of one processor only. So however many are busy, few wait for the recorder at a time.
    fn interrupt_due_threads(&mut self, tracer: &mut Tracer) {
        let mut cpus = Vec::from_iter(self.tasks.busy_cpus(|task| tracer.can_interrupt(task)));
        let had_their_turn = cpus.partition_point(|&cpu| cpu <= self.last_cpu);
        cpus.rotate_left(had_their_turn);
        for cpu in cpus.into_iter().take(MAX_CPUS_PER_TICK) {
            self.last_cpu = cpu;
            scheduler::preempt(cpu);
            let due = self.tasks.take_due(cpu);
            for &task in &due {
                self.interrupt(tracer, task);
            }
            if !due.is_empty() {
                break;
            }
        }
    }

    fn interrupt(&mut self, tracer: &mut Tracer, task: TaskId) {
        if !self.sampler.may_stop(task) {
            return;
        }
        // A thread that has just ended refuses in the same way.
        if tracer.interrupt(task) == Err(Errno::EPERM) && task.stat().is_some() {
            self.sampler.totals.refusals += 1;
        }
    }

    /// Returns whether there was an event.
    fn handle_event(&mut self, tracer: &mut Tracer) -> nix::Result<bool> {
        let Some((thread, event)) = sys::poll_children()? else { return Ok(false) };
        match event {
            Event::Stopped(stop) => tracer.handle_stop(thread, stop, |task, position| self.visit(task, position)),
            Event::Ended(ending) => {
                self.tasks.note_end(thread);
                sys::reap_if_ended(thread);
                tracer.forget(thread);
                self.subject.note_end(thread, ending);
            }
        }
        Ok(true)
    }

    fn visit(&mut self, task: TaskId, position: Position) -> Next {
        if !matches!(self.phase, Phase::Sampling { .. }) {
            return Next::Release;
        }
        match position {
            Position::Program(registers) => {
                self.sampler.totals.stops += 1;
                let weight = self.tasks.weigh_stop(task);
                self.sampler.begin_stretch(task, registers, weight)
            }
            Position::AfterSystemCall(registers) => {
                self.tasks.note_followed_call(task, registers.orig_rax as i64);
                let next = self.sampler.resume_stretch(task, registers);
                if next == Next::Release {
                    self.tasks.end_following(task);
                }
                next
            }
            // Sampling what follows would credit it with the kernel's time.
            Position::Kernel => {
                self.sampler.totals.stops += 1;
                Next::Release
            }
            Position::ThirtyTwoBitCode => {
                self.sampler.totals.stops += 1;
                self.sampler.totals.stops_in_32_bit_code += 1;
                Next::Release
            }
        }
    }
}
