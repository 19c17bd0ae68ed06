//! Context-sensitive profiles that count pseudo probes.
//!
//! An item is a probe. A range counts the probes of the blocks in it, and a branch counts the probe of its call. This
//! file finds those, and makes samples from a tally of them. [`placement`] finds their contexts.

mod jump_graph;
mod placement;
mod tail_calls;

use foldhash::HashMap;
pub use placement::ProbePlacement;
pub use tail_calls::TailCalls;

use super::finish::{Draft, Finisher};
use super::tally::Correlation;
use crate::base::add;
use crate::base::address::CodeAddress;
use crate::model::counts::counters::Step;
use crate::model::profile::inline_paths::InlinePaths;
use crate::model::profile::location::Location;
use crate::model::profile::names::NameId;
use crate::model::profile::samples::Counted;
use crate::model::symbols::probes::ENTRY_PROBE;
use crate::model::symbols::sampled::BranchCount;
use crate::model::symbols::sampled_probes::{BlockId, RecordId, SampledProbe, SampledProbes, ZerosId};
use crate::model::tallies::ItemId;

#[derive(Clone, Copy)]
pub enum ProbeItem {
    Block(SampledProbe),
    Call(Call),
}

#[derive(Clone, Copy)]
pub struct Call {
    probe: SampledProbe,
    /// It is absent if the branch leads to the start of no function.
    callee: Option<NameId>,
}

/// What steps and tallies mean in terms of probes. The first item ids are those of the blocks, and the calls follow.
pub struct ProbeCorrelation<'a> {
    paths: &'a InlinePaths,
    probes: &'a SampledProbes,
    calls: Vec<Call>,
    /// The item of each branch that has a probe, by its source and target.
    branches: HashMap<(CodeAddress, CodeAddress), (RecordId, ItemId)>,
}

impl<'a> ProbeCorrelation<'a> {
    pub fn new(
        paths: &'a InlinePaths,
        probes: &'a SampledProbes,
        branches: &[BranchCount],
        callees: &HashMap<CodeAddress, NameId>,
    ) -> Self {
        let mut correlation = Self { paths, probes, calls: Vec::new(), branches: HashMap::default() };
        for &BranchCount { source, target, .. } in branches {
            let Some(&probe) = probes.calls.get(&source) else { continue };
            let item = ItemId::from(probes.blocks.len() + correlation.calls.len());
            correlation.calls.push(Call { probe, callee: callees.get(&target).copied() });
            correlation.branches.insert((source, target), (probe.record, item));
        }
        correlation
    }
}

impl Correlation for ProbeCorrelation<'_> {
    type InlineStack = RecordId;

    /// Only line-based profiles have named contexts.
    #[inline]
    fn expand(&self, step: Step, _has_named_context: bool, mut emit: impl FnMut(RecordId, ItemId)) {
        if let Some((start, last)) = step.range() {
            for (BlockId(block), probe) in self.probes.blocks.within(start..last.next()) {
                emit(probe.record, ItemId(block));
            }
        }
        if let Some(branch) = step.branch()
            && let Some(&(record, item)) = self.branches.get(&branch)
        {
            emit(record, item);
        }
    }
}

impl Finisher for ProbeCorrelation<'_> {
    type Item = ProbeItem;
    /// The zeros of the records that have a counted block.
    type Scratch = Vec<ZerosId>;

    #[inline]
    fn item(&self, id: ItemId) -> ProbeItem {
        match usize::from(id).checked_sub(self.probes.blocks.len()) {
            Some(call) => ProbeItem::Call(self.calls[call]),
            None => ProbeItem::Block(self.probes.blocks.get(BlockId(id.0))),
        }
    }

    fn read_tally(
        &self,
        items: impl Iterator<Item = (ProbeItem, u64)> + Clone,
        draft: &mut Draft,
        zeros: &mut Vec<ZerosId>,
    ) {
        let samples = &mut draft.samples;
        zeros.clear();
        for (item, count) in items {
            let (ProbeItem::Block(probe) | ProbeItem::Call(Call { probe, .. })) = item;
            let record = &self.probes.records[probe.record];
            let is_inlined = self.paths.caller(record.path).is_some();
            draft.was_inlined |= is_inlined;
            add(&mut samples.total, count);
            if let ProbeItem::Call(Call { callee, .. }) = item {
                samples.push(Location::probe(probe.location.line), Counted::Executions, count);
                if let Some(callee) = callee {
                    samples.push(probe.location, Counted::Calls(callee), count);
                }
                continue;
            }
            samples.push(probe.location, Counted::Executions, count);
            zeros.push(record.zeros);
            if probe.location.line == ENTRY_PROBE {
                add(&mut samples.head, count);
                // No branch shows the call of an inlinee, but it was called as often as its first block executed.
                if is_inlined {
                    add(draft.inferred_calls.get_or_insert(0), count);
                }
            }
        }

        // Zeros tell the compiler that the other blocks exist and did not execute.
        zeros.sort_unstable();
        zeros.dedup();
        for &ZerosId(id) in zeros.iter() {
            draft.add_zeros(self.probes.zeros.get(id));
        }
    }
}
