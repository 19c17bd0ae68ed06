//! A cache of finished nodes. Where contexts run into the millions, most have the tally and the callees of another.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use super::Credit;
use crate::base::memory::prefetch;
use crate::model::profile::names::NameId;
use crate::model::profile::store::Handle;
use crate::model::profile::tree::SiteId;

const CREDITS: usize = 4;

/// All that a node's samples depend on: its tally, its function with its head count, and its children's credits.
/// There is one only if the counts are low, as they are in nodes that have an equal.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(Handle, [u32; 1 + CREDITS]);

impl Key {
    #[inline]
    pub fn new(tally: Handle, function: NameId, head: Option<u64>, credits: &[(SiteId, u64)]) -> Option<Self> {
        let with_count = |id: u32, count| Some(id.checked_mul(1 << u8::BITS)? | u32::from(narrow(count)?));
        let mut words = [0; 1 + CREDITS];
        words[0] = with_count(function.0, head).filter(|_| tally.is_shared() && credits.len() <= CREDITS)?;
        for (word, &(site, count)) in words[1..].iter_mut().zip(credits) {
            *word = with_count(site.index(), Some(count))?;
        }
        Some(Self(tally, words))
    }
}

/// A low count as one more than it is, and none as 0.
#[inline]
fn narrow(count: Option<u64>) -> Option<u8> {
    count.map_or(Some(0), |count| count.saturating_add(1).try_into().ok())
}

#[derive(Clone, Copy)]
pub struct Finished {
    pub samples: Handle,
    pub credit: Credit,
    pub was_inlined: bool,
    /// Whether its tally has head counts for children.
    pub has_heads: bool,
}

#[derive(Clone, Copy)]
struct Slot {
    key: Key,
    samples: Handle,
    credit: u8,
    was_inlined: bool,
    has_heads: bool,
}

/// One cache line, with the slot that was used last in front.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Set([Option<Slot>; 2]);

#[derive(Default)]
pub struct Recent {
    sets: Vec<Set>,
    hasher: RandomState,
}

impl Recent {
    pub fn new(slots: usize) -> Self {
        Self { sets: vec![Set::default(); 1 + slots / 2], hasher: RandomState::default() }
    }

    #[inline]
    pub fn get(&mut self, key: Key) -> Option<Finished> {
        let set = self.set(key);
        let index = set.iter().position(|slot| slot.is_some_and(|slot| slot.key == key))?;
        set.swap(0, index);
        let Slot { samples, credit, was_inlined, has_heads, .. } = set[0]?;
        Some(Finished { samples, credit: u64::from(credit).checked_sub(1), was_inlined, has_heads })
    }

    /// Most nodes that are new never have an equal, so the slot in front is not given up for one.
    #[inline]
    pub fn insert(&mut self, key: Key, Finished { samples, credit, was_inlined, has_heads }: Finished) {
        if let Some(credit) = narrow(credit).filter(|_| samples.is_shared()) {
            let set = self.set(key);
            set[usize::from(set[0].is_some())] = Some(Slot { key, samples, credit, was_inlined, has_heads });
        }
    }

    #[inline]
    pub fn prefetch(&self, key: Key) {
        prefetch(&self.sets[self.index(key)]);
    }

    #[inline]
    fn set(&mut self, key: Key) -> &mut [Option<Slot>; 2] {
        let index = self.index(key);
        &mut self.sets[index].0
    }

    #[inline]
    fn index(&self, key: Key) -> usize {
        ((u128::from(self.hasher.hash_one(key)) * self.sets.len() as u128) >> 64) as usize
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
        let (mut tree, tally) = (Tree::new(Names::default()), Store::default().share(b"tally"));
        let callee = tree.names.intern(b"callee");
        let sites = [1, 2].map(|index| tree.site(callee, Location::probe(index)));
        let counts = [0, 1, 254, 255, 256, 257, u64::MAX];
        let mut credits = vec![vec![], vec![(sites[0], 0); CREDITS], vec![(sites[0], 0); CREDITS + 1]];
        credits.extend(sites.iter().flat_map(|&site| counts.map(|count| vec![(site, count)])));

        let mut keys = Vec::new();
        for function in [0, 1, 1 << 24].map(NameId) {
            for head in counts.map(Some).into_iter().chain([None]) {
                keys.extend(credits.iter().filter_map(|credits| Key::new(tally, function, head, credits)));
            }
        }
        // Two functions, four heads and eight lists of credits are low enough.
        assert_eq!(keys.len(), 2 * 4 * 8);
        assert_eq!(foldhash::HashSet::from_iter(&keys).len(), keys.len());
    }

    #[test]
    fn a_credit_comes_back_whole_or_not_at_all() {
        let samples = Store::default().share(b"samples");
        let key = Key::new(samples, NameId(0), None, &[]).unwrap();
        let recalled = |credit| {
            let mut recent = Recent::new(1);
            recent.insert(key, Finished { samples, credit, was_inlined: false, has_heads: false });
            recent.get(key).map(|finished| finished.credit)
        };
        let expected = [Some(None), Some(Some(0)), Some(Some(254)), None, None];
        assert_eq!([None, Some(0), Some(254), Some(255), Some(u64::MAX)].map(recalled), expected);
    }
}
