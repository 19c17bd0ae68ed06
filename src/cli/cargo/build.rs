//! Takes the purpose of a build, has cargo make it in a target directory of its own, and gives the programs.
//!
//! cargo does not know what the wrapper adds. That is why the two builds have equal symbols, and why they cannot share
//! a directory, either with each other or with the user's builds.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Deserialize;

use super::options::CargoOptions;
use super::toolchain::Toolchain;
use super::workspace::{Workspace, path_setting, write_if_changed};
use super::{process, wrapper};
use crate::base::error::{InFile, Result};
use crate::cli::messages::Messages;
use crate::diagnose::warning::Warning;
use crate::io::output::cannot_write;
use crate::tools::rust_symbols::is_archive;

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Training,
    /// The profile is given as the content of its file.
    Optimized {
        profile: &'a [u8],
    },
}

/// The files of a build, be they new or fresh.
pub struct Built {
    /// The executables and shared libraries.
    pub programs: Vec<PathBuf>,
    /// The optimized static libraries, with those of dependencies.
    pub libraries: Vec<PathBuf>,
}

pub struct Build<'a> {
    workspace: &'a Workspace,
    options: &'a CargoOptions,
    folder: PathBuf,
    wrapper: PathBuf,
}

impl<'a> Build<'a> {
    pub fn prepare(
        purpose: Purpose,
        workspace: &'a Workspace,
        toolchain: &Toolchain,
        options: &'a CargoOptions,
    ) -> Result<Self> {
        let folder = workspace.folder.join(match purpose {
            Purpose::Training => "training",
            Purpose::Optimized { .. } => "optimized",
        });
        let profile_copy = folder.join("used.prof");
        let mut flags = vec![toolchain.flags.debug_info_for_profiling.clone()];
        match purpose {
            Purpose::Training => flags.extend(["-Cstrip=none".into(), "-Csplit-debuginfo=off".into()]),
            Purpose::Optimized { .. } => {
                flags.push(format!("{}={}", toolchain.flags.profile_sample_use, profile_copy.display()));
            }
        }

        // cargo would take what other flags made for fresh.
        if wrapper::Settings::installed_in(&folder).is_ok_and(|earlier| earlier.flags != flags) {
            fs::remove_dir_all(&folder).in_file(&folder)?;
        }
        fs::create_dir_all(&folder).map_err(|error| cannot_write(&folder, error.into()))?;
        // rustc lists the profile among a crate's sources, so cargo rebuilds the crate when the file is newer. A copy
        // is newer just when the content changes, whichever file that comes from.
        if let Purpose::Optimized { profile } = purpose {
            write_if_changed(&profile_copy, profile)?;
        }
        let is_nightly = toolchain.flags.is_nightly;
        let wrapper =
            wrapper::Settings { flags, is_nightly, inner_wrapper: toolchain.wrapper.clone() }.install(&folder)?;
        Ok(Self { workspace, options, folder, wrapper })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn command(&self, subcommand: &str) -> Command {
        let mut cargo = process::cargo();
        cargo.arg(subcommand).args(self.options.arguments());
        self.workspace.confine(&mut cargo, &self.folder);
        // The variable would win over the setting.
        cargo.arg(path_setting("build.rustc-wrapper", &self.wrapper)).env_remove("RUSTC_WRAPPER");
        // An incremental build would reuse machine code that an earlier profile shaped.
        cargo.env("CARGO_INCREMENTAL", "0");
        cargo
    }

    pub fn compile(&self, subcommand: &str, arguments: &[String], messages: &Messages) -> Result<Built> {
        let mut cargo = self.command(subcommand);
        cargo.args(arguments).arg("--message-format=json-render-diagnostics").stdout(Stdio::piped());
        let mut child = cargo.spawn().map_err(|error| process::cannot_start(&cargo, &error))?;
        let artifacts = read_artifacts(BufReader::new(child.stdout.take().expect("it is piped")));
        if !child.wait()?.success() {
            return Err(process::failed(&cargo));
        }

        let artifacts = artifacts?;
        if !artifacts.is_empty() && artifacts.iter().all(|artifact| artifact.profile.opt_level == "0") {
            let message = "this profile of cargo does not optimize, so PGO has no effect";
            messages.warning(
                &Warning::new("unoptimized", message, "leave out --profile, or set opt-level"),
                None,
                false,
            );
        }
        let optimized = artifacts.iter().filter(|artifact| artifact.profile.opt_level != "0");
        let files = optimized.flat_map(|artifact| &artifact.filenames);
        let libraries = files.filter(|file| is_archive(file)).cloned().collect();
        let mut programs: Vec<PathBuf> = artifacts.into_iter().filter_map(Artifact::into_program).collect();
        programs.sort();
        programs.dedup();
        Ok(Built { programs, libraries })
    }
}

#[derive(Deserialize)]
#[serde(tag = "reason")]
enum Message {
    #[serde(rename = "compiler-artifact")]
    Artifact(Artifact),
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Artifact {
    target: Target,
    profile: CargoProfile,
    executable: Option<PathBuf>,
    filenames: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Target {
    kind: Vec<String>,
}

#[derive(Deserialize)]
struct CargoProfile {
    opt_level: String,
}

impl Artifact {
    fn runs_in_the_build(&self) -> bool {
        self.target.kind.iter().any(|kind| kind == "custom-build" || kind == "proc-macro")
    }

    fn into_program(self) -> Option<PathBuf> {
        let is_shared_library = |file: &PathBuf| file.extension().is_some_and(|extension| extension == "so");
        self.executable.or_else(|| self.filenames.into_iter().find(is_shared_library))
    }
}

fn read_artifacts(output: impl BufRead) -> Result<Vec<Artifact>> {
    let mut artifacts = Vec::new();
    for line in output.split(b'\n') {
        let line = line?;
        match serde_json::from_slice(&line) {
            Ok(Message::Artifact(artifact)) if !artifact.runs_in_the_build() => artifacts.push(artifact),
            Ok(_) => {}
            // A procedural macro can print here too.
            Err(_) => _ = io::stdout().write_all(&[&line[..], b"\n"].concat()),
        }
    }
    Ok(artifacts)
}
