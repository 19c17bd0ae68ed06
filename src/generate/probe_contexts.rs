//! Context-sensitive profiles keyed by pseudo probes.

use foldhash::HashMap;

use super::contexts::{Contexts, FrameLists};
use super::finish::{Credit, Finisher, Own};
use super::recursion::ContextLimits;
use super::tail_calls::TailCalls;
use super::tally::{Correlation, Placement};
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
pub struct ProbeItem {
    id: ProbeId,
    record: u32,
    /// For a call, if the branch leads to the start of a function.
    callee: Option<NameId>,
}

/// A probe's inline stack, and the function that its address is in.
type Leaf = (PathId, Option<FunctionId>);

/// What steps and tallies mean in terms of probes.
#[derive(Clone, Copy)]
pub struct Probed<'a> {
    pub binary: &'a Binary,
    pub symbols: &'a Symbols,
    pub probes: &'a Probes,
}

impl Correlation for Probed<'_> {
    type Item = ProbeItem;
    type Leaf = Leaf;

    fn expand(&self, step: Step, _: bool, mut emit: impl FnMut(Leaf, ProbeItem)) {
        let (Binary { code, functions, .. }, probes) = (self.binary, self.probes);
        let mut count = |id, callee| {
            let record = probes.record_of(id);
            emit(
                (probes.path(record), functions.function_at(probes.get(id).address)),
                ProbeItem { id, record, callee },
            );
        };
        for (id, probe) in step.range().into_iter().flat_map(|(start, last)| probes.within(start..last.next())) {
            if !probe.is_call() && code.class(probe.address).is_instruction() {
                count(id, None);
            }
        }
        if let Some((id, _)) = step.branch().and_then(|(source, _)| probes.call_at(source)) {
            count(id, self.symbols.callees.get(&step.target).copied());
        }
    }
}

impl Finisher for Probed<'_> {
    /// The records that have a counted block.
    type Scratch = Vec<u32>;

    fn read_tally(&self, items: impl Iterator<Item = (ProbeItem, u64)> + Clone, own: &mut Own, records: &mut Vec<u32>) {
        let (probes, samples) = (self.probes, &mut own.samples);
        records.clear();
        for (ProbeItem { id, record, callee }, count) in items {
            let (probe, is_inlined) = (probes.get(id), self.symbols.paths.caller(probes.path(record)).is_some());
            own.was_inlined |= is_inlined;
            add(&mut samples.total, count);
            if probe.is_call() {
                samples.push(Location::probe(probe.index()), Counted::Executions, count);
                callee.into_iter().for_each(|callee| samples.push(probes.location(id), Counted::Calls(callee), count));
                continue;
            }
            samples.push(probes.location(id), Counted::Executions, count);
            records.push(record);
            if probe.is_entry() {
                add(&mut samples.head, count);
                if is_inlined {
                    add(own.credit.get_or_insert(0), count);
                }
            }
        }
        // Zeros tell the compiler that the other blocks exist and did not run.
        records.sort_unstable();
        records.dedup();
        records.iter().for_each(|&record| own.zeros.extend(probes.of_record(record).map(|id| probes.location(id))));
    }

    fn complete(&self, function: NameId, credit: Credit, samples: &mut Samples) -> Credit {
        samples.checksum = self.probes.checksum(function);
        credit
    }
}

/// Expands each call of a stack into the frames of its probe, and restores those of tail calls.
pub struct ProbeContexts<'a> {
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
    /// The function for which the callers of the current stack have been set.
    leaf_function: Option<Option<FunctionId>>,
}

impl<'a> ProbeContexts<'a> {
    pub fn new(Probed { binary, symbols, probes }: Probed<'a>, options: &GenerateOptions) -> Self {
        let branches = if options.infer_missing_frames { &symbols.survey.branches[..] } else { &[] };
        Self {
            symbols,
            probes,
            address_limits: ContextLimits::new(options).for_addresses(),
            tail_calls: TailCalls::new(binary, branches, options.max_search_depth),
            functions: symbols.survey.calls.iter().map(|&call| (call, binary.functions.function_at(call))).collect(),
            calls: FrameLists::new(),
            inliners: FrameLists::new(),
            stack: Vec::new(),
            callers: Vec::new(),
            leaf_function: None,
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
                Some((id, probe)) => probe_frames(&self.symbols.paths, self.probes.path_of(id), Some(probe.index())),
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

impl Placement<Leaf> for ProbeContexts<'_> {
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
        (self.callers, self.leaf_function) = (callers, None);
    }

    #[inline]
    fn node(&mut self, (path, function): Leaf, contexts: &mut Contexts) -> NodeId {
        if self.leaf_function.replace(function) != Some(function) {
            let mut jumps = Vec::new();
            let fresh_start = self.extend(function, None, &mut jumps, contexts);
            let callers = self.stack.last().map_or(&[][..], |(_, context)| &self.callers[context.clone()]);
            contexts.set_callers(&fresh_start.map_or([callers, &jumps], |start| [&[], &jumps[start..]]));
        }
        let paths = &self.symbols.paths;
        match self.inliners.get(path, contexts, || probe_frames(paths, path, None)) {
            (inliners, false) => contexts.node(inliners, paths.name(path)),
            (inliners, true) => contexts.shortened_node(&[inliners], paths.name(path)),
        }
    }
}
