//! What the finished profile adds to the account: its size, its density, and whether it is empty.

use foldhash::HashSet;
use rayon::prelude::*;

use super::ProfileAccount;
use super::warning::Warning;
use crate::base::error::{Error, ErrorKind, Result};
use crate::model::profile::Profile;
use crate::model::profile::density::density;
use crate::model::profile::tree::Tree;
use crate::model::settings::{Mode, Settings};

impl ProfileAccount {
    /// Fails if the profile is empty, unless that is allowed.
    pub fn note_profile(&mut self, profile: &Profile, settings: &Settings) -> Result<()> {
        let top_level = profile.top_level();
        let names: HashSet<_> = top_level.iter().map(|&node| profile.tree.name(node)).collect();
        self.functions = names.len() as u64;
        drop(names);
        let count_contexts = |function| {
            let has_samples = |node| u64::from(profile.tree.value(node).is_some());
            let mut contexts = has_samples(function);
            profile.tree.for_each_under(function, &mut |node| contexts += has_samples(node));
            contexts
        };
        let functions: Vec<_> = profile.tree.children(Tree::ROOT).collect();
        self.contexts += functions.into_par_iter().map(count_contexts).sum::<u64>();

        let mut top_samples = top_level.iter().filter_map(|&node| profile.samples(node));
        let has_counts = top_samples.any(|samples| samples.total != 0 || samples.head != 0);
        let is_zero_filled = settings.generate.fills_all_functions
            && settings.mode != Mode::Refine
            && !self.context_sensitive
            && !top_level.is_empty();
        if !has_counts && !is_zero_filled && !settings.diagnose.allows_empty {
            return Err(self.empty_profile(settings).of_kind(ErrorKind::Empty));
        }

        let density = density(profile, settings.diagnose.density_cutoff);
        let wanted = settings.diagnose.least_density;
        self.density = Some(density);
        if !has_counts && is_zero_filled {
            let message = "every count is 0, so the compiler will take all functions for cold";
            self.warnings.push(Warning::new("all-zero", message, "none is needed if the binary did not run"));
        } else if !has_counts {
            let fix = "run without --allow-empty to see the cause";
            self.warnings.push(Warning::new("empty-profile", "the profile is empty", fix));
        } else if density < wanted && density > 0.0 {
            let message =
                format!("too few samples: the profile's density is {density:.1}, and {wanted} is recommended");
            let factor = (wanted / density).max(1.1);
            let fix = format_args!("record {factor:.1}x more samples, for longer or more often");
            self.warnings.push(Warning::new("low-density", message, fix));
        }
        Ok(())
    }

    fn empty_profile(&self, settings: &Settings) -> Error {
        let causes = ["damaged-profile", "misfit-shard", "unreadable-debug-info", "missing-dwo", "no-debug-info"];
        let cause = self.warnings.iter().find(|warning| causes.contains(&warning.kind));
        let (cause, fix) = match cause {
            Some(warning) => (warning.message.as_str(), warning.fix.as_str()),
            None if settings.refine.trims_cold => ("--trim-cold-profile left nothing", "lower the threshold"),
            None if settings.mode == Mode::Refine => ("the input has no counts", "pass another"),
            None if self.probe_based => (
                "none of the sampled code has pseudo probes",
                "build it with -fpseudo-probe-for-profiling, or pass --use-dwarf-correlation",
            ),
            None => (
                "no sampled range has debug info in all its frames",
                "build everything with -g, or pass --ignore-stack-samples",
            ),
        };
        let error = Error::new(format_args!("the profile would be empty: {cause}")).in_file(self.binary.as_ref());
        error.fix(format_args!("{fix}; --allow-empty writes it anyway"))
    }
}
