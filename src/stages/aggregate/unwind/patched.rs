//! Takes a sample's branches through code that has [`Patches`], and gives those that the file's code would have made.
//!
//! ```text
//! recorded, oldest first                                  restored
//! site -> thunk, thunk -> thunk, thunk -> f               site -> f
//! site + 3 -> f, f's return -> site + 8                   site -> f, f's return -> the end of the site
//! x -> gate, ..., iret -> x                               a range that ends before x, and one that starts there
//! ```
//!
//! Most programs have no patches, and their samples never come here.

use super::callers::Callers;
use super::fit::{Entry, Fit};
use super::frames::Addresses;
use crate::base::address::{CodeAddress, RuntimeAddress};
use crate::binary::code::Code;
use crate::binary::patches::Patches;
use crate::formats::trace::Branch;
use crate::model::counts::counters::{CounterCache, Counters, Step};
use crate::model::counts::stacks::StackId;
use crate::model::facts::statistics::Restored;
use crate::model::instruction::Class;

const EXTERNAL: CodeAddress = CodeAddress::EXTERNAL;

/// The longest way through thunks is a retpoline that ends in a return thunk, which makes a call of its own.
const MAX_THUNK_BRANCHES: usize = 4;
/// Those thunks run at most this many bytes between two branches.
const MAX_THUNK_RUN: u64 = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Branch,
    /// The entry of an interrupt, an exception or a system call. Its source has not run yet.
    Interrupt,
    /// The way back from one of those.
    Resume,
}

/// A restored branch, with what counts for it.
#[derive(Clone, Copy)]
struct Transfer {
    kind: Kind,
    entry: Entry,
    step: Step,
    /// Whether a branch is missing between the one before and this one.
    follows_gap: bool,
}

/// One end of a branch.
#[derive(Clone, Copy)]
struct End {
    address: CodeAddress,
    class: Class,
    /// Whether it was inside a site, and has been moved to that site's start or end.
    is_moved: bool,
}

impl End {
    const UNKNOWN: Self = Self { address: EXTERNAL, class: Class::Thunk, is_moved: false };

    fn instruction(self) -> CodeAddress {
        if self.class.is_instruction() { self.address } else { EXTERNAL }
    }

    fn is_outside(self) -> bool {
        matches!(self.class, Class::Outside | Class::Undecodable)
    }

    fn is_in_thunk(self) -> bool {
        matches!(self.class, Class::Thunk | Class::Prefix)
    }
}

/// One worker's buffer for one binary.
pub struct Restorer<'a> {
    code: &'a Code,
    patches: &'a Patches,
    /// Oldest first.
    transfers: Vec<Transfer>,
    /// The counts of the current sample, without its weight.
    counts: Restored,
}

impl<'a> Restorer<'a> {
    /// Gives nothing if the code has no patches.
    pub fn new(code: &'a Code) -> Option<Self> {
        let patches = code.patches();
        (!patches.is_empty()).then(|| Self { code, patches, transfers: Vec::new(), counts: Restored::default() })
    }

    /// Whether any branch starts in a site or a thunk. A loop there can fill a whole sample.
    pub fn is_in_patches(&self, branches: &[Branch], addresses: Addresses) -> bool {
        let mut sources = branches.iter().map(|branch| self.source(branch.from, addresses));
        sources.any(|source| source.is_moved || source.is_in_thunk())
    }

