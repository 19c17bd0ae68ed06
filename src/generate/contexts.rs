//! Finds the node of a list of frames, once recursion is collapsed and the depth is cut.

use std::hash::Hash;
use std::ops::Range;

use foldhash::HashMap;

use super::recursion::ContextLimits;
use crate::error::{Error, Result};
use crate::limits;
use crate::profile::inline_paths::Frame;
use crate::profile::location::Location;
use crate::profile::names::NameId;
use crate::profile::tree::{NodeId, SiteId, Tree};
use crate::support::intern::Interner;

pub struct Contexts {
    pub tree: Tree,
    limits: ContextLimits,
    frames: Interner<Frame>,
    notes: Vec<FrameNote>,
    /// Numbers each search for repeated frames.
    round: u64,
    callers: Vec<u32>,
    /// The round that found no repeats among the callers, if one did.
    callers_round: Option<u64>,
    scratch: Vec<u32>,
    /// The frames of the last context, each with the node of its function. Most of them are those of the next, too.
    walked: Vec<(u32, NodeId)>,
    /// How many of them are known to be the callers'.
    walked_callers: usize,
    is_too_deep: bool,
}

#[derive(Clone, Copy, Default)]
struct FrameNote {
    /// The last round that met the frame.
    round: u64,
    /// The last function that it called. Most frames only ever call one.
    callee: Option<(NameId, SiteId)>,
}

impl Contexts {
    pub fn new(tree: Tree, limits: ContextLimits) -> Self {
        Self {
            tree,
            limits,
            frames: Interner::default(),
            notes: Vec::new(),
            round: 0,
            callers: Vec::new(),
            callers_round: None,
            scratch: Vec::new(),
            walked: Vec::new(),
            walked_callers: 0,
            is_too_deep: false,
        }
    }

    pub fn frame_id(&mut self, frame: Frame) -> u32 {
        let id = self.frames.intern(frame);
        self.notes.resize(self.frames.values().len(), FrameNote::default());
        id
    }

    /// Sets the outer frames of the contexts that follow, outermost first.
    #[inline]
    pub fn set_callers(&mut self, parts: &[&[u32]]) {
        let mut callers = std::mem::take(&mut self.callers);
        callers.clear();
        parts.iter().for_each(|part| callers.extend_from_slice(part));
        self.callers_round = (!self.has_repeats(&callers, None)).then_some(self.round);
        (self.callers, self.walked_callers) = (callers, 0);
    }

    /// The node of `leaf` when it is called through the callers and then `inliners`.
    #[inline]
    pub fn node(&mut self, inliners: &[u32], leaf: NameId) -> NodeId {
        let depth = self.callers.len() + inliners.len();
        let callers = std::mem::take(&mut self.callers);
        let is_whole = self.callers_round.is_some()
            && !self.has_repeats(inliners, self.callers_round)
            && self.limits.allows_depth(depth)
            && depth < limits::CONTEXT_DEPTH;
        let node = if is_whole {
            self.walk(self.walked_callers, &callers[self.walked_callers..]);
            self.walked_callers = callers.len();
            self.walk(callers.len(), inliners);
            self.callee(depth, leaf)
        } else {
            self.shortened_node(&[&callers, inliners], leaf)
        };
        self.callers = callers;
        node
    }

    /// The node of `leaf` when it is called through `parts` alone.
    pub fn shortened_node(&mut self, parts: &[&[u32]], leaf: NameId) -> NodeId {
        let mut frames = std::mem::take(&mut self.scratch);
        frames.clear();
        parts.iter().for_each(|part| frames.extend_from_slice(part));
        self.limits.apply(&mut frames);
        self.is_too_deep |= frames.len() >= limits::CONTEXT_DEPTH;
        frames.truncate(limits::CONTEXT_DEPTH);
        self.walk(0, &frames);
        self.walked_callers = 0;
        let node = self.callee(frames.len(), leaf);
        self.scratch = frames;
        node
    }

    pub fn check_depth(&self) -> Result<()> {
        if !self.is_too_deep {
            return Ok(());
        }
        let problem = format!("a context has more frames than the limit of {}", limits::CONTEXT_DEPTH);
        Err(Error::new(problem).fix("pass --csprof-max-context-depth"))
    }

    /// Whether a frame occurs twice, or was met in the round `earlier`, whose marks are left as they are.
    #[inline]
    fn has_repeats(&mut self, frames: &[u32], earlier: Option<u64>) -> bool {
        self.round += 1;
        frames.iter().any(|&frame| {
            let last = &mut self.notes[frame as usize].round;
            Some(*last) == earlier || std::mem::replace(last, self.round) == self.round
        })
    }

    /// Makes `frames` the walked ones from `depth` on.
    #[inline]
    fn walk(&mut self, depth: usize, frames: &[u32]) {
        let shared =
            self.walked[depth..].iter().zip(frames).take_while(|((walked, _), frame)| walked == *frame).count();
        if shared < frames.len() {
            self.walked.truncate(depth + shared);
        }
        for &frame in &frames[shared..] {
            let node = self.callee(self.walked.len(), self.frames[frame].0);
            self.walked.push((frame, node));
        }
    }

    /// The node of `name` under the first `depth` walked frames.
    #[inline]
    fn callee(&mut self, depth: usize, name: NameId) -> NodeId {
        let Some(&(frame, parent)) = self.walked[..depth].last() else {
            return self.tree.child(Tree::ROOT, name, Location::default());
        };
        let site = match &mut self.notes[frame as usize].callee {
            Some((callee, site)) if *callee == name => *site,
            other => other.insert((name, self.tree.site(name, self.frames[frame].1))).1,
        };
        self.tree.child_at(parent, site)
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
