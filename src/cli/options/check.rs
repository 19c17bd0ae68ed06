//! Combinations of options that are wrong.

use super::Options;
use crate::base::error::{Error, Result};

impl Options {
    pub fn check(&self) -> Result<()> {
        let input = &self.input;
        let refuse = |problem: &str, fix: &str| Err(Error::new(problem).fix(fix));
        if input.binary.is_empty() {
            return refuse("no binary was given", "name the recorded program with --binary");
        }
        if input.perf.is_empty() && input.unsymbolized_profile.is_empty() && input.llvm_sample_profile.is_none() {
            return refuse("no trace was given", "name a perf.data file, or the output of `perf script`, with --perf");
        }
        if input.perf.iter().chain(&input.unsymbolized_profile).filter(|path| *path == "-").count() > 1 {
            return refuse("standard input was given more than once", "pass - only once");
        }
        let single = ["debug-binary", "dwp", "unsymbolized-profile", "llvm-sample-profile", "data-access-perftrace"];
        if let Some(flag) = single.iter().find(|flag| self.was_given(flag) && self.has_several_binaries()) {
            let fix = "run profgen once for each binary; debug files can be found with --debug-file-directory";
            return refuse(&format!("--{flag} goes with a single --binary"), fix);
        }
        if self.output.skip_symbolization && self.is_joint() {
            return refuse(
                "unsymbolized counters are addresses in one binary, so several cannot share --output",
                "use --output-dir",
            );
        }
        if let Some(folder) = self.binary.debug_file_directory.iter().find(|folder| !folder.is_dir()) {
            return Err(Error::new("this is not a directory").in_file(folder).fix("check --debug-file-directory"));
        }
        Ok(())
    }

    fn was_given(&self, flag: &str) -> bool {
        self.given.iter().any(|given| given == flag)
    }
}
