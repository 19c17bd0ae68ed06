//! What reading the inputs showed about one binary: the fate of its samples, and the errors and warnings that follow.

mod incidents;
mod refusal;
mod shares;

use std::collections::BTreeMap;

use incidents::{Incidents, Log};

use super::{Corrected, Dropped, FileShare, Printable, ProfileAccount, SampleAccount, thousands};
use crate::base::add;
use crate::binary::Binary;
use crate::model::facts::statistics::Statistics;
use crate::model::facts::{Facts, Shard, TraceFacts};
use crate::model::settings::Settings;

#[derive(Default)]
pub struct InputSummary {
    /// Whether samples count by their instruction pointers, and need no branches.
    is_basic: bool,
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
    pub fn of(facts: Facts, settings: &Settings) -> Self {
        let mut summary = Self {
            is_basic: settings.aggregate.trace.uses_only_ips,
            statistics: facts.statistics,
            has_contexts: facts.has_contexts,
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
        let (path, recording) = (&trace.name, &trace.recording);
        let totals = &recording.totals;
        let name = || path.display().to_string();
        self.traces.push(name());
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
        for (path, count) in &trace.other_files {
            add(self.other_files.entry(path.clone()).or_default(), *count);
        }

        self.incidents.flat_inputs.note(trace.is_flat().then(name));
        self.incidents.cut.note(recording.cut.as_ref().map(|cause| format!("{}, {cause}", name())));
        self.incidents.damaged.note_places(path, &totals.damaged);
        self.incidents.unrecognized.note_places(path, &totals.unrecognized);
        self.incidents.branchless.note((totals.with_branches == 0 && !self.is_basic).then(name));
        let has_chosen_branches = totals.samples - totals.not_selected.min(totals.samples) > totals.without_branches;
        self.incidents.unused.note((has_chosen_branches && !trace.lacks_stacks && !trace.has_stacks).then(name));
        let in_trace = |file: &Vec<u8>| format!("{} in {}", Printable(file), name());
        self.incidents.namesakes.note(trace.other_build.as_ref().map(in_trace));
        self.incidents.lookalikes.note(trace.lookalike.as_ref().map(in_trace));
        self.incidents.unwinding_left.note(recording.lacks_user_frames.then(name));
        self.incidents.overlapping.note((recording.has_overlapping_processes && totals.without_pid != 0).then(name));
        self.incidents.filtered.note(recording.has_filtered_branches.then(name));
    }

    fn add_shard(&mut self, shard: Shard) {
        self.shards_with_contexts += u64::from(shard.has_contexts == Some(true));
        self.incidents.flat_inputs.note((shard.has_contexts == Some(false)).then(|| shard.path.display().to_string()));
        self.shards.push(shard);
    }

    pub fn into_account(mut self, binary: &Binary, is_only_binary: bool, settings: &Settings) -> ProfileAccount {
        let mut account = self.account(binary);
        let shares = self.share_warnings(binary, is_only_binary, &account, settings);
        let is_mixed =
            (self.statistics.with_stack != 0 || self.shards_with_contexts != 0) && !settings.aggregate.ignores_stacks;
        if binary.is_kernel || settings.aggregate.ignores_stacks {
            self.incidents.unwinding_left = Log::default();
        }
        account.warnings = self.incidents.into_warnings(is_mixed).chain(shares).collect();
        account.warnings.extend(super::stored::shard_warnings(&self.shards));
        account
    }

    fn account(&self, binary: &Binary) -> ProfileAccount {
        let Statistics { with_stack, without_stack, in_prologue, .. } = self.statistics;
        let (used, no_call_stack) =
            if self.has_contexts { (with_stack, without_stack) } else { (with_stack.saturating_add(without_stack), 0) };
        let mut rest = self.samples;
        // Two copies of the binary in one process can each have counted a sample.
        let mut take = |count: u64| {
            let taken = count.min(rest);
            rest -= taken;
            taken
        };
        let not_selected = take(self.not_selected);
        let no_branches = take(self.without_branches);
        let prologue_or_epilogue = take(in_prologue);
        let no_call_stack = take(no_call_stack);
        let used = take(used);
        let damaged = self.incidents.damaged.count;
        let dropped =
            Dropped { damaged, no_branches, not_selected, outside_binary: rest, prologue_or_epilogue, no_call_stack };
        let corrected = Corrected {
            repeated_branch: self.statistics.repeated_branches,
            stack_repaired: self.statistics.repaired_stacks,
            stack_shortened: self.statistics.shortened_stacks,
        };
        let share = |(path, &samples): (&Vec<u8>, _)| FileShare { path: String::from_utf8_lossy(path).into(), samples };
        let mut other_files: Vec<FileShare> = self.other_files.iter().map(share).collect();
        other_files.sort_by_key(|file| std::cmp::Reverse(file.samples));
        ProfileAccount {
            binary: binary.path.display().to_string(),
            context_sensitive: self.has_contexts,
            basic_events: self.is_basic,
            probe_based: binary.probes.is_some(),
            samples: SampleAccount {
                read: self.samples.saturating_add(self.incidents.damaged.count),
                used,
                // Where perf prints file offsets, only the binary can place them.
                in_binary: if self.is_basic { self.in_binary.max(used) } else { self.in_binary },
                dropped,
                corrected,
            },
            other_files,
            ..ProfileAccount::default()
        }
    }

    fn event_list(&self) -> Vec<String> {
        let named = self.events.iter().filter(|(name, _)| !name.is_empty());
        named.map(|(name, &count)| format!("{} ({} samples)", Printable(name), thousands(count))).collect()
    }
}
