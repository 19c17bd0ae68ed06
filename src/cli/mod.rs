//! The `profgen` command: it picks a mode, prints messages, and chooses the exit status.

pub mod arguments;
mod cargo;
pub mod exhaustion;
#[cfg(fuzzing)]
pub mod fuzzing;
mod inspect;
pub mod job;
mod messages;
pub mod options;
#[cfg_attr(not(all(feature = "record", target_os = "linux", target_arch = "x86_64")), path = "record/absent.rs")]
mod record;
mod run;
mod terminal;
mod tools;

use std::io::{self, Write};
use std::process::ExitCode;

use arguments::{Invocation, Subcommand};
use messages::Messages;
use options::Options;
use terminal::Terminal;

use crate::base::error::Result;
use crate::base::memory;

/// What a shell reports for a command that was stopped by a closed pipe.
const CLOSED_PIPE: u8 = 141;

/// Runs the `profgen` command with this process's arguments, and returns its exit status.
///
/// Unlike a [`Job`](crate::Job), it prints to the terminal, tunes the process's allocator and handles signals.
pub fn run_command() -> ExitCode {
    if let Some(status) = cargo::run_if_named() {
        return status;
    }
    memory::release_large_blocks_eagerly();
    exhaustion::handle_signals();
    let invocation = arguments::parse(std::env::args_os().skip(1)).unwrap_or_else(|error| error.exit());
    let mut messages = Messages::new(None);
    let outcome = match invocation {
        Invocation::Generate(options) => {
            messages = Messages::new(options.run.color);
            generate(*options, &messages)
        }
        Invocation::Other(subcommand) => run_subcommand(subcommand),
    };
    outcome.unwrap_or_else(|error| {
        if error.details().is_closed_pipe {
            return CLOSED_PIPE.into();
        }
        messages.error(&error);
        ExitCode::FAILURE
    })
}

fn generate(options: Options, messages: &Messages) -> Result<ExitCode> {
    // Each binary keeps files open. If the limit cannot be raised, the error on reaching it says what to do.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let terminal = Terminal::new(!options.run.quiet, options.trace.show_mmap_events);
    let run = &options.run;
    let finished = run::run(&options, &terminal, &mut |stage| {
        if run.time {
            messages.plain(format_args!("{stage}\n"));
        }
    })?;
    // This can fail, so it comes before anything is replaced.
    if run.show_density {
        let share = f64::from(run.profile_density_cutoff_hot) / 10_000.0;
        // The accounts of a joint profile all have its density.
        let outputs = if options.is_joint() { 1 } else { usize::MAX };
        for density in finished.account.profiles.iter().take(outputs).filter_map(|profile| profile.density) {
            let line = format!("Functions with density >= {density:.1} account for {share:.2}% total sample counts.");
            writeln!(io::stdout(), "{line}")?;
        }
    }
    let account = finished.commit()?;
    for profile in &account.profiles {
        for warning in &profile.warnings {
            let subject =
                Some(profile.binary.as_str()).filter(|_| account.profiles.len() > 1 && !warning.is_of_whole_run);
            messages.warning(warning, subject, run.show_detailed_warning);
        }
    }
    if !run.quiet {
        messages.plain(&account);
    }
    Ok(ExitCode::SUCCESS)
}

fn run_subcommand(subcommand: Subcommand) -> Result<ExitCode> {
    let mut out = io::BufWriter::new(io::stdout());
    match subcommand {
        Subcommand::Record(options) => return record::run(options),
        Subcommand::Inspect(options) => inspect::run(&options, &mut out)?,
        Subcommand::Show(options) => tools::show::run(&options)?,
        Subcommand::Diff(options) => tools::diff::run(&options)?,
        Subcommand::Check(options) => return tools::check::run(&options),
        Subcommand::Carry(options) => tools::carry::run(&options)?,
        Subcommand::Merge(options) => tools::merge::run(options)?,
        Subcommand::Completions { shell } => {
            // The generator panics if it cannot write, so it is given memory.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut arguments::command(), "profgen", &mut script);
            out.write_all(&script)?;
        }
        Subcommand::Man { command } => {
            let mut root = arguments::command();
            root.build();
            let page = command.and_then(|name| root.find_subcommand(name).cloned()).unwrap_or(root);
            clap_mangen::Man::new(page).render(&mut out)?;
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
