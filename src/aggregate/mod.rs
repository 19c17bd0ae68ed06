//! The *aggregate* stage: from traces and unsymbolized profiles to counters.
//!
//! No sample is kept. Each is unwound as it arrives, and adds to counters keyed by an interned call stack.

pub mod counters;
pub mod data_access;
mod frames;
mod matching;
pub mod packed;
mod shards;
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
use crate::support::lock;
use crate::trace::input::display_path;
use crate::trace::spaces::Space;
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
    let mut readings: Vec<Reading> = binaries.iter().map(|_| Reading::default()).collect();
    for path in &options.input.perf {
        read_trace(path, binaries, options, &mut ledgers, &mut readings)?;
    }
    for path in &options.input.unsymbolized_profile {
        let has_contexts = shards::read(path, &binaries[0], options, &mut ledgers[0]).in_file(display_path(path))?;
        readings[0].add_shard(path, has_contexts);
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
                data_access::read(path, binary, start, options.trace.pid)?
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
    let ignore_stacks = options.generate.ignore_stack_samples;
    let new_sink = || Counting { binaries, ledgers, matcher: &matcher, ignore_stacks, by_claim: Vec::new() };
    let (recording, sinks) = trace::read(path, &options.trace, &matcher, new_sink)?;
    sinks.into_par_iter().for_each(Counting::finish);

    for (index, (ledger, reading)) in ledgers.iter_mut().zip(readings).enumerate() {
        let found = matcher.settle(index, &recording).in_file(display_path(path))?;
        ledger.counters.absorb(&found.counters);
        ledger.last_start = lock(&matcher.last_starts)[index].or(ledger.last_start);
        reading.add_trace(display_path(path), &recording, &found.files, found.statistics, found.namesake);
    }
    Ok(())
}

/// One worker's unwinders, made as it meets each binary.
struct Counting<'a> {
    binaries: &'a [Binary],
    ledgers: &'a [Ledger],
    matcher: &'a Matcher<'a>,
    ignore_stacks: bool,
    by_claim: Vec<Option<(Unwinder<'a>, Arc<Counters>)>>,
}

impl Sink for Counting<'_> {
    #[inline]
    fn sample(&mut self, sample: &Sample, spaces: [&Space; 2]) {
        for space in spaces {
            space.for_each_load(sample.branches.iter().flat_map(|branch| [branch.from, branch.to]), |load| {
                let (claim, binary) = (load.claim as usize, load.binary as usize);
                if claim >= self.by_claim.len() {
                    self.by_claim.resize_with(claim + 1, || None);
                }
                let (unwinder, counters) = self.by_claim[claim].get_or_insert_with(|| {
                    let unwinder =
                        Unwinder::new(&self.binaries[binary], &self.ledgers[binary].stacks, self.ignore_stacks);
                    (unwinder, lock(&self.matcher.candidates)[claim].counters.clone())
                });
                unwinder.sample(sample, load, counters);
            });
        }
    }
}

impl Counting<'_> {
    fn finish(self) {
        for (claim, state) in self.by_claim.into_iter().enumerate() {
            if let Some((unwinder, counters)) = state {
                let statistics = unwinder.finish(&counters);
                lock(&self.matcher.candidates)[claim].statistics.merge(statistics);
            }
        }
    }
}
