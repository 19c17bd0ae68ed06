//! What the targets in `tools/fuzz` call: the whole pipeline, without the costs of starting a run.

use std::ffi::OsString;
use std::path::Path;

use crate::account::stages::Stages;
use crate::format::destination::Destination;
use crate::format::output::Output;
use crate::options::Options;
use crate::{cli, pipeline};

/// A command line that is parsed once and run many times, on files whose contents change.
pub struct PreparedJob(Options);

impl PreparedJob {
    /// Also makes the calling thread the only worker, so that coverage is repeatable.
    pub fn new(arguments: &[OsString]) -> Self {
        // Fails for every job but the first, and the pool is then the wanted one already.
        rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().ok();
        Self(cli::arguments::parse_job(arguments).expect("valid flags"))
    }

    /// Discards the profile. Returns the messages that a user would see.
    pub fn run(&self) -> Result<Vec<String>, String> {
        let nowhere = Path::new("/dev/null");
        let output = Output::create(nowhere, Destination::Stream(nowhere.into())).expect("a writable /dev/null");
        let profiles = pipeline::write_profiles(&self.0, &mut Stages::new(&mut |_| {}), &mut [output], &mut Vec::new());
        let warnings = profiles.map_err(|error| error.to_string())?.into_iter().flat_map(|profile| profile.warnings);
        Ok(warnings.map(|warning| warning.message).collect())
    }
}
