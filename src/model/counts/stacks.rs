//! Call stacks, as ids in a prefix tree.
//!
//! A stack is its parent with one more entry on top, so it takes eight bytes however deep it is. While a trace is
//! read, all workers intern stacks in one [`Stacks`]. That then becomes a [`StackTable`], which gives them back by id.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering};

use dashmap::DashMap;
use foldhash::fast::RandomState;

use super::NamedFrameId;
use crate::base::address::CodeAddress;
use crate::base::id::{IdVec, id_type};

id_type! {
    /// Ids depend on which worker came first, so their order must never decide anything.
    pub StackId
}

impl StackId {
    /// The root that has no callers. The stacks above it consist of the addresses of calls.
    pub const EMPTY: Self = Self(0);
    /// The root of the samples that had no call stack. No stack is above it.
    pub const ABSENT: Self = Self(1);
    /// The root of the stacks that consist of named frames, as read from an unsymbolized line-based profile.
    pub const NAMED: Self = Self(2);
    const ROOTS: u32 = 3;

    #[inline]
    pub fn is_root(self) -> bool {
        self.0 < Self::ROOTS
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

    /// For a stack above [`StackId::EMPTY`].
    #[inline]
    pub fn as_call(self) -> CodeAddress {
        CodeAddress(self.0)
    }

    /// For a stack above [`StackId::NAMED`].
    #[inline]
    pub fn as_named_frame(self) -> NamedFrameId {
        NamedFrameId(self.0)
    }
}

/// A stack that is not a root.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StackNode {
    /// The stack without its top. It has a lower id.
    pub parent: StackId,
    pub top: StackEntry,
}

/// A partition holds both its old and its new table while it grows, so many small ones keep the peak low.
const PARTITIONS: usize = 256;

/// Gives each distinct stack an id, on any thread.
pub struct Stacks {
    ids: DashMap<StackNode, StackId, RandomState>,
    next_id: AtomicU32,
}

impl Default for Stacks {
    fn default() -> Self {
        Self {
            ids: DashMap::with_hasher_and_shard_amount(RandomState::default(), PARTITIONS),
            next_id: AtomicU32::new(StackId::ROOTS),
        }
    }
}

impl Stacks {
    /// The stack that has `top` above `parent`.
    pub fn push(&self, parent: StackId, top: StackEntry) -> StackId {
        *self.ids.entry(StackNode { parent, top }).or_insert_with(|| {
            let id = self.next_id.fetch_add(1, Ordering::Relaxed);
            assert!(id < u32::MAX - 1, "fewer than 2^32 call stacks");
            StackId(id)
        })
    }

    /// Inverts the index, so that it answers by id.
    pub fn finish(self) -> StackTable {
        let unused = StackNode { parent: StackId::EMPTY, top: StackEntry::default() };
        let mut nodes = IdVec::from(vec![unused; self.next_id.into_inner() as usize]);
        for (node, id) in self.ids {
            nodes[id] = node;
        }
        StackTable { nodes }
    }
}

/// How a stack differs from the one before it in depth-first order. In that order, one entry is all that is new.
///
/// ```text
/// stack          delta
/// (empty)        Root(EMPTY)
/// a              Push { depth: 1, top: a }
/// a, b           Push { depth: 2, top: b }
/// c              Push { depth: 1, top: c }
/// ```
#[derive(Clone, Copy)]
pub enum StackDelta {
    Root(StackId),
    /// The stack has `depth` entries. Those below `top` are the same as before.
    Push {
        depth: NonZeroU32,
        top: StackEntry,
    },
}

// There is a delta for each of millions of stacks.
const _: () = assert!(size_of::<StackDelta>() == 8);

/// A stack that is spelled out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallStack {
    /// It says what kind the entries are.
    pub root: StackId,
    /// The outermost comes first.
    pub entries: Vec<StackEntry>,
}

impl Default for CallStack {
    fn default() -> Self {
        Self { root: StackId::EMPTY, entries: Vec::new() }
    }
}

