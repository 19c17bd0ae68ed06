//! Takes the sampled ranges and branches, and gives the items of each as a list of ids.
//!
//! The same ranges and branches occur under a great many call stacks, so each is turned into items only once.

use std::convert::Infallible;
use std::hash::Hash;
use std::ops::Range;

use foldhash::{HashMap, HashMapExt};

use super::tally::Correlation;
use crate::base::address::CodeAddress;
use crate::base::id::IdVec;
use crate::base::intern::Interner;
use crate::base::parallel;
use crate::model::counts::counters::Step;
use crate::model::symbols::sampled::SampledCode;
use crate::model::tallies::ItemId;
use crate::model::unsymbolized::Item;

const KEYS_PER_TASK: usize = 1024;

/// All that a list of items depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub counted: Item<CodeAddress>,
    pub has_named_context: bool,
}

pub struct ItemTable<InlineStack> {
    /// Each key's part of `items`.
    lists: HashMap<Key, Range<u32>>,
    items: Vec<(InlineStack, ItemId)>,
}

impl<InlineStack: Send> ItemTable<InlineStack> {
    /// `cut` gives the items of one key. Also returns the distinct items, by id.
    pub fn new<I: Hash + Eq + Send>(
        sampled: &SampledCode,
        has_named_contexts: bool,
        cut: impl Fn(Key) -> Vec<(InlineStack, I)> + Sync,
    ) -> (Self, IdVec<ItemId, I>) {
        let ranges = sampled.ranges.iter().map(|range| Item::Range(range.start, range.last));
        let branches = sampled.branches.iter().map(|branch| Item::Branch(branch.source, branch.target));
        let mut keys = Vec::new();
        for counted in ranges.chain(branches) {
            keys.push(Key { counted, has_named_context: false });
            if has_named_contexts {
                keys.push(Key { counted, has_named_context: true });
            }
        }

        let mut table = Self { lists: HashMap::with_capacity(keys.len()), items: Vec::new() };
        let mut distinct = Interner::default();
        let tasks: Vec<&[Key]> = keys.chunks(KEYS_PER_TASK).collect();
        let cut_all = |keys: &&[Key]| Ok::<Vec<_>, Infallible>(keys.iter().map(|&key| (key, cut(key))).collect());
        let Ok(()) = parallel::in_order(&tasks, cut_all, |lists| {
            for (key, list) in lists {
                let start = table.items.len() as u32;
                for (inline_stack, item) in list {
                    table.items.push((inline_stack, ItemId(distinct.intern(item))));
                }
                table.lists.insert(key, start..table.items.len() as u32);
            }
        });
        (table, distinct.into_values().into())
    }
}

impl<InlineStack: Copy + Ord + Send + Sync> Correlation for ItemTable<InlineStack> {
    type InlineStack = InlineStack;

    #[inline]
    fn expand(&self, step: Step, has_named_context: bool, mut emit: impl FnMut(InlineStack, ItemId)) {
        let range = step.range().map(|(start, last)| Item::Range(start, last));
        let branch = step.branch().map(|(source, target)| Item::Branch(source, target));
        for counted in [range, branch].into_iter().flatten() {
            let list = &self.lists[&Key { counted, has_named_context }];
            for &(inline_stack, item) in &self.items[list.start as usize..list.end as usize] {
                emit(inline_stack, item);
            }
        }
    }
}
