//! Sorts counters into the context tree.
//!
//! Many stacks can lead to one context, and a line's count is not additive. So each node first gathers a *tally*, a
//! list of counted items such as ranges or probes, and only a finished tally is turned into samples.

use std::hash::Hash;
use std::ops::Range;

use foldhash::HashMap;

use super::contexts::Contexts;
use crate::aggregate::Counts;
use crate::aggregate::counters::Step;
use crate::aggregate::packed::PackedCounters;
use crate::aggregate::stacks::{StackId, StackTable};
use crate::error::Result;
use crate::profile::store::{Handle, Sharer, Store};
use crate::profile::tree::{NodeId, Tree};
use crate::support::intern::Interner;
use crate::support::memory::prefetch;
use crate::support::{sort_and_sum, varint};

/// A longer tally seldom has an equal, and would only stay behind when more is added to it.
const SHARED_BYTES: usize = 48;

/// Steps are looked up in a loop of their own, which waits for memory for many at once.
const STEPS_AT_ONCE: usize = 128;

/// How a mode maps steps to items.
pub trait Correlation: Sync {
    type Item: Copy + Eq + Hash + Send + Sync;
    /// All that an item's context depends on besides the stack.
    type Leaf: Copy + Eq + Hash + Send + Sync;

    /// Lists the items that a step counts. It is called once for each distinct step.
    fn expand(&self, step: Step, is_named: bool, emit: impl FnMut(Self::Leaf, Self::Item));
}

/// How a mode maps stacks to contexts.
pub trait Placement<Leaf>: Send {
    /// Moves on to another stack, given from the outside in above its root.
    fn enter(&mut self, root: StackId, stack: &mut Vec<u32>, contexts: &mut Contexts);

    /// The node of a leaf under the current stack.
    fn node(&mut self, leaf: Leaf, contexts: &mut Contexts) -> NodeId;
}

/// The values of a tree's nodes, while they are tallies.
pub struct Tallies<I> {
    store: Store,
    items: Vec<I>,
}

impl<I: Copy> Tallies<I> {
    #[inline]
    pub fn items(&self, tally: Handle) -> impl Iterator<Item = (I, u64)> + Clone {
        unpack(self.store.get(tally)).map(|(item, count)| (self.items[item as usize], count))
    }

    #[inline]
    pub fn prefetch(&self, tally: Handle) {
        self.store.prefetch(tally);
    }

    pub fn map<J>(self, convert: impl FnMut(I) -> J) -> Tallies<J> {
        Tallies { store: self.store, items: self.items.into_iter().map(convert).collect() }
    }
}

/// Consumes the counters shard by shard, so that their memory goes as the tree's comes. One thread expands a shard
/// while another places the one before it.
pub fn tally<C: Correlation>(
    counts: Counts,
    correlation: &C,
    placement: impl Placement<C::Leaf>,
    contexts: Contexts,
) -> Result<(Tree, Tallies<C::Item>)> {
    let stacks = &counts.stacks;
    let mut expander = Expander::new(correlation, (!counts.named_frames.is_empty()).then_some(stacks));
    let mut placer = Placer { placement, contexts, stacks };
    let (mut store, mut batch) = (Store::default(), Batch::default());
    let sharer = store.sharer();
    for shard in counts.counters.into_iter().chain([PackedCounters::default()]) {
        (batch, ()) = rayon::join(|| expander.expand(shard, &sharer), || placer.place(batch, &sharer));
        placer.contexts.check_depth()?;
    }
    store.forget_index();
    Ok((placer.contexts.tree, Tallies { store, items: expander.items.into_values() }))
}

/// Tallies for which no node has been found yet, by stack.
struct Batch<Leaf> {
    /// Each with the end of its bytes.
    tallies: Vec<(StackId, Leaf, usize)>,
    bytes: Vec<u8>,
    /// By tally: its handle, if it is shared.
    handles: Vec<Option<Handle>>,
}

impl<Leaf> Batch<Leaf> {
    fn share(&mut self, sharer: &Sharer) {
        self.handles.resize(self.tallies.len(), None);
        let mut start = 0;
        let values = self.tallies.iter().map(|&(.., end)| &self.bytes[std::mem::replace(&mut start, end)..end]);
        let short = (0..).zip(values).filter(|(_, bytes)| bytes.len() <= SHARED_BYTES);
        sharer.share_all(short, |index, handle| self.handles[index as usize] = Some(handle));
    }
}

impl<Leaf> Default for Batch<Leaf> {
    fn default() -> Self {
        Self { tallies: Vec::new(), bytes: Vec::new(), handles: Vec::new() }
    }
}

struct Expander<'a, C: Correlation> {
    correlation: &'a C,
    /// Present if some consist of named frames.
    stacks: Option<&'a StackTable>,
    items: Interner<C::Item>,
    leaves: Interner<C::Leaf>,
    /// Each step's part of `expanded`.
    expansions: HashMap<(Step, bool), Range<u32>>,
    /// The id of a leaf in the high half, and that of an item in the low.
    expanded: Vec<u64>,
}

impl<'a, C: Correlation> Expander<'a, C> {
    fn new(correlation: &'a C, stacks: Option<&'a StackTable>) -> Self {
        let (items, leaves) = (Interner::default(), Interner::default());
        Self { correlation, stacks, items, leaves, expansions: HashMap::default(), expanded: Vec::new() }
    }

