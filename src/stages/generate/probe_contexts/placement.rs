//! Finds the context of an item in a probe-based profile.
//!
//! Each call on the stack has a probe, which stands for one frame or more. A function that ended in a tail call is no
//! longer on the stack, so its frames are restored from [`TailCalls`]:
//!
//! ```text
//! stack     main calls f                          (g is executing)
//! context   frames of that call,  frames of the jump from f to g,  frames that inlined the item's function into g
//! ```
//!
//! Where a frame is unknown, the context is *cut*: it starts just inside that frame.

use std::iter;
use std::ops::Range;

use foldhash::HashMap;

use super::tail_calls::TailCalls;
use super::{ProbeCorrelation, ProbeInlineStack};
use crate::base::address::CodeAddress;
use crate::model::counts::stacks::{CallStack, StackEntry};
use crate::model::function::FunctionId;
use crate::model::profile::inline_paths::Frame;
use crate::model::profile::location::Location;
use crate::model::profile::names::NameId;
use crate::model::profile::tree::NodeId;
use crate::model::recursion::ContextLimits;
use crate::model::settings::GenerateSettings;
use crate::stages::generate::contexts::{Contexts, FrameId};
use crate::stages::generate::frame_lists::{FrameList, FrameLists};
use crate::stages::generate::tally::Placement;

pub struct ProbePlacement<'a> {
    correlation: &'a ProbeCorrelation<'a>,
    address_limits: ContextLimits,
    tail_calls: TailCalls,
    lists: FrameLists,
    /// The frames of each call and tail call that was met.
    calls: HashMap<CodeAddress, ProbeFrames>,

    /// A buffer for a call stack that is being shortened.
    shortened: Vec<StackEntry>,
    /// The current call stack, outermost first.
    stack: Vec<ExpandedCall>,
    /// The frames of all its calls, and of the tail calls between them. A context is a range of these.
    frames: Vec<FrameId>,
    /// Whether [`Contexts`] has the callers for the current stack.
    callers: Callers,
}

/// The frames around one probe.
#[derive(Clone, Copy)]
struct ProbeFrames {
    /// The function of the binary that has the probe's address.
    containing_function: Option<FunctionId>,
    list: FrameList,
    /// Whether the frame outside these is unknown, so that a context starts with them.
    is_cut: bool,
}

/// The function that an item belongs to, and the frames that it was inlined into.
pub struct InlinedFunction {
    function: NameId,
    inliners: ProbeFrames,
}

struct ExpandedCall {
    address: CodeAddress,
    /// The part of [`ProbePlacement::frames`] that is the context of its callee.
    context: Range<usize>,
}

/// The callers of an item end in the tail calls that led to it. So they depend on the function that contains it.
#[derive(PartialEq, Eq)]
enum Callers {
    NotSet,
    SetFor(Option<FunctionId>),
}

impl<'a> ProbePlacement<'a> {
    pub fn new(correlation: &'a ProbeCorrelation, settings: &GenerateSettings) -> Self {
        let branches = if settings.restores_tail_calls { &correlation.symbols.sampled.branches[..] } else { &[] };
        Self {
            correlation,
            address_limits: settings.context_limits.for_addresses(),
            tail_calls: TailCalls::new(correlation.binary, branches, settings.longest_tail_call_chain),
            lists: FrameLists::default(),
            calls: HashMap::default(),
            shortened: Vec::new(),
            stack: Vec::new(),
            frames: Vec::new(),
            callers: Callers::NotSet,
        }
    }

    #[inline]
    fn frames_of_call(&mut self, call: CodeAddress, contexts: &mut Contexts) -> ProbeFrames {
        if let Some(&known) = self.calls.get(&call) {
            return known;
        }
        let frames = self.symbolize_call(call, contexts);
        self.calls.insert(call, frames);
        frames
    }

