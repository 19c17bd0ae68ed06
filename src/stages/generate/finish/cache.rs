//! The samples of recently finished nodes, by all that they were made from.
//!
//! Where contexts run into the millions, most were sampled once or twice, and have the tally and the callees of
//! another. Only such nodes are worth keeping, and their counts are low. So a count gets one byte here, and a node that
//! needs more is not cached.
//!
//! All threads use one cache, so that it hits as often on many as on few. None waits: a set that is in use is a miss.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use parking_lot::Mutex;

use super::InferredCalls;
use crate::base::memory::prefetch;
use crate::model::profile::store::Handle;
use crate::model::profile::tree::SiteId;

/// A key has room for the inferred calls of this many children.
const MAX_CALLEES: usize = 4;

/// An optional count in one byte: 0 for none, and otherwise one more than the count.
#[derive(Clone, Copy)]
struct SmallCount(u8);

impl SmallCount {
    /// Gives nothing if the count is too high.
    #[inline]
    fn new(count: Option<u64>) -> Option<Self> {
        match count {
            None => Some(Self(0)),
            Some(count) => u8::try_from(count.saturating_add(1)).ok().map(Self),
        }
    }

    #[inline]
    fn get(self) -> Option<u64> {
        u64::from(self.0).checked_sub(1)
    }
}

/// Packs an id and a count into a word, if both fit.
///
/// ```text
/// | id           | SmallCount |
///  31           8 7          0
/// ```
#[inline]
fn id_with_count(id: u32, count: Option<u64>) -> Option<u32> {
    let shifted_id = id.checked_mul(1 << u8::BITS)?;
    let SmallCount(count) = SmallCount::new(count)?;
    Some(shifted_id | u32::from(count))
}

/// All that a node's samples depend on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    tally: Handle,
    /// The head count, and then the site of each child with its inferred calls. The rest are 0.
    /// They are one array so that they hash as one.
    words: [u32; 1 + MAX_CALLEES],
}

impl Key {
    /// Gives nothing for a node that is not to be cached.
    #[inline]
    pub fn new(tally: Handle, head: Option<u64>, inferred_calls: &[(SiteId, u64)]) -> Option<Self> {
        // No other node has a tally that is not shared.
        if !tally.is_shared() || inferred_calls.len() > MAX_CALLEES {
            return None;
        }
        let mut words = [0; 1 + MAX_CALLEES];
        words[0] = SmallCount::new(head)?.0.into();
        for (word, &(site, count)) in words[1..].iter_mut().zip(inferred_calls) {
            *word = id_with_count(site.index(), Some(count))?;
        }
        Some(Self { tally, words })
    }
}

/// The result of finishing a node.
#[derive(Clone, Copy)]
pub struct Finished {
    pub samples: Handle,
    pub inferred_calls: InferredCalls,
    pub was_inlined: bool,
    /// Whether its tally has head counts for callees.
    pub has_head_counts: bool,
}

/// A [`Key`] and a [`Finished`]. Two of them and a lock of one byte fit in a cache line.
#[derive(Clone, Copy)]
#[repr(Rust, packed)]
struct Slot {
    key: Key,
    samples: Handle,
    inferred_calls: SmallCount,
    was_inlined: bool,
    has_head_counts: bool,
}

/// The two slots that share a hash, in one cache line. The one that was used last is in front.
#[derive(Default)]
#[repr(align(64))]
struct Set(Mutex<[Option<Slot>; 2]>);

const _: () = assert!(size_of::<Set>() == 64);

/// A two-way set-associative cache.
pub struct Cache {
    sets: Vec<Set>,
    hasher: RandomState,
}

impl Cache {
    pub fn new(slots: usize) -> Self {
        Self { sets: (0..=slots / 2).map(|_| Set::default()).collect(), hasher: RandomState::default() }
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<Finished> {
        let mut slots = self.set_for(key).0.try_lock()?;
        let index = slots.iter().position(|slot| slot.is_some_and(|Slot { key: cached, .. }| cached == key))?;
        slots.swap(0, index);
        let Slot { samples, inferred_calls, was_inlined, has_head_counts, .. } = slots[0]?;
        Some(Finished { samples, inferred_calls: inferred_calls.get(), was_inlined, has_head_counts })
    }

    #[inline]
    pub fn insert(&self, key: Key, finished: Finished) {
        let Finished { samples, inferred_calls, was_inlined, has_head_counts } = finished;
        let Some(inferred_calls) = SmallCount::new(inferred_calls) else { return };
        // Samples that are not shared belong to one node.
        if !samples.is_shared() {
            return;
        }
        let Some(mut slots) = self.set_for(key).0.try_lock() else { return };
        // Most new nodes never have an equal, so the slot in front is not given up for one.
        let index = if slots[0].is_none() { 0 } else { 1 };
        slots[index] = Some(Slot { key, samples, inferred_calls, was_inlined, has_head_counts });
    }

    #[inline]
    pub fn prefetch(&self, key: Key) {
        prefetch(self.set_for(key));
    }

    /// Takes the hash as a fraction of 2^64, and goes that far through the sets. It needs no division.
    #[inline]
    fn set_for(&self, key: Key) -> &Set {
        let hash = self.hasher.hash_one(key);
        &self.sets[((u128::from(hash) * self.sets.len() as u128) >> 64) as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::profile::location::Location;
    use crate::model::profile::names::Names;
    use crate::model::profile::store::Store;
    use crate::model::profile::tree::Tree;

    #[test]
    fn nodes_that_differ_never_have_the_same_key() {
        let mut tree = Tree::new(Names::default());
        let tally = Store::default().share(b"tally");
        let callee = tree.names.intern(b"callee");
        let sites = [1, 2].map(|index| tree.site(callee, Location::probe(index)));
        let counts = [0, 1, 254, 255, 256, 257, u64::MAX];
        let mut call_lists = vec![vec![], vec![(sites[0], 0); MAX_CALLEES], vec![(sites[0], 0); MAX_CALLEES + 1]];
        for site in sites {
            call_lists.extend(counts.map(|count| vec![(site, count)]));
        }

        let mut keys = Vec::new();
        for head in counts.map(Some).into_iter().chain([None]) {
            keys.extend(call_lists.iter().filter_map(|calls| Key::new(tally, head, calls)));
        }
        // Four head counts and eight lists of calls are low enough.
        assert_eq!(keys.len(), 4 * 8);
        assert_eq!(foldhash::HashSet::from_iter(&keys).len(), keys.len());
    }

    #[test]
    fn inferred_calls_come_back_whole_or_not_at_all() {
        let samples = Store::default().share(b"samples");
        let key = Key::new(samples, None, &[]).unwrap();
        let recalled = |inferred_calls| {
            let cache = Cache::new(1);
            cache.insert(key, Finished { samples, inferred_calls, was_inlined: false, has_head_counts: false });
            cache.get(key).map(|finished| finished.inferred_calls)
        };
        let expected = [Some(None), Some(Some(0)), Some(Some(254)), None, None];
        assert_eq!([None, Some(0), Some(254), Some(255), Some(u64::MAX)].map(recalled), expected);
    }
}
