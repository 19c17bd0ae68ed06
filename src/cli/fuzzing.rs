//! What the targets in `tools/fuzz` call: the whole pipeline, without the costs of starting a run.

use std::ffi::OsString;
use std::io::Cursor;

use super::options::Options;
use super::terminal::Terminal;
use crate::diagnose::ProfileAccount;
use crate::diagnose::errors::explain;
use crate::pipeline::Pipeline;
use crate::pipeline::timing::Stages;
use crate::stages::write::{Product, write};

/// A command line that is parsed once and run many times, on files whose contents change.
pub struct PreparedJob(Options);

impl PreparedJob {
    /// Also makes the calling thread the only worker, so that coverage is repeatable.
    pub fn new(arguments: &[OsString]) -> Self {
        // Fails for every job but the first, and the pool is then the wanted one already.
        rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().ok();
        Self(super::arguments::parse_job(arguments).expect("valid flags"))
    }

    /// Discards the profile. Returns the messages that a user would see.
    pub fn run(&self) -> Result<Vec<String>, String> {
        let settings = self.0.settings();
        let terminal = Terminal::new(false, false);
        let mut observer = |_: &_| {};
        let pipeline = Pipeline { settings: &settings, stages: Stages::new(&terminal, &mut observer), digests: None };
        let mut discard = |product: Product, _: &mut ProfileAccount, _: &mut Stages| {
            write(product, &settings.write, settings.compat, &mut Cursor::new(Vec::new()))
        };
        let account = pipeline.run(self.0.inputs(), &mut discard).map_err(|error| explain(&error))?;
        let warnings = account.profiles.into_iter().flat_map(|profile| profile.warnings);
        Ok(warnings.map(|warning| warning.message).collect())
    }
}
