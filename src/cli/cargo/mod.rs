//! `cargo profgen`: takes a cargo package and a workload, and gives a build that is optimized for it.
//!
//! ```text
//! build -> record -> generate -> optimize
//! ```
//!
//! The steps meet only in the files of `target/profgen`, so each can run alone.
//!
//! | Module | Job |
//! | --- | --- |
//! | `options` | The command line, and what of it is passed on to cargo |
//! | `workspace` | Where the files are |
//! | `toolchain`, `flags` | Which rustc cargo runs, and how that spells the flags of sample PGO |
//! | `build`, `wrapper` | Runs cargo, and adds those flags to each compilation |
//! | `sampler`, `interrupt` | Records with perf or the recorder |
//! | `generation` | Makes one profile of all the programs that ran |
//! | `fitting` | Gives that profile the symbols of the build that it is to optimize |

mod build;
mod fitting;
mod flags;
mod generation;
#[cfg_attr(not(all(feature = "record", target_os = "linux", target_arch = "x86_64")), path = "interrupt_absent.rs")]
mod interrupt;
mod options;
mod process;
mod sampler;
mod toolchain;
mod workspace;
mod wrapper;

use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use build::{Build, Built, Purpose};
use fitting::StoredProfile;
use options::{CargoOptions, Command, Training, Workload};
use sampler::Sampler;
use toolchain::Toolchain;
use workspace::Workspace;

use super::exhaustion;
use super::messages::Messages;
use crate::base::error::Result;
use crate::base::memory;
use crate::diagnose::Printable;
use crate::io::output::Output;

/// The name under which `profgen` is this command.
const NAME: &str = "cargo-profgen";

/// Runs this command, or its wrapper of rustc, if the process was started under the name of either.
pub fn run_if_named() -> Option<ExitCode> {
    let mut arguments = env::args_os();
    let program = PathBuf::from(arguments.next()?);
    let messages = Messages::new(None);
    let outcome = match program.file_name()?.to_str()? {
        NAME => run(options::parse(arguments), &messages),
        wrapper::NAME => wrapper::run(&program, arguments).map(|never| match never {}),
        _ => return None,
    };
    if let Err(error) = outcome {
        messages.error(&error);
        return Some(ExitCode::FAILURE);
    }
    Some(ExitCode::SUCCESS)
}

fn run(command: Command, messages: &Messages) -> Result<()> {
    memory::release_large_blocks_eagerly();
    exhaustion::handle_signals();
    match command {
        Command::All(workload) => take_all_steps(workload, messages),
        Command::Build { cargo, targets } => {
            let steps = Steps::new(&cargo, messages)?;
            let built = steps.build(&steps.toolchain()?, "build", &targets.arguments())?;
            steps.list("built", &built.programs);
            Ok(())
        }
        Command::Record { workload } => record_alone(workload, messages),
        Command::Generate { workspace, perf, profile } => {
            let cargo = CargoOptions { workspace, ..CargoOptions::default() };
            let steps = Steps::new(&cargo, messages)?;
            let recordings = if perf.is_empty() { vec![steps.workspace.existing_recording()?] } else { perf };
            let profile = steps.profile_path(profile.sample_profile.as_deref());
            steps.generate(&recordings, generation::open(&profile, &recordings)?)
        }
        Command::Optimize { cargo, targets, profile, keep_symbols } => {
            let steps = Steps::new(&cargo, messages)?;
            let mut profile = StoredProfile::read(&steps.profile_path(profile.sample_profile.as_deref()), messages)?;
            let toolchain = steps.toolchain()?;
            let targets = targets.arguments();
            if !keep_symbols {
                profile = steps.fit(&toolchain, &targets, profile)?;
            }
            steps.optimize(&toolchain, &targets, &profile)
        }
    }
}

fn take_all_steps(workload: Workload<options::ProfileOption>, messages: &Messages) -> Result<()> {
    let training = workload.into_training();
    let steps = Steps::new(&training.cargo, messages)?;
    let toolchain = steps.toolchain()?;
    let profile = steps.profile_path(training.extra.sample_profile.as_deref());
    let recording = steps.workspace.recording();
    let profile_output = generation::open(&profile, std::slice::from_ref(&recording))?;
    steps.record(&toolchain, &training, &recording)?;
    steps.generate(&[recording], profile_output)?;
    let targets = &training.optimized_targets;
    let profile = steps.fit(&toolchain, targets, StoredProfile::read(&profile, messages)?)?;
    steps.optimize(&toolchain, targets, &profile)
}

