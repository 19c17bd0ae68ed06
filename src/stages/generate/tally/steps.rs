//! Takes the counters of some call stacks, and gives a packed tally for each call stack and inline stack.
//!
//! The same steps occur under a great many stacks. So each is expanded into items only once, and its *expansion* is
//! kept as a list of ids.

use std::ops::Range;

use foldhash::HashMap;

use super::batch::InlineStackId;
use super::{Correlation, widen};
use crate::base::id::IdVec;
use crate::base::intern::Interner;
use crate::base::memory::prefetch;
use crate::base::sort_and_sum;
use crate::model::counts::counters::Step;
use crate::model::tallies::ItemId;
use crate::model::tallies::packing::pack;

/// This many steps are looked up before any is used, so that their cache misses overlap.
const STEPS_AT_ONCE: usize = 128;

pub struct Steps<'a, C: Correlation> {
    correlation: &'a C,
    items: Interner<C::Item>,
    inline_stacks: Interner<C::InlineStack>,
    /// The part of `expanded` that belongs to each step.
    expansions: HashMap<StepKey, Range<u32>>,
    expanded: Vec<InlineItem>,
}

/// All that an expansion depends on.
#[derive(PartialEq, Eq, Hash)]
struct StepKey {
    step: Step,
    has_named_context: bool,
}

/// An item with its inline stack. It is one number, so that sorting by inline stack and then by item is quick.
///
/// ```text
/// | InlineStackId | ItemId |
///  63           32 31     0
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct InlineItem(u64);

impl InlineItem {
    #[inline]
    fn new(inline_stack: InlineStackId, item: ItemId) -> Self {
        Self(u64::from(inline_stack.0) << 32 | u64::from(item.0))
    }

    #[inline]
    fn inline_stack(self) -> InlineStackId {
        InlineStackId((self.0 >> 32) as u32)
    }

    #[inline]
    fn item(self) -> ItemId {
        ItemId(self.0 as u32)
    }
}

/// One counter of a call stack.
pub struct StackCounter {
    /// The caller's own number for the stack. It comes back in [`PackedTally::stack`].
    pub stack: usize,
    pub has_named_context: bool,
    pub step: Step,
    pub count: u64,
}

/// Tallies that are packed, but not stored yet. Those of one call stack are consecutive.
#[derive(Default)]
pub struct PackedTallies {
    pub tallies: Vec<PackedTally>,
    pub bytes: Vec<u8>,
}

pub struct PackedTally {
    pub stack: usize,
    pub inline_stack: InlineStackId,
    /// Its part of [`PackedTallies::bytes`].
    pub bytes: Range<usize>,
}

impl<'a, C: Correlation> Steps<'a, C> {
    pub fn new(correlation: &'a C) -> Self {
        Self {
            correlation,
            items: Interner::default(),
            inline_stacks: Interner::default(),
            expansions: HashMap::default(),
            expanded: Vec::new(),
        }
    }

    /// All that were met so far, in the order of their ids.
    pub fn inline_stacks(&self) -> &[C::InlineStack] {
        self.inline_stacks.values()
    }

    pub fn into_items(self) -> IdVec<ItemId, C::Item> {
        self.items.into_values().into()
    }

    /// The counters of one stack must be consecutive.
    pub fn tally(&mut self, mut counters: impl Iterator<Item = StackCounter>) -> PackedTallies {
        let mut packed = PackedTallies::default();
        let mut stack = 0;
        let mut items_of_stack = Vec::new();
        let mut chunk = Vec::new();
        let mut expansions = Vec::new();
        loop {
            chunk.extend(counters.by_ref().take(STEPS_AT_ONCE));
            if chunk.is_empty() {
                break;
            }
            expansions.extend(chunk.iter().map(|counter| self.expansion(counter.step, counter.has_named_context)));
            for expansion in &expansions {
                if let Some(first) = self.expanded.get(expansion.start as usize) {
                    prefetch(first);
                }
            }
            for (counter, expansion) in chunk.drain(..).zip(expansions.drain(..)) {
                if counter.stack != stack {
                    packed.add_stack(stack, &mut items_of_stack);
                    stack = counter.stack;
                }
                let items = &self.expanded[widen(&expansion)];
                items_of_stack.extend(items.iter().map(|&item| (item, counter.count)));
            }
        }
        packed.add_stack(stack, &mut items_of_stack);
        packed
    }

    /// A step's part of `expanded`, which is added if the step is new.
    #[inline]
    fn expansion(&mut self, step: Step, has_named_context: bool) -> Range<u32> {
        let expansion = self.expansions.entry(StepKey { step, has_named_context }).or_insert_with(|| {
            let start = self.expanded.len() as u32;
            self.correlation.expand(step, has_named_context, |inline_stack, item| {
                let inline_stack = InlineStackId(self.inline_stacks.intern(inline_stack));
                let item = ItemId(self.items.intern(item));
                self.expanded.push(InlineItem::new(inline_stack, item));
            });
            start..self.expanded.len() as u32
        });
        expansion.clone()
    }
}

impl PackedTallies {
    /// Packs a tally for each inline stack among the counted `items` of one call stack, and leaves `items` empty.
    #[inline]
    fn add_stack(&mut self, stack: usize, items: &mut Vec<(InlineItem, u64)>) {
        sort_and_sum(items);
        for group in items.chunk_by(|(a, _), (b, _)| a.inline_stack() == b.inline_stack()) {
            let (first, _) = group[0];
            let start = self.bytes.len();
            pack(group.iter().map(|&(inline, count)| (inline.item(), count)), &mut self.bytes);
            self.tallies.push(PackedTally {
                stack,
                inline_stack: first.inline_stack(),
                bytes: start..self.bytes.len(),
            });
        }
        items.clear();
    }
}
