//! What the account says about a run with several binaries: those that were left out, and what joining them cost.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::errors::{problem_and_fix, words_for};
use super::warning::Warning;
use super::{Printable, ProfileAccount, counted, exceeds_percent, percent, thousands};
use crate::base::error::{Error, ErrorKind, Remedy, Result};
use crate::base::sum;
use crate::model::facts::{DroppedVersion, JoinFacts, KernelGaps};
use crate::model::profile::{Profile, Structure};

impl ProfileAccount {
    /// An account for the joint profile to be refined and written under. Its errors name the first binary.
    pub fn of_whole(parts: &[Self], profile: &Profile) -> Self {
        Self {
            binary: parts[0].binary.clone(),
            context_sensitive: profile.structure == Structure::Contexts,
            probe_based: profile.traits.is_probe_based,
            ..Self::default()
        }
    }

    /// Gives the parts what is known of the joint profile, and the first of them its warnings.
    pub fn share_with(self, parts: &mut [Self]) {
        for part in parts.iter_mut() {
            part.output.clone_from(&self.output);
            part.probe_based = self.probe_based;
            part.functions = self.functions;
            part.contexts = self.contexts;
            part.density = self.density;
        }
        parts[0].warnings.extend(self.warnings.into_iter().map(Warning::of_whole_run));
    }

    /// `refusal` is what a run on this binary alone would have ended with.
    pub fn note_unsampled(&mut self, refusal: &Error) {
        let (problem, fix) = problem_and_fix(refusal);
        let fix = format_args!("none is needed if it did not run; otherwise, {fix}");
        self.warnings.push(Warning::new("unsampled-binary", format_args!("it adds no counts: {problem}"), fix));
    }
}

/// `errors` are those of the sampled modules in a directory that could not be used.
pub fn unusable_modules(errors: &[Error]) -> Option<Warning> {
    let (problem, fix) = problem_and_fix(errors.first()?);
    let message =
        format!("the profile leaves out {}; the first: {problem}", counted(errors.len() as u64, "sampled module"));
    let details = errors.iter().map(|error| problem_and_fix(error).0);
    Some(Warning::new("unusable-module", message, fix).with_details(details).of_whole_run())
}

/// What a run with directories of modules leaves out without ever opening a file for it.
pub fn gap_warnings(gaps: &KernelGaps) -> impl Iterator<Item = Warning> {
    [missing_modules(gaps), unmapped_kernel_code(gaps)].into_iter().flatten().map(Warning::of_whole_run)
}

fn missing_modules(gaps: &KernelGaps) -> Option<Warning> {
    let mut modules: Vec<_> = gaps.by_missing_module.iter().collect();
    modules.sort_by_key(|&(_, samples)| Reverse(samples));
    let describe = |&(path, &samples): &(&Vec<u8>, &u64)| {
        format!("{}, with {} of the samples", Printable(path), percent(samples, gaps.samples))
    };
    let message = format!(
        "the directories lack {}; the busiest: {}",
        counted(modules.len() as u64, "sampled module"),
        describe(modules.first()?)
    );
    let fix = "none is needed if you do not build it; otherwise, pass its file or directory as another --binary";
    Some(Warning::new("missing-module", message, fix).with_details(modules.iter().map(describe)))
}

fn unmapped_kernel_code(gaps: &KernelGaps) -> Option<Warning> {
    // Any kernel runs a little code that it has generated, such as trampolines.
    if !exceeds_percent(gaps.unmapped, 1, gaps.samples) {
        return None;
    }
    let message = format!(
        "{} of the samples are at kernel addresses that the trace does not map, in modules or in generated code",
        percent(gaps.unmapped, gaps.samples)
    );
    Some(Warning::new("unmapped-kernel-code", message, words_for(Remedy::KernelAddresses)))
}

pub fn no_sampled_module(gaps: &KernelGaps) -> Error {
    if let Some(unmapped) = unmapped_kernel_code(gaps) {
        let problem = format!("the trace has no samples in any module of these directories; {}", unmapped.message);
        return Error::new(problem).of_kind(ErrorKind::Empty).remedy(Remedy::KernelAddresses);
    }
    Error::new("the trace has no samples in any module of these directories")
        .of_kind(ErrorKind::Empty)
        .fix("record the kernel with `perf record -a` as root; `profgen inspect` lists the trace's files")
}

/// A profile is keyed by probes or by lines, so all binaries that add counts to it must be.
pub fn check_one_kind<'a>(accounts: impl Iterator<Item = &'a ProfileAccount> + Clone) -> Result<()> {
    let sampled = accounts.filter(|account| account.samples.used != 0);
    let with_probes = sampled.clone().find(|account| account.probe_based);
    let without_probes = sampled.into_iter().find(|account| !account.probe_based);
    let (Some(with), Some(without)) = (with_probes, without_probes) else { return Ok(()) };
    let problem =
        format!("{} has pseudo probes and {} has none, so they cannot share a profile", with.binary, without.binary);
    Err(Error::new(problem).of_kind(ErrorKind::Settings).remedy(Remedy::OneKindOfProfile))
}

/// `accounts` are those of the parts, in their order.
pub fn join_warnings(facts: &JoinFacts, accounts: &[ProfileAccount]) -> Vec<Warning> {
    let warnings = [conflicting_checksums(&facts.dropped, accounts), mixed_discriminators(facts, accounts)];
    warnings.into_iter().flatten().collect()
}

fn conflicting_checksums(dropped: &[DroppedVersion], accounts: &[ProfileAccount]) -> Option<Warning> {
    let mut dropped: Vec<_> = dropped.iter().collect();
    dropped.sort_by_key(|version| Reverse(version.total));
    let describe = |version: &&DroppedVersion| {
        let binary = &accounts[version.part].binary;
        format!("{} in {binary}, with {}", Printable(&version.function), thousands(version.total))
    };
    let message = format!(
        "{} left out, with {} counts, for having the name but not the checksum of a hotter one; the greatest: {}",
        counted(dropped.len() as u64, "function"),
        thousands(sum(dropped.iter().map(|version| version.total))),
        describe(dropped.first()?)
    );
    let fix = "build with -funique-internal-linkage-names, or give each binary its own profile with --output-dir";
    Some(Warning::new("conflicting-functions", message, fix).with_details(dropped.iter().map(describe)))
}

fn mixed_discriminators(facts: &JoinFacts, accounts: &[ProfileAccount]) -> Option<Warning> {
    let names = || facts.with_other_discriminators.iter().map(|&part| &accounts[part].binary);
    let message = format!(
        "only some binaries have flow-sensitive discriminators, and the profile is marked as the hottest is; blocks \
         that share a line may get wrong counts in {}",
        names().next()?
    );
    let fix = "build all with or all without -mllvm -enable-fs-discriminator, or use --output-dir";
    Some(Warning::new("mixed-discriminators", message, fix).with_details(names()))
}

/// A warning about a trace comes up for every binary. This keeps the first of each.
pub fn drop_repeated_warnings(accounts: &mut [ProfileAccount]) {
    let mut times: HashMap<String, usize> = HashMap::default();
    for warning in accounts.iter().flat_map(|account| &account.warnings) {
        *times.entry(warning.message.clone()).or_default() += 1;
    }
    let binaries = accounts.len();
    let is_of_all = |warning: &Warning| times[&warning.message] == binaries;
    let Some((first, rest)) = accounts.split_first_mut() else { return };
    for warning in &mut first.warnings {
        warning.is_of_whole_run |= is_of_all(warning);
    }
    for account in rest {
        account.warnings.retain(|warning| !is_of_all(warning));
    }
}
