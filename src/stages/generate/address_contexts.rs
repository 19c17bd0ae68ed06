//! The contexts of an unsymbolized probe-based profile, whose frames are the addresses of calls.

use foldhash::HashMap;

use super::contexts::Contexts;
use super::tally::{Correlation, Placement};
use crate::base::address::CodeAddress;
use crate::model::counts::counters::Step;
use crate::model::counts::stacks::StackId;
use crate::model::profile::location::Location;
use crate::model::profile::names::NameId;
use crate::model::profile::tree::{NodeId, Tree};
use crate::model::recursion::ContextLimits;
use crate::model::unsymbolized::{Base, Item};

pub struct AddressContexts {
    base: Base,
    limits: ContextLimits,
    /// Each call as a function whose name is its address, and as a frame.
    calls: HashMap<u32, (NameId, u32)>,
    node: NodeId,
}

impl AddressContexts {
    pub fn new(base: Base, limits: ContextLimits) -> Self {
        Self { base, limits: limits.for_addresses(), calls: HashMap::default(), node: Tree::ROOT }
    }
}

/// Leaves ranges and branches as they are.
pub struct Addresses;

impl Correlation for Addresses {
    type Item = Item<CodeAddress>;
    type Leaf = ();

    fn expand(&self, step: Step, _: bool, mut emit: impl FnMut((), Self::Item)) {
        step.range().into_iter().for_each(|(start, last)| emit((), Item::Range(start, last)));
        step.branch().into_iter().for_each(|(source, target)| emit((), Item::Branch(source, target)));
    }
}

impl Placement<()> for AddressContexts {
    type Prepared = ();

    fn prepare(&mut self, (): (), _: &mut Contexts) {}

    fn enter(&mut self, _: StackId, stack: &mut Vec<u32>, contexts: &mut Contexts) {
        self.limits.apply(stack);
        let mut innermost = None;
        for call in stack.iter_mut() {
            let (name, frame) = *self.calls.entry(*call).or_insert_with(|| {
                let name =
                    contexts.tree.names.intern(format!("{:#x}", self.base.offset(CodeAddress(*call))).as_bytes());
                (name, contexts.frame_id((name, Location::default())))
            });
            (innermost, *call) = (Some(name), frame);
        }
        stack.pop();
        self.node = innermost.map_or(Tree::ROOT, |innermost| contexts.shortened_node(stack, innermost));
    }

    fn node(&mut self, (): &(), _: &mut Contexts) -> NodeId {
        self.node
    }
}
