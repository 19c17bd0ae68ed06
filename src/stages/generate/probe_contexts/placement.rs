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

use super::ProbeCorrelation;
use super::tail_calls::TailCalls;
use crate::base::address::CodeAddress;
use crate::binary::functions::Functions;
use crate::model::counts::stacks::{CallStack, StackEntry};
use crate::model::function::FunctionId;
use crate::model::profile::inline_paths::Frame;
use crate::model::profile::location::Location;
use crate::model::profile::tree::NodeId;
use crate::model::recursion::ContextLimits;
use crate::model::symbols::sampled_probes::{RecordId, SampledProbe};
use crate::stages::generate::contexts::Contexts;
use crate::stages::generate::tally::Placement;

#[derive(Clone)]
pub struct ProbePlacement<'a> {
    correlation: &'a ProbeCorrelation<'a>,
    functions: &'a Functions,
    tail_calls: &'a TailCalls,
    address_limits: ContextLimits,

    /// The current call stack, outermost first.
    stack: Vec<ExpandedCall>,
    /// The frames of all its calls, and of the tail calls between them. A context is a range of these.
    frames: Vec<Frame>,
    /// Whether [`Contexts`] has the callers for the current stack.
    callers: Callers,

    // The rest are buffers.
    shortened: Vec<StackEntry>,
    jumps: Vec<CodeAddress>,
    inliners: Vec<Frame>,
}

#[derive(Clone)]
struct ExpandedCall {
    address: CodeAddress,
    /// The part of [`ProbePlacement::frames`] that is the context of its callee.
    context: Range<usize>,
}

/// The callers of an item end in the tail calls that led to it. So they depend on the function that contains it.
#[derive(Clone, PartialEq, Eq)]
enum Callers {
    NotSet,
    SetFor(Option<FunctionId>),
}

impl<'a> ProbePlacement<'a> {
    pub fn new(
        correlation: &'a ProbeCorrelation,
        functions: &'a Functions,
        tail_calls: &'a TailCalls,
        limits: ContextLimits,
    ) -> Self {
        Self {
            correlation,
            functions,
            tail_calls,
            address_limits: limits.for_addresses(),
            stack: Vec::new(),
            frames: Vec::new(),
            callers: Callers::NotSet,
            shortened: Vec::new(),
            jumps: Vec::new(),
            inliners: Vec::new(),
        }
    }

    #[inline]
    fn push_call(&mut self, address: CodeAddress) {
        let probes = self.correlation.probes;
        let probe = probes.calls.get(&address);
        let containing_function = match probe {
            Some(probe) => probes.records[probe.record].containing_function,
            None => self.functions.function_at(address),
        };
        let context_of_call = self.context_in(containing_function);
        let context = self.append_call(context_of_call, probe);
        self.stack.push(ExpandedCall { address, context });
    }

    /// The context of the code in `function`, when the innermost call of the stack led there. It is the context of that
    /// call's callee, and then any tail calls. It ends where `self.frames` now ends.
    #[inline]
    fn context_in(&mut self, function: Option<FunctionId>) -> Range<usize> {
        let Some(innermost) = self.stack.last() else {
            self.frames.clear();
            return 0..0;
        };
        let mut context = innermost.context.clone();
        self.frames.truncate(context.end);
        let mut jumps = std::mem::take(&mut self.jumps);
        self.tail_calls.between(innermost.address, function, &mut jumps);
        for jump in jumps.drain(..) {
            context = self.append_call(context, self.correlation.probes.calls.get(&jump));
        }
        self.jumps = jumps;
        context
    }

    /// Takes the context of a call, which ends where `self.frames` does, and returns that of its callee.
    #[inline]
    fn append_call(&mut self, context: Range<usize>, probe: Option<&SampledProbe>) -> Range<usize> {
        let Some(probe) = probe else { return context.end..context.end };
        let ProbeCorrelation { paths, probes, .. } = self.correlation;
        let path = probes.records[probe.record].path;
        let innermost = (paths.name(path), Location::probe(probe.location.line));
        let is_cut = append_known(iter::once(innermost).chain(paths.callers(path)), &mut self.frames);
        let start = if is_cut { context.end } else { context.start };
        start..self.frames.len()
    }
}

/// Takes frames from the inside out, and appends them the other way round. Index 0 is a call site that the compiler
/// lost track of, so they are cut there. Returns whether they were.
#[inline]
fn append_known(from_inside: impl Iterator<Item = Frame>, frames: &mut Vec<Frame>) -> bool {
    let start = frames.len();
    let mut is_cut = false;
    for (function, call) in from_inside {
        if call.line == 0 {
            is_cut = true;
            break;
        }
        frames.push((function, call));
    }
    frames[start..].reverse();
    is_cut
}

impl Placement<RecordId> for ProbePlacement<'_> {
    fn set_call_stack(&mut self, stack: &CallStack, _: &mut Contexts) {
        let mut entries = std::mem::take(&mut self.shortened);
        entries.clone_from(&stack.entries);
        self.address_limits.apply(&mut entries);

        // The calls that the stack before had too are expanded already.
        let unchanged = self.stack.iter().zip(&entries).take_while(|(old, new)| old.address == new.as_call()).count();
        self.stack.truncate(unchanged);
        for entry in &entries[unchanged..] {
            self.push_call(entry.as_call());
        }
        self.shortened = entries;
        self.callers = Callers::NotSet;
    }

    #[inline]
    fn node(&mut self, record: RecordId, contexts: &mut Contexts) -> NodeId {
        let ProbeCorrelation { paths, probes, .. } = self.correlation;
        let record = probes.records[record];
        let needed = Callers::SetFor(record.containing_function);
        if self.callers != needed {
            let context = self.context_in(record.containing_function);
            contexts.set_callers(&self.frames[context]);
            self.callers = needed;
        }
        self.inliners.clear();
        let is_cut = append_known(paths.callers(record.path), &mut self.inliners);
        if is_cut {
            contexts.node_under(&self.inliners, paths.name(record.path))
        } else {
            contexts.node_under_callers(&self.inliners, paths.name(record.path))
        }
    }
}
