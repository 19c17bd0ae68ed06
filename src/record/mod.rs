//! `profgen record`: branch samples from an unmodified program, on a machine without branch-record hardware.
//!
//! It takes [`Settings`], and gives a perf.data file and the [`Totals`]. Now and then it stops a thread, and runs a
//! copy of it for a *stretch* of some thousand branches. The samples are chosen from those.
//!
//! | Module | Job |
//! | --- | --- |
//! | `stand_in`, `subject`, `program` | The recorder's two processes, signals, job control and the exit status |
//! | `permission`, `sanitizer` | What may be stopped |
//! | `session` | The event loop |
//! | `tasks`, `task` | Finds the threads |
//! | `pace`, `uncovered`, `scheduler` | Decides when to stop each, and what the stop weighs |
//! | `tracer`, `system_call`, `remainder` | Stops a thread and lets it go, unnoticed |
//! | `lookahead`, `maps` | Runs a copy of the stopped thread |
//! | `sampler`, `stretch`, `call_stack` | Chooses samples from the copy's branches |
//! | `recording`, `perf_data` | Writes the file |
//! | `sys` | System calls that need `unsafe` |

mod call_stack;
mod error;
mod lookahead;
mod maps;
mod pace;
mod perf_data;
mod permission;
mod program;
mod recording;
mod remainder;
mod sampler;
mod sanitizer;
mod scheduler;
mod session;
mod stand_in;
mod stretch;
mod subject;
mod sys;
mod system_call;
mod task;
mod tasks;
mod tracer;
mod uncovered;

use std::ffi::OsString;
use std::io;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use nix::unistd::{Pid, setpgid};

pub(crate) use self::error::RecordError;
use self::lookahead::Processor;
use self::perf_data::Layout;
use self::program::Program;
use self::recording::Recording;
use self::sampler::Sampler;
pub(crate) use self::sampler::Totals;
use self::session::Session;
use self::stand_in::{Role, StandIn};
use self::subject::Subject;
use self::sys::{Ending, InheritedSignals};
use self::tasks::Tasks;

/// What to record, and how.
pub(crate) struct Settings {
    pub target: Target,
    pub output: PathBuf,
    /// The mean CPU time between two stops of a thread.
    pub period: Duration,
    /// The wall time before sampling begins.
    pub delay: Duration,
    /// The wall time for which sampling lasts.
    pub duration: Option<Duration>,
    pub max_samples: Option<NonZeroU64>,
    pub with_stacks: bool,
}

pub(crate) enum Target {
    /// A program to start.
    Command { name: OsString, arguments: Vec<OsString> },
    /// Processes that are running already.
    Running(Vec<Pid>),
}

/// Is told how the recording goes.
pub(crate) trait Observer: Send {
    /// Called many times a second while sampling lasts.
    fn progress(&mut self, elapsed: Duration, samples: u64);

    /// The file is complete. A started program may still be running.
    fn finished(&mut self, totals: &Totals);
}

/// Records, and returns the exit code of a started program. If a signal ends that, it ends this process too.
///
/// This takes over the signals and the children of the process, which must have no other thread. It returns in two
/// processes, and both must exit with the result: the child that does the work, and then this one, with the same code.
pub(crate) fn record(settings: &Settings, observer: &mut dyn Observer) -> Result<ExitCode, RecordError> {
    let signals = InheritedSignals::take_over()?;
    let ending = match stand_in::split()? {
        Role::StandIn { sampling_process } => stand_in::stand_in_for(sampling_process)?,
        Role::Sampling(stand_in) => sample(settings, observer, signals, stand_in)?,
    };
    Ok(stand_in::imitate(ending))
}

fn sample(
    settings: &Settings,
    observer: &mut dyn Observer,
    signals: InheritedSignals,
    stand_in: StandIn,
) -> Result<Ending, RecordError> {
    let output_error = |cause| RecordError::Output { path: settings.output.clone(), cause };
    permission::check_proc_filesystem()?;
    let running = check_target(&settings.target)?;
    if overwrites_target(settings) {
        return Err(output_error(io::Error::other("the command uses that file")));
    }
    let processor = Processor::new().map_err(RecordError::Lookahead)?;
    let layout = Layout { period: settings.period, has_stacks: settings.with_stacks };
    let recording = Recording::create(&settings.output, layout).map_err(output_error)?;

    let tasks = Tasks::new(&running, settings.period);
    let mut subject = match &settings.target {
        Target::Command { name, arguments } => {
            Subject::started(Program::start(name, arguments, signals, stand_in)?, stand_in)
        }
        Target::Running(_) => {
            // In a group of its own, this process outlives even a `SIGKILL` for the whole job.
            setpgid(Pid::this(), Pid::this())?;
            Subject::running(running, stand_in)
        }
    };
    processor.catch_faults().map_err(RecordError::Lookahead)?;
    let mut sampler = Sampler::new(processor, recording, settings.max_samples.map_or(u64::MAX, NonZeroU64::get));
    Session::new(settings, tasks, &mut subject, &mut sampler, observer).run()?;

    // A recorder that was killed writes nothing.
    if stand_in.is_gone() {
        return Ok(Ending::Exited(1));
    }
    let totals = sampler.finish();
    if let Ok(totals) = &totals {
        observer.finished(totals);
    }
    let ending = subject.wait_for_end()?;
    totals.map_err(output_error)?;
    Ok(ending)
}

/// Fails if the target may not be traced. Returns its processes that are running already.
fn check_target(target: &Target) -> Result<Vec<Pid>, RecordError> {
    match target {
        Target::Command { .. } => {
            permission::check_children()?;
            Ok(Vec::new())
        }
        Target::Running(ids) => ids.iter().map(|&id| permission::check_running(id)).collect(),
    }
}

fn overwrites_target(settings: &Settings) -> bool {
    let Ok(output) = settings.output.canonicalize() else { return false };
    match &settings.target {
        Target::Command { name, arguments } => program::files_of(name, arguments).contains(&output),
        Target::Running(ids) => {
            ids.iter().any(|id| std::fs::read_link(format!("/proc/{id}/exe")).is_ok_and(|program| program == output))
        }
    }
}
