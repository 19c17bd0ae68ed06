//! Packed values for the nodes of a tree, stored once if they are equal.
//!
//! Where contexts run into the millions, most were sampled once or twice, and few of their values are distinct.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::support::varint;

/// Either a position among the shared values, or, with [`OWNED`] set, the index of a value with a single user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle(pub(super) u32);

const OWNED: u32 = 1 << 31;

impl Handle {
    #[inline]
    pub fn is_shared(self) -> bool {
        self.0 & OWNED == 0
    }

    /// A number that is the same for equal handles.
    #[inline]
    pub fn key(self) -> u32 {
        self.0
    }
}

#[derive(Default)]
pub struct Store {
    /// Each value after its length. They never change and are never freed.
    shared: Vec<u8>,
    index: HashTable<u32>,
    hasher: RandomState,
    owned: Vec<Box<[u8]>>,
    free: Vec<u32>,
}

impl Store {
    #[inline]
    pub fn get(&self, handle: Handle) -> &[u8] {
        if handle.is_shared() { shared_at(&self.shared, handle.0) } else { &self.owned[(handle.0 & !OWNED) as usize] }
    }

    /// Stores a value that will seldom change.
    pub fn share(&mut self, value: &[u8]) -> Handle {
        let Self { shared, index, hasher, .. } = self;
        let hash = hasher.hash_one(value);
        if let Some(&position) = index.find(hash, |&position| shared_at(shared, position) == value) {
            return Handle(position);
        }
        let Some(position) = u32::try_from(shared.len()).ok().filter(|&position| position < OWNED) else {
            return self.replace(None, value);
        };
        varint::push(shared, value.len() as u64);
        shared.extend_from_slice(value);
        index.insert_unique(hash, position, |&position| hasher.hash_one(shared_at(shared, position)));
        Handle(position)
    }

    /// Stores a value that may change again, in place of `old`.
    pub fn replace(&mut self, old: Option<Handle>, value: &[u8]) -> Handle {
        let reused = old.filter(|old| !old.is_shared()).map(|old| old.0 & !OWNED).or_else(|| self.free.pop());
        let index = reused.unwrap_or_else(|| {
            self.owned.push(Box::default());
            self.owned.len() as u32 - 1
        });
        match &mut self.owned[index as usize] {
            slot if slot.len() == value.len() => slot.copy_from_slice(value),
            slot => *slot = value.into(),
        }
        Handle(index | OWNED)
    }

    pub fn release(&mut self, handle: Handle) {
        if !handle.is_shared() {
            self.owned[(handle.0 & !OWNED) as usize] = Box::default();
            self.free.push(handle.0 & !OWNED);
        }
    }

    /// Frees the index that finds equal values. Later ones are shared only among themselves.
    pub fn forget_index(&mut self) {
        self.index = HashTable::new();
    }
}

#[inline]
fn shared_at(shared: &[u8], position: u32) -> &[u8] {
    let mut rest = &shared[position as usize..];
    let len = varint::take(&mut rest);
    &rest[..len as usize]
}
