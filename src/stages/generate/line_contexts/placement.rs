//! Finds the context of an item in a line-based profile.
//!
//! Each call on the stack may lie in inlined code, and so stands for one frame or more. The context is the frames of
//! all calls, and then those that the item's own function was inlined into.

use std::ops::Range;

use super::LineCorrelation;
use crate::base::address::CodeAddress;
use crate::base::id::IdVec;
use crate::model::compat::Compat;
use crate::model::counts::stacks::{CallStack, StackId};
use crate::model::counts::{NamedFrameId, NamedFrames};
use crate::model::profile::inline_paths::{Frame, PathId};
use crate::model::profile::location::Location;
use crate::model::profile::names::Names;
use crate::model::profile::tree::{NodeId, Tree};
use crate::stages::generate::contexts::Contexts;
use crate::stages::generate::tally::Placement;

/// The frames that unsymbolized profiles gave by name. Their functions are added to `names`.
pub fn named_frames(frames: &NamedFrames, names: &mut Names) -> IdVec<NamedFrameId, Frame> {
    frames.iter().map(|(name, location)| (names.intern(name), location)).collect()
}

#[derive(Clone)]
pub struct LinePlacement<'a> {
    correlation: &'a LineCorrelation<'a>,
    compat: Compat,
    named_frames: &'a IdVec<NamedFrameId, Frame>,
    /// The current call stack, outermost first.
    stack: Vec<ExpandedCall>,
    /// The frames of all its calls.
    frames: Vec<Frame>,
    /// If it is set, all items under the current call stack go to this node, whatever their inline stacks.
    fixed_node: Option<NodeId>,
    /// A buffer for the frames that inlined an item, or for those of a named context.
    own_frames: Vec<Frame>,
}

#[derive(Clone, Default)]
struct ExpandedCall {
    address: CodeAddress,
    /// The part of [`LinePlacement::frames`] that is the context of its callee.
    context: Range<usize>,
    /// Whether it or any call outside it has no debug info.
    lacks_debug_info: bool,
}

impl<'a> LinePlacement<'a> {
    pub fn new(correlation: &'a LineCorrelation, named_frames: &'a IdVec<NamedFrameId, Frame>, compat: Compat) -> Self {
        Self {
            correlation,
            compat,
            named_frames,
            stack: Vec::new(),
            frames: Vec::new(),
            fixed_node: None,
            own_frames: Vec::new(),
        }
    }

    /// A stack of named frames is a whole context already. Its innermost frame gives the function. The run that
    /// wrote it has shortened it, and the reader has checked its depth.
    fn named_node(&mut self, stack: &CallStack, contexts: &mut Contexts) -> NodeId {
        self.own_frames.clear();
        self.own_frames.extend(stack.entries.iter().map(|entry| self.named_frames[entry.as_named_frame()]));
        match self.own_frames.pop() {
            Some((function, _)) => contexts.node_as_given(&self.own_frames, function),
            None => Tree::ROOT,
        }
    }

    #[inline]
    fn push_call(&mut self, address: CodeAddress) {
        let symbols = self.correlation.symbols;
        let ExpandedCall { context, lacks_debug_info, .. } = self.stack.last().cloned().unwrap_or_default();
        self.frames.truncate(context.end);
        let Some(source) = symbols.source_map.at(address) else {
            // The context starts anew inside a call without debug info.
            self.stack.push(ExpandedCall { address, context: context.end..context.end, lacks_debug_info: true });
            return;
        };
        self.correlation.push_frames(source.path, Some(source.location), &mut self.frames);
        let start = if symbols.paths.is_detached(source.path) { context.end } else { context.start };
        self.stack.push(ExpandedCall { address, context: start..self.frames.len(), lacks_debug_info });
    }
}

impl LineCorrelation<'_> {
    /// Appends the frames that inlined `path`, outermost first, and then its own if it makes a `call`. A context has
    /// their base discriminators.
    #[inline]
    fn push_frames(&self, path: PathId, call: Option<Location>, frames: &mut Vec<Frame>) {
        let paths = &self.symbols.paths;
        let start = frames.len();
        for (function, location) in call.map(|call| (paths.name(path), call)).into_iter().chain(paths.callers(path)) {
            frames.push((function, self.discriminators.base_location(location)));
        }
        frames[start..].reverse();
    }
}

/// The inline stack is absent without debug info.
impl Placement<Option<PathId>> for LinePlacement<'_> {
    fn set_call_stack(&mut self, stack: &CallStack, contexts: &mut Contexts) {
        if stack.root == StackId::NAMED {
            self.fixed_node = Some(self.named_node(stack, contexts));
            return;
        }
        // The calls that the stack before had too are expanded already.
        let calls = stack.entries.iter().map(|entry| entry.as_call());
        let unchanged = self.stack.iter().zip(calls.clone()).take_while(|(old, new)| old.address == *new).count();
        self.stack.truncate(unchanged);
        for call in calls.skip(unchanged) {
            self.push_call(call);
        }
        let innermost = self.stack.last().cloned().unwrap_or_default();
        // llvm-profgen gives up such a context altogether, and with it the samples.
        let is_dropped = innermost.lacks_debug_info && self.compat.drops_contexts_without_debug_info;
        self.fixed_node = is_dropped.then_some(Tree::ROOT);
        contexts.set_callers(&self.frames[innermost.context]);
    }

    #[inline]
    fn node(&mut self, path: Option<PathId>, contexts: &mut Contexts) -> NodeId {
        if let Some(node) = self.fixed_node {
            return node;
        }
        let Some(path) = path else { return Tree::ROOT };
        let paths = &self.correlation.symbols.paths;
        self.own_frames.clear();
        self.correlation.push_frames(path, None, &mut self.own_frames);
        // A call of a function does not enter a detached part of it, so there a context starts anew.
        if paths.is_detached(path) {
            contexts.node_under(&self.own_frames, paths.name(path))
        } else {
            contexts.node_under_callers(&self.own_frames, paths.name(path))
        }
    }
}
