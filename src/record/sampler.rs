//! Turns stops into samples, and keeps count.

use std::io;

use foldhash::HashMap;
use libc::user_regs_struct;
use nix::unistd::Pid;

use super::lookahead::{Lookahead, Memory, Processor};
use super::maps::Maps;
use super::recording::Recording;
use super::sample::take_samples;
use super::sys;
use super::tasks::{TaskEvent, TaskId};
use super::tracer::Position;

/// What a recording came to.
#[derive(Default)]
pub(super) struct Totals {
    pub samples: u64,
    pub stops: u64,
    pub stops_in_32_bit_code: u64,
    pub refusals: u64,
}

pub(super) struct Sampler {
    processor: Processor,
    /// After a failure to write, the program runs on unsampled.
    recording: io::Result<Recording>,
    max_samples: u64,
    totals: Totals,
    maps: HashMap<Pid, Maps>,
}

impl Sampler {
    pub fn new(processor: Processor, recording: Recording, max_samples: u64) -> Self {
        let (totals, maps) = Default::default();
        Self { processor, recording: Ok(recording), max_samples, totals, maps }
    }

    pub fn wants_more(&self) -> bool {
        self.totals.samples < self.max_samples && self.recording.is_ok()
    }

    pub fn note(&mut self, event: TaskEvent) {
        if let TaskEvent::Ended { task, .. } = event
            && task.is_leader()
        {
            self.maps.remove(&task.process);
        }
        if let Ok(recording) = &mut self.recording
            && let Err(error) = recording.add_task_event(event)
        {
            self.recording = Err(error);
        }
    }

    pub fn note_refusal(&mut self) {
        self.totals.refusals += 1;
    }

    pub fn visit(&mut self, task: TaskId, position: Position) {
        match position {
            Position::Program(registers) => {
                if let Err(error) = self.sample(task, registers) {
                    self.recording = Err(error);
                }
            }
            // Sampling what follows the call would credit it with the kernel's time.
            Position::SystemCall => {}
            Position::ThirtyTwoBitCode => self.totals.stops_in_32_bit_code += 1,
        }
        self.totals.stops += 1;
    }

    pub fn finish(self) -> io::Result<Totals> {
        self.recording?.finish().map(|()| self.totals)
    }

    fn sample(&mut self, task: TaskId, registers: &user_regs_struct) -> io::Result<()> {
        let maps = self.maps.entry(task.process).or_default();
        // The last two fail if the thread has been killed meanwhile.
        let (Ok(recording), Ok(()), Ok(vectors)) =
            (&mut self.recording, maps.refresh(task.thread), sys::vector_state(task.thread))
        else {
            return Ok(());
        };
        let copy = Lookahead::new(registers, vectors, Memory::new(task.thread, maps), &mut self.processor);
        let wanted = (self.max_samples - self.totals.samples) as usize;
        for sample in take_samples(copy).into_iter().take(wanted) {
            recording.add_sample(task, maps, &sample)?;
            self.totals.samples += 1;
        }
        Ok(())
    }
}
