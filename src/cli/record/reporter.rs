//! The recorder's progress, warnings and summary on the terminal.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use nix::unistd::{Pid, getpgrp, tcgetpgrp};

use crate::record::{Observer, Settings, Totals};

/// A shorter recording shows no progress.
const PROGRESS_AFTER: Duration = Duration::from_secs(2);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// The time of this many stops can go missing by chance.
const FEW_STOPS: u32 = 200;

/// Tells the user how the recording goes. A closed standard error must not change the exit status.
pub struct Reporter<'a> {
    settings: &'a Settings,
    is_quiet: bool,
    /// The process group that the shell knows the command by.
    job: Pid,
    next_progress: Duration,
    progress_line: Option<ProgressBar>,
}

impl<'a> Reporter<'a> {
    pub fn new(settings: &'a Settings, is_quiet: bool) -> Self {
        Self { settings, is_quiet, job: getpgrp(), next_progress: PROGRESS_AFTER, progress_line: None }
    }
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
