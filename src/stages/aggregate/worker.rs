//! One worker's part: it hands each sample to an unwinder for every candidate that the sample touches.
//!
//! An unwinder is fast because of its caches, which take most of a megabyte. A run can have thousands of binaries and
//! hundreds of workers, so a worker keeps full caches for its few busiest candidates, small ones for some more, and
//! none for the rest. An unwinder can be finished and made anew between any two samples, since counts only add.

use std::sync::{Arc, OnceLock};

use super::CountsBuilder;
use super::matching::Matcher;
use super::unwind::{self, Placed, Unwinder};
use crate::base::id::IdVec;
use crate::formats::trace::spaces::{BinaryId, CandidateId, Load, Placement, Space};
use crate::formats::trace::{Sample, Sink};
use crate::model::counts::counters::{CacheSize, Counters};

/// How many unwinders a worker keeps with full caches, and how many in all.
const FULL_UNWINDERS: usize = 4;
const UNWINDERS: usize = 64;

/// An unwinder gets full caches after this many samples, which repays the cost of making them.
const BUSY_SAMPLES: u64 = 1024;

/// One worker's unwinders, made as it meets each candidate.
pub struct Worker<'a> {
    builders: &'a IdVec<BinaryId, OnceLock<CountsBuilder>>,
    matcher: &'a Matcher<'a>,
    settings: unwind::Settings,
    samples: u64,
    by_candidate: IdVec<CandidateId, Option<Box<SampledCandidate<'a>>>>,
    /// The candidates that have an unwinder.
    active: Vec<CandidateId>,
    /// Those that the current sample has made busy.
    newly_busy: Vec<Placement>,
}

/// An unwinder, and the counters that it shares with the other workers.
struct SampledCandidate<'a> {
    unwinder: Unwinder<'a>,
    counters: Arc<Counters>,
    caches: CacheSize,
    /// How many samples it has been given, and the number of the last.
    samples: u64,
    last_sample: u64,
}

impl Sink for Worker<'_> {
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
        if !self.newly_busy.is_empty() || self.active.len() > UNWINDERS {
            self.rebalance();
        }
    }
}

impl<'a> Worker<'a> {
    pub fn new(
        builders: &'a IdVec<BinaryId, OnceLock<CountsBuilder>>,
        matcher: &'a Matcher<'a>,
        settings: unwind::Settings,
    ) -> Self {
        Self {
            builders,
            matcher,
            settings,
            samples: 0,
            by_candidate: IdVec::new(),
            active: Vec::new(),
            newly_busy: Vec::new(),
        }
    }

    pub fn finish(mut self) {
        for candidate in std::mem::take(&mut self.active) {
            self.retire(candidate);
        }
    }

    #[inline]
    fn count(&mut self, sample: &Sample, load: &Load, placement: &Placement) {
        let Placement { candidate, start, .. } = *placement;
        if !matches!(self.by_candidate.get(candidate), Some(Some(_))) {
            // Many files that look like a binary are never sampled.
            let may_be_offset = self.settings.uses_only_ips && !sample.frames.is_empty() && !start.is_in_kernel();
            if !may_be_offset && !sample.addresses().any(|address| load.span.contains(&address)) {
                return;
            }
            // Most runs have one binary, which need not earn its caches.
            self.activate(placement, if self.active.is_empty() { CacheSize::Full } else { CacheSize::Small });
        }
        let Some(Some(sampled)) = self.by_candidate.get_mut(candidate) else { return };
        sampled.unwinder.add(Placed { sample, number: self.samples, load, start }, &sampled.counters);
        sampled.last_sample = self.samples;
        sampled.samples += 1;
        if sampled.samples == BUSY_SAMPLES && sampled.caches == CacheSize::Small {
            self.newly_busy.push(*placement);
        }
    }

    /// Makes an unwinder, unless the binary is a module that cannot be opened.
    #[cold]
    fn activate(&mut self, &Placement { binary: id, candidate, .. }: &Placement, caches: CacheSize) {
        let Some(binary) = self.matcher.sampled_binary(id) else { return };
        let stacks = &self.builders[id].get_or_init(CountsBuilder::default).stacks;
        let sampled = SampledCandidate {
            unwinder: Unwinder::new(binary, stacks, self.settings, caches),
            counters: self.matcher.counters(candidate),
            caches,
            samples: 0,
            last_sample: self.samples,
        };
        if candidate >= self.by_candidate.next_key() {
            self.by_candidate.resize_with(usize::from(candidate) + 1, || None);
        }
        self.by_candidate[candidate] = Some(Box::new(sampled));
        self.active.push(candidate);
    }

    /// Gives full caches to the busy candidates, and retires those that were sampled longest ago to make room.
    #[cold]
    fn rebalance(&mut self) {
        for placement in std::mem::take(&mut self.newly_busy) {
            self.retire(placement.candidate);
            self.active.retain(|&candidate| candidate != placement.candidate);
            self.activate(&placement, CacheSize::Full);
        }
        let mut active = std::mem::take(&mut self.active);
        active.sort_by_key(|&candidate| self.by_candidate[candidate].as_ref().map(|sampled| sampled.last_sample));
        let mut full = 0;
        for candidate in active.into_iter().rev() {
            let is_full = self.by_candidate[candidate].as_ref().is_some_and(|found| found.caches == CacheSize::Full);
            full += usize::from(is_full);
            // A quarter of the room is freed, so that the next sample does not come here again.
            if is_full && full > FULL_UNWINDERS || self.active.len() >= UNWINDERS * 3 / 4 {
                self.retire(candidate);
            } else {
                self.active.push(candidate);
            }
        }
    }

    fn retire(&mut self, candidate: CandidateId) {
        if let Some(sampled) = self.by_candidate[candidate].take() {
            self.matcher.add_statistics(candidate, sampled.unwinder.finish(&sampled.counters));
        }
    }
}
