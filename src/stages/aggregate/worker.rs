//! One worker's part: it hands each sample to an unwinder for every candidate that the sample touches.

use std::sync::Arc;

use super::CountsBuilder;
use super::matching::Matcher;
use super::unwind::{self, Unwinder};
use crate::binary::Binary;
use crate::formats::trace::spaces::{CandidateId, Load, Placement, Space};
use crate::formats::trace::{Sample, Sink};
use crate::model::counts::counters::Counters;

/// One worker's unwinders, made as it meets each candidate.
pub struct Counting<'a> {
    binaries: &'a [Binary],
    builders: &'a [CountsBuilder],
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

impl<'a> Counting<'a> {
    pub fn new(
        binaries: &'a [Binary],
        builders: &'a [CountsBuilder],
        matcher: &'a Matcher<'a>,
        settings: unwind::Settings,
    ) -> Self {
        Self { binaries, builders, matcher, settings, samples: 0, by_candidate: Vec::new() }
    }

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
            let unwinder = Unwinder::new(&self.binaries[binary.0], &self.builders[binary.0].stacks, self.settings);
            (unwinder, self.matcher.counters(candidate))
        });
        unwinder.sample(sample, self.samples, load, start, counters);
    }

    pub fn finish(self) {
        for (candidate, state) in self.by_candidate.into_iter().enumerate() {
            if let Some((unwinder, counters)) = state {
                self.matcher.add_statistics(CandidateId(candidate), unwinder.finish(&counters));
            }
        }
    }
}
