//! The settings that the library offers, and how they become those of the stages.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use crate::model::compat::Compat;
use crate::model::settings as stages;

/// How a [`Generator`](super::Generator) works. Start from [`Settings::default`], and set the fields that differ.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// The debug file of a stripped binary. Without it, the build ID and `.gnu_debuglink` are followed.
    pub debug_file: Option<PathBuf>,
    /// Accepts a trace or a debug file with another build ID.
    pub ignore_build_id: bool,
    /// Uses only the samples of these events. An empty list chooses all.
    pub events: Vec<String>,
    /// Uses only the samples of these processes. An empty list chooses all.
    pub pids: Vec<u32>,
    /// Makes a flat profile even if the traces have call stacks.
    pub ignore_stacks: bool,
    /// Keys the profile by lines even if the binary has pseudo probes.
    pub ignore_probes: bool,
    /// Estimates a flat profile from instruction pointers, for traces without branch records.
    pub basic_events: bool,
    /// Keeps every calling context apart, as it was counted: no pre-inlining, merging or nesting.
    pub keep_contexts: bool,
    /// Gives an empty profile in place of an [`Empty`](crate::ErrorKind::Empty) error.
    pub allow_empty: bool,
    /// Makes the profile of this release of llvm-profgen, without profgen's corrections.
    pub llvm_compat: Option<LlvmRelease>,
    /// Worker threads. The default is one for each core, or as many as the limits on the process allow.
    pub threads: Option<NonZeroUsize>,
}

/// A release of llvm-profgen whose profiles can be reproduced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LlvmRelease {
    /// LLVM 22.
    V22,
    /// LLVM 23.
    V23,
}

impl Settings {
    pub(super) fn resolve(&self) -> stages::Settings {
        let mut resolved = stages::Settings::default();
        resolved.open.debug_file = self.debug_file.clone();
        resolved.open.ignores_build_id = self.ignore_build_id;
        resolved.open.ignores_probes = self.ignore_probes;
        resolved.aggregate.trace.events = self.events.clone();
        resolved.aggregate.trace.pids = self.pids.clone();
        resolved.aggregate.trace.uses_only_ips = self.basic_events;
        resolved.aggregate.ignores_stacks = self.ignore_stacks;
        resolved.diagnose.allows_empty = self.allow_empty;
        if self.keep_contexts {
            resolved.refine.preinliner = None;
            resolved.refine.merges_cold = Some(false);
            resolved.refine.nests = false;
        }
        resolved.compat = match self.llvm_compat {
            None => Compat::OFF,
            Some(LlvmRelease::V22) => Compat::LLVM_22,
            Some(LlvmRelease::V23) => Compat::LLVM_23,
        };
        resolved
    }
}
