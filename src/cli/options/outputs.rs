//! Where output goes, and that it harms no input and no other output.

use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

use super::Options;
use crate::base::error::{Error, InFile, Result};
use crate::io::destination::{Destination, FileIdentity, STDOUT};
use crate::io::output::{Output, cannot_write};
use crate::model::settings::Format;

pub struct Outputs {
    /// One for each binary.
    pub profiles: Vec<Output>,
    pub statistics: Option<Output>,
    pub report: Option<Output>,
}

impl Options {
    /// The path of each binary's profile.
    fn output_paths(&self) -> Vec<PathBuf> {
        let default = |binary: &PathBuf| {
            let name = Path::new(binary.file_name().unwrap_or("profile".as_ref())).with_added_extension("prof");
            self.output.output_dir.clone().unwrap_or_default().join(name)
        };
        self.input.binary.iter().map(|binary| self.output.output.clone().unwrap_or_else(|| default(binary))).collect()
    }

    /// Opens every output, once it is clear that they are apart from each other and from the inputs.
    pub fn open_outputs(&self) -> Result<Outputs> {
        if let Some(folder) = &self.output.output_dir {
            std::fs::create_dir_all(folder).in_file(folder)?;
        }
        let profiles = self.output_paths();
        let others = [&self.output.stats_json, &self.output.report].into_iter().flatten();
        let paths: Vec<&PathBuf> = profiles.iter().chain(others).collect();
        let destinations = paths.iter().map(|path| destination(path)).collect::<Result<Vec<_>>>()?;
        self.check_apart(&paths, &destinations)?;

        let mut outputs = paths.iter().zip(destinations).map(|(path, destination)| Output::create(path, destination));
        Ok(Outputs {
            profiles: outputs.by_ref().take(profiles.len()).collect::<Result<_>>()?,
            statistics: self.output.stats_json.as_ref().and_then(|_| outputs.next()).transpose()?,
            report: outputs.next().transpose()?,
        })
    }

    /// The profiles come first.
    fn check_apart(&self, paths: &[&PathBuf], destinations: &[Destination]) -> Result<()> {
        let input = &self.input;
        let debug_files = [&input.data_access_perftrace, &self.binary.debug_binary, &self.binary.dwp];
        let originals = existing(input.binary.iter().chain(&input.perf).chain(debug_files.into_iter().flatten()));
        // As with llvm-profgen, a profile may replace the shard or profile that it is made from.
        let derived = existing(input.unsymbolized_profile.iter().chain(&input.llvm_sample_profile));
        let prints_to_stdout = self.run.show_density || self.trace.show_mmap_events;
        let stdout = Destination::of(Path::new(STDOUT)).and_then(|stdout| stdout.identity()).ok();
        let is_text = self.output.format == Format::Text || self.output.skip_symbolization;

        let mut taken = Vec::new();
        for (index, (path, destination)) in paths.iter().zip(destinations).enumerate() {
            let refuse = |problem: &str, fix: &str| Err(Error::new(problem).in_file(path).fix(fix));
            let refuse_second = || refuse("two outputs would go here", "give each a path of its own");
            if *path == STDOUT && paths[..index].contains(path) {
                return refuse_second();
            }
            if destination.is_character_device() {
                continue;
            }
            let identity = destination.identity().map_err(|error| cannot_write(path, error.into()))?;
            let is_profile = index < input.binary.len();
            let may_follow_lines = is_profile && is_text && !matches!(destination, Destination::File(_));
            if prints_to_stdout && stdout.as_ref() == Some(&identity) && !may_follow_lines {
                let problem = "--show-density and --show-mmap-events would print into this output on stdout";
                return refuse(problem, "write that output to a file of its own");
            }
            if taken.contains(&identity) {
                return refuse_second();
            }
            if originals.contains(&identity) || !is_profile && derived.contains(&identity) {
                return refuse("the output would replace this input", "choose another path");
            }
            taken.push(identity);
        }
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
