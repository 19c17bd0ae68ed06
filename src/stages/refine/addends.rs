//! Sums of samples that are worked out only when the pre-inliner asks for them.
//!
//! A context is merged again each time that one of its callers is promoted, and nothing reads most of the sums on the
//! way. So a merge only notes its two values, in the node that it leaves unused. That takes no memory, and no lock:
//!
//! ```text
//! destination -> sum -> samples of the source
//!                 `---> sum -> ...              what the destination had before
//! ```

use rayon::prelude::*;

use crate::base::parallel::Pool;
use crate::model::profile::Profile;
use crate::model::profile::samples::{Accumulator, Packed};
use crate::model::profile::store::{Handle, Store};
use crate::model::profile::tree::{NodeId, Tree};

/// This many addends are worth a second thread.
const MANY_ADDENDS: usize = 256;

/// So many values are fetched together, so that their cache misses overlap.
const FETCHED_AT_ONCE: usize = 32;

/// Tells the samples of two versions of a function, which cannot be added.
#[derive(Clone, Copy)]
pub struct Versions<'a> {
    /// It is absent if no samples have a checksum.
    store: Option<&'a Store>,
}

impl<'a> Versions<'a> {
    pub fn new(store: &'a Store, have_checksums: bool) -> Self {
        Self { store: have_checksums.then_some(store) }
    }

    #[inline]
    pub fn can_add(self, tree: &Tree, existing: Handle, added: Handle) -> bool {
        let Some(store) = self.store else { return true };
        let samples = |value| Packed::new(store.get(last_addend(tree, value)));
        samples(existing).accepts(samples(added).checksum)
    }
}

/// A sum has the checksum of what was added last.
fn last_addend(tree: &Tree, mut value: Handle) -> Handle {
    while let Some([_, added]) = tree.addends(value) {
        value = added;
    }
    value
}

/// Turns noted sums into stored samples.
#[derive(Default)]
pub struct Settler {
    adders: Pool<Adder>,
}

impl Settler {
    /// Gives each of `nodes` samples that can be read.
    pub fn settle(&self, profile: &mut Profile, nodes: &[NodeId]) {
        let Profile { tree, store, .. } = &*profile;
        let noted = |&node| Some((node, tree.value(node).filter(|&value| tree.addends(value).is_some())?));
        let unsettled: Vec<(NodeId, Handle)> = nodes.iter().filter_map(noted).collect();
        let sum_of = |&(node, value): &(NodeId, Handle)| (node, self.sum(tree, store, &[value]));
        let addends: usize = unsettled.iter().map(|&(_, value)| tree.addend_count(value)).sum();
        let sums: Vec<(NodeId, Sum)> = if addends < MANY_ADDENDS {
            unsettled.iter().map(sum_of).collect()
        } else {
            unsettled.par_iter().map(sum_of).collect()
        };
        for (node, sum) in sums {
            sum.give_to(node, profile);
        }
    }

    /// Gives `node` the sum of `values`, which were taken from their nodes.
    pub fn settle_as(&self, profile: &mut Profile, node: NodeId, values: &[Handle]) {
        match *values {
            [] => {}
            [only] if profile.tree.addends(only).is_none() => drop(profile.tree.set_value(node, Some(only))),
            _ => self.sum(&profile.tree, &profile.store, values).give_to(node, profile),
        }
    }

    fn sum(&self, tree: &Tree, store: &Store, values: &[Handle]) -> Sum {
        let mut addends = stored_addends(tree, values);
        let add_up =
            |values: &mut dyn Iterator<Item = &[u8]>| self.adders.with(Adder::default, |adder| adder.sum(values));
        let add_stored = |handles: &[Handle]| {
            let fetched = handles.chunks(FETCHED_AT_ONCE).flat_map(|handles| {
                handles.iter().for_each(|&handle| store.prefetch(handle));
                handles
            });
            add_up(&mut fetched.map(|&handle| store.get(handle)))
        };
        let packed = if addends.len() < 2 * MANY_ADDENDS {
            add_stored(&addends)
        } else {
            let parts: Vec<Vec<u8>> = addends.par_chunks(MANY_ADDENDS).map(add_stored).collect();
            add_up(&mut parts.iter().map(Vec::as_slice))
        };
        addends.retain(|addend| !addend.is_shared());
        Sum { packed, unused: addends }
    }
}

/// The stored values that `values` are the sum of. The last addend is last.
fn stored_addends(tree: &Tree, values: &[Handle]) -> Vec<Handle> {
    // Going breadth first lets the cache misses overlap. Each sum is replaced by its two addends.
    let mut all = values.to_vec();
    let mut stored = 0;
    let mut next = 0;
    while let Some(&value) = all.get(next) {
        next += 1;
        if let Some(addends) = tree.addends(value) {
            addends.iter().for_each(|&addend| tree.prefetch_addends(addend));
            all.extend(addends);
        } else {
            all[stored] = value;
            stored += 1;
        }
    }
    all.truncate(stored);
    if let Some(&last) = values.last() {
        let last = last_addend(tree, last);
        let position = all.iter().rposition(|&addend| addend == last).expect("it is among the addends");
        all.swap(position, stored - 1);
    }
    all
}

#[derive(Default)]
struct Adder {
    accumulator: Accumulator,
    packed: Vec<u8>,
}

impl Adder {
    fn sum(&mut self, values: &mut dyn Iterator<Item = &[u8]>) -> Vec<u8> {
        for value in values {
            self.accumulator.add(Packed::new(value));
        }
        self.accumulator.take(&mut self.packed);
        self.packed.clone()
    }
}

struct Sum {
    packed: Vec<u8>,
    /// The addends that nothing else has.
    unused: Vec<Handle>,
}

impl Sum {
    fn give_to(self, node: NodeId, profile: &mut Profile) {
        for addend in self.unused {
            profile.store.release(addend);
        }
        let value = profile.store.replace(None, &self.packed);
        profile.tree.set_value(node, Some(value));
    }
}
