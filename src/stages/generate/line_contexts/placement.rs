//! Finds the context of an item in a line-based profile.
//!
//! Each call on the stack may lie in inlined code, and so stands for one frame or more. The context is the frames of
//! all calls, and then those that the item's own function was inlined into.

use std::iter;

use foldhash::HashMap;

use super::LineCorrelation;
use crate::base::address::CodeAddress;
use crate::base::id::IdVec;
use crate::model::compat::Compat;
use crate::model::counts::stacks::{CallStack, StackId};
use crate::model::counts::{NamedFrameId, NamedFrames};
use crate::model::profile::inline_paths::{Frame, PathId};
use crate::model::profile::names::{NameId, Names};
use crate::model::profile::tree::{NodeId, Tree};
use crate::stages::generate::contexts::{Contexts, FrameId};
use crate::stages::generate::frame_lists::{FrameList, FrameLists};
use crate::stages::generate::tally::Placement;

pub struct LinePlacement<'a> {
    correlation: &'a LineCorrelation<'a>,
    compat: Compat,
    /// The frames that unsymbolized profiles gave by name.
    named_frames: IdVec<NamedFrameId, Frame>,
    lists: FrameLists,
    /// The frames of each call that was met. A call without debug info has none.
    calls: HashMap<CodeAddress, Option<InlineFrames>>,
    /// The frames of the current call stack.
    callers: Vec<FrameId>,
    /// If it is set, all items under the current call stack go to this node, whatever their inline stacks.
    fixed_node: Option<NodeId>,
}

#[derive(Clone, Copy)]
struct InlineFrames {
    list: FrameList,
    /// Whether they are in a part of a function that is not entered by a call of that function. A context then starts
    /// with these frames, whatever is outside them.
    is_detached: bool,
}

/// The function that an item belongs to, and the frames that it was inlined into.
pub struct InlinedFunction {
    function: NameId,
    inliners: InlineFrames,
}

impl<'a> LinePlacement<'a> {
    /// Adds the functions of the named frames to `names`.
    pub fn new(
        correlation: &'a LineCorrelation,
        named_frames: &NamedFrames,
        names: &mut Names,
        compat: Compat,
    ) -> Self {
        Self {
            correlation,
            compat,
            named_frames: named_frames.iter().map(|(name, location)| (names.intern(name), location)).collect(),
            lists: FrameLists::default(),
            calls: HashMap::default(),
            callers: Vec::new(),
            fixed_node: None,
        }
    }

    /// A stack of named frames is a whole context already. Its innermost frame gives the function. The run that
    /// wrote it has shortened it, and the reader has checked its depth.
    fn named_node(&self, stack: &CallStack, tree: &mut Tree) -> NodeId {
        let mut frames = stack.entries.iter().map(|entry| self.named_frames[entry.as_named_frame()]);
        match frames.next_back() {
            Some((function, _)) => tree.context(Tree::ROOT, frames, function),
            None => Tree::ROOT,
        }
    }

    #[inline]
    fn frames_of_call(&mut self, call: CodeAddress, contexts: &mut Contexts) -> Option<InlineFrames> {
        if let Some(&known) = self.calls.get(&call) {
            return known;
        }
        let frames = self.symbolize_call(call, contexts);
        self.calls.insert(call, frames);
        frames
    }

    fn symbolize_call(&mut self, call: CodeAddress, contexts: &mut Contexts) -> Option<InlineFrames> {
        let symbols = self.correlation.symbols;
        let source = symbols.source_map.at(call)?;
        let innermost = (symbols.paths.name(source.path), source.location);
        let frames = iter::once(innermost).chain(symbols.paths.callers(source.path));
        Some(self.store_frames(frames, source.path, contexts))
    }

    /// `frames` are those of `path`, from the inside out. A context has their base discriminators.
    fn store_frames(
        &mut self,
        frames: impl Iterator<Item = Frame>,
        path: PathId,
        contexts: &mut Contexts,
    ) -> InlineFrames {
        let LineCorrelation { symbols, discriminators, .. } = self.correlation;
        let frames = frames.map(|(function, location)| (function, discriminators.base_location(location)));
        InlineFrames { list: self.lists.add(frames, contexts), is_detached: symbols.paths.is_detached(path) }
    }
}

impl Placement<Option<PathId>> for LinePlacement<'_> {
    /// It is absent without debug info.
    type Resolved = Option<InlinedFunction>;

    fn resolve(&mut self, path: Option<PathId>, contexts: &mut Contexts) -> Self::Resolved {
        let path = path?;
        let paths = &self.correlation.symbols.paths;
        let inliners = self.store_frames(paths.callers(path), path, contexts);
        Some(InlinedFunction { function: paths.name(path), inliners })
    }

    fn set_call_stack(&mut self, stack: &CallStack, contexts: &mut Contexts) {
        if stack.root == StackId::NAMED {
            self.fixed_node = Some(self.named_node(stack, &mut contexts.tree));
            return;
        }
        self.fixed_node = None;
        self.callers.clear();
        for entry in &stack.entries {
            let Some(frames) = self.frames_of_call(entry.as_call(), contexts) else {
                // The context starts anew inside a call without debug info. llvm-profgen gives it up altogether, and
                // with it the samples.
                self.callers.clear();
                if self.compat.drops_contexts_without_debug_info {
                    self.fixed_node = Some(Tree::ROOT);
                }
                continue;
            };
            if frames.is_detached {
                self.callers.clear();
            }
            self.callers.extend_from_slice(self.lists.get(frames.list));
        }
        contexts.set_callers(&self.callers);
    }

    #[inline]
    fn node(&mut self, inline_stack: &Self::Resolved, contexts: &mut Contexts) -> NodeId {
        if let Some(node) = self.fixed_node {
            return node;
        }
        let Some(InlinedFunction { function, inliners }) = *inline_stack else { return Tree::ROOT };
        let frames = self.lists.get(inliners.list);
        if inliners.is_detached {
            contexts.node_under(frames, function)
        } else {
            contexts.node_under_callers(frames, function)
        }
    }
}
