//! Runs each stage under a clock, and measures the memory that it leaves.

use std::time::Instant;

use crate::base::error::Result;
use crate::base::memory;
use crate::base::watcher::Watcher;
use crate::diagnose::stages::Stage;

/// Is told of each stage as it ends.
pub type StageObserver<'a> = &'a mut (dyn FnMut(&Stage) + Send);

pub struct Stages<'a> {
    pub finished: Vec<Stage>,
    pub watcher: &'a dyn Watcher,
    observer: StageObserver<'a>,
}

impl<'a> Stages<'a> {
    pub fn new(watcher: &'a dyn Watcher, observer: StageObserver<'a>) -> Self {
        Self { finished: Vec::new(), watcher, observer }
    }

    /// Runs a stage, unless the run has been cancelled. What `work` owns is freed, and given back to the system, before
    /// the stage is measured.
    pub fn run<T>(&mut self, name: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.watcher.stage_started(name);
        self.watcher.check()?;
        let start = Instant::now();
        let result = work();
        memory::release_free_pages();
        let stage = Stage::ended(name, start.elapsed().as_secs_f64());
        (self.observer)(&stage);
        self.finished.push(stage);
        result
    }
}
