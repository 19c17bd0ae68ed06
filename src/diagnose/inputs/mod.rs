//! What reading the inputs showed about one binary: the fate of its samples, and the errors and warnings that follow.

mod incidents;
mod refusal;
mod shares;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use incidents::{Incident, Incidents};

use super::patched::PatchedCode;
use super::{Corrected, Dropped, FileShare, Printable, ProfileAccount, SampleAccount, thousands};
use crate::base::add;
use crate::binary::Binary;
use crate::formats::trace::selection::event_is;
use crate::model::facts::statistics::Statistics;
use crate::model::facts::{Facts, Shard, TraceFacts};
use crate::model::settings::Settings;

#[derive(Default)]
pub struct InputSummary {
    /// Whether samples count by their instruction pointers, and need no branches.
    is_basic: bool,
    /// Whether the binary is the kernel or a module.
    is_kernel: bool,
    traces: Vec<String>,
    samples: u64,
    with_branches: u64,
    not_selected: u64,
    without_branches: u64,
    selected_by_address: u64,
    in_binary: u64,
    lost: u64,
    mapping_events: u64,
    is_mapped: bool,
    is_text: bool,
    statistics: Statistics,
    /// Samples that can be used, by event.
    events: BTreeMap<Vec<u8>, u64>,
    other_files: BTreeMap<Vec<u8>, u64>,
    shards: Vec<Shard>,
    shards_with_contexts: u64,
    has_contexts: bool,
    incidents: Incidents,
}

impl InputSummary {
    pub fn of(facts: Facts, binary: &Binary, settings: &Settings) -> Self {
        let mut summary = Self {
            is_basic: settings.aggregate.trace.uses_only_ips,
            is_kernel: binary.is_kernel,
            statistics: facts.statistics,
            has_contexts: facts.has_contexts,
            other_files: facts.other_files.into_iter().collect(),
            ..Self::default()
        };
        for trace in facts.traces {
            summary.add_trace(trace);
        }
        for shard in facts.shards {
            summary.add_shard(shard);
        }
        summary
    }

    fn add_trace(&mut self, trace: TraceFacts) {
        let recording = &trace.recording;
        let totals = &recording.totals;
        self.traces.push(trace.name.display().to_string());
        add(&mut self.samples, totals.samples);
        add(&mut self.with_branches, totals.with_branches);
        add(&mut self.not_selected, totals.not_selected);
        add(&mut self.without_branches, totals.without_branches);
        add(&mut self.selected_by_address, totals.selected_by_address);
        add(&mut self.lost, recording.lost);
        self.mapping_events += recording.mapping_events;
        self.is_mapped |= trace.is_mapped;
        self.is_text |= recording.format == "text";
        for (event, counts) in &totals.events {
            let usable = if self.is_basic { counts.samples } else { counts.with_branches };
            if usable != 0 {
                add(self.events.entry(event.clone()).or_default(), usable);
            }
        }
        add(&mut self.in_binary, trace.in_binary);
        self.note_incidents(&trace);
    }

    fn note_incidents(&mut self, trace: &TraceFacts) {
        let recording = &trace.recording;
        let totals = &recording.totals;
        let name = trace.name.display();
        let has_chosen_branches = totals.samples.saturating_sub(totals.not_selected) > totals.without_branches;
        let touches_binary = trace.has_stacks || trace.lacks_stacks;
        let is_unused = has_chosen_branches && !touches_binary;
        let is_mostly_unmapped_kernel = self.is_kernel && totals.unmapped_in_kernel > totals.samples / 2;

        let of_whole_trace = [
            (Incident::Flat, trace.is_flat()),
            (Incident::NoBranches, totals.with_branches == 0 && !self.is_basic),
            (Incident::Unused, is_unused && !is_mostly_unmapped_kernel),
            (Incident::UnplacedKernel, is_unused && is_mostly_unmapped_kernel),
            (Incident::UnwindingLeft, recording.lacks_user_frames),
            (Incident::AmbiguousProcesses, recording.has_overlapping_processes && totals.without_pid != 0),
            (Incident::FilteredBranches, recording.has_filtered_branches),
        ];
        for (incident, occurred) in of_whole_trace {
            if occurred {
                self.incidents.note(incident, name.to_string());
            }
        }

        let of_one_file = [
            (Incident::OtherBuild, &trace.other_build),
            (Incident::PossibleCopy, &trace.lookalike),
            (Incident::GuessedFile, &trace.guess),
        ];
        for (incident, file) in of_one_file {
            if let Some(file) = file {
                self.incidents.note(incident, format!("{} in {name}", Printable(file)));
            }
        }

        if let Some(cause) = &recording.cut {
            self.incidents.note(Incident::Cut, format!("{name}, {cause}"));
        }
        self.incidents.note_places(Incident::Damaged, &trace.name, &totals.damaged);
        self.incidents.note_places(Incident::Unrecognized, &trace.name, &totals.unrecognized);
    }

