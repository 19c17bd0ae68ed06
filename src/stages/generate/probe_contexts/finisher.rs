//! Takes a tally of probes, and gives its samples.
//!
//! It has all that it needs of each item in one place, so the tables that placed the items can be freed first.

use crate::base::add;
use crate::base::id::IdVec;
use crate::base::intern::BytesInterner;
use crate::model::profile::location::Location;
use crate::model::profile::names::NameId;
use crate::model::profile::samples::Counted;
use crate::model::symbols::probes::ENTRY_PROBE;
use crate::model::symbols::sampled_probes::ZerosId;
use crate::model::tallies::ItemId;
use crate::stages::generate::finish::{Draft, Finisher};

#[derive(Clone, Copy)]
pub struct ProbeItem {
    pub location: Location,
    pub is_inlined: bool,
    pub kind: ItemKind,
}

#[derive(Clone, Copy)]
pub enum ItemKind {
    /// It has the zeros of its record.
    Block(ZerosId),
    Call(NameId),
    /// A call that leads to the start of no function.
    CallOfUnknown,
}

pub struct ProbeFinisher {
    pub items: IdVec<ItemId, ProbeItem>,
    pub zeros: BytesInterner,
}

impl Finisher for ProbeFinisher {
    type Item = ProbeItem;
    /// The zeros of the records that have a counted block.
    type Scratch = Vec<ZerosId>;

    #[inline]
    fn item(&self, id: ItemId) -> ProbeItem {
        self.items[id]
    }

    fn read_tally(
        &self,
        items: impl Iterator<Item = (ProbeItem, u64)> + Clone,
        draft: &mut Draft,
        zeros: &mut Vec<ZerosId>,
    ) {
        let samples = &mut draft.samples;
        zeros.clear();
        for (ProbeItem { location, is_inlined, kind }, count) in items {
            draft.was_inlined |= is_inlined;
            add(&mut samples.total, count);
            let ItemKind::Block(zeros_of_record) = kind else {
                samples.push(Location::probe(location.line), Counted::Executions, count);
                if let ItemKind::Call(callee) = kind {
                    samples.push(location, Counted::Calls(callee), count);
                }
                continue;
            };
            samples.push(location, Counted::Executions, count);
            zeros.push(zeros_of_record);
            if location.line == ENTRY_PROBE {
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
            draft.add_zeros(self.zeros.get(id));
        }
    }
}