    /// Takes a sample's branches, newest first.
    pub fn restore(&mut self, mut branches: &[Branch], addresses: Addresses, fit: &mut Fit) {
        self.transfers.clear();
        self.counts = Restored::default();
        let mut start = None;
        while let Some(&branch) = branches.split_off_last() {
            let source = self.source(branch.from, addresses);
            let first_target = self.target(branch.to, addresses);
            let stays_in_site = first_target.is_moved
                && source.class.is_instruction()
                && self.code.end_of(source.address) == first_target.address;
            if stays_in_site || source.class == Class::Prefix && !self.enters_gate(first_target) {
                // The range goes on, as if this branch had not been there.
                fit.fitting += 1;
                self.counts.at_sites += 1;
                self.counts.used_ranges += u64::from(start.is_some());
                start.get_or_insert(first_target);
                continue;
            }

            let kind = self.kind(source, first_target);
            let mut target = first_target;
            if kind != Kind::Interrupt {
                target = self.pass_thunks(source, branch.to, first_target, &mut branches, addresses, fit);
            }
            let entry = Entry {
                source: source.instruction(),
                target: target.instruction(),
                class: self.class_of_branch(source, first_target, target),
            };
            let mut transfer = Transfer { kind, entry, step: NO_STEP, follows_gap: false };
            let fits = self.check_branch(kind, source, first_target, target, fit);
            if let Some(start) = start {
                self.add_range(&mut transfer, start, source, branch.from, fit);
            }
            if fits && kind == Kind::Branch && !entry.target.is_external() {
                transfer.step.source = entry.source;
                transfer.step.target = entry.target;
            }
            if !entry.source.is_external() || !entry.target.is_external() || transfer.follows_gap {
                self.transfers.push(transfer);
            }
            start = Some(target);
        }
        fit.statistics.restored.add_times(&self.counts, fit.weight);
    }

    pub fn count_flat(&self, stack: StackId, weight: u64, cache: &mut CounterCache, counters: &Counters) {
        for transfer in &self.transfers {
            cache.add(stack, transfer.step, weight, true, counters);
        }
    }

    /// The entries since the last interrupt, newest first.
    pub fn newest_entries(&self) -> impl Iterator<Item = Entry> {
        let newest_first = self.transfers.iter().rev();
        newest_first.take_while(|transfer| transfer.kind == Kind::Branch).map(|transfer| transfer.entry)
    }

    /// Counts each step under the stack of its own time. `callers` starts as that of the newest branch's target.
    pub fn replay(&self, callers: &mut Callers, cache: &mut CounterCache, fit: &mut Fit, counters: &Counters) {
        let mut has_gap = false;
        for &Transfer { kind, entry, step, follows_gap } in self.transfers.iter().rev() {
            if has_gap {
                callers.clear();
            } else if kind == Kind::Interrupt {
                has_gap = !callers.undo_interrupt();
            } else if kind == Kind::Resume {
                callers.undo_resume();
            } else if entry.class == Class::Call {
                callers.undo_call(entry.source, fit.statistics, fit.weight);
            } else if entry.class == Class::Return || entry.source.is_external() {
                callers.undo_return(entry);
            }
            let stack = if step.source.is_external() { StackId::EMPTY } else { callers.stack() };
            cache.add(stack, step, fit.weight, true, counters);
            has_gap |= follows_gap;
        }
    }

    #[inline]
    fn source(&self, address: RuntimeAddress, addresses: Addresses) -> End {
        let (address, class) = addresses.classify(address);
        if class == Class::Interior
            && let Some(site) = self.code.site_around(address)
        {
            return End { address: site.start, class: self.code.class(site.start), is_moved: true };
        }
        End { address, class, is_moved: false }
    }

    #[inline]
    fn target(&self, address: RuntimeAddress, addresses: Addresses) -> End {
        let (address, class) = addresses.classify(address);
        let rest = match class {
            Class::Interior => self.code.site_around(address),
            Class::Prefix => self.patches.thunk_at(address).map(|prefix| prefix.range.clone()),
            _ => None,
        };
        match rest {
            Some(rest) => {
                End { address: rest.end, class: self.code.class(rest.end), is_moved: class == Class::Interior }
            }
            None => End { address, class, is_moved: false },
        }
    }

    #[inline]
    fn enters_gate(&self, target: End) -> bool {
        let gate = self.patches.gate_at(target.address);
        gate.is_some_and(|gate| gate.is_row || gate.range.start == target.address)
    }

