//! The *aggregate* stage: from traces and shards to counters.
//!
//! No sample is kept. Each is unwound as it arrives, and adds to counters keyed by an interned call stack, so memory
//! follows what is distinct in the samples and not their number.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`binaries`] | the run's binaries, of which modules may be opened only once they are sampled |
//! | [`matching`] | which of a trace's files each binary is |
//! | [`worker`], [`unwind`] | from one sample to counters |
//! | [`basic_events`] | the same for samples that have no branches |
//! | [`builder`] | what all inputs gave for one binary |
//! | [`shards`] | counters that an earlier run stored |
//! | [`data_access`] | loads from virtual tables |

mod basic_events;
pub mod binaries;
mod builder;
mod data_access;
mod matching;
pub mod shards;
mod unwind;
mod worker;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use binaries::{Binaries, Slot};
use builder::{CountsBuilder, Traces};
use matching::Matcher;
use rayon::prelude::*;
use worker::Worker;

use crate::base::address::RuntimeAddress;
use crate::base::error::{Error, ErrorKind, InFile, Remedy, Result};
use crate::base::id::IdVec;
use crate::base::watcher::Watcher;
use crate::base::{add, limits, sum};
use crate::binary::Binary;
use crate::formats::trace::spaces::BinaryId;
use crate::formats::trace::{self};
use crate::io::input::Source;
use crate::model::compat::Compat;
use crate::model::counts::Counts;
use crate::model::facts::recording::Recording;
use crate::model::facts::{Facts, KernelGaps, TraceFacts};
use crate::model::module_name::ModuleName;
use crate::model::settings::{AggregateSettings, OffsetSettings};

/// However many binaries there are, each one's account names this many other files.
const LEAST_OTHER_FILES: usize = 8;

/// The files that hold samples, or counts of them.
#[derive(Default)]
pub struct SampleSources {
    pub traces: Vec<Source>,
    /// These two are for the first binary.
    pub shards: Vec<Source>,
    pub data_accesses: Option<Source>,
}

/// What the stage is given besides its inputs.
#[derive(Clone, Copy)]
pub struct Aggregator<'a> {
    /// Whether the binaries make one profile.
    pub is_joint: bool,
    pub settings: &'a AggregateSettings,
    pub offsets: OffsetSettings,
    pub compat: Compat,
    pub watcher: &'a dyn Watcher,
}

/// What the stage hands on.
pub struct Aggregated {
    /// The named binaries in their order, and then the modules that were opened.
    pub binaries: Vec<CountedBinary>,
    /// Why sampled modules were left out.
    pub unusable_modules: Vec<Error>,
    pub kernel_gaps: KernelGaps,
}

/// A binary with its counts, and what became of the samples.
pub struct CountedBinary {
    pub binary: Binary,
    /// Whether it was named, rather than found in a directory.
    pub is_named: bool,
    pub counts: Counts,
    pub facts: Facts,
}

/// What has been read so far.
struct Progress {
    /// Each is made when it is first needed, which for most modules is never.
    builders: IdVec<BinaryId, OnceLock<CountsBuilder>>,
    traces: Traces,
    /// For each module of a directory, why the first trace that did not fit it was left out.
    misfit_modules: BTreeMap<BinaryId, Error>,
    kernel_gaps: KernelGaps,
}

/// An open binary whose counts can still grow.
struct Unfinished {
    binary: Binary,
    is_named: bool,
    builder: CountsBuilder,
}

