//! Context-sensitive profiles keyed by pseudo probes.

use foldhash::HashMap;

use super::finish::{Credit, Finisher, Own};
use super::recursion::ContextLimits;
use super::tail_calls::TailCalls;
use super::tally::{Contexts, Correlation, FrameLists};
use crate::address::CodeAddress;
use crate::aggregate::counters::Step;
use crate::aggregate::stacks::StackId;
use crate::binary::Binary;
use crate::binary::functions::FunctionId;
use crate::options::GenerateOptions;
use crate::profile::inline_paths::{Frame, InlinePaths, PathId};
use crate::profile::location::Location;
use crate::profile::names::NameId;
use crate::profile::samples::{Counted, Samples};
use crate::profile::tree::NodeId;
use crate::support::add;
use crate::symbolize::Symbols;
use crate::symbolize::probes::{ProbeId, Probes};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ProbeItem {
    Block(ProbeId),
    /// With the callee, if the branch leads to the start of a function.
    Call(ProbeId, Option<NameId>),
}

pub struct ProbeContexts<'a> {
    binary: &'a Binary,
    symbols: &'a Symbols,
    probes: &'a Probes,
    address_limits: ContextLimits,
    tail_calls: TailCalls,
    functions: HashMap<CodeAddress, Option<FunctionId>>,
    calls: FrameLists<CodeAddress>,
    inliners: FrameLists<PathId>,
    /// The current stack. Each call comes with the range of `callers` that was its context.
    stack: Vec<(CodeAddress, std::ops::Range<usize>)>,
    callers: Vec<u32>,
    leaf_callers: Vec<u32>,
    records: Vec<u32>,
}

impl<'a> ProbeContexts<'a> {
    pub fn new(binary: &'a Binary, symbols: &'a Symbols, probes: &'a Probes, options: &GenerateOptions) -> Self {
        let branches = if options.infer_missing_frames { &symbols.survey.branches[..] } else { &[] };
        Self {
            binary,
            symbols,
            probes,
            address_limits: ContextLimits::new(options).for_addresses(),
            tail_calls: TailCalls::new(binary, branches, options.max_search_depth),
            functions: symbols.survey.calls.iter().map(|&call| (call, binary.functions.function_at(call))).collect(),
            calls: FrameLists::new(),
            inliners: FrameLists::new(),
            stack: Vec::new(),
            callers: Vec::new(),
            leaf_callers: Vec::new(),
            records: Vec::new(),
        }
    }

    /// Appends to `frames` the tail calls between the current stack and `function`, and then `call`. Returns the
    /// position in `frames` at which the context starts afresh, if it does.
    #[inline]
    fn extend(
        &mut self,
        function: Option<FunctionId>,
        call: Option<CodeAddress>,
        frames: &mut Vec<u32>,
        contexts: &mut Contexts,
    ) -> Option<usize> {
        let jumps = self.stack.last().map_or(&[][..], |&(outer, _)| self.tail_calls.between(outer, function));
        let mut start = None;
        for &address in jumps.iter().chain(&call) {
            let (added, is_cut) = self.calls.get(address, contexts, || match self.probes.call_at(address) {
                Some((_, probe)) => {
                    probe_frames(&self.symbols.paths, self.probes.path(probe.record()), Some(probe.index))
                }
                None => (Vec::new(), true),
            });
            start = if is_cut { Some(frames.len()) } else { start };
            frames.extend_from_slice(added);
        }
        start
    }
}

/// The frames around a function from the inside out, starting with its own if it makes the call `index`. Index 0 is a
/// call site that the compiler lost track of, so the frames are cut there.
fn probe_frames(paths: &InlinePaths, path: PathId, index: Option<u32>) -> (Vec<Frame>, bool) {
    let all = || index.map(|index| (paths.name(path), Location::probe(index))).into_iter().chain(paths.callers(path));
    (all().take_while(|(_, call)| call.line != 0).collect(), all().any(|(_, call)| call.line == 0))
}

