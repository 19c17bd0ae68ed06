//! Makes samples by running short pieces of the service's control flow.
//!
//! A real service runs thousands of branches between two samples, which would take too long here. So each sample
//! starts afresh from one of many call stacks, the [`Starts`], and follows calls, returns and branches from there.

use std::ops::Range;

use super::code::{ControlFlow, Exit, SegmentId};
use super::random::Random;
use super::shape::Observer;
use super::source::{FunctionId, Source};

pub const BRANCHES_PER_SAMPLE: usize = 32;

/// perf's default limit on a call stack.
const MOST_FRAMES: usize = 127;

/// This sets the number of contexts: about two for each sample.
const SAMPLES_PER_START: usize = 160;

/// The share of the compiler's stacks that have at most so many frames.
const DEPTH_QUANTILES: [(f64, f64); 8] =
    [(0.0, 10.0), (0.1, 15.0), (0.25, 17.0), (0.5, 20.0), (0.75, 27.0), (0.9, 43.0), (0.97, 80.0), (1.0, 127.0)];

#[derive(Clone, Copy, Default)]
pub struct Branch {
    pub source: u32,
    pub target: u32,
}

#[derive(Default)]
pub struct Sample {
    /// The instruction pointer, and then the return addresses.
    pub frames: Vec<u32>,
    /// The newest is first.
    pub branches: [Branch; BRANCHES_PER_SAMPLE],
}

/// A tree of call stacks through the service's logic.
pub struct Starts {
    nodes: Vec<Start>,
    /// The nodes whose stacks have one frame, two frames, and so on.
    levels: Vec<Range<usize>>,
}

#[derive(Clone, Copy)]
struct Start {
    parent: u32,
    function: u32,
    /// Where the parent goes on when the function returns.
    frame: Frame,
}

#[derive(Clone, Copy, Default)]
struct Frame {
    resumes_at: SegmentId,
    return_address: u32,
    /// It stands for this frame and all outside it.
    stack_hash: u64,
}

impl Frame {
    fn new(flow: &ControlFlow, call: SegmentId, outer_hash: u64) -> Self {
        let resumes_at = call + 1;
        let mixed = (outer_hash ^ u64::from(resumes_at)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self { resumes_at, return_address: flow.segments[resumes_at as usize].start, stack_hash: mixed ^ mixed >> 29 }
    }
}

fn draw_depth(random: &mut Random) -> usize {
    let share = random.fraction();
    let above = DEPTH_QUANTILES.partition_point(|&(bound, _)| bound <= share);
    let (low_share, low) = DEPTH_QUANTILES[above - 1];
    let (high_share, high) = DEPTH_QUANTILES[above];
    (low + (high - low) * (share - low_share) / (high_share - low_share)).round() as usize
}

impl Starts {
    pub fn draw(source: &Source, flow: &ControlFlow, samples: usize, random: &mut Random) -> Self {
        let mut widths = [0; MOST_FRAMES];
        for _ in 0..samples / SAMPLES_PER_START {
            widths[draw_depth(random) - 1] += 1;
        }
        // A level needs callers enough for the next one.
        widths[MOST_FRAMES - 1] += 1;
        for level in (1..MOST_FRAMES - 1).rev() {
            widths[level] = widths[level].max(usize::div_ceil(widths[level + 1], 2));
        }

        let root = Start { parent: 0, function: source.logic.start as u32, frame: Frame::default() };
        let mut starts = Self { nodes: vec![root], levels: Vec::new() };
        let mut callers = 0..1;
        for width in &widths[1..] {
            for _ in 0..*width {
                let parent = callers.start + random.below(callers.len());
                let Start { function, frame, .. } = starts.nodes[parent];
                let calls = calls_to_logic(source, flow, function as FunctionId);
                let (call, function) = calls[random.below(calls.len())];
                let frame = Frame::new(flow, call, frame.stack_hash);
                starts.nodes.push(Start { parent: parent as u32, function, frame });
            }
            starts.levels.push(callers.clone());
            callers = callers.end..starts.nodes.len();
        }
        starts.levels.push(callers);
        starts
    }
}

/// Each call in `caller` that can lead to a function of the logic, with that function.
fn calls_to_logic(source: &Source, flow: &ControlFlow, caller: FunctionId) -> Vec<(SegmentId, u32)> {
    let mut calls = Vec::new();
    for id in flow.functions[caller].clone() {
        if let Exit::Call { first, count } = flow.segments[id as usize].exit {
            let callees = &flow.callees[first as usize..][..count as usize];
            let in_logic = callees.iter().filter(|&&callee| source.logic.contains(&(callee as FunctionId)));
            calls.extend(in_logic.map(|&callee| (id, callee)));
        }
    }
    calls
}

pub struct Walker<'a> {
    flow: &'a ControlFlow,
    starts: &'a Starts,
    random: Random,
    /// The innermost frame is last. The first is the root's, which never returns.
    stack: Vec<Frame>,
    position: SegmentId,
    sample: Sample,
}

