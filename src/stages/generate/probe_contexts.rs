//! Context-sensitive profiles keyed by pseudo probes.

use std::ops::Range;

use foldhash::HashMap;

use super::contexts::{Contexts, FrameList, FrameLists};
use super::finish::{Credit, Finisher, Own};
use super::tail_calls::TailCalls;
use super::tally::{Correlation, Placement};
use crate::base::add;
use crate::base::address::CodeAddress;
use crate::binary::Binary;
use crate::model::counts::counters::Step;
use crate::model::counts::stacks::StackId;
use crate::model::function::FunctionId;
use crate::model::profile::inline_paths::{Frame, PathId};
use crate::model::profile::location::Location;
use crate::model::profile::names::NameId;
use crate::model::profile::samples::{Counted, Samples};
use crate::model::profile::tree::NodeId;
use crate::model::recursion::ContextLimits;
use crate::model::settings::GenerateSettings;
use crate::model::symbols::Symbols;
use crate::model::symbols::probes::{ProbeId, Probes};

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
    binary: &'a Binary,
    lists: FrameLists,
    calls: HashMap<CodeAddress, Spot>,
    /// The current stack. Each call comes with the range of `callers` that was its context.
    stack: Vec<(CodeAddress, Range<usize>)>,
    callers: Vec<u32>,
    /// The function for which the callers of the current stack have been set.
    leaf_function: Option<Option<FunctionId>>,
}

/// A call, or a leaf.
#[derive(Clone, Copy)]
pub struct Spot {
    /// The function that its address is in.
    function: Option<FunctionId>,
    frames: FrameList,
    /// Whether nothing outside those frames is known.
    is_cut: bool,
}

impl<'a> ProbeContexts<'a> {
    pub fn new(Probed { binary, symbols, probes }: Probed<'a>, settings: &GenerateSettings) -> Self {
        let branches = if settings.restores_tail_calls { &symbols.sampled.branches[..] } else { &[] };
        Self {
            symbols,
            probes,
            address_limits: settings.context_limits.for_addresses(),
            tail_calls: TailCalls::new(binary, branches, settings.longest_tail_call_chain),
            binary,
            lists: FrameLists::default(),
            calls: HashMap::default(),
            stack: Vec::new(),
            callers: Vec::new(),
            leaf_function: None,
        }
    }

    #[inline]
    fn call(&mut self, address: CodeAddress, contexts: &mut Contexts) -> Spot {
        self.calls.get(&address).copied().unwrap_or_else(|| {
            let (paths, probes) = (&self.symbols.paths, self.probes);
            let probe = probes.call_at(address).map(|(id, probe)| (probes.path_of(id), Location::probe(probe.index())));
            let frames = probe.map(|(path, call)| [(paths.name(path), call)].into_iter().chain(paths.callers(path)));
            let spot = self.spot(self.binary.functions.function_at(address), frames.into_iter().flatten(), contexts);
            *self.calls.entry(address).or_insert(Spot { is_cut: spot.is_cut || probe.is_none(), ..spot })
        })
    }

    /// `frames` is from the inside out. Index 0 is a call site that the compiler lost track of, so they are cut there.
    fn spot(
        &mut self,
        function: Option<FunctionId>,
        frames: impl Iterator<Item = Frame>,
        contexts: &mut Contexts,
    ) -> Spot {
        let mut is_cut = false;
        let known = frames.take_while(|(_, call)| {
            is_cut = call.line == 0;
            !is_cut
        });
        let frames = self.lists.add(known, contexts);
        Spot { function, frames, is_cut }
    }

    /// Adds the tail calls between the current stack and `function` to `callers`, and returns the context there.
    #[inline]
    fn reach(&mut self, function: Option<FunctionId>, contexts: &mut Contexts) -> Range<usize> {
        let Some((outer, mut context)) = self.stack.last().cloned() else {
            self.callers.clear();
            return 0..0;
        };
        self.callers.truncate(context.end);
        for index in self.tail_calls.between(outer, function) {
            let jump = self.call(self.tail_calls.jump(index), contexts);
            context = self.extend(context, jump);
        }
        context
    }

    /// `context` is at the end of `callers`.
    #[inline]
    fn extend(&mut self, context: Range<usize>, call: Spot) -> Range<usize> {
        self.callers.extend_from_slice(self.lists.get(call.frames));
        (if call.is_cut { context.end } else { context.start })..self.callers.len()
    }
}

impl Placement<Leaf> for ProbeContexts<'_> {
    /// With the function that its probes belong to.
    type Prepared = (Spot, NameId);

    fn prepare(&mut self, (path, function): Leaf, contexts: &mut Contexts) -> Self::Prepared {
        let paths = &self.symbols.paths;
        (self.spot(function, paths.callers(path), contexts), paths.name(path))
    }

    fn enter(&mut self, _: StackId, stack: &mut Vec<u32>, contexts: &mut Contexts) {
        self.address_limits.apply(stack);
        let shared = self.stack.iter().zip(&*stack).take_while(|((known, _), call)| known.0 == **call).count();
        self.stack.truncate(shared);
        for address in stack[shared..].iter().copied().map(CodeAddress) {
            let call = self.call(address, contexts);
            let context = self.reach(call.function, contexts);
            let context = self.extend(context, call);
            self.stack.push((address, context));
        }
        self.leaf_function = None;
    }

    #[inline]
    fn node(&mut self, &(Spot { function, frames, is_cut }, name): &Self::Prepared, contexts: &mut Contexts) -> NodeId {
        if self.leaf_function.replace(function) != Some(function) {
            let context = self.reach(function, contexts);
            contexts.set_callers(&self.callers[context]);
        }
        let inliners = self.lists.get(frames);
        if is_cut { contexts.shortened_node(inliners, name) } else { contexts.node(inliners, name) }
    }
}
