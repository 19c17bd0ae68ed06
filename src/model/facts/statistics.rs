//! What became of the samples that touched one binary.
//!
//! Each worker counts these as it unwinds samples, and the sums tell how healthy a recording is. A sample with a repeat
//! count weighs that much in every figure.

use super::recording::Examples;
use crate::base::add;
use crate::base::address::CodeAddress;

#[derive(Default)]
pub struct Statistics {
    /// Samples taken at the binary's addresses, for a trace that has no mappings to tell.
    pub located: u64,
    /// Samples that were counted with a call stack.
    pub with_stack: u64,
    /// Samples that were counted without one.
    pub without_stack: u64,
    /// Samples that were dropped because their stack may lack a frame.
    pub in_prologue: u64,
    /// Samples whose frames were taken for file offsets on a guess.
    pub guessed_offsets: u64,
    /// Samples without branches that were left out because their address looks like an offset into an unnamed file.
    pub unplaced_offsets: u64,
    /// Samples whose newest branch entry was there twice.
    pub repeated_branches: u64,
    /// Stacks that were taken later than their branches, and were repaired.
    pub repaired_stacks: u64,
    /// Stacks that were taken later than their branches, and lost their callers.
    pub shortened_stacks: u64,
    /// Stacks that were cut at a return address that follows no call.
    pub truncated_stacks: u64,
    /// Stacks that end without ever leaving the binary, and not at perf's limit.
    pub rootless_stacks: u64,
    /// Return addresses that follow no call.
    pub bad_returns: Examples<CodeAddress>,
    /// Branch entries that leave from a branch instruction.
    pub fitting: u64,
    /// Branch entries that do not, or that have an end inside an instruction.
    pub misfits: Examples<CodeAddress>,
    /// Ranges that go backwards, or through a call, jump or return, each as its first and last address.
    pub impossible_ranges: Examples<(CodeAddress, CodeAddress)>,
    /// Calls that had not returned when the sample was taken.
    pub open_calls: u64,
    /// How many of those the sample's stack lacks.
    pub open_calls_missing: u64,
    pub restored: Restored,
}

/// What became of the branches and ranges of a binary that has patch sites, thunks or interrupts.
#[derive(Default)]
pub struct Restored {
    /// Branches that fit only because a site can have been rewritten.
    pub at_sites: u64,
    /// Branches that thunks made.
    pub in_thunks: u64,
    /// The ways into and out of interrupts, exceptions and system calls.
    pub of_interrupts: u64,
    pub used_ranges: u64,
    /// Ranges that have an end inside an instruction.
    pub ranges_at_misfits: u64,
    /// Ranges that have only one end in the binary's instructions.
    pub ranges_cut_off: u64,
}

impl Restored {
    pub fn add_times(&mut self, other: &Self, times: u64) {
        add(&mut self.at_sites, other.at_sites.saturating_mul(times));
        add(&mut self.in_thunks, other.in_thunks.saturating_mul(times));
        add(&mut self.of_interrupts, other.of_interrupts.saturating_mul(times));
        add(&mut self.used_ranges, other.used_ranges.saturating_mul(times));
        add(&mut self.ranges_at_misfits, other.ranges_at_misfits.saturating_mul(times));
        add(&mut self.ranges_cut_off, other.ranges_cut_off.saturating_mul(times));
    }
}

impl Statistics {
    pub fn merge(&mut self, other: Self) {
        add(&mut self.located, other.located);
        add(&mut self.with_stack, other.with_stack);
        add(&mut self.without_stack, other.without_stack);
        add(&mut self.in_prologue, other.in_prologue);
        add(&mut self.guessed_offsets, other.guessed_offsets);
        add(&mut self.unplaced_offsets, other.unplaced_offsets);
        add(&mut self.repeated_branches, other.repeated_branches);
        add(&mut self.repaired_stacks, other.repaired_stacks);
        add(&mut self.shortened_stacks, other.shortened_stacks);
        add(&mut self.truncated_stacks, other.truncated_stacks);
        add(&mut self.rootless_stacks, other.rootless_stacks);
        self.bad_returns.merge(other.bad_returns);
        add(&mut self.fitting, other.fitting);
        self.misfits.merge(other.misfits);
        self.impossible_ranges.merge(other.impossible_ranges);
        add(&mut self.open_calls, other.open_calls);
        add(&mut self.open_calls_missing, other.open_calls_missing);
        self.restored.add_times(&other.restored, 1);
    }

    /// The branch entries in the binary.
    pub fn branches(&self) -> u64 {
        self.fitting.saturating_add(self.misfits.count)
    }

    /// The share of the branch entries in the binary that do not fit its code.
    pub fn misfit_share(&self) -> f64 {
        self.misfits.count as f64 / self.branches().max(1) as f64
    }
}
