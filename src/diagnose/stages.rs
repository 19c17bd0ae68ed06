//! What each stage cost.

use std::fmt;

use serde::Serialize;

use crate::base::memory;

/// The cost of one stage of a run.
#[derive(Serialize, Clone, Debug)]
pub struct Stage {
    name: &'static str,
    seconds: f64,
    rss_bytes: Option<u64>,
    peak_rss_bytes: Option<u64>,
}

impl Stage {
    /// Measures the process's memory as it is now.
    pub(crate) fn ended(name: &'static str, seconds: f64) -> Self {
        let (rss_bytes, peak_rss_bytes) = memory::resident_bytes().unzip();
        Self { name, seconds, rss_bytes, peak_rss_bytes }
    }

    /// One of `open`, `aggregate`, `symbolize`, `generate`, `refine` and `write`; or `read`, for an existing profile.
    /// `--report` adds stages named `report`, and a profile of several binaries one named `join`.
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
        if let (Some(now), Some(peak)) = (self.rss_bytes, self.peak_rss_bytes) {
            write!(f, "   RSS {:7.1} MiB   peak {:7.1} MiB", mebibytes(now), mebibytes(peak))?;
        }
        Ok(())
    }
}
