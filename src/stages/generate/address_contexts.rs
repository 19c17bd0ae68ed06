//! The contexts of an unsymbolized probe-based profile, whose frames are the addresses of calls.
//!
//! Nothing is looked up in the binary. Each call becomes a function whose name is its address, so that the same tree
//! and the same writer serve as for lines.

use foldhash::HashMap;

use super::contexts::Contexts;
use super::tally::Placement;
use crate::base::address::CodeAddress;
use crate::model::counts::stacks::{CallStack, StackEntry};
use crate::model::profile::inline_paths::Frame;
use crate::model::profile::location::Location;
use crate::model::profile::names::{NameId, Names};
use crate::model::profile::tree::{NodeId, Tree};
use crate::model::recursion::ContextLimits;
use crate::model::unsymbolized::Base;

/// The function that stands for each call.
pub fn name_calls(calls: &[CodeAddress], base: Base, names: &mut Names) -> HashMap<CodeAddress, NameId> {
    calls.iter().map(|&call| (call, names.intern(format!("{:#x}", base.offset(call)).as_bytes()))).collect()
}

#[derive(Clone)]
pub struct AddressPlacement<'a> {
    functions: &'a HashMap<CodeAddress, NameId>,
    limits: ContextLimits,
    /// The current stack, once it is shortened.
    entries: Vec<StackEntry>,
    /// The frames of all its calls but the innermost.
    callers: Vec<Frame>,
    /// Its node.
    node: NodeId,
}

impl<'a> AddressPlacement<'a> {
    pub fn new(functions: &'a HashMap<CodeAddress, NameId>, limits: ContextLimits) -> Self {
        Self { functions, limits: limits.for_addresses(), entries: Vec::new(), callers: Vec::new(), node: Tree::ROOT }
    }
}

/// The context depends on the call stack alone.
impl Placement<()> for AddressPlacement<'_> {
    fn set_call_stack(&mut self, stack: &CallStack, contexts: &mut Contexts) {
        self.entries.clone_from(&stack.entries);
        self.limits.apply(&mut self.entries);
        self.callers.clear();
        for entry in &self.entries {
            self.callers.push((self.functions[&entry.as_call()], Location::default()));
        }
        self.node = match self.callers.pop() {
            Some((function, _)) => contexts.node_under(&self.callers, function),
            None => Tree::ROOT,
        };
    }

    fn node(&mut self, (): (), _: &mut Contexts) -> NodeId {
        self.node
    }
}
