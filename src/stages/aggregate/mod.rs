//! The *aggregate* stage: from traces and shards to counters.
//!
//! No sample is kept. Each is unwound as it arrives, and adds to counters keyed by an interned call stack, so memory
//! follows what is distinct in the samples and not their number.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`matching`] | which of a trace's files each binary is |
//! | [`worker`], [`unwind`] | from one sample to counters |
//! | [`basic_events`] | the same for samples that have no branches |
//! | [`shards`] | counters that an earlier run stored |
//! | [`data_access`] | loads from virtual tables |

mod basic_events;
mod data_access;
mod matching;
pub mod shards;
mod unwind;
mod worker;

use std::path::Path;
use std::sync::Arc;

use matching::Matcher;
use matching::choice::Match;
use rayon::prelude::*;
use worker::Worker;

use crate::base::add;
use crate::base::address::RuntimeAddress;
use crate::base::error::{Error, ErrorKind, InFile, Remedy, Result};
use crate::base::watcher::Watcher;
use crate::binary::Binary;
use crate::formats::trace::{self};
use crate::io::input::Source;
use crate::model::compat::Compat;
use crate::model::counts::counters::Counters;
use crate::model::counts::stacks::Stacks;
use crate::model::counts::{Counts, NamedFrames};
use crate::model::facts::recording::{FileId, Recording, SampledFile};
use crate::model::facts::{Facts, TraceFacts};
use crate::model::settings::{AggregateSettings, OffsetSettings};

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
    pub binaries: &'a [Binary],
    pub settings: &'a AggregateSettings,
    pub offsets: OffsetSettings,
    pub compat: Compat,
    pub watcher: &'a dyn Watcher,
}

/// One binary's [`Counts`] and [`Facts`] while the inputs are being read.
#[derive(Default)]
pub struct CountsBuilder {
    counters: Counters,
    stacks: Stacks,
    named_frames: NamedFrames,
    facts: Facts,
    /// Where a trace had the binary last.
    last_start: Option<RuntimeAddress>,
}

impl Aggregator<'_> {
    /// Reads every input once, for all binaries. Returns each binary's counts, and what became of the samples.
    pub fn aggregate(self, sources: SampleSources) -> Result<Vec<(Counts, Facts)>> {
        let mut builders: Vec<_> = self.binaries.iter().map(|_| CountsBuilder::default()).collect();
        for source in sources.traces {
            let name = source.name();
            self.read_trace(source, &mut builders).in_file(&name).of_kind(ErrorKind::Input)?;
        }
        if self.settings.trace.uses_only_ips {
            for (builder, binary) in builders.iter_mut().zip(self.binaries) {
                builder.counters = basic_events::estimate(std::mem::take(&mut builder.counters), binary);
            }
        }
        for source in sources.shards {
            self.watcher.check()?;
            let name = source.name();
            let shard = shards::read(source, &self.binaries[0], self.offsets, &mut builders[0]);
            builders[0].facts.shards.push(shard.in_file(&name).of_kind(ErrorKind::Input)?);
        }
        let mut data_accesses = sources.data_accesses;
        let finish = |(builder, binary)| self.finish(builder, binary, data_accesses.take());
        builders.into_iter().zip(self.binaries).map(finish).collect()
    }

    fn read_trace(self, source: Source, builders: &mut [CountsBuilder]) -> Result<()> {
        let name = source.name();
        let matcher = Matcher::new(self.binaries);
        let uses_only_ips = self.settings.trace.uses_only_ips;
        let settings = unwind::Settings {
            uses_only_ips,
            ignores_stacks: self.settings.ignores_stacks || uses_only_ips,
            drops_repeated_branches: !self.compat.keeps_repeated_branches,
            repairs_skid: !self.compat.ignores_skid,
        };
        let new_sink = || Worker::new(self.binaries, builders, &matcher, settings);
        let (mut recording, sinks) = trace::read(source, &self.settings.trace, self.watcher, &matcher, new_sink)?;
        sinks.into_par_iter().for_each(Worker::finish);

        let matches = matcher.finish(&recording)?;
        // A run can have thousands of traces, and each can name thousands of files.
        let files = recording.take_files();
        let recording = Arc::new(recording);
        for (builder, found) in builders.iter_mut().zip(matches) {
            builder.add_trace(&name, &recording, &files, found);
        }
        Ok(())
    }

    fn finish(self, builder: CountsBuilder, binary: &Binary, data_accesses: Option<Source>) -> Result<(Counts, Facts)> {
        let CountsBuilder { counters, stacks, named_frames, mut facts, last_start } = builder;
        let has_contexts = !self.settings.ignores_stacks && !self.settings.trace.uses_only_ips && has_stacks(&facts);
        facts.has_contexts = has_contexts;
        let mut vtable_loads = Vec::new();
        if let Some(source) = data_accesses {
            if has_contexts || binary.probes.is_some() {
                let error = Error::new("a data-access trace works only for flat, line-based profiles");
                return Err(error.of_kind(ErrorKind::Settings).remedy(Remedy::FlatLines));
            }
            let name = source.name();
            let start = last_start.unwrap_or(RuntimeAddress(binary.layout.base.0));
            let loads = data_access::read(source, binary, start, &self.settings.trace.pids);
            vtable_loads = loads.in_file(&name).of_kind(ErrorKind::Input)?;
        }
        let counts =
            Counts { counters: counters.finish(), stacks: stacks.finish(), named_frames, has_contexts, vtable_loads };
        Ok((counts, facts))
    }
}

impl CountsBuilder {
    fn add_trace(&mut self, name: &Path, recording: &Arc<Recording>, files: &[SampledFile], found: Match) {
        for counters in &found.counters {
            self.counters.absorb(counters);
        }
        self.last_start = found.last_start.or(self.last_start);

        let statistics = found.statistics;
        let mut in_binary = if found.files.is_empty() { statistics.located } else { 0 };
        let mut other_files = Vec::new();
        for file in files.iter().filter(|file| file.samples != 0) {
            if found.files.contains(&file.id) {
                add(&mut in_binary, file.samples);
            } else {
                other_files.push((file.path.clone(), file.samples));
            }
        }
        let path_of = |id: FileId| files[id.0 as usize].path.clone();
        self.facts.traces.push(TraceFacts {
            name: name.to_owned(),
            recording: recording.clone(),
            is_mapped: !found.files.is_empty(),
            in_binary,
            other_files,
            has_stacks: statistics.with_stack != 0 || statistics.in_prologue != 0,
            lacks_stacks: statistics.without_stack != 0,
            other_build: found.other_build.map(path_of),
            lookalike: found.lookalike.map(path_of),
            guess: found.guess.map(path_of),
        });
        self.facts.statistics.merge(statistics);
    }
}

/// Whether every input that counts has call stacks, and most samples do.
fn has_stacks(Facts { traces, shards, statistics, .. }: &Facts) -> bool {
    let has_shard = |has_contexts| shards.iter().any(|shard| shard.has_contexts == Some(has_contexts));
    let any_has = traces.iter().any(|trace| trace.recording.totals.with_stacks != 0) || has_shard(true);
    let any_is_flat = traces.iter().any(TraceFacts::is_flat) || has_shard(false);
    any_has && !any_is_flat && statistics.with_stack.saturating_add(statistics.in_prologue) >= statistics.without_stack
}
