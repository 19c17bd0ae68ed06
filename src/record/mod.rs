//! `profgen record`: branch samples from an unmodified program, on a machine without branch-record hardware.
//!
//! | Module | Job |
//! | --- | --- |
//! | `session` | The event loop |
//! | `program` | Starts the program, and passes its signals and exit status on |
//! | `tasks` | Finds its threads, and paces their stops by CPU time |
//! | `tracer`, `system_call` | Stops a thread and lets it go, unnoticed |
//! | `lookahead` | Runs a copy of the stopped thread |
//! | `sampler`, `sample`, `call_stack` | Chooses samples from the copy's branches |
//! | `recording`, `perf_data` | Writes the file |

mod call_stack;
mod lookahead;
mod maps;
mod perf_data;
mod program;
mod recording;
mod sample;
mod sampler;
mod session;
mod sys;
mod system_call;
mod tasks;
mod tracer;

use std::ffi::OsString;
use std::io::{self, Write};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::ValueHint;
use nix::errno::Errno;

use self::lookahead::Processor;
use self::program::Program;
use self::recording::Recording;
use self::sampler::{Sampler, Totals};
use self::session::Session;
use self::tasks::Tasks;

#[derive(Debug, clap::Args)]
pub struct RecordOptions {
    /// The perf.data file to write
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    output: PathBuf,

    /// Stop each thread this many times per second of its CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 1000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=20_000))]
    frequency: u32,

    /// Stop sampling after this many samples, and let the program finish
    #[arg(long, value_name = "N")]
    max_samples: Option<NonZeroU64>,

    /// Leave out the closing summary
    #[arg(short, long)]
    quiet: bool,

    /// The program to run, and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// Why there is no recording.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RecordError {
    #[error(
        "this system forbids {call}, which recording needs ({})\n  \
         fix: in a container, use `docker run --cap-add=SYS_PTRACE` or a seccomp profile that allows {call}\n       \
         under Yama, run `sysctl kernel.yama.ptrace_scope=1`\n       \
         under SELinux, run `setsebool deny_ptrace off`\n       \
         under a debugger or `strace -f`, run profgen without it",
        errno.desc()
    )]
    Forbidden { call: &'static str, errno: Errno },

    #[error("/proc does not show this process, so threads cannot be found\n  fix: mount /proc for this PID namespace")]
    NoProcFilesystem,

    #[error("cannot prepare to run ahead of the program: {0}\n  fix: use a machine with XSAVE and executable memfds")]
    Lookahead(io::Error),

    #[error("cannot run {}: {cause}\n  fix: give an executable's path, as in ./app", program.display())]
    Start { program: PathBuf, cause: io::Error },

    #[error("cannot write {}: {cause}\n  fix: choose another file with --output", path.display())]
    Output { path: PathBuf, cause: io::Error },

    #[error("cannot supervise the program: {0}")]
    Supervise(Errno),
}

impl From<Errno> for RecordError {
    fn from(errno: Errno) -> Self {
        Self::Supervise(errno)
    }
}

/// Runs the program to its end, and returns its exit code. If a signal ends the program, it ends this process too.
///
/// This takes over the signals and the children of the process, which must have no other thread.
pub(crate) fn record(options: RecordOptions) -> Result<ExitCode, RecordError> {
    let RecordOptions { output, frequency, max_samples, quiet, command } = options;
    let period = Duration::from_secs(1) / frequency;
    let output_error = |cause| RecordError::Output { path: output.clone(), cause };

    if output.canonicalize().is_ok_and(|output| program::files_of(&command).any(|file| file == output)) {
        return Err(output_error(io::Error::other("the command uses that file")));
    }
    program::check_permission()?;
    let tasks = Tasks::new(frequency).ok_or(RecordError::NoProcFilesystem)?;
    let processor = Processor::new().map_err(RecordError::Lookahead)?;
    let recording = Recording::create(&output, period).map_err(output_error)?;

    let program = Program::start(&command[0], &command[1..])?;
    processor.catch_faults().map_err(RecordError::Lookahead)?;
    let sampler = Sampler::new(processor, recording, max_samples.map_or(u64::MAX, NonZeroU64::get));
    let (ending, totals) = Session::new(program, tasks, sampler).run(period)?;

    // A closed standard error must not change the exit status.
    let _ = report(&totals.map_err(output_error)?, &output, quiet);
    Ok(program::imitate(ending))
}

fn report(totals: &Totals, output: &Path, quiet: bool) -> io::Result<()> {
    let &Totals { samples, stops, stops_in_32_bit_code, refusals } = totals;
    let warn = |problem: &str, fix: &str| writeln!(io::stderr(), "profgen: warning: {problem}\n  fix: {fix}");
    // A few refusals are normal: a leader refuses while another thread's `exec` replaces it.
    if refusals > stops / 20 {
        warn(
            &format!("{refusals} stops were refused"),
            "record a program that is dumpable, not setuid and not traced",
        )?;
    }
    if stops_in_32_bit_code > 0 {
        warn(&format!("{stops_in_32_bit_code} stops were in 32-bit code"), "build the program for x86-64")?;
    }
    if samples == 0 {
        warn("the recording has no samples", "give the program more work, or raise --frequency")?;
    }
    if !quiet {
        writeln!(io::stderr(), "wrote {samples} samples from {stops} stops to {}", output.display())?;
    }
    Ok(())
}
