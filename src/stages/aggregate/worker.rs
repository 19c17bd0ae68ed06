//! One worker's part: it hands each sample to an unwinder for every candidate that the sample touches.

use std::sync::Arc;

use super::CountsBuilder;
use super::matching::Matcher;
use super::unwind::{self, Placed, Unwinder};
use crate::base::id::IdVec;
use crate::binary::Binary;
use crate::formats::trace::spaces::{CandidateId, Load, Placement, Space};
use crate::formats::trace::{Sample, Sink};
use crate::model::counts::counters::Counters;

/// One worker's unwinders, made as it meets each candidate.
pub struct Worker<'a> {
    binaries: &'a [Binary],
    builders: &'a [CountsBuilder],
    matcher: &'a Matcher<'a>,
    settings: unwind::Settings,
    samples: u64,
    by_candidate: IdVec<CandidateId, Option<SampledCandidate<'a>>>,
}

/// An unwinder, and the counters that it shares with the other workers.
struct SampledCandidate<'a> {
    unwinder: Unwinder<'a>,
    counters: Arc<Counters>,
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
    }
}

impl<'a> Worker<'a> {
    pub fn new(
        binaries: &'a [Binary],
        builders: &'a [CountsBuilder],
        matcher: &'a Matcher<'a>,
        settings: unwind::Settings,
    ) -> Self {
        Self { binaries, builders, matcher, settings, samples: 0, by_candidate: IdVec::new() }
    }

    #[inline]
    fn count(&mut self, sample: &Sample, load: &Load, placement: &Placement) {
        let Placement { binary, candidate, start } = *placement;
        if candidate >= self.by_candidate.next_key() {
            self.by_candidate.resize_with(usize::from(candidate) + 1, || None);
        }
        let slot = &mut self.by_candidate[candidate];
        // An unwinder has large caches, and many files that look like a binary are never sampled.
        let may_be_offset = self.settings.uses_only_ips && !sample.frames.is_empty();
        if slot.is_none() && !may_be_offset && !sample.addresses().any(|address| load.span.contains(&address)) {
            return;
        }
        let SampledCandidate { unwinder, counters } = slot.get_or_insert_with(|| {
            let index = usize::from(binary);
            let unwinder = Unwinder::new(&self.binaries[index], &self.builders[index].stacks, self.settings);
            SampledCandidate { unwinder, counters: self.matcher.counters(candidate) }
        });
        unwinder.add(Placed { sample, number: self.samples, load, start }, counters);
    }

    pub fn finish(self) {
        for (candidate, slot) in self.by_candidate.into_iter_enumerated() {
            if let Some(SampledCandidate { unwinder, counters }) = slot {
                self.matcher.add_statistics(candidate, unwinder.finish(&counters));
            }
        }
    }
}
