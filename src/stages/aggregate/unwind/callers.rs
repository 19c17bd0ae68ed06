//! The call stack while a sample is replayed.
//!
//! It starts as the sample's own frames. Going back in time, a call is then popped and a return pushes the call that it
//! returned from. Each level knows its interned stack, so a counter's key costs nothing more.

use std::ops::Range;

use super::fit::Entry;
use super::frames::{Addresses, Recursions};
use super::skid::{SkidCheck, Walk};
use crate::base::address::CodeAddress;
use crate::base::{add, limits};
use crate::binary::Binary;
use crate::formats::trace::Sample;
use crate::model::counts::counters::CacheSize;
use crate::model::counts::stacks::{StackEntry, StackId, Stacks};
use crate::model::facts::statistics::Statistics;

/// Stands for the call before a return address that follows none, as after a context switch.
const NO_CALL: CodeAddress = CodeAddress::LIMIT;

/// The default of `kernel.perf_event_max_stack`.
const PERF_MAX_STACK: usize = 127;

const CACHE_BITS: u32 = 14;

/// One level of the stack.
#[derive(Clone, Copy)]
struct Caller {
    call: CodeAddress,
    /// The stack up to here.
    stack: StackId,
}

/// One or more frames outside the binary. The stack starts afresh above them.
const OUTSIDE: Caller = Caller { call: CodeAddress::EXTERNAL, stack: StackId::EMPTY };

/// The caller that a return address adds to a stack.
#[derive(Clone, Copy)]
struct CachedCaller {
    below: StackId,
    return_address: CodeAddress,
    caller: Caller,
}

/// The frame at which the program was.
#[derive(Clone, Copy)]
pub struct Leaf {
    /// Among the sample's frames.
    pub index: usize,
    pub address: CodeAddress,
}

pub struct Callers<'a> {
    binary: &'a Binary,
    stacks: &'a Stacks,
    /// Outermost first.
    levels: Vec<Caller>,
    /// How many of the levels are still those that the sample came with.
    sampled_levels: usize,
    /// Spares most pushes the shared table, and the search for the call.
    cache: Box<[CachedCaller]>,
    recursions: Recursions,
    skid: SkidCheck<'a>,
    /// The calls of `levels`, for `skid`.
    calls: Vec<CodeAddress>,
}

impl<'a> Callers<'a> {
    pub fn new(binary: &'a Binary, stacks: &'a Stacks, caches: CacheSize) -> Self {
        let vacant = CachedCaller { below: StackId::ABSENT, return_address: CodeAddress::EXTERNAL, caller: OUTSIDE };
        Self {
            binary,
            stacks,
            levels: Vec::new(),
            sampled_levels: 0,
            cache: vec![vacant; 1 << caches.bits(CACHE_BITS)].into(),
            recursions: Recursions::default(),
            skid: SkidCheck::new(binary),
            calls: Vec::new(),
        }
    }

    #[inline]
    pub fn stack(&self) -> StackId {
        self.levels.last().map_or(StackId::EMPTY, |caller| caller.stack)
    }

    #[inline]
    pub fn clear(&mut self) {
        self.levels.clear();
    }

    /// Starts from the frames beyond the sample's leaf.
    pub fn read(&mut self, sample: &Sample, addresses: Addresses, leaf: Leaf, statistics: &mut Statistics) {
        self.levels.clear();
        let outer = leaf.index + 1..sample.frames.len();
        let mut reaches_thread_start = leaf.address.is_external() || sample.frames.len() >= PERF_MAX_STACK;
        let mut was_truncated = false;
        // Worked out only once a frame looks so.
        let mut is_unwound_by_dwarf = None;
        for index in outer.clone().rev() {
            let mut frame = addresses.frame(sample, index);
            if frame.is_external()
                && let Some(return_address) = addresses.after_call(sample, index)
            {
                let look = || !self.has_return_address(sample, addresses, outer.clone());
                if *is_unwound_by_dwarf.get_or_insert_with(look) {
                    frame = return_address;
                }
            }
            if frame.is_external() {
                if addresses.is_in_thunk(sample, index) {
                    continue;
                }
                reaches_thread_start = true;
                if !self.is_outside() {
                    self.levels.push(OUTSIDE);
                }
                continue;
            }
            let caller = self.caller(frame);
            if caller.call == NO_CALL {
                // Whatever the walk found beyond a bad return address is not to be trusted either.
                self.levels.clear();
                statistics.bad_returns.note(frame);
                was_truncated = true;
                continue;
            }
            self.levels.push(caller);
            self.push_recursion(sample, &addresses, index, frame);
        }
        self.push_recursion(sample, &addresses, leaf.index, leaf.address);
        if leaf.address.is_external() && self.is_outside() {
            self.levels.pop();
        }
        self.sampled_levels = self.levels.len();

        if was_truncated {
            add(&mut statistics.truncated_stacks, sample.count);
        }
        if !reaches_thread_start {
            add(&mut statistics.rootless_stacks, sample.count);
        }
    }

