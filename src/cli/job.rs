//! A run that is described by the command's flags.

use std::ffi::OsString;
use std::path::Path;

use super::terminal::Terminal;
use crate::api::{Error, Outcome};
use crate::base::error::ErrorKind;
use crate::diagnose::stages::Stage;
use crate::model::settings::Format;

/// A run of profgen, from traces to a profile on disk.
///
/// The common settings have methods. Every other flag of the command goes through [`Job::flag`].
///
/// ```
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let profile = folder.path().join("demo.prof");
/// let job = profgen::Job::new("testdata/demo/demo").perf("testdata/demo/perf.script").output(&profile);
/// let outcome = job.format(profgen::Format::Text).flag("--ignore-stack-samples").run()?;
/// assert!(outcome.samples_used() > 0);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Job {
    arguments: Vec<OsString>,
}

impl Job {
    /// A job for the executable or shared library that was recorded.
    pub fn new(binary: impl AsRef<Path>) -> Self {
        Self { arguments: Vec::new() }.path("--binary=", binary.as_ref())
    }

    /// Adds a trace: perf.data or the output of `perf script`, compressed or not.
    #[must_use]
    pub fn perf(self, trace: impl AsRef<Path>) -> Self {
        self.path("--perf=", trace.as_ref())
    }

    /// Sets where the profile goes. The default is the binary's name with `.prof` added, in the current folder.
    #[must_use]
    pub fn output(self, path: impl AsRef<Path>) -> Self {
        self.without("--output=").path("--output=", path.as_ref())
    }

    /// Sets the profile's format. The default is [`Format::Extbinary`].
    #[must_use]
    pub fn format(self, format: Format) -> Self {
        self.without("--format=").flag(format!("--format={format:?}").to_lowercase())
    }

    /// Adds one argument of the command line, such as `--ignore-stack-samples` or `--jobs=4`.
    #[must_use]
    pub fn flag(mut self, flag: impl Into<OsString>) -> Self {
        self.arguments.push(flag.into());
        self
    }

    /// Writes the profile, on threads of its own. Warnings are returned, not printed.
    ///
    /// # Errors
    ///
    /// If a flag or an input is wrong, or the profile would be empty. Any earlier output is then left as it was.
    pub fn run(&self) -> Result<Outcome, Error> {
        self.run_observed(|_| {})
    }

    /// Like [`Job::run`], and calls `observer` as each stage ends.
    ///
    /// # Errors
    ///
    /// As for [`Job::run`].
    pub fn run_observed(&self, mut observer: impl FnMut(&Stage) + Send) -> Result<Outcome, Error> {
        let options =
            super::arguments::parse_job(&self.arguments).map_err(|error| error.of_kind(ErrorKind::Settings))?;
        let terminal = Terminal::new(false, options.trace.show_mmap_events);
        let account = super::run::run(&options, &terminal, &mut observer)?.commit()?;
        Ok(Outcome::new(account))
    }

    fn without(mut self, flag: &str) -> Self {
        self.arguments.retain(|argument| !argument.as_encoded_bytes().starts_with(flag.as_bytes()));
        self
    }

    fn path(self, flag: &str, path: &Path) -> Self {
        self.flag([flag.as_ref(), path.as_os_str()].into_iter().collect::<OsString>())
    }
}
