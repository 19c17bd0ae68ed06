//! Finds the node of a list of frames, once recursion is collapsed and the depth is cut.

use crate::base::error::{Error, Remedy, Result};
use crate::base::intern::Interner;
use crate::base::limits;
use crate::model::profile::inline_paths::Frame;
use crate::model::profile::location::Location;
use crate::model::profile::names::NameId;
use crate::model::profile::tree::{NodeId, SiteId, Tree};
use crate::model::recursion::ContextLimits;

pub struct Contexts {
    pub tree: Tree,
    limits: ContextLimits,
    frames: Interner<Frame>,
    notes: Vec<FrameNote>,
    callers: Vec<u32>,
    /// How many of the callers are the same frame as one before them.
    repeats: usize,
    scratch: Vec<u32>,
    /// The frames of the last context, each with the node of its function. Most of them are those of the next, too.
    walked: Vec<(u32, NodeId)>,
    /// How many of them are known to be the callers'.
    walked_callers: usize,
    is_too_deep: bool,
}

#[derive(Clone, Copy)]
struct FrameNote {
    function: NameId,
    /// How often it is among the callers.
    uses: u32,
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
            callers: Vec::new(),
            repeats: 0,
            scratch: Vec::new(),
            walked: Vec::new(),
            walked_callers: 0,
            is_too_deep: false,
        }
    }

    pub fn frame_id(&mut self, frame: Frame) -> u32 {
        let id = self.frames.intern(frame);
        self.notes.resize(self.frames.values().len(), FrameNote { function: frame.0, uses: 0, callee: None });
        id
    }

    /// Sets the outer frames of the contexts that follow, outermost first.
    #[inline]
    pub fn set_callers(&mut self, callers: &[u32]) {
        let shared = self.callers.iter().zip(callers).take_while(|(old, new)| old == new).count();
        self.truncate_callers(shared);
        self.push_callers(&callers[shared..]);
    }

    /// The node of `leaf` when it is called through the callers and then `inliners`.
    #[inline]
    pub fn node(&mut self, inliners: &[u32], leaf: NameId) -> NodeId {
        let (outer, depth) = (self.callers.len(), self.callers.len() + inliners.len());
        self.push_callers(inliners);
        let callers = std::mem::take(&mut self.callers);
        let node = if self.repeats == 0 && self.limits.allows_depth(depth) && depth < limits::CONTEXT_DEPTH {
            self.walk(self.walked_callers, &callers[self.walked_callers..]);
            self.walked_callers = depth;
            self.callee(depth, leaf)
        } else {
            self.shortened_node(&callers, leaf)
        };
        self.callers = callers;
        self.truncate_callers(outer);
        node
    }

    /// The node of `leaf` when it is called through `callers` alone.
    pub fn shortened_node(&mut self, callers: &[u32], leaf: NameId) -> NodeId {
        let mut frames = std::mem::take(&mut self.scratch);
        callers.clone_into(&mut frames);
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
        Err(Error::limit(problem).remedy(Remedy::LimitContextDepth))
    }

    #[inline]
    fn push_callers(&mut self, frames: &[u32]) {
        for &frame in frames {
            let uses = &mut self.notes[frame as usize].uses;
            self.repeats += usize::from(*uses != 0);
            *uses += 1;
            self.callers.push(frame);
        }
    }

    #[inline]
    fn truncate_callers(&mut self, len: usize) {
        for frame in self.callers.drain(len..) {
            let uses = &mut self.notes[frame as usize].uses;
            *uses -= 1;
            self.repeats -= usize::from(*uses != 0);
        }
        self.walked_callers = self.walked_callers.min(len);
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
            let node = self.callee(self.walked.len(), self.notes[frame as usize].function);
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

/// Lists of frame ids, which share one allocation.
#[derive(Default)]
pub struct FrameLists(Vec<u32>);

#[derive(Clone, Copy)]
pub struct FrameList {
    start: u32,
    end: u32,
}

impl FrameLists {
    /// Takes the frames from the inside out.
    pub fn add(&mut self, frames: impl Iterator<Item = Frame>, contexts: &mut Contexts) -> FrameList {
        let start = self.0.len();
        self.0.extend(frames.map(|frame| contexts.frame_id(frame)));
        self.0[start..].reverse();
        FrameList { start: start as u32, end: self.0.len() as u32 }
    }

    /// Gives them from the outside in.
    #[inline]
    pub fn get(&self, list: FrameList) -> &[u32] {
        &self.0[list.start as usize..list.end as usize]
    }
}
