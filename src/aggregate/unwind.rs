//! Folds one sample into counters, replaying its branches backwards in time to learn each one's call stack.

use super::counters::{CounterCache, Counters, Key, Step};
use super::frames::Addresses;
use super::stacks::{StackId, Stacks};
use super::statistics::Statistics;
use crate::address::CodeAddress;
use crate::binary::Binary;
use crate::binary::code::Class;
use crate::support::add;

use crate::trace::spaces::Load;
use crate::trace::{Branch, Sample};

const EXTERNAL: CodeAddress = CodeAddress::EXTERNAL;

/// Stands for the call before a return address that follows none, as after a retpoline or a context switch.
const NO_CALL: CodeAddress = CodeAddress::LIMIT;

/// The default of `kernel.perf_event_max_stack`.
const PERF_MAX_STACK: usize = 127;

const PUSH_CACHE_BITS: u32 = 14;
const LEAF_CACHE_BITS: u32 = 12;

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
    /// Recent answers of [`Binary::is_prologue_or_epilogue`].
    leaves: Box<[(CodeAddress, bool)]>,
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
            leaves: vec![(EXTERNAL, false); 1 << LEAF_CACHE_BITS].into(),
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
        let is_internal = |address| addresses.classify(address).1.is_instruction();
        if !sample.branches.iter().any(|branch| is_internal(branch.to) || is_internal(branch.from)) {
            // For another build, that can be all samples; the branches must still be seen not to fit.
            return sample.branches.iter().for_each(|&branch| _ = self.entry(branch, addresses));
        }
        let Some(&leaf) = sample.frames.first() else {
            add(&mut self.statistics.without_stack, sample.count);
            return self.count_flat(StackId::ABSENT, sample, addresses, counters);
        };
        let addresses = addresses.for_frames(sample, load, &mut self.statistics);
        let leaf = addresses.frame(sample, 0, leaf);
        if !leaf.is_external() && self.is_prologue_or_epilogue(leaf) {
            return add(&mut self.statistics.in_prologue, sample.count);
        }
        add(&mut self.statistics.with_stack, sample.count);
        if self.ignore_stacks {
            self.count_flat(StackId::EMPTY, sample, addresses, counters);
        } else {
            self.read_stack(sample, addresses, leaf);
            self.count_in_context(sample, addresses, counters);
        }
    }

    #[inline]
    fn is_prologue_or_epilogue(&mut self, leaf: CodeAddress) -> bool {
        let slot = &mut self.leaves[(leaf.0.wrapping_mul(0x9e37_79b9) >> (32 - LEAF_CACHE_BITS)) as usize];
        if slot.0 != leaf {
            *slot = (leaf, self.binary.is_prologue_or_epilogue(leaf));
        }
        slot.1
    }

    /// Checks a branch against the code. Gives nothing if neither end is one of the binary's instructions.
    #[inline(always)]
    fn entry(&mut self, branch: Branch, addresses: Addresses) -> Option<Entry> {
        let ((source, class), (target, target_class)) =
            (addresses.classify(branch.from), addresses.classify(branch.to));
        if class.transfers_control() && target_class.is_instruction() {
            self.statistics.fitting += 1;
            return Some(Entry { source, target, class });
        }
        // An interrupt can leave the binary from any instruction; nothing else leaves from a plain one.
        if class == Class::Interior || class == Class::Plain && target_class != Class::Outside {
            self.statistics.misfits.note(source);
        } else if target_class == Class::Interior {
            self.statistics.misfits.note(target);
        } else {
            self.statistics.fitting += u64::from(class.is_instruction() || target_class.is_instruction());
        }
        let internal = |address, class: Class| if class.is_instruction() { address } else { EXTERNAL };
        let entry = Entry { source: internal(source, class), target: internal(target, target_class), class };
        (class.is_instruction() || target_class.is_instruction()).then_some(entry)
    }

    /// Leaves the sample's callers in `self.callers`, outermost first.
    fn read_stack(&mut self, sample: &Sample, addresses: Addresses, leaf: CodeAddress) {
        self.callers.clear();
        let (mut was_truncated, mut is_rooted) = (false, leaf.is_external() || sample.frames.len() >= PERF_MAX_STACK);
        for (index, &frame) in sample.frames.iter().enumerate().skip(1).rev() {
            let frame = addresses.frame(sample, index, frame);
            if frame.is_external() {
                is_rooted = true;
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
        add(&mut self.statistics.rootless_stacks, if is_rooted { 0 } else { sample.count });
    }

    /// Only steps that fit the code enter the cache, so one that is found there needs no look at the code at all.
    fn count_flat(&mut self, stack: StackId, sample: &Sample, addresses: Addresses, counters: &Counters) {
        let (mut start, mut found) = (EXTERNAL, 0);
        for &branch in sample.branches.iter().rev() {
            let step = Step { source: addresses.unchecked(branch.from), target: addresses.unchecked(branch.to), start };
            if step.source.is_external() && step.target.is_external() {
                continue;
            }
            if self.counters.add_if_present(Key::new(stack, step), sample.count) {
                (start, found) = (step.target, found + 1);
                continue;
            }
            let misfits = self.statistics.misfits.count;
            if let Some(Entry { source, target, .. }) = self.entry(branch, addresses) {
                let (step, _) = self.check_run(Step { source, target, start });
                self.counters.add(stack, step, sample.count, misfits == self.statistics.misfits.count, counters);
                start = target;
            }
        }
        self.statistics.fitting += found;
    }

    fn count_in_context(&mut self, sample: &Sample, addresses: Addresses, counters: &Counters) {
        let mut entries = std::mem::take(&mut self.entries);
        entries.clear();
        entries.extend(sample.branches.iter().filter_map(|&branch| self.entry(branch, addresses)));
        let (mut sampled_depth, mut is_broken) = (self.callers.len(), false);
        for (index, &Entry { source, target, class }) in entries.iter().enumerate() {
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
            let older = entries.get(index + 1);
            let step = Step { source, target, start: older.map_or(EXTERNAL, |older| older.target) };
            is_broken |= older.is_some() && step.start.is_external() != source.is_external();
            if !self.counters.add_if_present(Key::new(stack, step), sample.count) {
                let (step, is_possible) = self.check_run(step);
                self.counters.add(stack, step, sample.count, true, counters);
                is_broken |= !is_possible;
            }
        }
        self.entries = entries;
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

    /// Leaves the run out of the step unless it was possible, and says whether it was.
    #[inline]
    fn check_run(&mut self, step: Step) -> (Step, bool) {
        match step.range() {
            Some((start, last)) if last.is_external() || !self.binary.code.runs_through(start, last) => {
                if !last.is_external() {
                    self.statistics.impossible_runs.note((start, last));
                }
                (Step { start: EXTERNAL, ..step }, false)
            }
            _ => (step, true),
        }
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
