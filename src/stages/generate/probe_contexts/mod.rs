//! Context-sensitive profiles that count pseudo probes.
//!
//! An item is a probe. A range counts the probes of the blocks in it, and a branch counts the probe of its call. This
//! file finds those, and makes samples from a tally of them. [`placement`] finds their contexts.

mod placement;
mod tail_calls;

pub use placement::ProbePlacement;

use super::finish::{Draft, Finisher};
use super::tally::Correlation;
use crate::base::add;
use crate::binary::Binary;
use crate::model::counts::counters::Step;
use crate::model::function::FunctionId;
use crate::model::profile::inline_paths::PathId;
use crate::model::profile::location::Location;
use crate::model::profile::names::NameId;
use crate::model::profile::samples::Counted;
use crate::model::symbols::Symbols;
use crate::model::symbols::probes::{ProbeId, Probes, RecordId};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ProbeItem {
    id: ProbeId,
    /// The record that has the probe. That saves a search in each context that has the item.
    record: RecordId,
    /// The function that was called, if the probe is a call's and the branch leads to the start of a function.
    callee: Option<NameId>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ProbeInlineStack {
    path: PathId,
    /// The function of the binary that has the probe's address. It tells whether tail calls led there.
    containing_function: Option<FunctionId>,
}

/// What steps and tallies mean in terms of probes.
pub struct ProbeCorrelation<'a> {
    pub binary: &'a Binary,
    pub symbols: &'a Symbols,
    pub probes: &'a Probes,
}

impl Correlation for ProbeCorrelation<'_> {
    type Item = ProbeItem;
    type InlineStack = ProbeInlineStack;

    /// Only line-based profiles have named contexts.
    fn expand(&self, step: Step, _has_named_context: bool, mut emit: impl FnMut(ProbeInlineStack, ProbeItem)) {
        let probes = self.probes;
        let mut emit_probe = |id, callee| {
            let record = probes.record_of(id);
            let containing_function = self.binary.functions.function_at(probes.get(id).address);
            let inline_stack = ProbeInlineStack { path: probes.path(record), containing_function };
            emit(inline_stack, ProbeItem { id, record, callee });
        };
        if let Some((start, last)) = step.range() {
            for (id, probe) in probes.within(start..last.next()) {
                if !probe.is_call() && self.binary.code.class(probe.address).is_instruction() {
                    emit_probe(id, None);
                }
            }
        }
        if let Some((source, target)) = step.branch()
            && let Some((id, _)) = probes.call_at(source)
        {
            emit_probe(id, self.symbols.callees.get(&target).copied());
        }
    }
}

impl Finisher for ProbeCorrelation<'_> {
    /// The records that have a counted block.
    type Scratch = Vec<RecordId>;

    fn read_tally(
        &self,
        items: impl Iterator<Item = (ProbeItem, u64)> + Clone,
        draft: &mut Draft,
        records: &mut Vec<RecordId>,
    ) {
        let probes = self.probes;
        let samples = &mut draft.samples;
        records.clear();
        for (ProbeItem { id, record, callee }, count) in items {
            let probe = probes.get(id);
            let is_inlined = self.symbols.paths.caller(probes.path(record)).is_some();
            draft.was_inlined |= is_inlined;
            add(&mut samples.total, count);
            if probe.is_call() {
                samples.push(Location::probe(probe.index()), Counted::Executions, count);
                if let Some(callee) = callee {
                    samples.push(probes.location(id), Counted::Calls(callee), count);
                }
                continue;
            }
            samples.push(probes.location(id), Counted::Executions, count);
            records.push(record);
            if probe.is_entry() {
                add(&mut samples.head, count);
                // No branch shows the call of an inlinee, but it was called as often as its first block executed.
                if is_inlined {
                    add(draft.inferred_calls.get_or_insert(0), count);
                }
            }
        }

        // Zeros tell the compiler that the other blocks exist and did not execute.
        records.sort_unstable();
        records.dedup();
        for &record in records.iter() {
            draft.zeros.extend(probes.of_record(record).map(|id| probes.location(id)));
        }
    }

    fn complete(&self, function: NameId, draft: &mut Draft) {
        draft.samples.checksum = self.probes.checksum(function);
    }
}
