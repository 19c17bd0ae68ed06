//! Call stacks as ids in a prefix tree that all workers share.

use std::sync::atomic::{AtomicU32, Ordering};

use dashmap::DashMap;
use foldhash::fast::RandomState;

/// Ids depend on which worker came first, so their order must never decide anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub u32);

impl StackId {
    /// No callers. The stacks above it consist of the addresses of calls.
    pub const EMPTY: Self = Self(0);
    /// The sample had no call stack.
    pub const ABSENT: Self = Self(1);
    /// The stacks above it consist of indexes of named frames, as read from an unsymbolized line-based profile.
    pub const NAMED: Self = Self(2);
    const FIRST: u32 = 3;

    #[inline]
    pub fn is_root(self) -> bool {
        self.0 < Self::FIRST
    }
}

/// Growing a shard holds its old and its new table, so many small shards keep the peak low.
const SHARDS: usize = 256;

pub struct Stacks {
    ids: DashMap<(StackId, u32), StackId, RandomState>,
    next: AtomicU32,
}

impl Default for Stacks {
    fn default() -> Self {
        Self { ids: DashMap::with_hasher_and_shard_amount(RandomState::default(), SHARDS), next: StackId::FIRST.into() }
    }
}

impl Stacks {
    pub fn push(&self, parent: StackId, top: u32) -> StackId {
        *self.ids.entry((parent, top)).or_insert_with(|| {
            let id = self.next.fetch_add(1, Ordering::Relaxed);
            assert!(id < u32::MAX - 1, "fewer than 2^32 call stacks");
            StackId(id)
        })
    }

    /// Turns the index around, so that it answers by id.
    pub fn finish(self) -> StackTable {
        let mut table = vec![(StackId::EMPTY, 0); self.next.into_inner() as usize];
        self.ids.into_iter().for_each(|(stack, id)| table[id.0 as usize] = stack);
        StackTable(table)
    }
}

/// By id: a stack's parent, which has a lower id, and its top.
#[derive(Default)]
pub struct StackTable(Vec<(StackId, u32)>);

impl StackTable {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn pop(&self, stack: StackId) -> Option<(StackId, u32)> {
        (!stack.is_root()).then(|| self.0[stack.0 as usize])
    }

    /// Lists a stack from the outside in, and returns its root.
    #[inline]
    pub fn read(&self, mut stack: StackId, entries: &mut Vec<u32>) -> StackId {
        entries.clear();
        while let Some((parent, top)) = self.pop(stack) {
            entries.push(top);
            stack = parent;
        }
        entries.reverse();
        stack
    }
}