fn record_alone(workload: Workload<options::RecordingOption>, messages: &Messages) -> Result<()> {
    let training = workload.into_training();
    let steps = Steps::new(&training.cargo, messages)?;
    let recording = training.extra.output.clone().unwrap_or_else(|| steps.workspace.recording());
    steps.record(&steps.toolchain()?, &training, &recording)?;
    steps.say("wrote", recording.display());
    Ok(())
}

struct Steps<'a> {
    options: &'a CargoOptions,
    workspace: Workspace,
    messages: &'a Messages,
}

impl<'a> Steps<'a> {
    fn new(options: &'a CargoOptions, messages: &'a Messages) -> Result<Self> {
        Ok(Self { options, workspace: Workspace::find(&options.workspace)?, messages })
    }

    fn toolchain(&self) -> Result<Toolchain> {
        let toolchain = Toolchain::find(&self.workspace, &self.options.workspace)?;
        if let Some(note) = toolchain.flags.note_on_stability()
            && !self.options.workspace.quiet
        {
            self.messages.plain(format_args!("profgen: note: {note}\n"));
        }
        Ok(toolchain)
    }

    fn profile_path(&self, chosen: Option<&Path>) -> PathBuf {
        chosen.map_or_else(|| self.workspace.profile(), Path::to_owned)
    }

    /// Builds for profiling.
    fn build(&self, toolchain: &Toolchain, subcommand: &str, arguments: &[String]) -> Result<Built> {
        let build = Build::prepare(Purpose::Training, &self.workspace, toolchain, self.options)?;
        let built = build.compile(subcommand, arguments, self.messages)?;
        self.workspace.remember_programs(&built.programs)?;
        Ok(built)
    }

    fn record<T>(&self, toolchain: &Toolchain, training: &Training<T>, recording: &Path) -> Result<()> {
        sampler::check_destination(recording)?;
        let sampler = Sampler::choose(&training.sampling, &self.workspace, self.messages)?;
        // The compiler must not be recorded, so everything is built before cargo is asked to run it.
        self.build(toolchain, training.build_subcommand, &training.build_arguments)?;
        let build = Build::prepare(Purpose::Training, &self.workspace, toolchain, self.options)?;
        let mut cargo = build.command(training.run_subcommand);
        cargo.args(&training.run_arguments);
        self.say("record", sampler.description());
        sampler.record(&cargo, recording)
    }

    fn generate(&self, recordings: &[PathBuf], output: Output) -> Result<()> {
        let programs = self.workspace.programs()?;
        let account = generation::generate(programs, recordings, output, self.options.workspace.quiet)?;
        account.warn(self.messages);
        if !self.options.workspace.quiet {
            self.messages.plain(account);
        }
        Ok(())
    }

    /// The optimized build may be stripped, so its symbols are learnt from the same targets, built for profiling.
    fn fit(&self, toolchain: &Toolchain, targets: &[String], mut profile: StoredProfile) -> Result<StoredProfile> {
        let built = self.build(toolchain, "build", targets)?;
        let description = profile.fit_to(&built, self.messages)?;
        self.say("fit", description);
        Ok(profile)
    }

    fn optimize(&self, toolchain: &Toolchain, targets: &[String], profile: &StoredProfile) -> Result<()> {
        let purpose = Purpose::Optimized { profile: &profile.encode()? };
        let build = Build::prepare(purpose, &self.workspace, toolchain, self.options)?;
        let programs = build.compile("build", targets, self.messages)?.programs;
        if programs.is_empty() {
            self.say("rebuilt", format_args!("the libraries in {}", build.folder().display()));
        }
        self.list("rebuilt", &programs);
        Ok(())
    }

    fn list(&self, label: &str, programs: &[PathBuf]) {
        for program in programs {
            self.say(label, program.display());
        }
    }

    /// A line in the style of a run's account.
    fn say(&self, label: &str, text: impl ToString) {
        if !self.options.workspace.quiet {
            self.messages.plain(format_args!("{label:<8} {}\n", Printable(text.to_string())));
        }
    }
}