    fn add_shard(&mut self, shard: Shard) {
        match shard.has_contexts {
            Some(true) => self.shards_with_contexts += 1,
            Some(false) => self.incidents.note(Incident::Flat, shard.path.display().to_string()),
            None => {}
        }
        self.shards.push(shard);
    }

    pub fn into_account(mut self, binary: &Binary, is_only_binary: bool, settings: &Settings) -> ProfileAccount {
        let mut account = self.account(binary);
        let of_shares = self.share_warnings(binary, is_only_binary, &account, settings);

        let wants_stacks = !settings.aggregate.ignores_stacks;
        let has_stacks = self.statistics.with_stack != 0 || self.shards_with_contexts != 0;
        if !wants_stacks || !has_stacks {
            self.incidents.forget(Incident::Flat);
        }
        if !wants_stacks || binary.is_kernel {
            self.incidents.forget(Incident::UnwindingLeft);
        }
        account.joint = settings.is_joint;
        account.warnings = self.incidents.into_warnings();
        account.warnings.extend(of_shares);
        account.warnings.extend(super::stored::shard_warnings(&self.shards));
        account
    }

    fn account(&self, binary: &Binary) -> ProfileAccount {
        let mut other_files = Vec::new();
        for (path, &samples) in &self.other_files {
            other_files.push(FileShare { path: String::from_utf8_lossy(path).into(), samples });
        }
        other_files.sort_by_key(|file| Reverse(file.samples));
        ProfileAccount {
            binary: binary.path.display().to_string(),
            context_sensitive: self.has_contexts,
            basic_events: self.is_basic,
            probe_based: binary.probes.is_some(),
            samples: self.sample_account(),
            patched_code: PatchedCode::of(&self.statistics),
            other_files,
            ..ProfileAccount::default()
        }
    }

    fn sample_account(&self) -> SampleAccount {
        let Statistics { with_stack, without_stack, in_prologue, .. } = self.statistics;
        // Two copies of the binary in one process can each have counted a sample, so no part may exceed the rest.
        let mut rest = self.samples;
        let mut take = |count: u64| {
            let taken = count.min(rest);
            rest -= taken;
            taken
        };
        let not_selected = take(self.not_selected);
        let no_branches = take(self.without_branches);
        let prologue_or_epilogue = take(in_prologue);
        let no_call_stack = if self.has_contexts { take(without_stack) } else { 0 };
        let used = if self.has_contexts { take(with_stack) } else { take(with_stack.saturating_add(without_stack)) };
        let damaged = self.incidents.count(Incident::Damaged);
        let dropped =
            Dropped { damaged, no_branches, not_selected, outside_binary: rest, prologue_or_epilogue, no_call_stack };
        let corrected = Corrected {
            repeated_branch: self.statistics.repeated_branches,
            stack_repaired: self.statistics.repaired_stacks,
            stack_shortened: self.statistics.shortened_stacks,
        };
        SampleAccount {
            read: self.samples.saturating_add(damaged),
            used,
            // Where perf prints file offsets, only the binary can place them.
            in_binary: if self.is_basic { self.in_binary.max(used) } else { self.in_binary },
            dropped,
            corrected,
        }
    }

    fn has_event(&self, wanted: &str) -> bool {
        self.events.keys().any(|event| event_is(event, wanted))
    }

    fn event_list(&self) -> Vec<String> {
        let named = self.events.iter().filter(|(name, _)| !name.is_empty());
        named.map(|(name, &count)| format!("{} ({} samples)", Printable(name), thousands(count))).collect()
    }
}
