//! Folds one sample into counters.
//!
//! A sample has its last few taken branches, newest first. Between the target of one and the source of the next, the
//! code ran straight through: that is a *range*. A range and the branch that ends it are counted together, as a *step*.
//!
//! ```text
//! entries, newest first     0x90/0x20    0x48/0x80    0x14/0x40
//! steps                     0x80-0x90, then to 0x20    0x40-0x48, then to 0x80    only 0x14 to 0x40
//! ```
//!
//! For contexts, the entries are replayed backwards in time from the sample's call stack, which gives each step its own.
//!
//! The branches of a kernel, or of a program with retpolines, are first restored by [`patched`].

mod callers;
mod fit;
mod frames;
mod patched;
mod skid;

use callers::{Callers, Leaf};
use fit::{Entry, Fit};
use frames::Addresses;
use patched::Restorer;

use super::basic_events;
use crate::base::add;
use crate::base::address::{CodeAddress, RuntimeAddress};
use crate::binary::Binary;
use crate::formats::trace::spaces::Load;
use crate::formats::trace::{FrameNotes, Sample};
use crate::model::counts::counters::{CacheSize, CounterCache, Counters, Key, Step};
use crate::model::counts::stacks::{StackId, Stacks};
use crate::model::facts::statistics::Statistics;
use crate::model::instruction::Class;

const EXTERNAL: CodeAddress = CodeAddress::EXTERNAL;

const LEAF_CACHE_BITS: u32 = 12;

#[derive(Clone, Copy)]
pub struct Settings {
    pub uses_only_ips: bool,
    pub ignores_stacks: bool,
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

/// A sample, and where its process has the binary.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub sample: &'a Sample<'a>,
    /// A sample that ran through two loads of the binary comes twice, with one number.
    pub number: u64,
    pub load: &'a Load,
    /// The address of code address 0.
    pub start: RuntimeAddress,
}

/// One worker's state for one binary.
pub struct Unwinder<'a> {
    statistics: Statistics,
    /// The number of the last sample whose fate was counted.
    last_number: Option<u64>,
    counter: SampleCounter<'a>,
}

/// The part of an [`Unwinder`] that adds to counters.
struct SampleCounter<'a> {
    binary: &'a Binary,
    settings: Settings,
    cache: CounterCache,
    /// Absent if stacks are ignored.
    callers: Option<Callers<'a>>,
    /// Absent if the code runs as the file has it.
    restorer: Option<Restorer<'a>>,
    entries: Vec<Entry>,
    recent_leaves: Box<[CheckedLeaf]>,
}

#[derive(Clone, Copy)]
struct CheckedLeaf {
    address: CodeAddress,
    is_in_prologue: bool,
}

impl<'a> Unwinder<'a> {
    pub fn new(binary: &'a Binary, stacks: &'a Stacks, settings: Settings, caches: CacheSize) -> Self {
        let counter = SampleCounter {
            binary,
            settings,
            cache: CounterCache::new(caches),
            callers: (!settings.ignores_stacks).then(|| Callers::new(binary, stacks, caches)),
            restorer: Restorer::new(&binary.code),
            entries: Vec::new(),
            recent_leaves: vec![
                CheckedLeaf { address: EXTERNAL, is_in_prologue: false };
                1 << caches.bits(LEAF_CACHE_BITS)
            ]
            .into(),
        };
        Self { statistics: Statistics::default(), last_number: None, counter }
    }

    pub fn finish(self, counters: &Counters) -> Statistics {
        self.counter.cache.flush(counters);
        self.statistics
    }

    pub fn add(&mut self, Placed { sample, number, load, start }: Placed, counters: &Counters) {
        let binary = self.counter.binary;
        let addresses = Addresses::at_runtime(binary, start);
        if !addresses.unchecked(sample.location).is_external() {
            add(&mut self.statistics.located, sample.count);
        }
        let mut fit = Fit::new(&binary.code, &mut self.statistics, sample.count);
        let fate = if self.counter.settings.uses_only_ips {
            self.counter.count_ip(sample, addresses, load, &mut fit, counters)
        } else {
            self.counter.count_branches(sample, addresses, load, &mut fit, counters)
        };
        fit.finish();

        let total = match fate {
            Fate::Outside => return,
            Fate::InPrologue => &mut self.statistics.in_prologue,
            Fate::WithStack => &mut self.statistics.with_stack,
            Fate::WithoutStack => &mut self.statistics.without_stack,
        };
        if self.last_number != Some(number) {
            self.last_number = Some(number);
            add(total, sample.count);
        }
    }
}