impl Correlation for ProbeContexts<'_> {
    type Item = ProbeItem;
    /// The probe's inline stack, and the function that its address is in.
    type Leaf = (PathId, Option<FunctionId>);

    fn expand(&mut self, step: Step, _: bool, mut emit: impl FnMut(Self::Leaf, ProbeItem)) {
        let (Binary { code, functions, .. }, probes) = (self.binary, self.probes);
        for (id, probe) in step.range().into_iter().flat_map(|(start, last)| probes.within(start..last.next())) {
            if !probe.is_call() && code.class(probe.address).is_instruction() {
                emit((probes.path(probe.record()), functions.function_at(probe.address)), ProbeItem::Block(id));
            }
        }
        if let Some((id, probe)) = step.branch().and_then(|(source, _)| probes.call_at(source)) {
            let callee = self.symbols.callees.get(&step.target).copied();
            emit((probes.path(probe.record()), functions.function_at(probe.address)), ProbeItem::Call(id, callee));
        }
    }

    fn enter(&mut self, _: StackId, stack: &mut Vec<u32>, contexts: &mut Contexts) {
        self.address_limits.apply(stack);
        let shared = self.stack.iter().zip(&*stack).take_while(|((known, _), call)| known.0 == **call).count();
        self.stack.truncate(shared);
        let mut callers = std::mem::take(&mut self.callers);
        let mut context = self.stack.last().map_or(0..0, |(_, context)| context.clone());
        callers.truncate(context.end);
        for call in stack[shared..].iter().copied().map(CodeAddress) {
            let function = self.functions.get(&call).copied().flatten();
            context = self.extend(function, Some(call), &mut callers, contexts).unwrap_or(context.start)..callers.len();
            self.stack.push((call, context.clone()));
        }
        self.callers = callers;
    }

    #[inline]
    fn node(&mut self, (path, function): Self::Leaf, contexts: &mut Contexts) -> NodeId {
        let mut jumps = std::mem::take(&mut self.leaf_callers);
        jumps.clear();
        let fresh_start = self.extend(function, None, &mut jumps, contexts);
        let callers = self.stack.last().map_or(&[][..], |(_, context)| &self.callers[context.clone()]);
        let (inliners, is_cut) = self.inliners.get(path, contexts, || probe_frames(&self.symbols.paths, path, None));
        let parts: &[&[u32]] = match fresh_start {
            _ if is_cut => &[inliners],
            Some(start) => &[&jumps[start..], inliners],
            None => &[callers, &jumps, inliners],
        };
        let node = contexts.node(parts, self.symbols.paths.name(path));
        self.leaf_callers = jumps;
        node
    }
}

impl Finisher for ProbeContexts<'_> {
    fn read_tally(&mut self, items: impl Iterator<Item = (ProbeItem, u64)> + Clone, own: &mut Own) {
        let samples = &mut own.samples;
        self.records.clear();
        for (item, count) in items {
            let (ProbeItem::Block(id) | ProbeItem::Call(id, _)) = item;
            let probe = self.probes.get(id);
            let is_inlined = self.symbols.paths.caller(self.probes.path(probe.record())).is_some();
            own.was_inlined |= is_inlined;
            add(&mut samples.total, count);
            if let ProbeItem::Call(_, callee) = item {
                samples.push(Location::probe(probe.index), Counted::Executions, count);
                callee
                    .into_iter()
                    .for_each(|callee| samples.push(self.probes.location(id), Counted::Calls(callee), count));
                continue;
            }
            samples.push(self.probes.location(id), Counted::Executions, count);
            self.records.push(probe.record());
            if probe.is_entry() {
                add(&mut samples.head, count);
                if is_inlined {
                    add(own.credit.get_or_insert(0), count);
                }
            }
        }
        // Zeros tell the compiler that the other blocks exist and did not run.
        self.records.sort_unstable();
        self.records.dedup();
        for id in self.records.iter().flat_map(|&record| self.probes.of_record(record)) {
            samples.push(self.probes.location(id), Counted::Executions, 0);
        }
        samples.settle();
    }

    fn complete(&self, function: NameId, credit: Credit, samples: &mut Samples) -> Credit {
        samples.checksum = self.probes.checksum(function);
        credit
    }
}
