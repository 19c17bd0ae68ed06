//! Checks a sample's branches against the binary's code.
//!
//! Takes branches at runtime addresses, and gives them at code addresses. It also counts those that the code cannot
//! have made, since many of them show that the binary is not the recorded one.

use super::frames::Addresses;
use crate::base::add;
use crate::base::address::CodeAddress;
use crate::binary::code::Code;
use crate::formats::trace::Branch;
use crate::model::counts::counters::Step;
use crate::model::facts::statistics::Statistics;
use crate::model::instruction::Class;

/// A branch with at least one end in the binary.
#[derive(Clone, Copy)]
pub struct Entry {
    pub source: CodeAddress,
    pub target: CodeAddress,
    /// That of the source.
    pub class: Class,
}

/// The check of one sample.
pub struct Fit<'a> {
    code: &'a Code,
    pub statistics: &'a mut Statistics,
    /// The sample's repeat count.
    pub weight: u64,
    /// Its entries that fit, and those that do not.
    pub fitting: u64,
    pub misfits: u64,
}

impl<'a> Fit<'a> {
    #[inline]
    pub fn new(code: &'a Code, statistics: &'a mut Statistics, weight: u64) -> Self {
        Self { code, statistics, weight, fitting: 0, misfits: 0 }
    }

    #[inline]
    pub fn finish(self) {
        add(&mut self.statistics.fitting, self.fitting.saturating_mul(self.weight));
    }

    /// Gives nothing if neither end is one of the binary's instructions.
    #[inline(always)]
    pub fn entry(&mut self, branch: Branch, addresses: Addresses) -> Option<Entry> {
        let (source, class) = addresses.classify(branch.from);
        let (target, target_class) = addresses.classify(branch.to);
        if class.transfers_control() && target_class.is_instruction() {
            self.fitting += 1;
            return Some(Entry { source, target, class });
        }
        let is_in_binary = class.is_instruction() || target_class.is_instruction();
        // An interrupt can leave the binary from any instruction; nothing else leaves from a plain one.
        if class == Class::Interior || class == Class::Plain && target_class != Class::Outside {
            self.note_misfit(source);
        } else if target_class == Class::Interior {
            self.note_misfit(target);
        } else if is_in_binary {
            self.fitting += 1;
        }
        if !is_in_binary {
            return None;
        }
        let source = if class.is_instruction() { source } else { CodeAddress::EXTERNAL };
        let target = if target_class.is_instruction() { target } else { CodeAddress::EXTERNAL };
        Some(Entry { source, target, class })
    }

    pub fn note_misfit(&mut self, address: CodeAddress) {
        self.misfits += 1;
        self.statistics.misfits.note_times(address, self.weight);
    }

    /// Takes the range out of a step if the code cannot have run through it. Returns whether the step is unchanged.
    #[inline]
    pub fn check_range(&mut self, step: &mut Step) -> bool {
        let Some((start, last)) = step.range() else { return true };
        if !last.is_external() {
            if self.code.runs_through(start, last) {
                return true;
            }
            self.statistics.impossible_ranges.note_times((start, last), self.weight);
        }
        step.start = CodeAddress::EXTERNAL;
        false
    }

    /// Skylake can write the newest entry twice. A real loop does too, but then the code runs from target to source.
    #[inline]
    pub fn without_repeat<'b>(&mut self, branches: &'b [Branch], addresses: Addresses) -> &'b [Branch] {
        let [newest, second, ..] = branches else { return branches };
        if newest != second {
            return branches;
        }
        let source = addresses.unchecked(newest.from);
        let target = addresses.unchecked(newest.to);
        let is_loop = !source.is_external() && self.code.runs_through(target, source);
        let is_outside = source.is_external() && target.is_external();
        if is_loop || is_outside {
            return branches;
        }
        add(&mut self.statistics.repeated_branches, self.weight);
        &branches[1..]
    }
}
