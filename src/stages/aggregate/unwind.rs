//! Folds one sample into counters, replaying its branches backwards in time to learn each one's call stack.

use std::ops::Range;

use super::basic_events;
use super::frames::{Addresses, Recursions};
use super::skid::{SkidCheck, Walk};
use crate::base::address::{CodeAddress, RuntimeAddress};
use crate::base::{add, limits};
use crate::binary::Binary;
use crate::formats::trace::spaces::Load;
use crate::formats::trace::{Branch, FrameNotes, Sample};
use crate::model::counts::counters::{CounterCache, Counters, Key, Step};
use crate::model::counts::stacks::{StackEntry, StackId, Stacks};
use crate::model::facts::statistics::Statistics;
use crate::model::instruction::Class;

const EXTERNAL: CodeAddress = CodeAddress::EXTERNAL;

/// Stands for the call before a return address that follows none, as after a retpoline or a context switch.
const NO_CALL: CodeAddress = CodeAddress::LIMIT;

/// The default of `kernel.perf_event_max_stack`.
const PERF_MAX_STACK: usize = 127;

const PUSH_CACHE_BITS: u32 = 14;
const LEAF_CACHE_BITS: u32 = 12;

/// A branch with at least one end in the binary.
#[derive(Clone, Copy)]
pub struct Entry {
    pub source: CodeAddress,
    pub target: CodeAddress,
    /// That of the source.
    pub class: Class,
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub uses_only_ips: bool,
    pub ignore_stacks: bool,
    pub drops_repeated_branches: bool,
    pub repairs_skid: bool,
}

/// What became of a sample.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Outside,
    InPrologue,
    WithStack,
    WithoutStack,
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
    settings: Settings,
    statistics: Statistics,
    /// The current sample's repeat count, and its entries that fit the code.
    weight: u64,
    fitting: u64,
    /// The number of the last sample whose fate was counted.
    last_accounted: Option<u64>,
    skid: Option<SkidCheck<'a>>,
    recursions: Recursions,
    counters: CounterCache,
    /// Recent answers of [`Self::caller`], by stack and return address.
    pushes: Box<[((StackId, CodeAddress), Caller)]>,
    /// Recent answers of [`Binary::is_prologue_or_epilogue`].
    leaves: Box<[(CodeAddress, bool)]>,
    entries: Vec<Entry>,
    callers: Vec<Caller>,
    /// The calls of `callers`.
    calls: Vec<CodeAddress>,
}

impl<'a> Unwinder<'a> {
    pub fn new(binary: &'a Binary, stacks: &'a Stacks, settings: Settings) -> Self {
        let vacant = ((StackId::ABSENT, EXTERNAL), Caller { call: NO_CALL, stack: StackId::EMPTY });
        Self {
            binary,
            stacks,
            settings,
            statistics: Statistics::default(),
            weight: 1,
            fitting: 0,
            last_accounted: None,
            skid: settings.repairs_skid.then(|| SkidCheck::new(binary)),
            recursions: Recursions::default(),
            counters: CounterCache::new(),
            pushes: vec![vacant; if settings.ignore_stacks { 0 } else { 1 << PUSH_CACHE_BITS }].into(),
            leaves: vec![(EXTERNAL, false); 1 << LEAF_CACHE_BITS].into(),
            entries: Vec::new(),
            callers: Vec::new(),
            calls: Vec::new(),
        }
    }

    pub fn finish(self, counters: &Counters) -> Statistics {
        self.counters.flush(counters);
        self.statistics
    }

    /// `start` is where the load has the binary. A sample that ran through two loads of it comes twice with one `number`.
    pub fn sample(&mut self, sample: &Sample, number: u64, load: &Load, start: RuntimeAddress, counters: &Counters) {
        let addresses = Addresses::at_runtime(self.binary, start);
        if !addresses.unchecked(sample.location).is_external() {
            add(&mut self.statistics.located, sample.count);
        }
        self.weight = sample.count;
        self.fitting = 0;
        let fate = if self.settings.uses_only_ips {
            self.count_ip(sample, addresses, load, counters)
        } else {
            self.count(sample, addresses, load, counters)
        };
        add(&mut self.statistics.fitting, self.fitting.saturating_mul(sample.count));
        if fate == Fate::Outside || self.last_accounted.replace(number) == Some(number) {
            return;
        }
        let total = match fate {
            Fate::WithStack => &mut self.statistics.with_stack,
            Fate::WithoutStack => &mut self.statistics.without_stack,
            Fate::InPrologue | Fate::Outside => &mut self.statistics.in_prologue,
        };
        add(total, sample.count);
    }

