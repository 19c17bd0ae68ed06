//! Where output goes, and that it harms no input and no other output.

use std::path::{Path, PathBuf};

use super::Options;
use crate::error::{Error, Result};
use crate::format::Format;
use crate::format::output::STDOUT;

impl Options {
    /// The path of each binary's profile.
    pub fn output_paths(&self) -> Vec<PathBuf> {
        let default = |binary: &PathBuf| {
            let name = Path::new(binary.file_name().unwrap_or("profile".as_ref())).with_added_extension("prof");
            self.output.output_dir.clone().unwrap_or_default().join(name)
        };
        self.input.binary.iter().map(|binary| self.output.output.clone().unwrap_or_else(|| default(binary))).collect()
    }

    pub(super) fn check_outputs(&self) -> Result<()> {
        let (input, profiles) = (&self.input, self.output_paths());
        let others: Vec<&PathBuf> = [&self.output.stats_json, &self.output.report].into_iter().flatten().collect();
        let is_text = self.output.format == Format::Text || self.output.skip_symbolization;
        let is_stdout = |path: &PathBuf| path == STDOUT || path == "/dev/stdout";
        let is_spoilt = others.iter().copied().any(is_stdout) || !is_text && profiles.iter().any(is_stdout);
        if is_spoilt && (self.run.show_density || self.trace.show_mmap_events) {
            let problem = "--show-density and --show-mmap-events would print into the output on stdout";
            return Err(Error::new(problem).fix("write that output to a file"));
        }

        let debug_files = [&input.data_access_perftrace, &self.binary.debug_binary, &self.binary.dwp];
        let originals = existing(input.binary.iter().chain(&input.perf).chain(debug_files.into_iter().flatten()));
        // As with llvm-profgen, a profile may replace the shard or profile that it is made from.
        let derived = existing(input.unsymbolized_profile.iter().chain(&input.llvm_sample_profile));
        let mut taken = Vec::new();
        for (index, path) in profiles.iter().chain(others).enumerate() {
            let place = resolved(path);
            if taken.contains(&place) && (place.is_file() || !place.exists()) {
                return Err(Error::new("two outputs would go here").in_file(path).fix("give each a path of its own"));
            }
            if originals.contains(&place) || index >= profiles.len() && derived.contains(&place) {
                return Err(Error::new("the output would replace this input").in_file(path).fix("choose another path"));
            }
            taken.push(place);
        }
        Ok(())
    }
}

/// The regular files among some inputs, with links resolved.
fn existing<'a>(inputs: impl Iterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
    let named = inputs.map(|path| if path == "-" { Path::new("/dev/stdin") } else { path });
    named.filter_map(|path| path.canonicalize().ok()).filter(|path| path.is_file()).collect()
}

/// One spelling for each file, whether or not it exists yet.
fn resolved(path: &Path) -> PathBuf {
    let in_folder = || Some(std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_folder).unwrap_or_else(|| path.to_owned())
}