impl Aggregator<'_> {
    /// Reads every input once, for all binaries.
    pub fn aggregate(self, binaries: Binaries, sources: SampleSources) -> Result<Aggregated> {
        let builders = binaries.slots().iter().map(|_| OnceLock::new()).collect();
        let mut progress = Progress {
            builders,
            traces: Traces::default(),
            misfit_modules: BTreeMap::new(),
            kernel_gaps: KernelGaps::default(),
        };
        for source in sources.traces {
            let name = source.name();
            self.read_trace(source, &binaries, &mut progress).in_file(&name).of_kind(ErrorKind::Input)?;
        }

        let Progress { builders, traces, misfit_modules, kernel_gaps } = progress;
        let mut unusable_modules = misfit_modules.into_values().collect();
        let mut unfinished = open_binaries(binaries, builders, &mut unusable_modules)?;
        let most_files = match unfinished.len() {
            0 | 1 => usize::MAX,
            several => LEAST_OTHER_FILES.max(limits::OTHER_FILES / several),
        };
        let files = traces.busiest_files();
        for Unfinished { binary, builder, .. } in &mut unfinished {
            builder.end_traces(&traces, &files, most_files);
            if self.settings.trace.uses_only_ips {
                builder.counters = basic_events::estimate(std::mem::take(&mut builder.counters), binary);
            }
        }
        if let Some(Unfinished { binary, builder, .. }) = unfinished.first_mut() {
            for source in sources.shards {
                self.watcher.check()?;
                let name = source.name();
                let shard = shards::read(source, binary, self.offsets, builder);
                builder.facts.shards.push(shard.in_file(&name).of_kind(ErrorKind::Input)?);
            }
        }

        self.decide_on_contexts(&mut unfinished);
        let mut data_accesses = sources.data_accesses;
        let finish = |binary| self.finish(binary, data_accesses.take());
        let binaries = unfinished.into_iter().map(finish).collect::<Result<_>>()?;
        Ok(Aggregated { binaries, unusable_modules, kernel_gaps })
    }

    fn read_trace(self, source: Source, binaries: &Binaries, progress: &mut Progress) -> Result<()> {
        let name = source.name();
        let matcher = Matcher::new(binaries, self.is_joint);
        let uses_only_ips = self.settings.trace.uses_only_ips;
        let settings = unwind::Settings {
            uses_only_ips,
            ignores_stacks: self.settings.ignores_stacks || uses_only_ips,
            drops_repeated_branches: !self.compat.keeps_repeated_branches,
            repairs_skid: !self.compat.ignores_skid,
        };
        let new_sink = || Worker::new(&progress.builders, &matcher, settings);
        let (mut recording, sinks) = trace::read(source, &self.settings.trace, self.watcher, &matcher, new_sink)?;
        sinks.into_par_iter().for_each(Worker::finish);

        let matches = matcher.finish(&recording);
        add_kernel_gaps(&mut progress.kernel_gaps, &recording, binaries);
        // A run can have thousands of traces, and each can name thousands of files.
        let files = recording.take_files();
        progress.traces.push(name, Arc::new(recording), &files);
        for (id, found) in matches {
            let found = match (found, &binaries.slots()[id]) {
                (Ok(found), _) => found,
                (Err(error), Slot::Named(_)) => return Err(error),
                (Err(error), Slot::OnDemand { .. }) => {
                    progress.misfit_modules.entry(id).or_insert(error);
                    continue;
                }
            };
            let mut builder = progress.builders[id].take().unwrap_or_default();
            builder.add_last_trace(&progress.traces, &files, found);
            progress.builders[id] = builder.into();
        }
        Ok(())
    }

    /// A joint profile has contexts for all its binaries, or for none.
    fn decide_on_contexts(self, binaries: &mut [Unfinished]) {
        let wants_contexts = !self.settings.ignores_stacks && !self.settings.trace.uses_only_ips;
        let per_profile = if self.is_joint { binaries.len().max(1) } else { 1 };
        for of_profile in binaries.chunks_mut(per_profile) {
            let mut facts: Vec<&mut Facts> = of_profile.iter_mut().map(|binary| &mut binary.builder.facts).collect();
            share_facts_of_stacks(&mut facts);
            let has_contexts = wants_contexts && has_stacks(&facts);
            for facts in facts {
                facts.has_contexts = has_contexts;
            }
        }
    }

    fn finish(self, unfinished: Unfinished, data_accesses: Option<Source>) -> Result<CountedBinary> {
        let Unfinished { binary, is_named, builder } = unfinished;
        let CountsBuilder { counters, stacks, named_frames, facts, last_start, .. } = builder;
        let has_contexts = facts.has_contexts;
        let mut vtable_loads = Vec::new();
        if let Some(source) = data_accesses {
            if has_contexts || binary.probes.is_some() {
                let error = Error::new("a data-access trace works only for flat, line-based profiles");
                return Err(error.of_kind(ErrorKind::Settings).remedy(Remedy::FlatLines));
            }
            let name = source.name();
            let start = last_start.unwrap_or(RuntimeAddress(binary.layout.base.0));
            let loads = data_access::read(source, &binary, start, &self.settings.trace.pids);
            vtable_loads = loads.in_file(&name).of_kind(ErrorKind::Input)?;
        }
        let (counters, stacks) = rayon::join(|| counters.finish(), || stacks.finish());
        let counts = Counts { counters, stacks, named_frames, has_contexts, vtable_loads };
        Ok(CountedBinary { binary, is_named, counts, facts })
    }
}

