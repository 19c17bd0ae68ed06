//! Context-sensitive profiles that count pseudo probes.
//!
//! An item is a probe. A range counts the probes of the blocks in it, and a branch counts the probe of its call. This
//! file finds those, [`placement`] finds their contexts, and [`finisher`] makes samples from a tally of them.

mod finisher;
mod jump_graph;
mod placement;
mod tail_calls;

pub use finisher::ProbeFinisher;
use finisher::{ItemKind, ProbeItem};
use foldhash::HashMap;
pub use placement::ProbePlacement;
pub use tail_calls::TailCalls;

use super::tally::Correlation;
use crate::base::address::CodeAddress;
use crate::base::id::IdVec;
use crate::model::counts::counters::Step;
use crate::model::profile::inline_paths::InlinePaths;
use crate::model::profile::names::NameId;
use crate::model::symbols::sampled::BranchCount;
use crate::model::symbols::sampled_probes::{BlockId, RecordId, SampledProbe, SampledProbes};
use crate::model::tallies::ItemId;

struct Call {
    probe: SampledProbe,
    /// It is absent if the branch leads to the start of no function.
    callee: Option<NameId>,
}

/// What steps mean in terms of probes. The first item ids are those of the blocks, and the calls follow.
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

    pub fn into_items(self) -> IdVec<ItemId, ProbeItem> {
        let Self { paths, probes, calls, .. } = self;
        let item = |probe: &SampledProbe, kind| {
            let is_inlined = paths.caller(probes.records[probe.record].path).is_some();
            ProbeItem { location: probe.location, is_inlined, kind }
        };
        let blocks = probes.blocks.iter().map(|probe| item(probe, ItemKind::Block(probes.records[probe.record].zeros)));
        let calls =
            calls.iter().map(|call| item(&call.probe, call.callee.map_or(ItemKind::CallOfUnknown, ItemKind::Call)));
        blocks.chain(calls).collect()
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