impl<'a> Walker<'a> {
    pub fn new(flow: &'a ControlFlow, starts: &'a Starts, random: Random) -> Self {
        Self { flow, starts, random, stack: Vec::new(), position: 0, sample: Sample::default() }
    }

    pub fn sample(&mut self, observer: &mut Observer) -> &Sample {
        self.restart();
        // Samples of one start would otherwise all begin at one instruction.
        for _ in 0..self.random.below(8) {
            self.next_branch();
        }
        self.sample.branches[BRANCHES_PER_SAMPLE - 1] = self.next_branch().0;
        for index in (0..BRANCHES_PER_SAMPLE - 1).rev() {
            let stack_hash = self.stack_hash();
            let first = self.position;
            let (branch, last) = self.next_branch();
            observer.range(stack_hash, first..last + 1);
            self.sample.branches[index] = branch;
        }
        self.sample.frames.clear();
        self.sample.frames.push(self.sample.branches[0].target);
        let callers = self.stack[1..].iter().rev().take(MOST_FRAMES - 1);
        self.sample.frames.extend(callers.map(|frame| frame.return_address));
        observer.sample(self.stack_hash(), self.sample.frames.len());
        &self.sample
    }

    fn restart(&mut self) {
        let depth = draw_depth(&mut self.random);
        let level = &self.starts.levels[depth - 1];
        let mut node = &self.starts.nodes[level.start + self.random.skewed_below(level.len(), 4)];
        self.position = self.entry(node.function);
        self.stack.resize(depth, Frame::default());
        for frame in self.stack.iter_mut().rev() {
            *frame = node.frame;
            node = &self.starts.nodes[node.parent as usize];
        }
    }

    /// Runs to the next taken branch, and returns it with the segment that it ends.
    #[inline]
    fn next_branch(&mut self) -> (Branch, SegmentId) {
        loop {
            let id = self.position;
            let segment = &self.flow.segments[id as usize];
            self.position = match segment.exit {
                Exit::Conditional { target, threshold } => {
                    if u32::from(self.random.bits() as u16) >= threshold {
                        self.position += 1;
                        continue;
                    }
                    target
                }
                Exit::Call { first, count } => {
                    self.stack.push(Frame::new(self.flow, id, self.stack_hash()));
                    let choice = if count == 1 { 0 } else { self.random.skewed_below(count as usize, 4) };
                    self.entry(self.flow.callees[first as usize + choice])
                }
                Exit::TailCall { callee } => self.entry(callee),
                Exit::Return => self.leave(),
            };
            return (Branch { source: segment.last, target: self.flow.segments[self.position as usize].start }, id);
        }
    }

    fn leave(&mut self) -> SegmentId {
        match self.stack[..] {
            [_, .., innermost] => {
                self.stack.pop();
                innermost.resumes_at
            }
            // Hardly any sample gets this far out. The root's return then leads back to its start.
            _ => self.entry(self.starts.nodes[0].function),
        }
    }

    fn entry(&self, function: u32) -> SegmentId {
        self.flow.functions[function as usize].start
    }

    fn stack_hash(&self) -> u64 {
        self.stack[self.stack.len() - 1].stack_hash
    }
}
