//! Sorts counters into the context tree.
//!
//! Many stacks can lead to one context, and a line's count is not additive. So each node first gathers a *tally*, a
//! list of counted items such as ranges or probes, and only a finished tally is turned into samples.

use std::hash::Hash;
use std::ops::Range;

use foldhash::HashMap;

use super::recursion::ContextLimits;
use crate::aggregate::Counts;
use crate::aggregate::counters::Step;
use crate::aggregate::stacks::StackId;
use crate::error::{Error, Result};
use crate::limits;
use crate::profile::inline_paths::Frame;
use crate::profile::location::Location;
use crate::profile::names::NameId;
use crate::profile::store::{Handle, Store};
use crate::profile::tree::{NodeId, Tree};
use crate::support::intern::Interner;
use crate::support::{sort_and_sum, varint};

/// How a mode maps steps to items, and stacks to contexts.
pub trait Correlation {
    type Item: Copy + Eq + Hash;
    /// All that an item's context depends on besides the stack.
    type Leaf: Copy + Eq + Hash;

    /// Lists the items that a step counts. It is called once for each distinct step.
    fn expand(&mut self, step: Step, is_named: bool, emit: impl FnMut(Self::Leaf, Self::Item));

    /// Moves on to another stack, given from the outside in above its root.
    fn enter(&mut self, root: StackId, stack: &mut Vec<u32>, contexts: &mut Contexts);

    /// The node of a leaf under the current stack.
    fn node(&mut self, leaf: Self::Leaf, contexts: &mut Contexts) -> NodeId;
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

    pub fn map<J>(self, convert: impl FnMut(I) -> J) -> Tallies<J> {
        Tallies { store: self.store, items: self.items.into_iter().map(convert).collect() }
    }

    pub fn release(&mut self, tally: Handle) {
        self.store.release(tally);
    }
}

/// Consumes the counters shard by shard, so that their memory goes as the tree's comes.
pub fn tally<C: Correlation>(
    counts: Counts,
    correlation: &mut C,
    mut contexts: Contexts,
) -> Result<(Tree, Tallies<C::Item>)> {
    let (mut items, mut leaves) = (Interner::default(), Interner::default());
    let (mut expansions, mut expanded) = (HashMap::<(Step, bool), Range<u32>>::default(), Vec::<(u32, u32)>::new());
    let (mut store, mut packed) = (Store::default(), Vec::new());
    let (mut stack, mut found, mut merged) = (Vec::new(), Vec::<((u32, u32), u64)>::new(), Vec::new());
    for shard in counts.counters {
        let mut counters = shard.iter().filter(|(key, _)| key.stack() != StackId::ABSENT).peekable();
        while let Some(id) = counters.peek().map(|(key, _)| key.stack()) {
            let root = counts.stacks.read(id, &mut stack);
            correlation.enter(root, &mut stack, &mut contexts);
            found.clear();
            while let Some((key, count)) = counters.next_if(|(key, _)| key.stack() == id) {
                let is_named = root == StackId::NAMED;
                let span = expansions.entry((key.step(), is_named)).or_insert_with(|| {
                    let start = expanded.len() as u32;
                    correlation.expand(key.step(), is_named, |leaf, item| {
                        expanded.push((leaves.intern(leaf), items.intern(item)))
                    });
                    start..expanded.len() as u32
                });
                found.extend(expanded[span.start as usize..span.end as usize].iter().map(|&pair| (pair, count)));
            }
            sort_and_sum(&mut found);
            for group in found.chunk_by(|a, b| a.0.0 == b.0.0) {
                let node = correlation.node(leaves[group[0].0.0], &mut contexts);
                let added = group.iter().map(|&((_, item), count)| (item, count));
                let tally = match contexts.tree.value(node) {
                    None => store.share(pack(added, &mut packed)),
                    Some(old) => {
                        merged.clear();
                        merged.extend(unpack(store.get(old)).chain(added));
                        sort_and_sum(&mut merged);
                        store.replace(Some(old), pack(merged.iter().copied(), &mut packed))
                    }
                };
                contexts.tree.set_value(node, Some(tally));
            }
        }
        if contexts.is_too_deep {
            return Err(Error::new(format_args!(
                "a context has more frames than the limit of {}",
                limits::CONTEXT_DEPTH
            ))
            .fix("pass --csprof-max-context-depth"));
        }
    }
    store.forget_index();
    Ok((contexts.tree, Tallies { store, items: items.into_values() }))
}