impl CallStack {
    /// Moves on to the next stack in depth-first order.
    #[inline]
    pub fn apply(&mut self, delta: StackDelta) {
        match delta {
            StackDelta::Root(root) => {
                self.root = root;
                self.entries.clear();
            }
            StackDelta::Push { depth, top } => {
                self.entries.truncate(depth.get() as usize - 1);
                self.entries.push(top);
            }
        }
    }
}

/// All stacks, by id.
#[derive(Default)]
pub struct StackTable {
    /// The nodes at the ids of the roots mean nothing.
    nodes: IdVec<StackId, StackNode>,
}

impl StackTable {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Every stack comes after its parent.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = StackId> + use<> {
        (0..self.len() as u32).map(StackId)
    }

    /// Gives nothing for a root.
    #[inline]
    pub fn node(&self, stack: StackId) -> Option<StackNode> {
        if stack.is_root() { None } else { Some(self.nodes[stack]) }
    }

    /// Spells out a stack into `into`.
    #[inline]
    pub fn read(&self, mut stack: StackId, into: &mut CallStack) {
        into.entries.clear();
        while let Some(StackNode { parent, top }) = self.node(stack) {
            into.entries.push(top);
            stack = parent;
        }
        into.entries.reverse();
        into.root = stack;
    }

    /// The position of each stack in depth-first order, where a stack comes just before all that are above it.
    pub fn depth_first_positions(&self) -> IdVec<StackId, u32> {
        // One table serves two purposes, to save memory. Until a stack has its position, it holds the number of the
        // stack's descendants. From then on, it holds the position for the stack's next child.
        let mut table = self.count_descendants();
        let mut next_for_roots = 0;
        let mut positions = IdVec::with_capacity(self.len());
        for stack in self.ids() {
            let descendants = table[stack];
            let next_free = match self.node(stack) {
                Some(node) => &mut table[node.parent],
                None => &mut next_for_roots,
            };
            let position = *next_free;
            *next_free += 1 + descendants;
            table[stack] = position + 1;
            positions.push(position);
        }
        positions
    }

    fn count_descendants(&self) -> IdVec<StackId, u32> {
        let mut descendants = IdVec::from(vec![0; self.len()]);
        for stack in self.ids().rev() {
            if let Some(node) = self.node(stack) {
                descendants[node.parent] += 1 + descendants[stack];
            }
        }
        descendants
    }

    /// The delta of each stack, in the order of their ids.
    pub fn into_deltas(self) -> impl Iterator<Item = StackDelta> {
        let mut depths = IdVec::<StackId, u32>::with_capacity(self.len());
        self.ids().map(move |stack| match self.node(stack) {
            None => {
                depths.push(0);
                StackDelta::Root(stack)
            }
            Some(StackNode { parent, top }) => {
                let depth = NonZeroU32::MIN.saturating_add(depths[parent]);
                depths.push(depth.get());
                StackDelta::Push { depth, top }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deltas_in_depth_first_order_lead_to_every_stack() {
        let mut random = fastrand::Rng::with_seed(1);
        let stacks = Stacks::default();
        let mut ids = vec![StackId::EMPTY, StackId::NAMED];
        for _ in 0..2000 {
            let parent = ids[random.usize(..ids.len())];
            ids.push(stacks.push(parent, StackEntry(random.u32(..4))));
        }
        let table = stacks.finish();
        let mut expected = IdVec::from(vec![CallStack::default(); table.len()]);
        for id in table.ids() {
            table.read(id, &mut expected[id]);
        }
        let positions = table.depth_first_positions();
        let mut in_order: Vec<_> = table.ids().zip(table.into_deltas()).collect();
        in_order.sort_by_key(|&(id, _)| positions[id]);

        let mut stack = CallStack { root: StackId::ABSENT, entries: Vec::new() };
        for (index, (id, delta)) in in_order.into_iter().enumerate() {
            stack.apply(delta);
            assert_eq!(positions[id] as usize, index);
            assert_eq!(stack, expected[id]);
        }
    }
}