impl SampleCounter<'_> {
    fn count_ip(
        &mut self,
        sample: &Sample,
        addresses: Addresses,
        load: &Load,
        fit: &mut Fit,
        counters: &Counters,
    ) -> Fate {
        let mut ip = addresses.sampled(sample, load, fit.statistics);
        if self.binary.code.class(ip) == Class::Interior
            && let Some(site) = self.binary.code.site_around(ip)
        {
            ip = site.start;
        }
        let class = self.binary.code.class(ip);
        if class == Class::Interior {
            fit.note_misfit(ip);
        }
        if !class.is_instruction() {
            return Fate::Outside;
        }
        fit.fitting += 1;
        self.cache.add(StackId::ABSENT, basic_events::sample_step(ip), sample.count, true, counters);
        Fate::WithoutStack
    }

    #[inline]
    fn count_branches(
        &mut self,
        sample: &Sample,
        addresses: Addresses,
        load: &Load,
        fit: &mut Fit,
        counters: &Counters,
    ) -> Fate {
        let is_internal = |address| addresses.is_instruction(address);
        let is_patched = |restorer: &Restorer| restorer.is_in_patches(sample.branches, addresses);
        let is_in_binary = sample.branches.iter().any(|branch| is_internal(branch.to) || is_internal(branch.from))
            || self.restorer.as_ref().is_some_and(is_patched);
        if !is_in_binary {
            // For another build, that can be all samples; the branches must still be seen not to fit.
            for &branch in sample.branches {
                fit.entry(branch, addresses);
            }
            return Fate::Outside;
        }
        let mut sample = *sample;
        if self.settings.drops_repeated_branches {
            sample.branches = fit.without_repeat(sample.branches, addresses);
        }
        let lacks_our_frames = matches!(sample.frame_notes, FrameNotes::KernelOnly) && !self.binary.is_kernel;
        if sample.frames.is_empty() || lacks_our_frames {
            self.count_flat(StackId::ABSENT, &sample, addresses, fit, counters);
            return Fate::WithoutStack;
        }

        let addresses = addresses.for_frames(&sample, load, fit.statistics);
        let index = self.leaf_index(&sample);
        let leaf = Leaf { index, address: addresses.frame(&sample, index) };
        if !leaf.address.is_external() && self.is_in_prologue(leaf.address) {
            return Fate::InPrologue;
        }
        let Some(callers) = &mut self.callers else {
            self.count_flat(StackId::EMPTY, &sample, addresses, fit, counters);
            return Fate::WithStack;
        };
        self.entries.clear();
        if let Some(restorer) = &mut self.restorer {
            // A thunk has no frame, and a retpoline changes its own return address.
            if addresses.is_in_thunk(&sample, index) {
                return Fate::InPrologue;
            }
            restorer.restore(sample.branches, addresses, fit);
            self.entries.extend(restorer.newest_entries());
            sample.frames = addresses.frames_since_interrupt(&sample);
        } else {
            self.entries.extend(sample.branches.iter().filter_map(|&branch| fit.entry(branch, addresses)));
        }
        callers.read(&sample, addresses, leaf, fit.statistics);
        if self.settings.repairs_skid {
            callers.undo_skid(&self.entries, leaf, fit.statistics, sample.count);
        }
        match &self.restorer {
            Some(restorer) => restorer.replay(callers, &mut self.cache, fit, counters),
            None => replay(&self.entries, callers, &mut self.cache, fit, counters),
        }
        Fate::WithStack
    }

    /// A sample that skids into the kernel has the kernel's frames first, and then the address at which the program
    /// stopped.
    #[inline]
    fn leaf_index(&self, sample: &Sample) -> usize {
        let skips_kernel = self.settings.repairs_skid && !self.settings.ignores_stacks && !self.binary.is_kernel;
        if !skips_kernel {
            return 0;
        }
        sample.frames.iter().position(|frame| !frame.is_in_kernel()).unwrap_or(0)
    }

    /// Whether the address is in a prologue or an epilogue, where the frame pointer may miss a caller.
    #[inline]
    fn is_in_prologue(&mut self, address: CodeAddress) -> bool {
        let hash = address.0.wrapping_mul(0x9e37_79b9);
        let index = (hash >> (32 - LEAF_CACHE_BITS)) as usize & (self.recent_leaves.len() - 1);
        let slot = &mut self.recent_leaves[index];
        if slot.address != address {
            *slot = CheckedLeaf { address, is_in_prologue: self.binary.is_prologue_or_epilogue(address) };
        }
        slot.is_in_prologue
    }

    /// Only steps that fit the code enter the cache, so one that is found there needs no look at the code at all.
    fn count_flat(
        &mut self,
        stack: StackId,
        sample: &Sample,
        addresses: Addresses,
        fit: &mut Fit,
        counters: &Counters,
    ) {
        if let Some(restorer) = &mut self.restorer {
            restorer.restore(sample.branches, addresses, fit);
            restorer.count_flat(stack, sample.count, &mut self.cache, counters);
            return;
        }
        let mut start = EXTERNAL;
        let mut found_in_cache = 0;
        for &branch in sample.branches.iter().rev() {
            let step = Step { source: addresses.unchecked(branch.from), target: addresses.unchecked(branch.to), start };
            if step.source.is_external() && step.target.is_external() {
                continue;
            }
            if self.cache.add_if_present(Key::new(stack, step), sample.count) {
                start = step.target;
                found_in_cache += 1;
                continue;
            }
            let earlier_misfits = fit.misfits;
            let Some(Entry { source, target, .. }) = fit.entry(branch, addresses) else { continue };
            let mut step = Step { source, target, start };
            fit.check_range(&mut step);
            self.cache.add(stack, step, sample.count, fit.misfits == earlier_misfits, counters);
            start = target;
        }
        fit.fitting += found_in_cache;
    }
}

/// Counts each step under the stack of its own time. `callers` starts as that of the newest entry's target.
fn replay(entries: &[Entry], callers: &mut Callers, cache: &mut CounterCache, fit: &mut Fit, counters: &Counters) {
    // Once an entry is missing, nothing is known of the stacks of those before it.
    let mut has_gap = false;
    for (index, &entry) in entries.iter().enumerate() {
        let Entry { source, target, class } = entry;
        if has_gap {
            callers.clear();
        } else if class == Class::Call {
            callers.undo_call(source, fit.statistics, fit.weight);
        } else if class == Class::Return || source.is_external() {
            callers.undo_return(entry);
        }
        let stack = if source.is_external() { StackId::EMPTY } else { callers.stack() };
        let older = entries.get(index + 1);
        let mut step = Step { source, target, start: older.map_or(EXTERNAL, |older| older.target) };
        has_gap |= older.is_some() && step.start.is_external() != source.is_external();
        if !cache.add_if_present(Key::new(stack, step), fit.weight) {
            has_gap |= !fit.check_range(&mut step);
            cache.add(stack, step, fit.weight, true, counters);
        }
    }
}
