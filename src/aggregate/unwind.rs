//! Folds one sample into counters, replaying its branches backwards in time to learn each one's call stack.

use super::counters::{CounterCache, Counters, Key, Step};
use super::frames::Addresses;
use super::stacks::{StackId, Stacks};
use super::statistics::Statistics;
use crate::address::CodeAddress;
use crate::binary::Binary;
use crate::binary::code::Class;
use crate::support::add;
use crate::trace::Sample;
use crate::trace::spaces::Load;

const EXTERNAL: CodeAddress = CodeAddress::EXTERNAL;

/// Stands for the call before a return address that follows none, as after a retpoline or a context switch.
const NO_CALL: CodeAddress = CodeAddress::LIMIT;

const PUSH_CACHE_BITS: u32 = 13;

/// A branch with at least one end in the binary.
#[derive(Clone, Copy)]
struct Entry {
    source: CodeAddress,
    target: CodeAddress,
    class: Class,
}

/// One level of the stack being replayed.
#[derive(Clone, Copy)]
struct Caller {
    call: CodeAddress,
    /// The stack up to here. It starts afresh above an external caller.
    stack: StackId,
}

/// One worker's state for one binary.
pub struct Unwinder<'a> {
    binary: &'a Binary,
    stacks: &'a Stacks,
    ignore_stacks: bool,
    pub statistics: Statistics,
    counters: CounterCache,
    /// Recent answers of [`Self::caller`], by stack and return address.
    pushes: Box<[((StackId, CodeAddress), Caller)]>,
    entries: Vec<Entry>,
    callers: Vec<Caller>,
}

impl<'a> Unwinder<'a> {
    pub fn new(binary: &'a Binary, stacks: &'a Stacks, ignore_stacks: bool) -> Self {
        let vacant = ((StackId::ABSENT, EXTERNAL), Caller { call: NO_CALL, stack: StackId::EMPTY });
        Self {
            binary,
            stacks,
            ignore_stacks,
            statistics: Statistics::default(),
            counters: CounterCache::new(),
            pushes: vec![vacant; if ignore_stacks { 0 } else { 1 << PUSH_CACHE_BITS }].into(),
            entries: Vec::new(),
            callers: Vec::new(),
        }
    }

    pub fn finish(self, counters: &Counters) -> Statistics {
        self.counters.flush(counters);
        self.statistics
    }

    pub fn sample(&mut self, sample: &Sample, load: &Load, counters: &Counters) {
        let addresses = Addresses::at_runtime(self.binary, load);
        if load.span.contains(&sample.location) {
            add(&mut self.statistics.located, sample.count);
        }
        self.read_branches(sample, addresses);
        if self.entries.is_empty() {
            return;
        }
        let Some(&leaf) = sample.frames.first() else {
            add(&mut self.statistics.without_stack, sample.count);
            return self.count_flat(StackId::ABSENT, sample.count, counters);
        };
        let addresses = addresses.for_frames(sample, load, &mut self.statistics);
        let leaf = addresses.frame(sample, 0, leaf);
        if !leaf.is_external() && self.binary.is_prologue_or_epilogue(leaf) {
            return add(&mut self.statistics.in_prologue, sample.count);
        }
        add(&mut self.statistics.with_stack, sample.count);
        if self.ignore_stacks {
            self.count_flat(StackId::EMPTY, sample.count, counters);
        } else {
            self.read_stack(sample, addresses, leaf);
            self.count_in_context(sample.count, counters);
        }
    }

    #[inline]
    fn read_branches(&mut self, sample: &Sample, addresses: Addresses) {
        self.entries.clear();
        let mut fitting = 0;
        for branch in sample.branches {
            let ((source, class), (target, target_class)) =
                (addresses.classify(branch.from), addresses.classify(branch.to));
            if class.transfers_control() && target_class.is_instruction() {
                fitting += 1;
                self.entries.push(Entry { source, target, class });
                continue;
            }
            // An interrupt can leave the binary from any instruction; nothing else leaves from a plain one.
            if class == Class::Interior || class == Class::Plain && target_class != Class::Outside {
                self.statistics.misfits.note(source);
            } else if target_class == Class::Interior {
                self.statistics.misfits.note(target);
            } else {
                fitting += u64::from(class.transfers_control());
            }
            let internal = |address, class: Class| if class.is_instruction() { address } else { EXTERNAL };
            if class.is_instruction() || target_class.is_instruction() {
                self.entries.push(Entry {
                    source: internal(source, class),
                    target: internal(target, target_class),
                    class,
                });
            }
        }
        self.statistics.fitting += fitting;
    }

