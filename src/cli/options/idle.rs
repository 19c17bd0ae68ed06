//! Which flags have no effect in a run's mode.

use super::Options;
use crate::diagnose::ProfileAccount;
use crate::diagnose::warning::Warning;
use crate::model::settings::Format;

impl Options {
    /// The warnings about flags that did not do all that the user may think.
    pub fn flag_warnings(&self, account: &ProfileAccount) -> Vec<Warning> {
        let mut warnings = Vec::new();
        if !self.overridden.is_empty() {
            let flags = self.overridden.join(", --");
            let message = format!("some flags were given several values, and only the last counts: --{flags}");
            warnings.push(Warning::new("repeated-flags", message, "give each once"));
        }
        let idle = self.idle_flags(account.context_sensitive, account.probe_based);
        let items: Vec<_> = idle.iter().map(|(flag, need)| format!("--{flag} needs {need}")).collect();
        if !items.is_empty() {
            let message = format!("some flags have no effect here: {}", items.join("; "));
            warnings.push(Warning::new("idle-flags", message, "leave them out").with_details(items));
        }
        warnings
    }

    /// The flags that were given and cannot change anything in this mode, each with what it needs.
    fn idle_flags(&self, has_contexts: bool, has_probes: bool) -> Vec<(&str, &'static str)> {
        let is_symbolized = !self.output.skip_symbolization;
        let is_generated = self.input.llvm_sample_profile.is_none();
        let is_refined = has_contexts && is_symbolized;
        let is_preinlined = is_refined && self.preinline.csspgo_preinliner;
        let needs = |flag: &str| match flag {
            "format"
            | "trim-cold-profile"
            | "mark-all-context-preinlined"
            | "show-density"
            | "profile-density-threshold"
            | "profile-density-cutoff-hot" => (is_symbolized, "a symbolized profile"),
            "use-md5"
            | "sample-profile-format-version"
            | "populate-profile-symbol-list"
            | "extbinary-write-vtable-type-prof"
            | "profile-summary-contextless" => {
                (is_symbolized && self.output.format == Format::Extbinary, "--format=extbinary")
            }
            "event" | "pid" | "basic-events" | "show-mmap-events" => (!self.input.perf.is_empty(), "--perf"),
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
                "the pre-inliner, or --trim-cold-profile on a flat profile",
            ),
            "use-context-cost-for-preinliner" | "sort-profiled-scc-member" => (is_preinlined, "the pre-inliner"),
            _ if flag.starts_with("csspgo-") || flag.starts_with("sample-profile-") => {
                (is_preinlined, "the pre-inliner")
            }
            _ => (true, ""),
        };
        let mut idle = Vec::new();
        for flag in &self.given {
            let (is_met, need) = needs(flag);
            if !is_met {
                idle.push((flag.as_str(), need));
            }
        }
        idle
    }
}
