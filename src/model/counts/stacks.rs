//! Call stacks as ids in a prefix tree that all workers share.

use std::sync::atomic::{AtomicU32, Ordering};

use dashmap::DashMap;
use foldhash::fast::RandomState;

use super::NamedFrameId;
use crate::base::address::CodeAddress;
use crate::base::id::id_type;

id_type! {
    /// Ids depend on which worker came first, so their order must never decide anything.
    pub StackId
}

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

/// One level of a call stack: the address of a call or, above [`StackId::NAMED`], a frame that was given by name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StackEntry(u32);

impl StackEntry {
    #[inline]
    pub fn call(address: CodeAddress) -> Self {
        Self(address.0)
    }

    pub fn named_frame(frame: NamedFrameId) -> Self {
        Self(frame.0)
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
    pub fn push(&self, parent: StackId, top: StackEntry) -> StackId {
        *self.ids.entry((parent, top.0)).or_insert_with(|| {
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

/// The way to a stack from the one before it in depth-first order.
#[derive(Clone, Copy)]
pub struct Turn {
    depth: u32,
    /// At depth 0, the id of a root.
    top: u32,
}

impl Turn {
    pub fn to_root(root: StackId) -> Self {
        Self { depth: 0, top: root.0 }
    }

    /// The root that it leads to, if it is one.
    #[inline]
    pub fn root(self) -> Option<StackId> {
        (self.depth == 0).then_some(StackId(self.top))
    }

    /// `entries` is the stack before, from the outside in.
    #[inline]
    pub fn follow(self, entries: &mut Vec<u32>) {
        entries.truncate(self.depth.saturating_sub(1) as usize);
        entries.extend((self.depth != 0).then_some(self.top));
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

    /// By id: the position of each stack, if each comes just before all that are above it.
    pub fn depth_first_positions(&self) -> Vec<u32> {
        // At first, how many stacks are above each. Once it has a position, the next position for those.
        let mut above = vec![0; self.len()];
        for (id, (parent, _)) in self.0.iter().enumerate().skip(StackId::FIRST as usize).rev() {
            above[parent.0 as usize] += 1 + above[id];
        }
        let mut next_for_roots = 0;
        let position = |id: usize| {
            let count = above[id];
            let next =
                self.pop(StackId(id as u32)).map_or(&mut next_for_roots, |(parent, _)| &mut above[parent.0 as usize]);
            let position = std::mem::replace(next, *next + 1 + count);
            above[id] = position + 1;
            position
        };
        (0..self.len()).map(position).collect()
    }

    /// By id.
    pub fn into_turns(self) -> impl Iterator<Item = Turn> {
        let mut depths = Vec::with_capacity(self.len());
        (0..).map(StackId).zip(self.0).map(move |(id, (parent, top))| {
            let turn =
                if id.is_root() { Turn::to_root(id) } else { Turn { depth: 1 + depths[parent.0 as usize], top } };
            depths.push(turn.depth);
            turn
        })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_in_depth_first_order_lead_to_every_stack() {
        let (mut random, stacks) = (fastrand::Rng::with_seed(1), Stacks::default());
        let mut ids = vec![StackId::EMPTY, StackId::NAMED];
        for _ in 0..2000 {
            ids.push(stacks.push(ids[random.usize(..ids.len())], StackEntry(random.u32(..4))));
        }
        let table = stacks.finish();
        let read = |id| {
            let mut entries = Vec::new();
            (table.read(StackId(id), &mut entries), entries)
        };
        let (expected, positions): (Vec<_>, _) =
            ((0..table.len() as u32).map(read).collect(), table.depth_first_positions());
        let mut visits: Vec<_> = positions.into_iter().zip(table.into_turns()).zip(expected).collect();
        visits.sort_by_key(|&((position, _), _)| position);

        let (mut root, mut entries) = (StackId::ABSENT, Vec::new());
        for (index, ((position, turn), stack)) in (0..).zip(visits) {
            turn.follow(&mut entries);
            root = turn.root().unwrap_or(root);
            assert_eq!((position, (root, entries.clone())), (index, stack));
        }
    }
}
