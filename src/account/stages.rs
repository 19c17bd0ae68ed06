//! Times each stage, and measures the memory that it leaves.

use std::fmt;
use std::time::Instant;

use serde::Serialize;

use crate::support::memory;

/// The cost of one stage of a run.
#[derive(Serialize, Clone, Debug)]
pub struct Stage {
    name: &'static str,
    seconds: f64,
    rss_bytes: Option<u64>,
    peak_rss_bytes: Option<u64>,
}

impl Stage {
    /// One of `open`, `aggregate`, `symbolize`, `generate`, `refine` and `write`; or `read`, for an existing profile.
    /// `--report` adds stages named `report`.
    pub fn name(&self) -> &str {
        self.name
    }

    /// Its wall time.
    pub fn seconds(&self) -> f64 {
        self.seconds
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<9} {:7.3} s", self.name, self.seconds)?;
        let mebibytes = |bytes| bytes as f64 / f64::from(1 << 20);
        let mut memory = self.rss_bytes.zip(self.peak_rss_bytes).into_iter();
        memory.try_for_each(|(now, peak)| {
            write!(f, "   RSS {:7.1} MiB   peak {:7.1} MiB", mebibytes(now), mebibytes(peak))
        })
    }
}

pub struct Stages<'a> {
    pub finished: Vec<Stage>,
    observer: &'a mut (dyn FnMut(&Stage) + Send),
}

impl<'a> Stages<'a> {
    pub fn new(observer: &'a mut (dyn FnMut(&Stage) + Send)) -> Self {
        Self { finished: Vec::new(), observer }
    }

    /// Runs a stage. What `work` owns is freed, and given back to the system, before the stage is measured.
    pub fn run<T>(&mut self, name: &'static str, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        memory::release_free_pages();
        let (rss_bytes, peak_rss_bytes) = memory::resident_bytes().unzip();
        let stage = Stage { name, seconds: start.elapsed().as_secs_f64(), rss_bytes, peak_rss_bytes };
        (self.observer)(&stage);
        self.finished.push(stage);
        result
    }
}
