//! Chooses samples from the branches that a stopped thread takes next.
//!
//! A profile wants execution counts, but a timer stops a thread where it is slow: on a cache miss, a division, or in
//! code with few branches. So a stop only marks the start of a stretch of a fixed number of instructions. That stretch
//! is sampled as hardware would sample it, every so many taken branches, and gives a few samples or none.
//!
//! ```text
//! stop                                                  end of the stretch
//!  |-- random --[32 branches]--------[32 branches]--------[32 br|anches]
//!               |<------- 96 ------->|
//! ```

use super::call_stack::{Callers, OpenCalls};
use super::lookahead::{Branch, Lookahead};

/// The depth of Intel's last branch record.
const BRANCHES_PER_SAMPLE: usize = 32;
/// A sample must start within this many instructions of the stop. Longer stretches cost more and gain little.
const STRETCH_INSTRUCTIONS: u32 = 1024;
/// Ordinary code takes a branch every eight instructions or so, and thus gives one or two samples per stop.
const BRANCH_PERIOD: usize = 96;
/// Bounds the length of a stop in code that hardly branches.
const MAX_INSTRUCTIONS: u32 = 16 * STRETCH_INSTRUCTIONS;
/// How far the copy runs on after its last sample, if it needs a call or a return to know the callers.
const CALL_SITE_SEARCH_INSTRUCTIONS: u32 = 512;

pub(super) struct Sample {
    /// The target of the last branch.
    pub ip: u64,
    /// Consecutive taken branches, oldest first.
    pub branches: Vec<Branch>,
    /// The return addresses on the stack at `ip`, innermost first.
    pub callers: Vec<u64>,
}

pub(super) fn take_samples(copy: Lookahead) -> Vec<Sample> {
    let mut run = Run { copy, calls: OpenCalls::default(), samples: Vec::new() };
    let mut gap = fastrand::usize(..BRANCH_PERIOD);
    while (0..gap).all(|_| run.next_branch(STRETCH_INSTRUCTIONS).is_some()) {
        run.sample();
        gap = BRANCH_PERIOD - BRANCHES_PER_SAMPLE;
    }
    run.find_call_site();
    let Run { mut copy, samples, .. } = run;
    let finish = |(branches, callers): (Vec<Branch>, Callers)| {
        Some(Sample { ip: branches.last()?.to, branches, callers: callers.finish(&mut copy) })
    };
    samples.into_iter().filter_map(finish).collect()
}

struct Run<'a> {
    copy: Lookahead<'a>,
    calls: OpenCalls,
    samples: Vec<(Vec<Branch>, Callers)>,
}

impl Run<'_> {
    /// Keeps a sample that a halt cuts short, or the code before each system call would look cold.
    fn sample(&mut self) {
        let mut branches = Vec::with_capacity(BRANCHES_PER_SAMPLE);
        let mut frame = 0;
        while branches.len() < BRANCHES_PER_SAMPLE
            && let Some(branch) = self.next_branch(MAX_INSTRUCTIONS)
        {
            branches.push(branch);
            frame = self.copy.frame_pointer();
        }
        // It takes two branches to delimit a range of executed code.
        if branches.len() >= 2 {
            self.samples.push((branches, self.calls.callers(frame, &mut self.copy)));
        }
    }

    fn find_call_site(&mut self) {
        let limit = self.copy.executed() + CALL_SITE_SEARCH_INSTRUCTIONS;
        while self.samples.iter().any(|(_, callers)| !callers.are_known()) && self.next_branch(limit).is_some() {}
    }

    fn next_branch(&mut self, limit: u32) -> Option<Branch> {
        let branch = self.copy.next_branch(limit)?;
        self.calls.follow(branch, &self.copy);
        for (_, callers) in &mut self.samples {
            callers.learn_from(branch, &mut self.copy);
        }
        Some(branch)
    }
}
