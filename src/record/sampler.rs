//! Turns stopped threads into samples in the file, and keeps count.

use std::collections::BTreeSet;
use std::io;

use foldhash::HashMap;
use libc::user_regs_struct;
use nix::unistd::Pid;

use super::lookahead::{Code, Halt, Lookahead, Memory, PageStore, Processor};
use super::maps::Maps;
use super::pace::Weight;
use super::recording::Recording;
use super::sanitizer::LeakSanitizerDetector;
use super::stretch::Stretch;
use super::task::TaskId;
use super::tasks::TaskEvent;
use super::tracer::Next;
use super::uncovered::Coverage;
use super::{sys, system_call};

/// What a recording has come to.
#[derive(Clone, Default)]
pub(crate) struct Totals {
    pub samples: u64,
    pub stops: u64,
    pub stops_in_32_bit_code: u64,
    /// Attempts to stop a thread that the kernel refused.
    pub refusals: u64,
    pub coverage: Coverage,
    pub stretches: u64,
    /// Stretches that ended early, at an instruction that the recorder cannot run or at memory that it cannot read.
    pub halted_stretches: u64,
    /// System calls that returned early, because the recording ended while they were being completed.
    pub calls_cut_short: u64,
    /// The names of the programs that were left unsampled because they run LeakSanitizer.
    pub sanitized_programs: BTreeSet<String>,
}

pub(super) struct Sampler {
    processor: Processor,
    pages: PageStore,
    /// After a failure to write, the program runs on unsampled.
    recording: io::Result<Recording>,
    max_samples: u64,
    pub totals: Totals,
    processes: HashMap<Pid, Process>,
    /// The stretches that wait for their threads to return from a system call.
    waiting: HashMap<TaskId, Stretch>,
    leak_sanitizer: LeakSanitizerDetector,
}

/// What is kept of a process between stops.
#[derive(Default)]
struct Process {
    maps: Maps,
    code: Code,
}

impl Sampler {
    pub fn new(processor: Processor, recording: Recording, max_samples: u64) -> Self {
        Self {
            processor,
            pages: PageStore::new(),
            recording: Ok(recording),
            max_samples,
            totals: Totals::default(),
            processes: HashMap::default(),
            waiting: HashMap::default(),
            leak_sanitizer: LeakSanitizerDetector::default(),
        }
    }

    pub fn wants_more(&self) -> bool {
        self.totals.samples < self.max_samples && self.recording.is_ok()
    }

    pub fn note(&mut self, events: Vec<TaskEvent>) {
        for event in events {
            if let TaskEvent::Ended { task, .. } = event {
                self.waiting.remove(&task);
                if task.is_leader() {
                    self.processes.remove(&task.process);
                }
            }
            if let Ok(recording) = &mut self.recording
                && let Err(error) = recording.add_task_event(event)
            {
                self.recording = Err(error);
            }
        }
    }

    /// Whether a thread can be stopped without harm.
    pub fn may_stop(&mut self, task: TaskId) -> bool {
        let process = self.processes.entry(task.process).or_default();
        process.maps.read_if_old(task.thread);
        if !self.leak_sanitizer.is_in(task, &process.maps) {
            return true;
        }
        if let Some(stat) = TaskId::leader(task.process).stat() {
            self.totals.sanitized_programs.insert(stat.comm);
        }
        false
    }

    /// Samples a thread that has stopped in user mode.
    pub fn begin_stretch(&mut self, task: TaskId, registers: &user_regs_struct, weight: Weight) -> Next {
        self.totals.stretches += 1;
        self.run(task, registers, Stretch::new(weight))
    }

    /// Samples on, now that the thread has returned from the system call at which its copy halted.
    pub fn resume_stretch(&mut self, task: TaskId, registers: &user_regs_struct) -> Next {
        let Some(mut stretch) = self.waiting.remove(&task) else { return Next::Release };
        stretch.resume_at(registers.rip);
        self.run(task, registers, stretch)
    }

    pub fn finish(self) -> io::Result<Totals> {
        self.recording?.finish()?;
        Ok(self.totals)
    }

    fn run(&mut self, task: TaskId, registers: &user_regs_struct, mut stretch: Stretch) -> Next {
        let Process { maps, code } = self.processes.entry(task.process).or_default();
        // Both fail if the thread has been killed meanwhile.
        let Ok(vectors) = sys::vector_state(task.thread) else { return Next::Release };
        let Ok(memory) = Memory::new(task.thread, maps, &mut self.pages) else { return Next::Release };

        let mut copy = Lookahead::new(registers, vectors, memory, code, &mut self.processor);
        let halt = stretch.run(&mut copy);
        for sample in stretch.take_samples(&mut copy) {
            if self.totals.samples < self.max_samples
                && let Ok(recording) = &mut self.recording
            {
                self.totals.samples += 1;
                if let Err(error) = recording.add_sample(task, maps, &sample) {
                    self.recording = Err(error);
                }
            }
        }

        match halt {
            Halt::SystemCall { number, .. } if system_call::can_be_followed(number) => {
                self.waiting.insert(task, stretch);
                Next::FollowSystemCall
            }
            Halt::SystemCall { .. } | Halt::Limit => Next::Release,
            Halt::Fault | Halt::Unsupported => {
                self.totals.halted_stretches += 1;
                Next::Release
            }
        }
    }
}