    fn count_ip(&mut self, sample: &Sample, addresses: Addresses, load: &Load, counters: &Counters) -> Fate {
        let ip = addresses.sampled(sample, load, &mut self.statistics);
        let class = self.binary.code.class(ip);
        if class == Class::Interior {
            self.statistics.misfits.note_times(ip, sample.count);
        }
        if !class.is_instruction() {
            return Fate::Outside;
        }
        self.fitting += 1;
        self.counters.add(StackId::ABSENT, basic_events::sample_step(ip), sample.count, true, counters);
        Fate::WithoutStack
    }

    fn count(&mut self, sample: &Sample, addresses: Addresses, load: &Load, counters: &Counters) -> Fate {
        let is_internal = |address| addresses.classify(address).1.is_instruction();
        if !sample.branches.iter().any(|branch| is_internal(branch.to) || is_internal(branch.from)) {
            // For another build, that can be all samples; the branches must still be seen not to fit.
            for &branch in sample.branches {
                self.entry(branch, addresses);
            }
            return Fate::Outside;
        }
        let sample = &Sample { branches: self.without_repeat(sample, addresses), ..*sample };
        let lacks_our_frames = matches!(sample.frame_notes, FrameNotes::KernelOnly) && !self.binary.is_kernel;
        if sample.frames.is_empty() || lacks_our_frames {
            self.count_flat(StackId::ABSENT, sample, addresses, counters);
            return Fate::WithoutStack;
        }
        let addresses = addresses.for_frames(sample, load, &mut self.statistics);
        let leaf_index = self.leaf_index(sample);
        let leaf = addresses.frame(sample, leaf_index);
        if !leaf.is_external() && self.is_prologue_or_epilogue(leaf) {
            return Fate::InPrologue;
        }
        if self.settings.ignore_stacks {
            self.count_flat(StackId::EMPTY, sample, addresses, counters);
        } else {
            self.read_stack(sample, addresses, leaf_index, leaf);
            self.count_in_context(sample, addresses, leaf, counters);
        }
        Fate::WithStack
    }

