//! Chooses samples from the branches that a stopped thread takes next.
//!
//! A profile wants execution counts, but a timer stops a thread where it is slow: on a cache miss, a division, or in
//! code with few branches. So a stop only marks the start of a stretch, which is long enough for fast and slow steps
//! to even out. The stretch is sampled as hardware would sample it, every so many taken branches.
//!
//! ```text
//!        stop               system call                       end of the stretch
//!  [ cut  | ]-----------[32 bran|ches]-----------[32 branches]-----------[  |cut ]
//!            <------- period ------->
//! ```
//!
//! The samples lie at a random offset and may be cut at either end, so every branch of the stretch has the same chance.
//! At a system call the copy halts, the thread itself makes the call, and a new copy goes on with the stretch.

use std::collections::VecDeque;

use super::call_stack::{Callers, OpenCalls};
use super::lookahead::{Branch, BranchKind, Cost, Halt, Lookahead};
use super::pace::Weight;

/// The depth of Intel's last branch record.
const BRANCHES_PER_SAMPLE: usize = 32;
/// Longer stretches even out more, and hold the thread for longer.
const STRETCH_COST: Cost = 48_000;
/// For a stop of weight 1. In ordinary code, that gives about three samples.
const BRANCH_PERIOD: f64 = 1200.0;
/// How far the copy runs on after the stretch, if it needs a call or a return to know a sample's callers.
const CALL_SITE_SEARCH_COST: Cost = 1024;

pub(super) struct Sample {
    /// The target of the last branch.
    pub ip: u64,
    /// Consecutive taken branches, oldest first.
    pub branches: Vec<Branch>,
    /// The return addresses on the stack at `ip`, innermost first.
    pub callers: Vec<u64>,
}

/// A sample whose callers may not be known yet.
struct Draft {
    branches: Vec<Branch>,
    callers: Callers,
}

pub(super) struct Stretch {
    remaining_cost: Cost,
    /// The number of branches from the end of one sample to that of the next. Samples of a heavy stop overlap.
    period: f64,
    until_next_sample: f64,
    /// The latest branches, as many as a sample has.
    latest: VecDeque<Branch>,
    /// The frame pointer after the latest branch.
    frame: u64,
    calls: OpenCalls,
    drafts: Vec<Draft>,
    /// Where the thread is to return from the system call at which the last copy halted.
    return_address: Option<u64>,
}

impl Stretch {
    pub fn new(weight: Weight) -> Self {
        let period = BRANCH_PERIOD / weight.0;
        Self {
            remaining_cost: STRETCH_COST,
            period,
            until_next_sample: period * fastrand::f64(),
            latest: VecDeque::with_capacity(BRANCHES_PER_SAMPLE),
            frame: 0,
            calls: OpenCalls::default(),
            drafts: Vec::new(),
            return_address: None,
        }
    }

    /// Notes where the thread has returned from a system call.
    pub fn resume_at(&mut self, ip: u64) {
        // The thread may have taken another way than its copy, and the branches before would not lead here.
        if self.return_address != Some(ip) {
            self.latest.clear();
            self.calls = OpenCalls::default();
        }
    }

    /// Runs `copy` as far as it goes. The stretch is over unless that ends with [`Halt::SystemCall`].
    pub fn run(&mut self, copy: &mut Lookahead) -> Halt {
        let halt = loop {
            match copy.next_branch(self.remaining_cost) {
                Ok(branch) => self.add_branch(branch, copy),
                Err(halt) => break halt,
            }
        };
        self.remaining_cost = self.remaining_cost.saturating_sub(copy.cost());
        match halt {
            Halt::SystemCall { return_address, .. } if self.remaining_cost > 0 => {
                self.return_address = Some(return_address);
                halt
            }
            Halt::SystemCall { .. } => {
                self.end(copy);
                Halt::Limit
            }
            _ => {
                self.end(copy);
                halt
            }
        }
    }

    /// The samples since the last call.
    pub fn take_samples(&mut self, copy: &mut Lookahead) -> Vec<Sample> {
        let mut samples = Vec::new();
        for Draft { branches, callers } in self.drafts.drain(..) {
            // It takes two branches to delimit a range of executed code.
            if let [_, .., last] = branches[..] {
                samples.push(Sample { ip: last.to, branches, callers: callers.finish(copy) });
            }
        }
        samples
    }

    fn add_branch(&mut self, branch: Branch, copy: &mut Lookahead) {
        self.learn_callers(branch, copy);
        self.calls.follow(branch, copy);
        self.frame = copy.frame_pointer();
        if self.latest.len() == BRANCHES_PER_SAMPLE {
            self.latest.pop_front();
        }
        self.latest.push_back(branch);
        self.count_branch(copy);
    }

    /// Takes the samples that end at the present branch.
    fn count_branch(&mut self, copy: &mut Lookahead) {
        self.until_next_sample -= 1.0;
        while self.until_next_sample < 0.0 {
            self.until_next_sample += self.period;
            let callers = self.calls.callers(self.frame, copy);
            self.drafts.push(Draft { branches: self.latest.iter().copied().collect(), callers });
        }
    }

    fn learn_callers(&mut self, branch: Branch, copy: &mut Lookahead) {
        if branch.kind == BranchKind::Jump {
            return;
        }
        // One call or return settles all drafts, so those that still wait are the last.
        for draft in self.drafts.iter_mut().rev().take_while(|draft| !draft.callers.are_known()) {
            draft.callers.learn_from(branch, copy);
        }
    }

    fn end(&mut self, copy: &mut Lookahead) {
        // The samples that would end beyond the stretch keep the part that lies within it.
        for beyond in 1..BRANCHES_PER_SAMPLE {
            if self.latest.len() + beyond > BRANCHES_PER_SAMPLE {
                self.latest.pop_front();
            }
            self.count_branch(copy);
        }
        let limit = copy.cost() + CALL_SITE_SEARCH_COST;
        while self.drafts.iter().any(|draft| !draft.callers.are_known())
            && let Ok(branch) = copy.next_branch(limit)
        {
            self.learn_callers(branch, copy);
        }
    }
}
