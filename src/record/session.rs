//! The loop that stops threads, samples them and lets them go, until the program ends.

use std::io;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::program::Program;
use super::sampler::{Sampler, Totals};
use super::sys::{self, Ending, Event};
use super::tasks::{TaskId, Tasks};
use super::tracer::Tracer;

/// At low frequencies, tasks are still looked for this often.
const MAX_TICK: Duration = Duration::from_millis(10);
/// Once sampling is over, only signals and children have news.
const IDLE_WAIT: Duration = Duration::from_secs(60);
/// How long a thread that outlives the program may take to reach the stop that it was asked for.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Session {
    program: Program,
    tasks: Tasks,
    tracer: Tracer,
    sampler: Sampler,
    /// Threads that are due for a stop, and wait for the tracer to be done with their process.
    due: Vec<TaskId>,
    next_tick: Instant,
    ending: Option<Ending>,
}

impl Session {
    pub fn new(program: Program, tasks: Tasks, sampler: Sampler) -> Self {
        let (tracer, due, ending) = Default::default();
        Self { program, tasks, tracer, sampler, due, next_tick: Instant::now(), ending }
    }

    /// Records until the program ends. `period` is the mean CPU time between two stops of a thread.
    pub fn run(mut self, period: Duration) -> nix::Result<(Ending, io::Result<Totals>)> {
        let ending = loop {
            self.handle_events()?;
            if let Some(ending) = self.ending {
                break ending;
            }
            let mut timeout = IDLE_WAIT;
            if self.sampler.wants_more() {
                if Instant::now() >= self.next_tick {
                    self.tick();
                    // The jitter keeps stops out of step with any rhythm of the program. Ticks come a little too often,
                    // so that each thread's CPU time sets its pace, not the recorder's delays.
                    self.next_tick = Instant::now() + period.min(MAX_TICK).mul_f64(0.25 + fastrand::f64());
                }
                self.interrupt_due_threads();
                timeout = self.next_tick.saturating_duration_since(Instant::now());
            }
            self.program.wait(timeout, &self.tasks);
        };
        self.release_survivors()?;
        self.tasks.finish().for_each(|event| self.sampler.note(event));
        Ok((ending, self.sampler.finish()))
    }

    fn tick(&mut self) {
        self.tasks.search().into_iter().for_each(|event| self.sampler.note(event));
        self.tracer.forget_vanished();
        self.due = self.tasks.due();
        // The next tick may come before every thread has had its turn.
        fastrand::shuffle(&mut self.due);
    }

    fn interrupt_due_threads(&mut self) {
        self.due.retain(|&task| {
            if self.tracer.holds(task.process) {
                return true;
            }
            // A thread that has just ended refuses in the same way.
            if self.tracer.interrupt(task) == Err(Errno::EPERM) && task.stat().is_some() {
                self.sampler.note_refusal();
                self.tasks.charge(task);
            }
            false
        });
    }

    fn handle_events(&mut self) -> nix::Result<()> {
        while let Some((thread, event)) = sys::poll_children()? {
            match event {
                Event::Stopped(stop) => self.tracer.handle_stop(thread, stop, |task, position| {
                    let started = Instant::now();
                    self.sampler.visit(task, position);
                    self.tasks.charge(task);
                    self.tasks.note_stop(task);
                    self.due.retain(|&other| other != task);
                    // The thread has made no progress meanwhile.
                    self.next_tick += started.elapsed();
                }),
                Event::Ended(ending) => {
                    self.tracer.forget(thread);
                    if thread == self.program.process {
                        self.ending = Some(ending);
                    }
                }
            }
        }
        Ok(())
    }

    /// The kernel would release these threads when the recorder exits, but not repair their system calls.
    fn release_survivors(&mut self) -> nix::Result<()> {
        let deadline = Instant::now() + RELEASE_TIMEOUT;
        while !self.tracer.is_idle() && Instant::now() < deadline {
            self.tracer.cut_transfers_short();
            std::thread::sleep(Duration::from_millis(1));
            self.handle_events()?;
            self.tracer.forget_vanished();
        }
        Ok(())
    }
}