    /// Skylake can write the newest entry twice. A real loop does too, but then the code runs from target to source.
    #[inline]
    fn without_repeat<'s>(&mut self, sample: &Sample<'s>, addresses: Addresses) -> &'s [Branch] {
        let [newest, second, ..] = sample.branches else { return sample.branches };
        if newest != second || !self.settings.drops_repeated_branches {
            return sample.branches;
        }
        let (source, target) = (addresses.unchecked(newest.from), addresses.unchecked(newest.to));
        let is_loop = !source.is_external() && self.binary.code.runs_through(target, source);
        if is_loop || source.is_external() && target.is_external() {
            return sample.branches;
        }
        add(&mut self.statistics.repeated_branches, sample.count);
        &sample.branches[1..]
    }

    /// A sample that is taken in the kernel has its frames first, and then the address at which the program stopped.
    #[inline]
    fn leaf_index(&self, sample: &Sample) -> usize {
        if !sample.frames[0].is_in_kernel()
            || self.binary.is_kernel
            || self.skid.is_none()
            || self.settings.ignore_stacks
        {
            return 0;
        }
        sample.frames.iter().position(|frame| !frame.is_in_kernel()).unwrap_or(0)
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
            self.fitting += 1;
            return Some(Entry { source, target, class });
        }
        // An interrupt can leave the binary from any instruction; nothing else leaves from a plain one.
        if class == Class::Interior || class == Class::Plain && target_class != Class::Outside {
            self.statistics.misfits.note_times(source, self.weight);
        } else if target_class == Class::Interior {
            self.statistics.misfits.note_times(target, self.weight);
        } else {
            self.fitting += u64::from(class.is_instruction() || target_class.is_instruction());
        }
        let internal = |address, class: Class| if class.is_instruction() { address } else { EXTERNAL };
        let entry = Entry { source: internal(source, class), target: internal(target, target_class), class };
        (class.is_instruction() || target_class.is_instruction()).then_some(entry)
    }

    /// Leaves the sample's callers in `self.callers`, outermost first.
    fn read_stack(&mut self, sample: &Sample, addresses: Addresses, leaf_index: usize, leaf: CodeAddress) {
        self.callers.clear();
        let outer = leaf_index + 1..sample.frames.len();
        let mut is_rooted = leaf.is_external() || sample.frames.len() >= PERF_MAX_STACK;
        let mut was_truncated = false;
        // Worked out only once a frame looks so.
        let mut is_unwound_by_dwarf = None;
        for index in outer.clone().rev() {
            let mut frame = addresses.frame(sample, index);
            if frame.is_external()
                && let Some(return_address) = addresses.after_call(sample, index)
                && *is_unwound_by_dwarf
                    .get_or_insert_with(|| !self.has_return_address(sample, addresses, outer.clone()))
            {
                frame = return_address;
            }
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
                continue;
            }
            self.callers.push(caller);
            self.push_recursion(sample, &addresses, index, frame);
        }
        self.push_recursion(sample, &addresses, leaf_index, leaf);
        self.callers.pop_if(|inner| leaf.is_external() && inner.call.is_external());
        add(&mut self.statistics.truncated_stacks, if was_truncated { sample.count } else { 0 });
        add(&mut self.statistics.rootless_stacks, if is_rooted { 0 } else { sample.count });
    }

    /// Adds the further frames that the one at `index` stands for.
    #[inline]
    fn push_recursion(&mut self, sample: &Sample, addresses: &Addresses, index: usize, frame: CodeAddress) {
        for _ in 1..self.recursions.frames(addresses, sample, index, frame).min(limits::STACK_FRAMES as u32) {
            let caller = self.caller(frame);
            self.callers.push(caller);
        }
    }

    fn has_return_address(&self, sample: &Sample, addresses: Addresses, indexes: Range<usize>) -> bool {
        let mut frames = indexes.map(|index| addresses.frame(sample, index));
        frames.any(|frame| !frame.is_external() && self.binary.code.call_before(frame).is_some())
    }

    /// Takes `self.callers` back to the time of the newest entry.
    #[inline]
    fn undo_skid(&mut self, entries: &[Entry], leaf: CodeAddress) {
        let Some(skid) = &mut self.skid else { return };
        self.calls.clear();
        self.calls.extend(self.callers.iter().map(|caller| caller.call));
        let Some(repair) = skid.repair(entries, Walk { calls: &self.calls, leaf }) else { return };
        self.callers.truncate(repair.kept);
        for &call in repair.added {
            let outer = self.callers.last().map_or(StackId::EMPTY, |caller| caller.stack);
            self.callers.push(Caller { call, stack: self.stacks.push(outer, StackEntry::call(call)) });
        }
        let total = if repair.is_shortened {
            &mut self.statistics.shortened_stacks
        } else {
            &mut self.statistics.repaired_stacks
        };
        add(total, self.weight);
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
        self.fitting += found;
    }

    fn count_in_context(&mut self, sample: &Sample, addresses: Addresses, leaf: CodeAddress, counters: &Counters) {
        let mut entries = std::mem::take(&mut self.entries);
        entries.clear();
        entries.extend(sample.branches.iter().filter_map(|&branch| self.entry(branch, addresses)));
        self.undo_skid(&entries, leaf);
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
        add(&mut self.statistics.open_calls, self.weight * u64::from(is_sampled));
        add(&mut self.statistics.open_calls_missing, self.weight * u64::from(is_sampled && !is_matched));
    }

    /// Leaves the run out of the step unless it was possible, and says whether it was.
    #[inline]
    fn check_run(&mut self, step: Step) -> (Step, bool) {
        match step.range() {
            Some((start, last)) if last.is_external() || !self.binary.code.runs_through(start, last) => {
                if !last.is_external() {
                    self.statistics.impossible_ranges.note_times((start, last), self.weight);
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
                Some(call) => Caller { call, stack: self.stacks.push(key.0, StackEntry::call(call)) },
                None => Caller { call: NO_CALL, stack: key.0 },
            };
            *slot = (key, caller);
        }
        slot.1
    }
}
