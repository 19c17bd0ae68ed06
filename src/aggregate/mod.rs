//! The *aggregate* stage: from traces and unsymbolized profiles to counters.
//!
//! No sample is kept. Each is unwound as it arrives, and adds to counters keyed by an interned call stack.

mod basic_events;
pub mod counters;
pub mod data_access;
mod frames;
mod identity;
pub mod matching;
pub mod packed;
pub mod shards;
mod skid;
pub mod stacks;
pub mod statistics;
mod unwind;

use std::path::Path;
use std::sync::Arc;

use counters::Counters;
use data_access::VtableLoads;
use matching::Matcher;
use packed::PackedCounters;
use rayon::prelude::*;
use shards::NamedFrames;
use stacks::{StackTable, Stacks};
use unwind::Unwinder;

use crate::account::reading::Reading;
use crate::address::RuntimeAddress;
use crate::binary::Binary;
use crate::error::{Error, InFile, Result};
use crate::options::Options;
use crate::trace::input::display_path;
use crate::trace::spaces::{BinaryId, CandidateId, Load, Placement, Space};
use crate::trace::{self, Sample, Sink};

/// All that the inputs say about one binary.
pub struct Counts {
    pub counters: Vec<PackedCounters>,
    pub stacks: StackTable,
    pub named_frames: NamedFrames,
    /// Whether the profile is to be context-sensitive. If not, the stacks are ignored.
    pub has_contexts: bool,
    pub vtable_loads: Vec<VtableLoads>,
}

/// [`Counts`] while the inputs are being read.
#[derive(Default)]
struct Ledger {
    counters: Counters,
    stacks: Stacks,
    named_frames: NamedFrames,
    last_start: Option<RuntimeAddress>,
}

/// Reads every input once, for all binaries. Returns each binary's counts, and what became of the samples.
pub fn aggregate(binaries: &[Binary], options: &Options) -> Result<Vec<(Counts, Reading)>> {
    let mut ledgers: Vec<Ledger> = binaries.iter().map(|_| Ledger::default()).collect();
    let mut readings: Vec<Reading> = binaries.iter().map(|_| Reading::new(options.trace.basic_events)).collect();
    for path in &options.input.perf {
        read_trace(path, binaries, options, &mut ledgers, &mut readings)?;
    }
    if options.trace.basic_events {
        for (ledger, binary) in ledgers.iter_mut().zip(binaries) {
            ledger.counters = basic_events::estimate(std::mem::take(&mut ledger.counters), binary);
        }
    }
    for path in &options.input.unsymbolized_profile {
        let shard = shards::read(path, &binaries[0], options, &mut ledgers[0]).in_file(display_path(path))?;
        readings[0].add_shard(shard);
    }
    let finish = |((binary, ledger), mut reading): ((&Binary, Ledger), Reading)| {
        let has_contexts = reading.decide_contexts(options);
        reading.check(binary, options)?;
        let vtable_loads = match &options.input.data_access_perftrace {
            Some(_) if has_contexts || binary.probes.is_some() => {
                return Err(Error::new("--data-access-perftrace works only for flat, line-based profiles")
                    .fix("add --ignore-stack-samples and --use-dwarf-correlation"));
            }
            Some(path) => {
                let start = ledger.last_start.unwrap_or(RuntimeAddress(binary.layout.base.0));
                data_access::read(path, binary, start, &options.trace.pid)?
            }
            None => Vec::new(),
        };
        let Ledger { counters, stacks, named_frames, .. } = ledger;
        Ok((
            Counts { counters: counters.finish(), stacks: stacks.finish(), named_frames, has_contexts, vtable_loads },
            reading,
        ))
    };
    binaries.iter().zip(ledgers).zip(readings).map(finish).collect()
}

fn read_trace(
    path: &Path,
    binaries: &[Binary],
    options: &Options,
    ledgers: &mut [Ledger],
    readings: &mut [Reading],
) -> Result<()> {
    let matcher = Matcher::new(binaries, options.binary.ignore_build_id);
    let settings = unwind::Settings {
        uses_only_ips: options.trace.basic_events,
        ignore_stacks: options.generate.ignore_stack_samples || options.trace.basic_events,
        drops_repeated_branches: !options.generate.compat.keeps_repeated_branches,
        repairs_skid: !options.generate.compat.ignores_skid,
    };
    let new_sink = || Counting { binaries, ledgers, matcher: &matcher, settings, samples: 0, by_candidate: Vec::new() };
    let (recording, sinks) = trace::read(path, &options.trace, &matcher, new_sink)?;
    sinks.into_par_iter().for_each(Counting::finish);

    for (index, (ledger, reading)) in ledgers.iter_mut().zip(readings).enumerate() {
        let found = matcher.choose(BinaryId(index), &recording).in_file(display_path(path))?;
        for counters in &found.counters {
            ledger.counters.absorb(counters);
        }
        ledger.last_start = found.last_start.or(ledger.last_start);
        reading.add_trace(display_path(path), &recording, found);
    }
    Ok(())
}

/// One worker's unwinders, made as it meets each candidate.
struct Counting<'a> {
    binaries: &'a [Binary],
    ledgers: &'a [Ledger],
    matcher: &'a Matcher<'a>,
    settings: unwind::Settings,
    samples: u64,
    by_candidate: Vec<Option<(Unwinder<'a>, Arc<Counters>)>>,
}

impl Sink for Counting<'_> {
    #[inline]
    fn sample(&mut self, sample: &Sample, spaces: [&Space; 2]) {
        self.samples += 1;
        for space in spaces {
            space.for_each_load(sample.addresses(), |load| {
                for placement in load.placements.iter() {
                    self.count(sample, load, placement);
                }
            });
        }
    }
}

impl Counting<'_> {
    #[inline]
    fn count(&mut self, sample: &Sample, load: &Load, placement: &Placement) {
        let Placement { binary, candidate, start } = *placement;
        if candidate.0 >= self.by_candidate.len() {
            self.by_candidate.resize_with(candidate.0 + 1, || None);
        }
        let slot = &mut self.by_candidate[candidate.0];
        // An unwinder has large caches, and many files that look like a binary are never sampled.
        let may_be_offset = self.settings.uses_only_ips && !sample.frames.is_empty();
        if slot.is_none() && !may_be_offset && !sample.addresses().any(|address| load.span.contains(&address)) {
            return;
        }
        let (unwinder, counters) = slot.get_or_insert_with(|| {
            let unwinder = Unwinder::new(&self.binaries[binary.0], &self.ledgers[binary.0].stacks, self.settings);
            (unwinder, self.matcher.counters(candidate))
        });
        unwinder.sample(sample, self.samples, load, start, counters);
    }

    fn finish(self) {
        for (candidate, state) in self.by_candidate.into_iter().enumerate() {
            if let Some((unwinder, counters)) = state {
                self.matcher.add_statistics(CandidateId(candidate), unwinder.finish(&counters));
            }
        }
    }
}
