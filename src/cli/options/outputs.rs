//! Where output goes, and that it harms no input and no other output.

use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

use foldhash::HashSet;

use super::Options;
use crate::base::error::{Error, InFile, Result};
use crate::io::destination::{Destination, FileIdentity, STDOUT};
use crate::io::output::{Output, cannot_write};
use crate::model::settings::Format;

pub struct Outputs {
    /// The joint one, or one for each binary that was named.
    pub profiles: Vec<Output>,
    pub statistics: Option<Output>,
    pub report: Option<Output>,
    pub claims: Claims,
}

/// The files that a further output must keep away from.
pub struct Claims {
    originals: HashSet<FileIdentity>,
    /// As with llvm-profgen, a profile may replace the shard or profile that it is made from.
    derived: HashSet<FileIdentity>,
    outputs: HashSet<FileIdentity>,
    has_output_on_stdout: bool,
    /// Present if a flag prints lines there.
    busy_stdout: Option<FileIdentity>,
    are_profiles_text: bool,
}

impl Options {
    /// The path of a binary's profile.
    fn output_path(&self, binary: &Path) -> PathBuf {
        let name = Path::new(binary.file_name().unwrap_or("profile".as_ref())).with_added_extension("prof");
        self.output.output.clone().unwrap_or_else(|| self.output.output_dir.clone().unwrap_or_default().join(name))
    }

    /// Opens every output, once it is clear that they are apart from each other and from the inputs.
    pub fn open_outputs(&self) -> Result<Outputs> {
        if let Some(folder) = &self.output.output_dir {
            std::fs::create_dir_all(folder).in_file(folder)?;
        }
        let profiles: Vec<PathBuf> = match &self.output.output {
            Some(path) => vec![path.clone()],
            None => self.inputs().binaries.iter().map(|binary| self.output_path(binary)).collect(),
        };
        let others = [&self.output.stats_json, &self.output.report].into_iter().flatten();
        let paths: Vec<&PathBuf> = profiles.iter().chain(others).collect();
        let destinations = paths.iter().map(|path| destination(path)).collect::<Result<Vec<_>>>()?;
        let mut claims = self.claims();
        for (index, (path, destination)) in paths.iter().zip(&destinations).enumerate() {
            let is_profile = index < profiles.len();
            claims.add(path, destination, is_profile)?;
        }

        let mut outputs = paths.iter().zip(destinations).map(|(path, destination)| Output::create(path, destination));
        Ok(Outputs {
            profiles: outputs.by_ref().take(profiles.len()).collect::<Result<_>>()?,
            statistics: self.output.stats_json.as_ref().and_then(|_| outputs.next()).transpose()?,
            report: outputs.next().transpose()?,
            claims,
        })
    }

    /// Opens the output for a module of a directory, which is known only once it has been sampled.
    pub fn open_output_for(&self, module: &Path, claims: &mut Claims) -> Result<Output> {
        let path = self.output_path(module);
        let destination = destination(&path)?;
        claims.add(&path, &destination, true)?;
        Output::create(&path, destination)
    }

    fn claims(&self) -> Claims {
        let input = &self.input;
        let debug_files = [&input.data_access_perftrace, &self.binary.debug_binary, &self.binary.dwp];
        let originals = existing(input.binary.iter().chain(&input.perf).chain(debug_files.into_iter().flatten()));
        let derived = existing(input.unsymbolized_profile.iter().chain(&input.llvm_sample_profile));
        let prints_to_stdout = self.run.show_density || self.trace.show_mmap_events;
        let stdout = Destination::of(Path::new(STDOUT)).and_then(|stdout| stdout.identity()).ok();
        Claims {
            originals: originals.into_iter().collect(),
            derived: derived.into_iter().collect(),
            outputs: HashSet::default(),
            has_output_on_stdout: false,
            busy_stdout: stdout.filter(|_| prints_to_stdout),
            are_profiles_text: self.output.format == Format::Text || self.output.skip_symbolization,
        }
    }
}

impl Claims {
    fn add(&mut self, path: &Path, destination: &Destination, is_profile: bool) -> Result<()> {
        let refuse = |problem: &str, fix: &str| Err(Error::new(problem).in_file(path).fix(fix));
        let refuse_second = || refuse("two outputs would go here", "give each a path of its own");
        if path == STDOUT {
            if self.has_output_on_stdout {
                return refuse_second();
            }
            self.has_output_on_stdout = true;
        }
        if destination.is_character_device() {
            return Ok(());
        }
        let identity = destination.identity().map_err(|error| cannot_write(path, error.into()))?;
        let may_follow_lines = is_profile && self.are_profiles_text && !matches!(destination, Destination::File(_));
        if self.busy_stdout.as_ref() == Some(&identity) && !may_follow_lines {
            let problem = "--show-density and --show-mmap-events would print into this output on stdout";
            return refuse(problem, "write that output to a file of its own");
        }
        if self.outputs.contains(&identity) {
            return refuse_second();
        }
        if self.originals.contains(&identity) || !is_profile && self.derived.contains(&identity) {
            return refuse("the output would replace this input", "choose another path");
        }
        self.outputs.insert(identity);
        Ok(())
    }
}

pub fn destination(path: &Path) -> Result<Destination> {
    Destination::of(path).map_err(|error| match error.kind() {
        io::ErrorKind::IsADirectory => {
            Error::new("this is a directory").in_file(path).fix("name a file, or use --output-dir")
        }
        _ => cannot_write(path, error.into()),
    })
}

/// The regular files among some inputs.
pub fn existing<'a>(inputs: impl Iterator<Item = &'a PathBuf>) -> Vec<FileIdentity> {
    let named = inputs.map(|path| if path == "-" { Path::new("/dev/stdin") } else { path });
    let files = named.filter_map(|path| path.metadata().ok()).filter(Metadata::is_file);
    files.map(|metadata| FileIdentity::of(&metadata)).collect()
}
