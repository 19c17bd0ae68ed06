//! The `record` subcommand, which exists on every platform so that it can say where it works.

pub(super) use platform::{RecordOptions, run};

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod platform {
    use std::ffi::OsString;
    use std::io::{self, Write};
    use std::num::NonZeroU64;
    use std::path::PathBuf;
    use std::process::ExitCode;
    use std::time::Duration;

    use clap::ValueHint;
    use indicatif::{HumanCount, ProgressBar, ProgressStyle};
    use nix::unistd::{Pid, getpgrp, tcgetpgrp};

    use crate::base::error::{Error, Result};
    use crate::record::{Observer, Settings, Target, Totals};

    /// A shorter recording shows no progress.
    const PROGRESS_AFTER: Duration = Duration::from_secs(2);
    const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
    /// The time of this many stops can go missing by chance.
    const FEW_STOPS: u32 = 200;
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
        let mut reporter = Reporter {
            settings: &settings,
            is_quiet: options.quiet,
            job: getpgrp(),
            next_progress: PROGRESS_AFTER,
            progress_line: None,
        };
        crate::record::record(&settings, &mut reporter).map_err(Error::new)
    }

    /// Tells the user how the recording goes. A closed standard error must not change the exit status.
    struct Reporter<'a> {
        settings: &'a Settings,
        is_quiet: bool,
        /// The process group that the shell knows the command by.
        job: Pid,
        next_progress: Duration,
        progress_line: Option<ProgressBar>,
    }

    impl Observer for Reporter<'_> {
        fn progress(&mut self, elapsed: Duration, samples: u64) {
            if self.is_quiet || elapsed < self.next_progress {
                return;
            }
            self.next_progress = elapsed + PROGRESS_INTERVAL;
            let is_in_foreground_of_terminal = tcgetpgrp(io::stderr()) == Ok(self.job);
            if !is_in_foreground_of_terminal {
                return;
            }
            let time = match self.settings.duration {
                Some(duration) => format!("{} of {} s", elapsed.as_secs(), duration.as_secs_f64()),
                None => format!("{} s", elapsed.as_secs()),
            };
            let line = self.progress_line.get_or_insert_with(|| {
                ProgressBar::no_length().with_style(ProgressStyle::with_template("{msg}").expect("a valid template"))
            });
            line.set_message(format!("recording: {time}, {} samples", HumanCount(samples)));
        }

        fn finished(&mut self, totals: &Totals) {
            if let Some(line) = self.progress_line.take() {
                line.finish_and_clear();
            }
            for Warning { problem, fix } in warnings(totals, self.settings) {
                let _ = writeln!(io::stderr(), "profgen: warning: {problem}\n  fix: {fix}");
            }
            if !self.is_quiet {
                let Totals { samples, stops, .. } = totals;
                let output = self.settings.output.display();
                let _ = writeln!(io::stderr(), "wrote {samples} samples from {stops} stops to {output}");
            }
        }
    }

    struct Warning {
        problem: String,
        fix: &'static str,
    }

    fn warnings(totals: &Totals, settings: &Settings) -> Vec<Warning> {
        let mut warnings = Vec::new();
        let mut warn = |problem, fix| warnings.push(Warning { problem, fix });
        for name in &totals.sanitized_programs {
            warn(
                format!("{} was not sampled, because LeakSanitizer fails in a traced process", name.escape_debug()),
                "record a build without -fsanitize=address or -fsanitize=leak",
            );
        }
        // A few refusals are normal: a leader refuses while another thread's `exec` replaces it.
        if totals.refusals > totals.stops / 20 {
            warn(
                format!("{} stops were refused", totals.refusals),
                "record a program that is dumpable, not setuid and not traced",
            );
        }
        if totals.stops_in_32_bit_code > 0 {
            warn(format!("{} stops were in 32-bit code", totals.stops_in_32_bit_code), "build the program for x86-64");
        }
        // A few halts are normal too: the dynamic linker saves registers in a way that the recorder cannot run.
        if totals.halted_stretches > 10 + totals.stretches / 20 {
            warn(
                format!(
                    "{} of {} stops led to an instruction that cannot be run ahead, so the code after it looks cold",
                    totals.halted_stretches, totals.stretches
                ),
                "record this program with branch-record hardware",
            );
        }
        let missed = totals.coverage.missed;
        if missed > totals.coverage.total / 3 && missed > settings.period * FEW_STOPS {
            let percent = 100.0 * missed.div_duration_f64(totals.coverage.total);
            warn(
                format!("{percent:.0}% of the CPU time was in threads that ended before they could be stopped"),
                "give each thread more work, use fewer threads, or record as root",
            );
        }
        if totals.calls_cut_short > 0 {
            warn(
                format!("{} blocked system calls returned early as the recording ended", totals.calls_cut_short),
                "none is needed if the program retries after a signal, which has the same effect",
            );
        }
        if totals.samples == 0 && totals.sanitized_programs.is_empty() {
            warn("the recording has no samples".into(), "give the program more work, or raise --frequency");
        }
        warnings
    }
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
mod platform {
    use std::ffi::OsString;
    use std::process::ExitCode;

    use crate::base::error::{Error, Result};

    #[derive(clap::Args)]
    pub struct RecordOptions {
        #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
        _arguments: Vec<OsString>,
    }

    pub fn run(_: RecordOptions) -> Result<ExitCode> {
        Err(Error::new("recording needs x86-64 Linux, because it runs the program's instructions under ptrace")
            .fix("record on such a machine, and bring its perf.data and the binary here"))
    }
}
