//! What each distinct step counts, worked out once.

use std::ops::Range;

use foldhash::HashMap;

use super::Correlation;
use crate::base::intern::Interner;
use crate::base::memory::prefetch;
use crate::base::sort_and_sum;
use crate::model::counts::counters::Step;
use crate::model::tallies::packing::pack;

/// Steps are looked up in a loop of their own, which waits for memory for many at once.
const STEPS_AT_ONCE: usize = 128;

pub struct Steps<'a, C: Correlation> {
    correlation: &'a C,
    pub items: Interner<C::Item>,
    pub leaves: Interner<C::Leaf>,
    /// Each step's part of `expanded`.
    expansions: HashMap<(Step, bool), Range<u32>>,
    /// The id of a leaf in the high half, and that of an item in the low.
    expanded: Vec<u64>,
}

/// A counter, with the index of its stack and whether that consists of named frames.
pub type StackCounter = ((usize, bool), Step, u64);

/// Tallies that are not stored yet.
#[derive(Default)]
pub struct Fresh {
    /// The index of a stack, the id of a leaf, and a part of `bytes`.
    pub tallies: Vec<(usize, u32, Range<usize>)>,
    pub bytes: Vec<u8>,
}

impl<'a, C: Correlation> Steps<'a, C> {
    pub fn new(correlation: &'a C) -> Self {
        let (items, leaves) = (Interner::default(), Interner::default());
        Self { correlation, items, leaves, expansions: HashMap::default(), expanded: Vec::new() }
    }

    /// Makes a tally for each stack and leaf. The counters of a stack are consecutive.
    pub fn tally(&mut self, mut counters: impl Iterator<Item = StackCounter>) -> Fresh {
        let (mut fresh, mut found) = (Fresh::default(), Vec::new());
        let (mut current, mut next, mut spans) = (0, Vec::new(), Vec::new());
        loop {
            next.extend(counters.by_ref().take(STEPS_AT_ONCE));
            if next.is_empty() {
                break;
            }
            spans.extend(next.iter().map(|&((_, is_named), step, _)| self.expansion(step, is_named)));
            spans.iter().filter_map(|span| self.expanded.get(span.start as usize)).for_each(prefetch);
            for (((stack, _), _, count), span) in next.drain(..).zip(spans.drain(..)) {
                if stack != current {
                    fresh.add(std::mem::replace(&mut current, stack), &mut found);
                }
                found.extend(self.expanded[span.start as usize..span.end as usize].iter().map(|&ids| (ids, count)));
            }
        }
        fresh.add(current, &mut found);
        fresh
    }

    /// A step's part of `expanded`.
    #[inline]
    fn expansion(&mut self, step: Step, is_named: bool) -> Range<u32> {
        let Self { correlation, items, leaves, expansions, expanded } = self;
        let span = expansions.entry((step, is_named)).or_insert_with(|| {
            let start = expanded.len() as u32;
            correlation.expand(step, is_named, |leaf, item| {
                expanded.push(u64::from(leaves.intern(leaf)) << 32 | u64::from(items.intern(item)));
            });
            start..expanded.len() as u32
        });
        span.clone()
    }
}

impl Fresh {
    /// Takes all that was found under one stack.
    #[inline]
    fn add(&mut self, stack: usize, found: &mut Vec<(u64, u64)>) {
        sort_and_sum(found);
        for group in found.chunk_by(|a, b| a.0 >> 32 == b.0 >> 32) {
            let start = self.bytes.len();
            pack(group.iter().map(|&(ids, count)| (ids as u32, count)), &mut self.bytes);
            self.tallies.push((stack, (group[0].0 >> 32) as u32, start..self.bytes.len()));
        }
        found.clear();
    }
}