/// `items` is sorted, so each is stored as its distance from the one before.
#[inline]
fn pack(items: impl Iterator<Item = (u32, u64)>, bytes: &mut Vec<u8>) -> &[u8] {
    bytes.clear();
    let mut previous = 0;
    for (item, count) in items {
        varint::push(bytes, (item - std::mem::replace(&mut previous, item)).into());
        varint::push(bytes, count);
    }
    bytes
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

/// Finds the node of a list of frames.
pub struct Contexts {
    pub tree: Tree,
    limits: ContextLimits,
    frames: Interner<Frame>,
    /// By frame: the last `round` in which it occurred.
    seen: Vec<u64>,
    round: u64,
    scratch: Vec<u32>,
    /// The frames of the last context, each with the node of its function. Most of them are those of the next, too.
    walked: Vec<(u32, NodeId)>,
    is_too_deep: bool,
}

impl Contexts {
    pub fn new(tree: Tree, limits: ContextLimits) -> Self {
        Self {
            tree,
            limits,
            frames: Interner::default(),
            seen: Vec::new(),
            round: 0,
            scratch: Vec::new(),
            walked: Vec::new(),
            is_too_deep: false,
        }
    }

    pub fn frame_id(&mut self, frame: Frame) -> u32 {
        let id = self.frames.intern(frame);
        self.seen.resize(self.frames.values().len(), 0);
        id
    }

    /// The node of `leaf` when it is called through the frames in `parts`, outermost first.
    #[inline]
    pub fn node(&mut self, parts: &[&[u32]], leaf: NameId) -> NodeId {
        self.scratch.clear();
        parts.iter().for_each(|part| self.scratch.extend_from_slice(part));
        self.round += 1;
        let is_repeated = |&frame: &u32| std::mem::replace(&mut self.seen[frame as usize], self.round) == self.round;
        if self.scratch.iter().any(is_repeated) {
            self.limits.collapse(&mut self.scratch);
        }
        self.limits.cut(&mut self.scratch);
        if self.scratch.len() >= limits::CONTEXT_DEPTH {
            self.is_too_deep = true;
            return Tree::ROOT;
        }

        let shared = self.walked.iter().zip(&self.scratch).take_while(|((walked, _), frame)| walked == *frame).count();
        self.walked.truncate(shared);
        let (mut parent, mut call) =
            self.walked.last().map_or((Tree::ROOT, Location::default()), |&(frame, node)| (node, self.frames[frame].1));
        for &frame in &self.scratch[shared..] {
            let (name, location) = self.frames[frame];
            (parent, call) = (self.tree.child(parent, name, call), location);
            self.walked.push((frame, parent));
        }
        self.tree.child(parent, leaf, call)
    }
}

/// Lists of frame ids that are worked out once for each key.
pub struct FrameLists<K> {
    spans: HashMap<K, (Range<u32>, bool)>,
    frames: Vec<u32>,
}

impl<K: Eq + Hash> FrameLists<K> {
    pub fn new() -> Self {
        Self { spans: HashMap::default(), frames: Vec::new() }
    }

    /// `list` gives the frames from the inside out, and whether nothing outside them is known. They are returned from
    /// the outside in.
    #[inline]
    pub fn get(
        &mut self,
        key: K,
        contexts: &mut Contexts,
        list: impl FnOnce() -> (Vec<Frame>, bool),
    ) -> (&[u32], bool) {
        let (span, is_cut) = self.spans.entry(key).or_insert_with(|| {
            let ((frames, is_cut), start) = (list(), self.frames.len() as u32);
            self.frames.extend(frames.into_iter().rev().map(|frame| contexts.frame_id(frame)));
            (start..self.frames.len() as u32, is_cut)
        });
        (&self.frames[span.start as usize..span.end as usize], *is_cut)
    }
}
