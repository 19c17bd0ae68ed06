//! Finds the node of a context in the tree, and makes it if it is new.
//!
//! It takes the context as a list of frames, collapses its recursion and cuts its depth. It is asked millions of times,
//! and each context is nearly the one before it. So it remembers the last way down the tree, and knows without a search
//! whether any frame repeats.

use crate::base::error::{Error, Remedy, Result};
use crate::base::id::{IdVec, id_type};
use crate::base::intern::Interner;
use crate::base::limits;
use crate::model::profile::inline_paths::Frame;
use crate::model::profile::location::Location;
use crate::model::profile::names::{NameId, Names};
use crate::model::profile::tree::{NodeId, SiteId, Tree};
use crate::model::recursion::ContextLimits;

id_type! {
    /// A distinct [`Frame`]: a function, and the location of a call in it.
    pub FrameId
}

/// The growing tree, and a position in it. All lists of frames here have the outermost first.
pub struct Contexts {
    pub tree: Tree,
    limits: ContextLimits,
    frames: Interner<Frame>,
    frame_states: IdVec<FrameId, FrameState>,

    /// The frames of the current call stack.
    callers: Vec<FrameId>,
    /// How many of the callers are the same frame as one before them. If none is, there is no recursion to collapse.
    repeated_callers: usize,

    /// The last way down the tree from its root.
    descent: Vec<Level>,
    /// This many levels at the start of `descent` are known to match the callers, and need no comparing.
    matching_levels: usize,

    /// A buffer for a context that is being shortened.
    shortened: Vec<FrameId>,
    is_too_deep: bool,
}

struct FrameState {
    function: NameId,
    /// How often the frame is among the callers.
    uses: u32,
    /// The last function that the frame called, and the site of that call. Most frames only ever call one.
    last_callee: Option<(NameId, SiteId)>,
}

#[derive(Clone, Copy)]
struct Level {
    frame: FrameId,
    /// The node of the frame's function, in the context of the levels before.
    node: NodeId,
}

impl Contexts {
    pub fn new(names: Names, limits: ContextLimits) -> Self {
        Self {
            tree: Tree::new(names),
            limits,
            frames: Interner::default(),
            frame_states: IdVec::new(),
            callers: Vec::new(),
            repeated_callers: 0,
            descent: Vec::new(),
            matching_levels: 0,
            shortened: Vec::new(),
            is_too_deep: false,
        }
    }

    pub fn frame_id(&mut self, frame: Frame) -> FrameId {
        let id = FrameId(self.frames.intern(frame));
        if id == self.frame_states.next_key() {
            let (function, _) = frame;
            self.frame_states.push(FrameState { function, uses: 0, last_callee: None });
        }
        id
    }

    /// Sets the frames of the call stack, for [`Self::node_under_callers`].
    #[inline]
    pub fn set_callers(&mut self, callers: &[FrameId]) {
        let unchanged = self.callers.iter().zip(callers).take_while(|(old, new)| old == new).count();
        self.truncate_callers(unchanged);
        self.push_callers(&callers[unchanged..]);
    }

    /// The node of `function` when it is reached through the callers, and then through the frames that inlined it.
    #[inline]
    pub fn node_under_callers(&mut self, inliners: &[FrameId], function: NameId) -> NodeId {
        // For the moment, the inliners count as callers.
        let stack_depth = self.callers.len();
        self.push_callers(inliners);
        let frames = std::mem::take(&mut self.callers);

        let depth = frames.len();
        let needs_no_shortening =
            self.repeated_callers == 0 && self.limits.allows_depth(depth) && depth < limits::CONTEXT_DEPTH;
        let node = if needs_no_shortening {
            self.descend(self.matching_levels, &frames[self.matching_levels..]);
            self.matching_levels = depth;
            self.callee_node(depth, function)
        } else {
            self.node_under(&frames, function)
        };

        self.callers = frames;
        self.truncate_callers(stack_depth);
        node
    }

    /// The node of `function` when it is reached through `frames` alone, whatever the callers are.
    pub fn node_under(&mut self, frames: &[FrameId], function: NameId) -> NodeId {
        let mut shortened = std::mem::take(&mut self.shortened);
        frames.clone_into(&mut shortened);
        self.limits.apply(&mut shortened);
        if shortened.len() >= limits::CONTEXT_DEPTH {
            self.is_too_deep = true;
            shortened.truncate(limits::CONTEXT_DEPTH);
        }
        self.descend(0, &shortened);
        self.matching_levels = 0;
        let node = self.callee_node(shortened.len(), function);
        self.shortened = shortened;
        node
    }

    /// Fails if any context so far was too deep for the later passes, which recurse over the tree.
    pub fn check_depth(&self) -> Result<()> {
        if !self.is_too_deep {
            return Ok(());
        }
        let problem = format!("a context has more frames than the limit of {}", limits::CONTEXT_DEPTH);
        Err(Error::limit(problem).remedy(Remedy::LimitContextDepth))
    }

    #[inline]
    fn push_callers(&mut self, frames: &[FrameId]) {
        for &frame in frames {
            let state = &mut self.frame_states[frame];
            let is_repeated = state.uses != 0;
            state.uses += 1;
            self.repeated_callers += usize::from(is_repeated);
            self.callers.push(frame);
        }
    }

    #[inline]
    fn truncate_callers(&mut self, len: usize) {
        for frame in self.callers.drain(len..) {
            let state = &mut self.frame_states[frame];
            state.uses -= 1;
            let was_repeated = state.uses != 0;
            self.repeated_callers -= usize::from(was_repeated);
        }
        self.matching_levels = self.matching_levels.min(len);
    }

    /// Makes the descent go through `frames` after its first `depth` levels. The levels that do so already are kept,
    /// and if that is all of them, so are any deeper ones.
    #[inline]
    fn descend(&mut self, depth: usize, frames: &[FrameId]) {
        let levels = self.descent[depth..].iter();
        let unchanged = levels.zip(frames).take_while(|(level, frame)| level.frame == **frame).count();
        if unchanged == frames.len() {
            return;
        }
        self.descent.truncate(depth + unchanged);
        for &frame in &frames[unchanged..] {
            let node = self.callee_node(self.descent.len(), self.frame_states[frame].function);
            self.descent.push(Level { frame, node });
        }
    }

    /// The node of `function` when it is called through the first `depth` levels of the descent.
    #[inline]
    fn callee_node(&mut self, depth: usize, function: NameId) -> NodeId {
        let Some(&caller) = self.descent[..depth].last() else {
            return self.tree.child(Tree::ROOT, function, Location::default());
        };
        let state = &mut self.frame_states[caller.frame];
        let site = match state.last_callee {
            Some((callee, site)) if callee == function => site,
            _ => {
                let (_, call) = self.frames[caller.frame.0];
                let site = self.tree.site(function, call);
                state.last_callee = Some((function, site));
                site
            }
        };
        self.tree.child_at(caller.node, site)
    }
}
