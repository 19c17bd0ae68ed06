//! Measures what the generator made, in the terms in which `docs/testing.md` describes the real programs.

use std::fmt;
use std::ops::Range;

use foldhash::HashSet;
use num_format::{Locale, ToFormattedString};

use super::code::{ControlFlow, Exit, SegmentId};
use super::walk::BRANCHES_PER_SAMPLE;

/// To stay cheap, the observer follows a random share of the stacks: as many as this number of samples would have.
const FOLLOWED_SAMPLES: usize = 250_000;

/// How often each small number was seen.
#[derive(Default)]
pub struct Histogram(Vec<usize>);

impl Histogram {
    pub fn add(&mut self, value: usize) {
        if value >= self.0.len() {
            self.0.resize(value + 1, 0);
        }
        self.0[value] += 1;
    }

    fn total(&self) -> usize {
        self.0.iter().sum()
    }

    fn quantile(&self, share: f64) -> usize {
        let wanted = self.total() as f64 * share;
        let mut seen = 0;
        let is_reached = |count: &usize| {
            seen += count;
            seen as f64 >= wanted
        };
        self.0.iter().position(is_reached).unwrap_or(0)
    }
}

impl fmt::Display for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sum: usize = self.0.iter().enumerate().map(|(value, count)| value * count).sum();
        let mean = sum as f64 / self.total() as f64;
        let [median, high, most] = [0.5, 0.99, 1.0].map(|share| self.quantile(share));
        write!(f, "mean {mean:.1}, median {median}, 99th percentile {high}, most {most}")
    }
}

#[derive(Default)]
pub struct BinaryShape {
    pub functions: usize,
    pub names: usize,
    pub records: usize,
    pub call_probes: usize,
    pub code_bytes: usize,
    pub probe_bytes: usize,
    /// The depth of each probe.
    pub inline_depths: Histogram,
}

impl fmt::Display for BinaryShape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let probes = self.inline_depths.total();
        let calls = percent(self.call_probes, probes);
        let [probes, records, functions, names] = [probes, self.records, self.functions, self.names].map(grouped);
        let [code_bytes, probe_bytes] = [self.code_bytes, self.probe_bytes].map(grouped);
        writeln!(f, "functions    {functions} in {code_bytes} bytes of code; {names} with the inlinees")?;
        writeln!(f, "probes       {probes} in {records} records and {probe_bytes} bytes; {calls} are calls")?;
        write!(f, "inlining     {}", self.inline_depths)
    }
}

pub struct TraceShape {
    stack_depths: Histogram,
    stacks: usize,
    contexts: usize,
    ranges: usize,
    calls: usize,
    range_bytes: usize,
    /// The ranges of each function that has any, with the most first.
    by_function: Vec<usize>,
    /// Those of the binary.
    functions: usize,
}

impl fmt::Display for TraceShape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let samples = self.stack_depths.total();
        let [samples, branches] = [samples, samples * BRANCHES_PER_SAMPLE].map(grouped);
        let calls = percent(self.calls, self.ranges);
        let range_len = self.range_bytes / self.ranges;
        let sampled = percent(self.by_function.len(), self.functions);
        let hottest = percent(self.by_function.iter().take(self.functions / 100).sum(), self.ranges);
        writeln!(f, "branches     {branches} in {samples} samples; {calls} are calls; ranges of {range_len} bytes")?;
        writeln!(f, "skew         {sampled} of functions are sampled; the hottest 1% have {hottest} of the branches")?;
        writeln!(f, "stacks       about {} distinct; depth {}", grouped(self.stacks), self.stack_depths)?;
        write!(f, "contexts     about {}, before recursion is compressed", grouped(self.contexts))
    }
}

/// Watches the samples as they are made.
pub struct Observer<'a> {
    flow: &'a ControlFlow,
    stack_depths: Histogram,
    /// How many ranges end in each segment.
    ends: Vec<u32>,
    range_bytes: usize,
    /// A stack is followed if its hash has none of these bits.
    mask: u64,
    stacks: HashSet<u64>,
    /// The segments that ran under each stack.
    segments: HashSet<(u64, SegmentId)>,
}

impl<'a> Observer<'a> {
    pub fn new(flow: &'a ControlFlow, samples: usize) -> Self {
        Self {
            flow,
            stack_depths: Histogram::default(),
            ends: vec![0; flow.segments.len()],
            range_bytes: 0,
            mask: (samples / FOLLOWED_SAMPLES).next_power_of_two() as u64 - 1,
            stacks: HashSet::default(),
            segments: HashSet::default(),
        }
    }

    #[inline]
    pub fn range(&mut self, stack_hash: u64, segments: Range<SegmentId>) {
        let [first, last] = [segments.start as usize, segments.end as usize - 1];
        self.ends[last] += 1;
        self.range_bytes += (self.flow.segments[last].last - self.flow.segments[first].start) as usize;
        if stack_hash & self.mask == 0 {
            self.segments.extend(segments.map(|segment| (stack_hash, segment)));
        }
    }

    pub fn sample(&mut self, stack_hash: u64, depth: usize) {
        self.stack_depths.add(depth);
        if stack_hash & self.mask == 0 {
            self.stacks.insert(stack_hash);
        }
    }

    pub fn finish(self, functions: usize) -> TraceShape {
        let ControlFlow { segments, blocks, .. } = self.flow;
        let mut contexts = HashSet::default();
        for &(stack_hash, segment) in &self.segments {
            let from_segment = &blocks[blocks.partition_point(|block| block.segment < segment)..];
            let in_segment = from_segment.iter().take_while(|block| block.segment == segment);
            contexts.extend(in_segment.map(|block| (stack_hash, block.record)));
        }
        let ranges_ending = |id: SegmentId| self.ends[id as usize] as usize;
        let ranges_within = |ids: &Range<SegmentId>| ids.clone().map(ranges_ending).sum();
        let mut by_function: Vec<usize> = self.flow.functions.iter().map(ranges_within).collect();
        by_function.retain(|&ranges| ranges > 0);
        by_function.sort_unstable_by(|a, b| b.cmp(a));
        let is_call = |&id: &SegmentId| matches!(segments[id as usize].exit, Exit::Call { .. } | Exit::TailCall { .. });
        let factor = self.mask as usize + 1;
        TraceShape {
            stacks: self.stacks.len() * factor,
            contexts: contexts.len() * factor,
            ranges: by_function.iter().sum(),
            calls: (0..segments.len() as SegmentId).filter(is_call).map(ranges_ending).sum(),
            range_bytes: self.range_bytes,
            by_function,
            functions,
            stack_depths: self.stack_depths,
        }
    }
}

fn grouped(number: usize) -> String {
    number.to_formatted_string(&Locale::en)
}

fn percent(part: usize, whole: usize) -> String {
    format!("{:.0}%", 100.0 * part as f64 / whole as f64)
}