    /// Takes the stack that was read back to the time of the newest entry.
    #[inline]
    pub fn undo_skid(&mut self, entries: &[Entry], leaf: Leaf, statistics: &mut Statistics, weight: u64) {
        self.calls.clear();
        self.calls.extend(self.levels.iter().map(|caller| caller.call));
        let Some(repair) = self.skid.repair(entries, Walk { calls: &self.calls, leaf: leaf.address }) else { return };
        self.levels.truncate(repair.kept);
        for &call in repair.added {
            let below = self.levels.last().map_or(StackId::EMPTY, |caller| caller.stack);
            self.levels.push(Caller { call, stack: self.stacks.push(below, StackEntry::call(call)) });
        }
        self.sampled_levels = self.levels.len();
        if repair.is_shortened {
            add(&mut statistics.shortened_stacks, weight);
        } else {
            add(&mut statistics.repaired_stacks, weight);
        }
    }

    /// Goes back to before a call. One that is still open should be among the sample's own frames.
    #[inline]
    pub fn undo_call(&mut self, call: CodeAddress, statistics: &mut Statistics, weight: u64) {
        let is_open = self.levels.len() <= self.sampled_levels;
        let is_on_top = self.levels.pop_if(|caller| caller.call == call).is_some();
        self.sampled_levels = self.sampled_levels.min(self.levels.len());
        // Multiplied rather than tested, since these conditions cannot be predicted.
        add(&mut statistics.open_calls, weight * u64::from(is_open));
        add(&mut statistics.open_calls_missing, weight * u64::from(is_open && !is_on_top));
    }

    /// Goes back to before a return, or before any branch that comes from outside the binary.
    #[inline]
    pub fn undo_return(&mut self, entry: Entry) {
        let caller = if entry.target.is_external() { OUTSIDE } else { self.caller(entry.target) };
        let is_call_from_outside = entry.source.is_external() && caller.call == NO_CALL;
        if !is_call_from_outside {
            self.levels.push(caller);
        } else if self.is_outside() {
            self.levels.pop();
        }
    }

    /// Goes back into an interrupt's handler, whose stack starts afresh.
    pub fn undo_resume(&mut self) {
        self.levels.push(OUTSIDE);
    }

    /// Goes back to the interrupted code. Returns whether its stack is known, as it is if it was resumed.
    pub fn undo_interrupt(&mut self) -> bool {
        let was_resumed = self.levels.len() > self.sampled_levels && self.is_outside();
        if was_resumed {
            self.levels.pop();
        } else {
            self.levels.clear();
        }
        was_resumed
    }

    #[inline]
    fn is_outside(&self) -> bool {
        self.levels.last().is_some_and(|caller| caller.call.is_external())
    }

    /// Adds the further frames that the one at `index` stands for.
    #[inline]
    fn push_recursion(&mut self, sample: &Sample, addresses: &Addresses, index: usize, frame: CodeAddress) {
        let frames = self.recursions.frames(addresses, sample, index, frame);
        for _ in 1..frames.min(limits::STACK_FRAMES as u32) {
            let caller = self.caller(frame);
            self.levels.push(caller);
        }
    }

    fn has_return_address(&self, sample: &Sample, addresses: Addresses, indexes: Range<usize>) -> bool {
        let mut frames = indexes.map(|index| addresses.frame(sample, index));
        frames.any(|frame| !frame.is_external() && self.binary.code.call_before(frame).is_some())
    }

    /// The caller that `return_address` adds to the current stack.
    #[inline]
    fn caller(&mut self, return_address: CodeAddress) -> Caller {
        let below = self.stack();
        let index = cache_slot(below, return_address) & (self.cache.len() - 1);
        let slot = &mut self.cache[index];
        if slot.below != below || slot.return_address != return_address {
            let caller = match self.binary.code.call_before(return_address) {
                Some(call) => Caller { call, stack: self.stacks.push(below, StackEntry::call(call)) },
                None => Caller { call: NO_CALL, stack: below },
            };
            *slot = CachedCaller { below, return_address, caller };
        }
        slot.caller
    }
}

/// Fibonacci hashing: the top bits of the product depend on all bits of both numbers.
#[inline]
fn cache_slot(below: StackId, return_address: CodeAddress) -> usize {
    let key = u64::from(below.0) << 32 | u64::from(return_address.0);
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CACHE_BITS)) as usize
}
