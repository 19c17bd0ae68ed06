//! Finds the node of a context in the tree, and makes it if it is new.
//!
//! It takes the context as a list of frames, collapses its recursion and cuts its depth. It is asked millions of times,
//! and each context is nearly the one before it. So it remembers the last way down the tree.

use super::callers::Callers;
use crate::base::error::{Error, Remedy, Result};
use crate::base::limits;
use crate::model::profile::inline_paths::Frame;
use crate::model::profile::location::Location;
use crate::model::profile::names::NameId;
use crate::model::profile::tree::{Grower, NodeId, Tree};
use crate::model::recursion::ContextLimits;

/// One thread's position in the growing tree. All lists of frames here have the outermost first.
pub struct Contexts<'a> {
    pub grower: Grower<'a>,
    limits: ContextLimits,
    /// The frames of the current call stack.
    callers: Callers,
    descent: Descent,
    /// This many levels at the start of the descent are known to match the callers, and need no comparing.
    matching_levels: usize,
    /// A buffer for a context that is being shortened.
    shortened: Vec<Frame>,
    is_too_deep: bool,
}

impl<'a> Contexts<'a> {
    pub fn new(grower: Grower<'a>, limits: ContextLimits) -> Self {
        Self {
            grower,
            limits,
            callers: Callers::default(),
            descent: Descent::default(),
            matching_levels: 0,
            shortened: Vec::new(),
            is_too_deep: false,
        }
    }

    /// Sets the frames of the call stack, for [`Self::node_under_callers`].
    #[inline]
    pub fn set_callers(&mut self, callers: &[Frame]) {
        let unchanged = self.callers.frames().iter().zip(callers).take_while(|(old, new)| old == new).count();
        self.truncate_callers(unchanged);
        self.callers.extend(&callers[unchanged..]);
    }

    /// The node of `function` when it is reached through the callers, and then through the frames that inlined it.
    #[inline]
    pub fn node_under_callers(&mut self, inliners: &[Frame], function: NameId) -> NodeId {
        // For the moment, the inliners count as callers.
        let stack_depth = self.callers.frames().len();
        self.callers.extend(inliners);
        let frames = self.callers.frames();
        let depth = frames.len();

        let is_short = !self.callers.has_repeat() && self.limits.allows_depth(depth) && depth < limits::CONTEXT_DEPTH;
        let node = if is_short {
            let matching_levels = std::mem::replace(&mut self.matching_levels, depth);
            self.descent.node(frames, matching_levels, function, &mut self.grower)
        } else {
            frames.clone_into(&mut self.shortened);
            self.shortened_node(function)
        };
        self.truncate_callers(stack_depth);
        node
    }

    /// The node of `function` when it is reached through `frames` alone, whatever the callers are.
    pub fn node_under(&mut self, frames: &[Frame], function: NameId) -> NodeId {
        frames.clone_into(&mut self.shortened);
        self.shortened_node(function)
    }

    /// The same for `frames` that have been shortened already.
    pub fn node_as_given(&mut self, frames: &[Frame], function: NameId) -> NodeId {
        self.matching_levels = 0;
        self.descent.node(frames, 0, function, &mut self.grower)
    }

    /// Fails if any context so far was too deep for the later passes, which recurse over the tree.
    pub fn check_depth(&self) -> Result<()> {
        if !self.is_too_deep {
            return Ok(());
        }
        let problem = format!("a context has more frames than the limit of {}", limits::CONTEXT_DEPTH);
        Err(Error::limit(problem).remedy(Remedy::LimitContextDepth))
    }

    fn shortened_node(&mut self, function: NameId) -> NodeId {
        self.limits.apply(&mut self.shortened);
        if self.shortened.len() >= limits::CONTEXT_DEPTH {
            self.is_too_deep = true;
            self.shortened.truncate(limits::CONTEXT_DEPTH);
        }
        self.matching_levels = 0;
        self.descent.node(&self.shortened, 0, function, &mut self.grower)
    }

    #[inline]
    fn truncate_callers(&mut self, len: usize) {
        self.callers.truncate(len);
        self.matching_levels = self.matching_levels.min(len);
    }
}

/// The last way down the tree from its root.
#[derive(Default)]
struct Descent(Vec<Level>);

/// A node, with the function and the call by which its parent has it.
#[derive(Clone, Copy)]
struct Level {
    function: NameId,
    call: Location,
    node: NodeId,
}

impl Descent {
    /// The node of `function` under `frames`, of which the first `known` are those of the last time. The levels that
    /// are on the way already are kept, and if that is all of them, so are any deeper ones.
    #[inline]
    fn node(&mut self, frames: &[Frame], known: usize, function: NameId, grower: &mut Grower) -> NodeId {
        let (mut node, mut call) = match known.checked_sub(1) {
            Some(last_known) => (self.0[last_known].node, frames[last_known].1),
            None => (Tree::ROOT, Location::default()),
        };
        // A frame has the location of the call that it makes, and a node has that of the call that it receives.
        for (depth, &(caller, location)) in frames.iter().enumerate().skip(known) {
            node = self.step(depth, node, caller, call, grower);
            call = location;
        }
        self.step(frames.len(), node, function, call, grower)
    }

    #[inline]
    fn step(&mut self, depth: usize, parent: NodeId, function: NameId, call: Location, grower: &mut Grower) -> NodeId {
        if let Some(level) = self.0.get(depth)
            && level.function == function
            && level.call == call
        {
            return level.node;
        }
        let node = grower.child(parent, function, call);
        self.0.truncate(depth);
        self.0.push(Level { function, call, node });
        node
    }
}