    /// Leaves the sample's callers in `self.callers`, outermost first.
    fn read_stack(&mut self, sample: &Sample, addresses: Addresses, leaf: CodeAddress) {
        self.callers.clear();
        let mut was_truncated = false;
        for (index, &frame) in sample.frames.iter().enumerate().skip(1).rev() {
            let frame = addresses.frame(sample, index, frame);
            if frame.is_external() {
                if self.callers.last().is_none_or(|outer| !outer.call.is_external()) {
                    self.callers.push(Caller { call: EXTERNAL, stack: StackId::EMPTY });
                }
                continue;
            }
            let caller = self.caller(frame);
            if caller.call == NO_CALL {
                // Whatever the walk found beyond a bad return address is not to be trusted either.
                self.callers.clear();
                self.statistics.bad_returns.note(frame);
                was_truncated = true;
            } else {
                self.callers.push(caller);
            }
        }
        self.callers.pop_if(|inner| leaf.is_external() && inner.call.is_external());
        add(&mut self.statistics.truncated_stacks, if was_truncated { sample.count } else { 0 });
    }

    fn count_flat(&mut self, stack: StackId, count: u64, counters: &Counters) {
        for index in 0..self.entries.len() {
            self.count_step(stack, index, count, counters);
        }
    }

    fn count_in_context(&mut self, count: u64, counters: &Counters) {
        let (mut sampled_depth, mut is_broken) = (self.callers.len(), false);
        for index in 0..self.entries.len() {
            let Entry { source, target, class } = self.entries[index];
            if is_broken {
                self.callers.clear();
            } else if class == Class::Call {
                self.undo_call(source, &mut sampled_depth);
            } else if class == Class::Return || source.is_external() {
                let caller = if target.is_external() {
                    Caller { call: EXTERNAL, stack: StackId::EMPTY }
                } else {
                    self.caller(target)
                };
                if source.is_external() && caller.call == NO_CALL {
                    self.callers.pop_if(|caller| caller.call.is_external());
                } else {
                    self.callers.push(caller);
                }
            }
            let stack = if source.is_external() { StackId::EMPTY } else { self.stack() };
            is_broken |= !self.count_step(stack, index, count, counters);
        }
    }

    /// `sampled_depth` is how many of the callers are still those of the sample's own stack.
    #[inline]
    fn undo_call(&mut self, call: CodeAddress, sampled_depth: &mut usize) {
        let is_sampled = self.callers.len() <= *sampled_depth;
        let is_matched = self.callers.pop_if(|caller| caller.call == call).is_some();
        *sampled_depth = self.callers.len().min(*sampled_depth);
        self.statistics.open_calls += u64::from(is_sampled);
        self.statistics.open_calls_missing += u64::from(is_sampled && !is_matched);
    }

    /// Counts an entry with the run that led to it. Returns whether that run was possible.
    #[inline(always)]
    fn count_step(&mut self, stack: StackId, index: usize, count: u64, counters: &Counters) -> bool {
        let Entry { source, target, .. } = self.entries[index];
        let older = self.entries.get(index + 1).copied();
        let step = Step { source, target, start: older.map_or(EXTERNAL, |older| older.target) };
        // A run is checked before it enters the cache, so one that is there needs no check.
        let is_valid = self.counters.add_if_present(Key::new(stack, step), count)
            || self.count_new_step(stack, step, count, counters);
        is_valid && (step.start.is_external() == source.is_external() || older.is_none())
    }

    fn count_new_step(&mut self, stack: StackId, mut step: Step, count: u64, counters: &Counters) -> bool {
        let is_valid =
            step.range().is_none_or(|(start, last)| !last.is_external() && self.binary.code.runs_through(start, last));
        if !is_valid {
            if !step.source.is_external() {
                self.statistics.impossible_runs.note((step.start, step.source));
            }
            step.start = EXTERNAL;
        }
        let key = Key::new(stack, step);
        if (step.range().is_some() || step.branch().is_some())
            && (is_valid || !self.counters.add_if_present(key, count))
        {
            self.counters.insert(key, count, counters);
        }
        is_valid
    }

    #[inline]
    fn stack(&self) -> StackId {
        self.callers.last().map_or(StackId::EMPTY, |caller| caller.stack)
    }

    /// The caller that `return_address` adds to the current stack.
    #[inline]
    fn caller(&mut self, return_address: CodeAddress) -> Caller {
        let key = (self.stack(), return_address);
        let hash = (u64::from(key.0.0) << 32 | u64::from(key.1.0)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = &mut self.pushes[(hash >> (64 - PUSH_CACHE_BITS)) as usize];
        if slot.0 != key {
            let caller = match self.binary.code.call_before(return_address) {
                Some(call) => Caller { call, stack: self.stacks.push(key.0, call.0) },
                None => Caller { call: NO_CALL, stack: key.0 },
            };
            *slot = (key, caller);
        }
        slot.1
    }
}
