//! Takes a command, and gives a recording of it: by perf where that has branch records, and by the recorder elsewhere.
//!
//! cargo is recorded together with what it starts. So a program gets its usual variables, folder and runner, and the
//! programs that a test starts count too.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use bstr::ByteSlice;
use tempfile::TempDir;

use super::options::{SamplerKind, SamplingOptions};
use super::workspace::Workspace;
use super::{interrupt, process};
use crate::base::error::{Error, Result};
use crate::cli::messages::Messages;
use crate::diagnose::warning::Warning;
use crate::io::output::cannot_write;

/// Taken branches in user code, on Intel and on AMD.
const EVENTS: [&str; 2] = ["br_inst_retired.near_taken:u", "cpu/event=0xc4/u"];
/// A prime, so that no loop keeps step with it. Training runs are short, so it is a fifth of what a service would use.
const PERIOD: u64 = 100_003;

pub enum Sampler {
    Perf { event: &'static str, period: u64 },
    Software { frequency: Option<u32> },
}

impl Sampler {
    pub fn choose(options: &SamplingOptions, workspace: &Workspace, messages: &Messages) -> Result<Self> {
        let software = Self::Software { frequency: options.frequency };
        let period = options.period.unwrap_or(PERIOD);
        let sampler = match options.sampler {
            Some(SamplerKind::Software) => software,
            Some(SamplerKind::Perf) => Self::working_perf(period, workspace)?,
            None => Self::working_perf(period, workspace).unwrap_or(software),
        };
        let idle = match sampler {
            Self::Perf { .. } => options.frequency.map(|_| ("--frequency", "perf", "--period")),
            Self::Software { .. } => options.period.map(|_| ("--period", "the recorder", "--frequency")),
        };
        if let Some((flag, name, other_flag)) = idle {
            let message = format!("{flag} has no effect, since {name} takes the samples");
            messages.warning(&Warning::new("idle-flags", message, format_args!("pass {other_flag}")), None, false);
        }
        Ok(sampler)
    }

    /// Only a trial settles whether the processor, the hypervisor, the kernel and its permissions all agree.
    fn working_perf(period: u64, workspace: &Workspace) -> Result<Self> {
        let folder = scratch_folder(&workspace.folder)?;
        let mut complaint = String::new();
        for event in EVENTS {
            let sampler = Self::Perf { event, period };
            let mut trial = sampler.command(&folder.path().join("perf.data"))?;
            trial.arg("true").stdin(Stdio::null());
            let output = trial.output().map_err(|error| process::cannot_start(&trial, &error))?;
            if output.status.success() {
                return Ok(sampler);
            }
            complaint = output.stderr.to_str_lossy().lines().take(2).map(str::trim).collect::<Vec<_>>().join(" ");
        }
        let error = Error::new(format_args!("perf cannot record branches here: {complaint}"));
        Err(error.fix("leave out --sampler, and the recorder takes the samples"))
    }

    pub fn description(&self) -> String {
        match self {
            Self::Perf { event, period } => format!("with perf's branch records, once in {period} of {event}"),
            Self::Software { .. } => "with `profgen record`, in software".into(),
        }
    }

    /// It lacks only the program to run. The profile is flat, so call stacks are not needed.
    fn command(&self, recording: &Path) -> Result<Command> {
        let mut command;
        match self {
            Self::Perf { event, period } => {
                command = Command::new("perf");
                command.args(["record", "-N", "-j", "any,u", "-e", event, "-c", &period.to_string()]);
            }
            Self::Software { frequency } => {
                command = Command::new(env::current_exe()?);
                // Its summary would name a file that is about to be moved. Its warnings are still shown.
                command.args(["record", "--no-stacks", "--quiet"]);
                command.args(frequency.map(|frequency| format!("--frequency={frequency}")));
            }
        }
        command.arg("-o").arg(recording).arg("--");
        Ok(command)
    }

    /// Ctrl-C ends only the workload, which is how a server is trained. If it fails, an earlier recording stays.
    pub fn record(&self, cargo: &Command, recording: &Path) -> Result<()> {
        let recording = std::path::absolute(recording)?;
        let folder = scratch_folder(recording.parent().unwrap_or(&recording))?;
        let unfinished = folder.path().join("perf.data");
        let mut command = self.command(&unfinished)?;
        command.arg(cargo.get_program()).args(cargo.get_args());
        for (name, value) in cargo.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }

        let mut child = command.spawn().map_err(|error| process::cannot_start(&command, &error))?;
        let (status, was_interrupted) = interrupt::survive(|| child.wait())?;
        let status = status?;
        if !unfinished.exists() {
            return Err(process::failed(&command));
        }
        let is_usable = status.success() || was_interrupted;
        let destination: PathBuf = if is_usable { recording } else { recording.with_added_extension("failed") };
        fs::rename(&unfinished, &destination).map_err(|error| cannot_write(&destination, error.into()))?;
        if is_usable {
            return Ok(());
        }
        let error = Error::new(format_args!("the workload failed ({status}), so its recording may not be typical"));
        Err(error.fix(format_args!(
            "mend it; or go on with `cargo profgen generate --perf {}` and `cargo profgen optimize`",
            destination.display()
        )))
    }
}

/// A finished recording is renamed into place, which only a regular file allows.
pub fn check_destination(recording: &Path) -> Result<()> {
    let names_folder = recording.as_os_str().as_encoded_bytes().ends_with(b"/");
    if names_folder || recording.exists() && !recording.is_file() {
        let error = Error::new("this is a directory or a device, so the recording cannot go there");
        return Err(error.in_file(recording).fix("name a file with -o"));
    }
    Ok(())
}

fn scratch_folder(parent: &Path) -> Result<TempDir> {
    tempfile::tempdir_in(parent).map_err(|error| cannot_write(parent, error.into()))
}