    fn expand(&mut self, shard: PackedCounters, sharer: &Sharer) -> Batch<C::Leaf> {
        let (mut batch, mut found) = (Batch::default(), Vec::<(u64, u64)>::new());
        let mut counters = shard.iter().filter(|(key, _)| key.stack() != StackId::ABSENT);
        let (mut current, mut steps, mut spans) = (StackId::ABSENT, Vec::new(), Vec::new());
        loop {
            steps.extend(counters.by_ref().take(STEPS_AT_ONCE));
            if steps.is_empty() {
                break;
            }
            for of_stack in steps.chunk_by(|a, b| a.0.stack() == b.0.stack()) {
                let is_named = self.is_named(of_stack[0].0.stack());
                spans.extend(of_stack.iter().map(|(key, _)| self.expansion(key.step(), is_named)));
            }
            spans.iter().filter_map(|span| self.expanded.get(span.start as usize)).for_each(prefetch);
            for ((key, count), span) in steps.drain(..).zip(spans.drain(..)) {
                if key.stack() != current {
                    self.pack_stack(std::mem::replace(&mut current, key.stack()), &mut found, &mut batch);
                }
                found.extend(self.expanded[span.start as usize..span.end as usize].iter().map(|&ids| (ids, count)));
            }
        }
        self.pack_stack(current, &mut found, &mut batch);
        batch.share(sharer);
        batch
    }

    #[inline]
    fn is_named(&self, stack: StackId) -> bool {
        self.stacks.is_some_and(|stacks| stacks.read(stack, &mut Vec::new()) == StackId::NAMED)
    }

    /// Moves all that was found under one stack to the batch, as a tally for each leaf.
    #[inline]
    fn pack_stack(&self, stack: StackId, found: &mut Vec<(u64, u64)>, batch: &mut Batch<C::Leaf>) {
        sort_and_sum(found);
        for group in found.chunk_by(|a, b| a.0 >> 32 == b.0 >> 32) {
            pack(group.iter().map(|&(ids, count)| (ids as u32, count)), &mut batch.bytes);
            batch.tallies.push((stack, self.leaves[(group[0].0 >> 32) as u32], batch.bytes.len()));
        }
        found.clear();
    }

    /// A step's part of `expanded`.
    #[inline]
    fn expansion(&mut self, step: Step, is_named: bool) -> Range<u32> {
        let Self { correlation, items, leaves, expansions, expanded, .. } = self;
        let span = expansions.entry((step, is_named)).or_insert_with(|| {
            let start = expanded.len() as u32;
            correlation.expand(step, is_named, |leaf, item| {
                expanded.push(u64::from(leaves.intern(leaf)) << 32 | u64::from(items.intern(item)));
            });
            start..expanded.len() as u32
        });
        span.clone()
    }
}

struct Placer<'a, P> {
    placement: P,
    contexts: Contexts,
    stacks: &'a StackTable,
}

impl<P> Placer<'_, P> {
    fn place<Leaf>(&mut self, batch: Batch<Leaf>, sharer: &Sharer)
    where
        P: Placement<Leaf>,
    {
        let Self { placement, contexts, stacks } = self;
        let (mut current, mut start, mut calls, mut sum) = (StackId::ABSENT, 0, Vec::new(), Vec::new());
        for ((stack, leaf, end), shared) in batch.tallies.into_iter().zip(batch.handles) {
            if std::mem::replace(&mut current, stack) != stack {
                let root = stacks.read(stack, &mut calls);
                placement.enter(root, &mut calls, contexts);
            }
            let (node, added) = (placement.node(leaf, contexts), &batch.bytes[std::mem::replace(&mut start, end)..end]);
            let tally = match contexts.tree.value(node) {
                None => shared.unwrap_or_else(|| sharer.replace(None, added)),
                Some(old) => {
                    sum.clear();
                    sharer.read(old, |old| pack(merge(unpack(old), unpack(added)), &mut sum));
                    sharer.replace(Some(old), &sum)
                }
            };
            contexts.tree.set_value(node, Some(tally));
        }
    }
}

/// The sum of two sorted tallies.
fn merge(a: impl Iterator<Item = (u32, u64)>, b: impl Iterator<Item = (u32, u64)>) -> impl Iterator<Item = (u32, u64)> {
    let (mut a, mut b) = (a.peekable(), b.peekable());
    std::iter::from_fn(move || {
        let least = a.peek().into_iter().chain(b.peek()).map(|&(item, _)| item).min()?;
        let count = |next: Option<(u32, u64)>| next.map_or(0, |(_, count)| count);
        let is_least = |&(item, _): &(u32, u64)| item == least;
        Some((least, count(a.next_if(is_least)).saturating_add(count(b.next_if(is_least)))))
    })
}

/// `items` is sorted, so each is stored as its distance from the one before.
#[inline]
fn pack(items: impl Iterator<Item = (u32, u64)>, bytes: &mut Vec<u8>) {
    let mut previous = 0;
    for (item, count) in items {
        varint::push(bytes, (item - std::mem::replace(&mut previous, item)).into());
        varint::push(bytes, count);
    }
}

#[inline]
fn unpack(mut bytes: &[u8]) -> impl Iterator<Item = (u32, u64)> + Clone {
    let mut item = 0;
    std::iter::from_fn(move || {
        bytes.first()?;
        item += varint::take(&mut bytes) as u32;
        Some((item, varint::take(&mut bytes)))
    })
}
