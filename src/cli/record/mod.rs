//! The `record` subcommand: its flags, and their resolution into the recorder's settings.

mod reporter;

use std::ffi::OsString;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::ValueHint;
use nix::unistd::Pid;
use reporter::Reporter;

use crate::base::error::{Error, Result};
use crate::record::{Settings, Target};

/// Ten years.
const MAX_SECONDS: f64 = 315_360_000.0;

#[derive(Debug, clap::Args)]
pub struct RecordOptions {
    /// The perf.data file to write
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    output: PathBuf,

    /// Record these running processes, with all their threads, in place of a command
    #[arg(short, long, value_name = "PID", value_delimiter = ',', conflicts_with = "command")]
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pid: Vec<i32>,

    /// Stop each thread this many times per second of its CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 1000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=20_000))]
    frequency: u32,

    /// Wait this long before sampling
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    delay: Option<Duration>,

    /// Stop sampling after this long, and let the program run on
    #[arg(long, value_name = "SECONDS", value_parser = parse_positive_seconds)]
    duration: Option<Duration>,

    /// Stop sampling after this many samples, and let the program run on
    #[arg(long, value_name = "N")]
    max_samples: Option<NonZeroU64>,

    /// Record branches without call stacks, for a flat profile
    #[arg(long)]
    no_stacks: bool,

    /// Leave out the progress and the closing summary
    #[arg(short, long)]
    quiet: bool,

    /// The program to run, and its arguments
    #[arg(value_name = "COMMAND", required_unless_present = "pid", trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    match text.parse() {
        Ok(seconds) if (0.0..=MAX_SECONDS).contains(&seconds) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("give a number of seconds, such as 60 or 0.5"),
    }
}

fn parse_positive_seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = parse_seconds(text)?;
    if duration.is_zero() { Err("give more than 0 seconds") } else { Ok(duration) }
}

impl RecordOptions {
    fn settings(&self) -> Settings {
        let target = match self.command.split_first() {
            Some((name, arguments)) => Target::Command { name: name.clone(), arguments: arguments.to_vec() },
            None => Target::Running(self.pid.iter().copied().map(Pid::from_raw).collect()),
        };
        Settings {
            target,
            output: self.output.clone(),
            period: Duration::from_secs(1) / self.frequency,
            delay: self.delay.unwrap_or_default(),
            duration: self.duration,
            max_samples: self.max_samples,
            with_stacks: !self.no_stacks,
        }
    }
}

pub fn run(options: RecordOptions) -> Result<ExitCode> {
    let settings = options.settings();
    let mut reporter = Reporter::new(&settings, options.quiet);
    crate::record::record(&settings, &mut reporter).map_err(Error::new)
}