    fn kind(&self, source: End, target: End) -> Kind {
        if !self.patches.has_interrupts() {
            return Kind::Branch;
        }
        if self.enters_gate(target) {
            let is_from_stub = source.class == Class::Jump && self.patches.gate_at(source.address).is_some();
            return if is_from_stub { Kind::Branch } else { Kind::Interrupt };
        }
        // A module sees neither gates nor `iret`. It is left where it has no branch, and entered again there.
        let is_where_it_stopped = |last: &Transfer| {
            let stop = last.entry.source;
            let has_stopped = last.kind == Kind::Interrupt && !stop.is_external() && last.entry.target.is_external();
            has_stopped && (target.address == stop || target.address == self.code.end_of(stop))
        };
        match source.class {
            Class::InterruptReturn => Kind::Resume,
            Class::Plain if target.is_outside() => Kind::Interrupt,
            Class::Outside if self.transfers.last().is_some_and(is_where_it_stopped) => Kind::Resume,
            _ => Kind::Branch,
        }
    }

    /// Takes the branches that thunks make after one to `target`, and gives where the last of them goes.
    fn pass_thunks(
        &mut self,
        source: End,
        recorded_target: RuntimeAddress,
        mut target: End,
        later: &mut &[Branch],
        addresses: Addresses,
        fit: &mut Fit,
    ) -> End {
        if target.is_outside() && source.class.is_instruction() && self.patches.is_rewritten() {
            return self.pass_outside_thunks(source, recorded_target, later, addresses, fit).unwrap_or(target);
        }
        while target.class == Class::Thunk {
            let Some(&next) = later.last() else { return End::UNKNOWN };
            let next_target = self.target(next.to, addresses);
            if addresses.classify(next.from).1 != Class::Thunk || self.enters_gate(next_target) {
                return End::UNKNOWN;
            }
            later.split_off_last();
            target = next_target;
            fit.fitting += 1;
            self.counts.in_thunks += 1;
            self.counts.used_ranges += 1;
        }
        target
    }

    /// A module's thunks are in the kernel's image, and the kernel allocates some of its own. Those have no symbols
    /// here, so they are known by how they run: they branch at once, and again every few bytes.
    fn pass_outside_thunks(
        &mut self,
        source: End,
        mut position: RuntimeAddress,
        later: &mut &[Branch],
        addresses: Addresses,
        fit: &mut Fit,
    ) -> Option<End> {
        if later.last()?.from != position || !self.patches.lists_site_at(source.address) {
            return None;
        }
        for (index, branch) in later.iter().rev().take(MAX_THUNK_BRANCHES).enumerate() {
            let is_outside = self.source(branch.from, addresses).is_outside();
            if !is_outside || branch.from.0.wrapping_sub(position.0) > MAX_THUNK_RUN {
                return None;
            }
            position = branch.to;
            let target = self.target(position, addresses);
            if target.is_outside() {
                continue;
            }
            let is_plausible = match source.class {
                _ if !target.class.is_instruction() || self.enters_gate(target) => false,
                Class::Return => self.code.call_before(target.address).is_some(),
                _ => self.starts_symbol(target.address),
            };
            if !is_plausible {
                return None;
            }
            *later = &later[..later.len() - index - 1];
            fit.fitting += 1;
            self.counts.in_thunks += 1;
            return Some(target);
        }
        None
    }

    /// What a branch did to the call stack. At a site, only its target tells.
    fn class_of_branch(&self, source: End, first_target: End, target: End) -> Class {
        let has_passed_thunk = first_target.class == Class::Thunk;
        let is_known = target.class.is_instruction();
        let returns =
            || is_known && self.code.call_before(target.address).is_some() && self.leaves_symbol(source, target);
        match source.class {
            // A trampoline without a function returns at once.
            Class::Call if has_passed_thunk && target.address == self.code.end_of(source.address) => Class::Jump,
            Class::PatchedCall if is_known && !self.starts_symbol(target.address) => Class::Jump,
            Class::PatchedCall => Class::Call,
            Class::IndirectJump if returns() => Class::Return,
            Class::Conditional if has_passed_thunk && returns() => Class::Return,
            class => class,
        }
    }

