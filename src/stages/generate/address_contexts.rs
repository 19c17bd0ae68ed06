//! The contexts of an unsymbolized probe-based profile, whose frames are the addresses of calls.
//!
//! Nothing is looked up in the binary. Each call becomes a function whose name is its address, so that the same tree
//! and the same writer serve as for lines.

use foldhash::HashMap;

use super::contexts::{Contexts, FrameId};
use super::tally::{Correlation, Placement};
use crate::base::address::CodeAddress;
use crate::model::counts::counters::Step;
use crate::model::counts::stacks::{CallStack, StackEntry};
use crate::model::profile::location::Location;
use crate::model::profile::names::NameId;
use crate::model::profile::tree::{NodeId, Tree};
use crate::model::recursion::ContextLimits;
use crate::model::unsymbolized::{Base, Item};

/// Leaves ranges and branches as they are.
pub struct AddressCorrelation;

impl Correlation for AddressCorrelation {
    type Item = Item<CodeAddress>;
    /// The context depends on the call stack alone.
    type InlineStack = ();

    fn expand(&self, step: Step, _has_named_context: bool, mut emit: impl FnMut((), Self::Item)) {
        if let Some((start, last)) = step.range() {
            emit((), Item::Range(start, last));
        }
        if let Some((source, target)) = step.branch() {
            emit((), Item::Branch(source, target));
        }
    }
}

pub struct AddressPlacement {
    base: Base,
    limits: ContextLimits,
    calls: HashMap<CodeAddress, Call>,
    /// The current stack, once it is shortened.
    entries: Vec<StackEntry>,
    /// The frames of all its calls but the innermost.
    callers: Vec<FrameId>,
    /// Its node.
    node: NodeId,
}

/// A call as a function, for when it is the innermost, and as a frame, for when it is not.
#[derive(Clone, Copy)]
struct Call {
    function: NameId,
    frame: FrameId,
}

impl AddressPlacement {
    pub fn new(base: Base, limits: ContextLimits) -> Self {
        Self {
            base,
            limits: limits.for_addresses(),
            calls: HashMap::default(),
            entries: Vec::new(),
            callers: Vec::new(),
            node: Tree::ROOT,
        }
    }
}

impl Placement<()> for AddressPlacement {
    type Resolved = ();

    fn resolve(&mut self, (): (), _: &mut Contexts) {}

    fn set_call_stack(&mut self, stack: &CallStack, contexts: &mut Contexts) {
        self.entries.clone_from(&stack.entries);
        self.limits.apply(&mut self.entries);
        self.callers.clear();
        let mut innermost = None;
        for entry in &self.entries {
            let address = entry.as_call();
            let call = *self.calls.entry(address).or_insert_with(|| {
                let name = format!("{:#x}", self.base.offset(address));
                let function = contexts.tree.names.intern(name.as_bytes());
                Call { function, frame: contexts.frame_id((function, Location::default())) }
            });
            self.callers.push(call.frame);
            innermost = Some(call.function);
        }
        self.callers.pop();
        self.node = match innermost {
            Some(function) => contexts.node_under(&self.callers, function),
            None => Tree::ROOT,
        };
    }

    fn node(&mut self, (): &(), _: &mut Contexts) -> NodeId {
        self.node
    }
}
