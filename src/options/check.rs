//! What the options mean together: where output goes, which combinations are wrong, and which flags have no effect.

use std::path::{Path, PathBuf};

use super::Options;
use crate::error::{Error, Result};
use crate::format::output::STDOUT;
use crate::job::Format;

impl Options {
    /// The path of each binary's profile.
    pub fn output_paths(&self) -> Vec<PathBuf> {
        let default = |binary: &PathBuf| {
            let name = Path::new(binary.file_name().unwrap_or_default()).with_added_extension("prof");
            self.output.output_dir.clone().unwrap_or_default().join(name)
        };
        self.input.binary.iter().map(|binary| self.output.output.clone().unwrap_or_else(|| default(binary))).collect()
    }

    pub fn check(&self) -> Result<()> {
        let (input, refuse) = (&self.input, |problem: &str, fix: &str| Err(Error::new(problem).fix(fix)));
        if input.binary.is_empty() {
            return refuse("no binary was given", "name the recorded program with --binary");
        }
        if input.perf.is_empty() && input.unsymbolized_profile.is_empty() && input.llvm_sample_profile.is_none() {
            return refuse("no trace was given", "name a perf.data file, or the output of `perf script`, with --perf");
        }
        if input.perf.iter().chain(&input.unsymbolized_profile).filter(|path| *path == "-").count() > 1 {
            return refuse("standard input was given more than once", "pass - only once");
        }
        let single = [
            "output",
            "debug-binary",
            "dwp",
            "kernel",
            "unsymbolized-profile",
            "llvm-sample-profile",
            "data-access-perftrace",
        ];
        if let Some(flag) = single.iter().find(|flag| input.binary.len() > 1 && self.was_given(flag)) {
            let fix = "run profgen once for each binary, or use --output-dir and --debug-file-directory";
            return refuse(&format!("--{flag} goes with a single --binary"), fix);
        }

        let mut outputs = self.output_paths();
        outputs.extend([&self.output.stats_json, &self.output.report].into_iter().flatten().cloned());
        if outputs.iter().any(|path| path == STDOUT)
            && (self.run.show_density || self.trace.show_mmap_events)
            && self.output.format != Format::Text
        {
            return refuse(
                "--show-density and --show-mmap-events would print into the binary profile",
                "write it to a file with -o",
            );
        }
        // A profile or a shard may be replaced by what is made of it; the other inputs cannot be made again.
        let others = [&input.data_access_perftrace, &self.binary.debug_binary, &self.binary.dwp];
        let inputs = input.binary.iter().chain(&input.perf).chain(others.into_iter().flatten());
        let inputs: Vec<PathBuf> = inputs.filter_map(|path| path.canonicalize().ok()).collect();
        for (index, path) in outputs.iter().enumerate() {
            if outputs[..index].contains(path) {
                return Err(Error::new("two outputs would go here").in_file(path).fix("give each a path of its own"));
            }
            if path.canonicalize().is_ok_and(|path| path.is_file() && inputs.contains(&path)) {
                return Err(Error::new("the output would replace this input")
                    .in_file(path)
                    .fix("choose another path with -o"));
            }
        }
        Ok(())
    }

    /// The flags that were given and cannot change anything in this mode, each with what it needs.
    pub fn idle_flags(&self, has_contexts: bool, has_probes: bool) -> Vec<(&str, &'static str)> {
        let is_symbolized = !self.output.skip_symbolization;
        let is_generated = self.input.llvm_sample_profile.is_none();
        let is_refined = has_contexts && is_symbolized;
        let is_preinlined = is_refined && self.preinline.csspgo_preinliner;
        let needs = |flag: &str| match flag {
            "format" | "trim-cold-profile" | "mark-all-context-preinlined" | "show-density" => {
                (is_symbolized, "a symbolized profile")
            }
            "use-md5"
            | "populate-profile-symbol-list"
            | "extbinary-write-vtable-type-prof"
            | "profile-summary-contextless" => {
                (is_symbolized && self.output.format == Format::Extbinary, "--format=extbinary")
            }
            "event" | "pid" | "show-mmap-events" => (!self.input.perf.is_empty(), "--perf"),
            "ignore-stack-samples" => (is_generated, "--perf or --unsymbolized-profile"),
            "use-offset" | "use-first-loadable-segment-as-base" => {
                (!is_symbolized || !self.input.unsymbolized_profile.is_empty(), "an unsymbolized profile")
            }
            "load-function-from-symbol" => (has_probes, "pseudo probes"),
            "enable-fs-discriminator" => (!has_probes && is_generated, "a line-based profile"),
            "fill-zero-for-all-funcs" => (!has_contexts && is_generated && is_symbolized, "a flat profile"),
            "update-total-samples" => {
                (!(has_contexts && has_probes) && is_generated && is_symbolized, "a flat or line-based profile")
            }
            "compress-recursion" | "csprof-max-context-depth" => (has_contexts && is_generated, "call stacks"),
            "csprof-max-unsymbolized-context-depth" | "infer-missing-frames" | "max-search-depth" => {
                (has_contexts && has_probes && is_generated, "call stacks and pseudo probes")
            }
            "csspgo-preinliner"
            | "csprof-merge-cold-context"
            | "csprof-max-cold-context-depth"
            | "gen-cs-nested-profile"
            | "generate-merged-base-profiles"
            | "profile-summary-hot-count"
            | "profile-summary-cutoff-hot" => (is_refined, "a context-sensitive profile"),
            "profile-summary-cold-count" | "profile-summary-cutoff-cold" => (
                is_preinlined || !has_contexts && self.refine.trim_cold_profile,
                "the pre-inliner or --trim-cold-profile",
            ),
            "use-context-cost-for-preinliner" | "sort-profiled-scc-member" => (is_preinlined, "the pre-inliner"),
            _ if flag.starts_with("csspgo-") || flag.starts_with("sample-profile-") => {
                (is_preinlined, "the pre-inliner")
            }
            _ => (true, ""),
        };
        self.given
            .iter()
            .map(|flag| (flag.as_str(), needs(flag)))
            .filter(|(_, (has, _))| !has)
            .map(|(flag, (_, need))| (flag, need))
            .collect()
    }

    fn was_given(&self, flag: &str) -> bool {
        self.given.iter().any(|given| given == flag)
    }
}