    fn starts_symbol(&self, address: CodeAddress) -> bool {
        self.code.stretch_start(address) == Some(address)
    }

    /// Whether a branch goes into the middle of another symbol than its own.
    fn leaves_symbol(&self, source: End, target: End) -> bool {
        let symbol = self.code.stretch_start(target.address);
        symbol != Some(target.address) && symbol != self.code.stretch_start(source.address)
    }

    /// Counts a branch that has an end in the binary, and returns whether the code can have made it.
    fn check_branch(&mut self, kind: Kind, source: End, first_target: End, target: End, fit: &mut Fit) -> bool {
        if source.is_outside() && first_target.is_outside() {
            return true;
        }
        // The kernel turns a long run of no-ops into a jump.
        let is_unexplained = source.class == Class::Plain && kind == Kind::Branch && !first_target.is_outside();
        if source.class == Class::Interior || is_unexplained && !self.patches.lists_site_at(source.address) {
            fit.note_misfit(source.address);
            return false;
        }
        if target.class == Class::Interior {
            fit.note_misfit(target.address);
            return false;
        }
        fit.fitting += 1;
        if kind != Kind::Branch {
            self.counts.of_interrupts += 1;
        } else if source.is_in_thunk() {
            self.counts.in_thunks += 1;
        } else if source.is_moved || target.is_moved || is_unexplained || source.class == Class::PatchedCall {
            self.counts.at_sites += 1;
        }
        true
    }

    /// Gives `transfer` the range from `start` to its source, or counts why there is none.
    fn add_range(&mut self, transfer: &mut Transfer, start: End, source: End, from: RuntimeAddress, fit: &mut Fit) {
        if start.is_outside() && source.is_outside() {
            return;
        }
        if start.class == Class::Interior || source.class == Class::Interior {
            self.counts.ranges_at_misfits += 1;
            transfer.follows_gap = true;
            return;
        }
        let is_interrupt = transfer.kind == Kind::Interrupt;
        let is_in_site =
            start.is_moved && source.class.is_instruction() && self.code.end_of(source.address) == start.address;
        let is_in_thunk = source.is_in_thunk() && (start.class == Class::Thunk || source.class == Class::Prefix);
        if is_in_site || is_in_thunk || is_interrupt && start.address == source.address {
            self.counts.used_ranges += 1;
            return;
        }

        let last = match source.class {
            _ if !start.class.is_instruction() => None,
            Class::Outside if is_interrupt && !from.is_in_kernel() => self.way_out(start.address),
            _ if !source.class.is_instruction() => None,
            _ if is_interrupt => self.code.previous(source.address),
            _ => Some(source.address),
        };
        let Some(last) = last else {
            self.counts.ranges_cut_off += 1;
            transfer.follows_gap = true;
            return;
        };
        if self.code.runs_through(start.address, last) && !(is_interrupt && self.stops_before(source, last)) {
            self.counts.used_ranges += 1;
            transfer.step = Step { start: start.address, source: last, target: EXTERNAL };
        } else {
            fit.statistics.impossible_ranges.note_times((start.address, last), fit.weight);
            transfer.follows_gap = true;
        }
    }

    /// A recording of the kernel alone lacks the branch to the program, which is at the end of the last range.
    fn way_out(&self, start: CodeAddress) -> Option<CodeAddress> {
        self.code.barrier_from(start).filter(|&barrier| self.code.class(barrier) == Class::InterruptReturn)
    }

    /// Whether execution cannot have gone on from `last` to the interrupted instruction.
    fn stops_before(&self, interrupted: End, last: CodeAddress) -> bool {
        interrupted.class.is_instruction() && self.code.class(last).is_barrier()
    }
}

const NO_STEP: Step = Step { source: EXTERNAL, target: EXTERNAL, start: EXTERNAL };