    fn symbolize_call(&mut self, call: CodeAddress, contexts: &mut Contexts) -> ProbeFrames {
        let ProbeCorrelation { binary, symbols, probes } = self.correlation;
        let containing_function = binary.functions.function_at(call);
        let Some((id, probe)) = probes.call_at(call) else {
            return ProbeFrames { containing_function, list: FrameList::EMPTY, is_cut: true };
        };
        let path = probes.path_of(id);
        let innermost = (symbols.paths.name(path), Location::probe(probe.index()));
        let frames = iter::once(innermost).chain(symbols.paths.callers(path));
        self.store_frames(frames, containing_function, contexts)
    }

    /// `frames` are from the inside out. Index 0 is a call site that the compiler lost track of, so they are cut there.
    fn store_frames(
        &mut self,
        frames: impl Iterator<Item = Frame>,
        containing_function: Option<FunctionId>,
        contexts: &mut Contexts,
    ) -> ProbeFrames {
        let mut frames = frames.peekable();
        let known = iter::from_fn(|| frames.next_if(|(_, call)| call.line != 0));
        let list = self.lists.add(known, contexts);
        let is_cut = frames.peek().is_some();
        ProbeFrames { containing_function, list, is_cut }
    }

    /// The context of the code in `function`, when the innermost call of the stack led there. It is the context of that
    /// call's callee, and then any tail calls. It ends where `self.frames` now ends.
    #[inline]
    fn context_in(&mut self, function: Option<FunctionId>, contexts: &mut Contexts) -> Range<usize> {
        let Some(innermost) = self.stack.last() else {
            self.frames.clear();
            return 0..0;
        };
        let mut context = innermost.context.clone();
        self.frames.truncate(context.end);
        for jump in self.tail_calls.between(innermost.address, function) {
            let tail_call = self.frames_of_call(self.tail_calls.address_of(jump), contexts);
            context = self.append_call(context, tail_call);
        }
        context
    }

    /// Takes the context of a call, which ends where `self.frames` does, and returns that of its callee.
    #[inline]
    fn append_call(&mut self, context: Range<usize>, call: ProbeFrames) -> Range<usize> {
        let start = if call.is_cut { context.end } else { context.start };
        self.frames.extend_from_slice(self.lists.get(call.list));
        start..self.frames.len()
    }
}

impl Placement<ProbeInlineStack> for ProbePlacement<'_> {
    type Resolved = InlinedFunction;

    fn resolve(&mut self, inline_stack: ProbeInlineStack, contexts: &mut Contexts) -> InlinedFunction {
        let ProbeInlineStack { path, containing_function } = inline_stack;
        let paths = &self.correlation.symbols.paths;
        let inliners = self.store_frames(paths.callers(path), containing_function, contexts);
        InlinedFunction { function: paths.name(path), inliners }
    }

    fn set_call_stack(&mut self, stack: &CallStack, contexts: &mut Contexts) {
        let mut entries = std::mem::take(&mut self.shortened);
        entries.clone_from(&stack.entries);
        self.address_limits.apply(&mut entries);

        // The calls that the stack before had too are expanded already.
        let unchanged = self.stack.iter().zip(&entries).take_while(|(old, new)| old.address == new.as_call()).count();
        self.stack.truncate(unchanged);
        for entry in &entries[unchanged..] {
            let address = entry.as_call();
            let call = self.frames_of_call(address, contexts);
            let context_of_call = self.context_in(call.containing_function, contexts);
            let context = self.append_call(context_of_call, call);
            self.stack.push(ExpandedCall { address, context });
        }
        self.shortened = entries;
        self.callers = Callers::NotSet;
    }

    #[inline]
    fn node(&mut self, inline_stack: &InlinedFunction, contexts: &mut Contexts) -> NodeId {
        let InlinedFunction { function, inliners } = *inline_stack;
        let needed = Callers::SetFor(inliners.containing_function);
        if self.callers != needed {
            let context = self.context_in(inliners.containing_function, contexts);
            contexts.set_callers(&self.frames[context]);
            self.callers = needed;
        }
        let frames = self.lists.get(inliners.list);
        if inliners.is_cut {
            contexts.node_under(frames, function)
        } else {
            contexts.node_under_callers(frames, function)
        }
    }
}
