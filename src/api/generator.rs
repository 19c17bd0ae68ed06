//! Describes a run, and starts it.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::progress::{Caller, ProgressCallback};
use super::readers::{self, Feeder};
use super::{Cancellation, Error, Outcome, Profile, Progress, Settings};
use crate::base::error::{self, ErrorKind};
use crate::base::limits;
use crate::diagnose::ProfileAccount;
use crate::io::input::Source;
use crate::pipeline::timing::Stages;
use crate::pipeline::{CountSources, Inputs, Pipeline, with_threads};
use crate::stages::aggregate::SampleSources;
use crate::stages::write::Product;

/// Makes the [`Profile`] of one binary from its traces.
///
/// A trace is perf.data or the output of `perf script`, compressed or not.
pub struct Generator<'a> {
    binary: PathBuf,
    traces: Vec<Source>,
    feeders: Vec<Feeder<'a>>,
    settings: Settings,
    on_progress: ProgressCallback<'a>,
    cancellation: Cancellation,
}

impl<'a> Generator<'a> {
    /// A run for the executable or shared library that was recorded.
    pub fn new(binary: impl AsRef<Path>) -> Self {
        Self {
            binary: binary.as_ref().to_owned(),
            traces: Vec::new(),
            feeders: Vec::new(),
            settings: Settings::default(),
            on_progress: Box::new(|_| {}),
            cancellation: Cancellation::default(),
        }
    }

    /// Adds a trace in a file, which all threads can read at once.
    #[must_use]
    pub fn trace_file(mut self, path: impl AsRef<Path>) -> Self {
        self.traces.push(Source::Path(path.as_ref().to_owned()));
        self
    }

    /// Adds a trace from any reader. Messages call it `name`.
    #[must_use]
    pub fn trace_reader(mut self, name: &str, reader: impl Read + 'a) -> Self {
        let (feeder, source) = readers::connect(name.into(), reader);
        self.feeders.push(feeder);
        self.traces.push(source);
        self
    }

    /// Replaces the default settings.
    #[must_use]
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Has `callback` told of the run's progress, on one of the run's own threads.
    #[must_use]
    pub fn on_progress(self, callback: impl FnMut(Progress) + Send + 'a) -> Self {
        Self { on_progress: Box::new(callback), ..self }
    }

    /// Lets `cancellation` stop the run.
    #[must_use]
    pub fn cancelled_by(self, cancellation: &Cancellation) -> Self {
        Self { cancellation: cancellation.clone(), ..self }
    }

    /// Makes the profile, on threads of its own. Nothing is printed, and no file is written but temporary ones.
    ///
    /// # Errors
    ///
    /// If an input is wrong, the profile would be empty, or the run is cancelled: see [`Error::kind`].
    pub fn run(self) -> Result<(Profile, Outcome), Error> {
        let Self { binary, traces, feeders, settings, on_progress, cancellation } = self;
        check(&traces, &settings)?;
        let counts = CountSources::Samples(SampleSources { traces, ..SampleSources::default() });
        let inputs = Inputs { binaries: vec![binary], module_directories: Vec::new(), counts };
        let caller = Caller { on_progress: Mutex::new(on_progress), cancellation };
        std::thread::scope(|scope| {
            let run = std::thread::Builder::new().spawn_scoped(scope, || generate(inputs, &settings, &caller))?;
            for feeder in feeders {
                if !feeder.feed() {
                    break;
                }
            }
            run.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

fn check(traces: &[Source], settings: &Settings) -> error::Result<()> {
    let refuse = |problem: &str| Err(error::Error::new(problem).of_kind(ErrorKind::Settings));
    if traces.is_empty() {
        return refuse("no trace was given");
    }
    if settings.threads.is_some_and(|threads| threads.get() > limits::JOBS as usize) {
        return refuse(&format!("there can be at most {} threads", limits::JOBS));
    }
    Ok(())
}

fn generate(inputs: Inputs, settings: &Settings, caller: &Caller) -> Result<(Profile, Outcome), Error> {
    let resolved = settings.resolve();
    let mut made = None;
    let mut keep = |product: Product, _: &mut ProfileAccount, _: &mut Stages| {
        if let Product::Profile { profile, .. } = product {
            made = Some(Profile::new(profile, resolved.compat));
        }
        Ok(())
    };
    let mut ignore_stages = |_: &_| {};
    let pipeline = Pipeline { settings: &resolved, stages: Stages::new(caller, &mut ignore_stages), digests: None };
    let account = with_threads(settings.threads.map(usize::from), || pipeline.run(inputs, &mut keep))?;
    Ok((made.expect("a run that succeeds makes its binary's profile"), Outcome::new(account)))
}