fn add_kernel_gaps(gaps: &mut KernelGaps, recording: &Recording, binaries: &Binaries) {
    let totals = &recording.totals;
    add(&mut gaps.samples, totals.samples);
    add(&mut gaps.unmapped, totals.unmapped_in_kernel);
    for (&file, &samples) in &totals.unclaimed_in_kernel {
        let path = &recording.files[file].path;
        if ModuleName::of_recorded_path(path).is_some_and(|name| !binaries.has_module(&name)) {
            add(gaps.by_missing_module.entry(path.clone()).or_default(), samples);
        }
    }
}

/// Pairs the open binaries with their builders. The modules that could not be opened go to `unusable`.
fn open_binaries(
    binaries: Binaries,
    builders: IdVec<BinaryId, OnceLock<CountsBuilder>>,
    unusable: &mut Vec<Error>,
) -> Result<Vec<Unfinished>> {
    let mut open = Vec::new();
    for (slot, builder) in binaries.into_slots().into_iter().zip(builders) {
        let (opened, is_named) = match slot {
            Slot::Named(binary) => (Some(Ok(binary)), true),
            Slot::OnDemand { opened, .. } => (opened.into_inner(), false),
        };
        match opened {
            Some(Ok(binary)) => {
                open.push(Unfinished { binary: *binary, is_named, builder: builder.into_inner().unwrap_or_default() });
            }
            Some(Err(error)) if error.is_lack_of_resources() => return Err(error),
            Some(Err(error)) => unusable.push(error),
            None => {}
        }
    }
    Ok(open)
}

/// Whether a trace is flat or unused depends on all `binaries` of a profile together.
fn share_facts_of_stacks(binaries: &mut [&mut Facts]) {
    for index in 0..binaries[0].traces.len() {
        let has_stacks = binaries.iter().any(|facts| facts.traces[index].has_stacks);
        let lacks_stacks = binaries.iter().any(|facts| facts.traces[index].lacks_stacks);
        for facts in binaries.iter_mut() {
            facts.traces[index].has_stacks = has_stacks;
            facts.traces[index].lacks_stacks = lacks_stacks;
        }
    }
}

/// Whether every input that counts has call stacks, and most samples do. `binaries` are those of one profile.
fn has_stacks(binaries: &[&mut Facts]) -> bool {
    let Facts { traces, shards, .. } = &*binaries[0];
    let has_shard = |has_contexts| shards.iter().any(|shard| shard.has_contexts == Some(has_contexts));
    let any_has = traces.iter().any(|trace| trace.recording.totals.with_stacks != 0) || has_shard(true);
    let any_is_flat = traces.iter().any(TraceFacts::is_flat) || has_shard(false);

    let statistics = || binaries.iter().map(|facts| &facts.statistics);
    let with_stack = sum(statistics().map(|counted| counted.with_stack.saturating_add(counted.in_prologue)));
    let without_stack = sum(statistics().map(|counted| counted.without_stack));
    any_has && !any_is_flat && with_stack >= without_stack
}
