//! Packed values for the nodes of a tree, stored once if they are equal.
//!
//! Where contexts run into the millions, most were sampled once or twice, and few of their values are distinct.

use std::hash::BuildHasher;
use std::sync::Mutex;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::base::memory::prefetch;
use crate::base::{lock, varint};

/// Either a shard of the shared values and a position in it, or, with [`OWNED`] set, the index of a value with a
/// single user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle(pub(super) u32);

const OWNED: u32 = 1 << 31;
const SHARDS: u32 = 16;
const SHARED_AT_ONCE: usize = 64;

/// A longer value seldom has an equal, and if it were shared it would stay behind when its user is done with it.
const SHORT_BYTES: usize = 48;

impl Handle {
    #[inline]
    pub fn is_shared(self) -> bool {
        self.0 & OWNED == 0
    }

    /// The place of a pair in a cache of `len` slots.
    #[inline]
    pub fn slot_with(self, other: Self, len: usize) -> usize {
        let mixed = (self.0.wrapping_mul(0x85eb_ca6b).rotate_left(15) ^ other.0).wrapping_mul(0x9e37_79b9);
        ((u64::from(mixed) * len as u64) >> 32) as usize
    }
}

#[derive(Default)]
pub struct Store {
    shared: [Shard; SHARDS as usize],
    hasher: RandomState,
    owned: Owned,
}

impl Store {
    #[inline]
    pub fn get(&self, handle: Handle) -> &[u8] {
        match handle.is_shared() {
            true => value_at(&self.shared[(handle.0 % SHARDS) as usize].values, handle.0),
            false => &self.owned.values[(handle.0 & !OWNED) as usize],
        }
    }

    #[inline]
    pub fn prefetch(&self, handle: Handle) {
        match handle.is_shared() {
            true => prefetch(&self.shared[(handle.0 % SHARDS) as usize].values[(handle.0 / SHARDS) as usize]),
            false => prefetch(&self.owned.values[(handle.0 & !OWNED) as usize]),
        }
    }

    /// Stores a value that will seldom change.
    pub fn share(&mut self, value: &[u8]) -> Handle {
        let hash = self.hasher.hash_one(value);
        self.shared[shard_of(hash)].share(value, hash, &self.hasher).unwrap_or_else(|| self.owned.replace(None, value))
    }

    /// Lets several threads use the store at once.
    pub fn sharer(&mut self) -> Sharer<'_> {
        let Self { shared, hasher, owned } = self;
        Sharer { shared: shared.each_mut().map(Mutex::new), hasher, owned: Mutex::new(owned) }
    }

    /// Stores a value that may change again, in place of `old`.
    pub fn replace(&mut self, old: Option<Handle>, value: &[u8]) -> Handle {
        self.owned.replace(old, value)
    }

    pub fn release(&mut self, handle: Handle) {
        self.owned.release(handle);
    }

    /// Frees the index that finds equal values. Later ones are shared only among themselves.
    pub fn forget_index(&mut self) {
        self.shared.iter_mut().for_each(|shard| shard.index = HashTable::new());
    }
}

pub struct Sharer<'a> {
    shared: [Mutex<&'a mut Shard>; SHARDS as usize],
    hasher: &'a RandomState,
    owned: Mutex<&'a mut Owned>,
}

impl Sharer<'_> {
    pub fn share(&self, value: &[u8]) -> Handle {
        let hash = self.hasher.hash_one(value);
        let shared = lock(&self.shared[shard_of(hash)]).share(value, hash, self.hasher);
        shared.unwrap_or_else(|| self.replace(None, value))
    }

    /// Stores many values, and shares the short ones. It waits for memory for many at once.
    pub fn store_all<'v>(&self, values: impl ExactSizeIterator<Item = &'v [u8]>) -> Vec<Handle> {
        let (mut handles, mut waiting) = (vec![Handle(0); values.len()], [const { Vec::new() }; SHARDS as usize]);
        for (index, value) in values.enumerate() {
            if value.len() > SHORT_BYTES {
                handles[index] = self.replace(None, value);
                continue;
            }
            let hash = self.hasher.hash_one(value);
            let waiting = &mut waiting[shard_of(hash)];
            waiting.push((hash, index, value));
            if waiting.len() == SHARED_AT_ONCE {
                self.share_in_one_shard(waiting, &mut handles);
            }
        }
        waiting.iter_mut().for_each(|waiting| self.share_in_one_shard(waiting, &mut handles));
        handles
    }

    /// Each value comes with its hash and its index in `handles`.
    fn share_in_one_shard(&self, values: &mut Vec<(u64, usize, &[u8])>, handles: &mut [Handle]) {
        let Some(&(hash, ..)) = values.first() else { return };
        let mut shard = lock(&self.shared[shard_of(hash)]);
        values.iter().for_each(|&(hash, ..)| shard.prefetch_match(hash));
        for (hash, index, value) in values.drain(..) {
            handles[index] = shard.share(value, hash, self.hasher).unwrap_or_else(|| self.replace(None, value));
        }
    }

    pub fn release(&self, handle: Handle) {
        lock(&self.owned).release(handle);
    }

    pub fn replace(&self, old: Option<Handle>, value: &[u8]) -> Handle {
        lock(&self.owned).replace(old, value)
    }

    pub fn read<T>(&self, handle: Handle, read: impl FnOnce(&[u8]) -> T) -> T {
        match handle.is_shared() {
            true => read(value_at(&lock(&self.shared[(handle.0 % SHARDS) as usize]).values, handle.0)),
            false => read(&lock(&self.owned).values[(handle.0 & !OWNED) as usize]),
        }
    }
}

/// By bits of the hash that the shard's own table does not use.
#[inline]
fn shard_of(hash: u64) -> usize {
    ((hash >> 32) as u32 % SHARDS) as usize
}

#[derive(Default)]
struct Shard {
    /// Each after its length. They never change and are never freed.
    values: Vec<u8>,
    index: HashTable<u32>,
}

impl Shard {
    /// Prefetches the value that most likely has this hash.
    #[inline]
    fn prefetch_match(&self, hash: u64) {
        self.index.find(hash, |_| true).inspect(|&&handle| prefetch(&self.values[(handle / SHARDS) as usize]));
    }

    /// Gives nothing once handles cannot address more.
    #[inline]
    fn share(&mut self, value: &[u8], hash: u64, hasher: &RandomState) -> Option<Handle> {
        let Self { values, index } = self;
        if let Some(&handle) = index.find(hash, |&handle| value_at(values, handle) == value) {
            return Some(Handle(handle));
        }
        let handle =
            u32::try_from(values.len() * SHARDS as usize + shard_of(hash)).ok().filter(|&bits| bits < OWNED)?;
        varint::push(values, value.len() as u64);
        values.extend_from_slice(value);
        index.insert_unique(hash, handle, |&handle| hasher.hash_one(value_at(values, handle)));
        Some(Handle(handle))
    }
}

#[inline]
fn value_at(values: &[u8], handle: u32) -> &[u8] {
    let mut rest = &values[(handle / SHARDS) as usize..];
    let len = varint::take(&mut rest);
    &rest[..len as usize]
}

#[derive(Default)]
struct Owned {
    values: Vec<Box<[u8]>>,
    free: Vec<u32>,
}

impl Owned {
    fn release(&mut self, handle: Handle) {
        if !handle.is_shared() {
            self.values[(handle.0 & !OWNED) as usize] = Box::default();
            self.free.push(handle.0 & !OWNED);
        }
    }

    fn replace(&mut self, old: Option<Handle>, value: &[u8]) -> Handle {
        let reused = old.filter(|old| !old.is_shared()).map(|old| old.0 & !OWNED).or_else(|| self.free.pop());
        let index = reused.unwrap_or_else(|| {
            self.values.push(Box::default());
            self.values.len() as u32 - 1
        });
        match &mut self.values[index as usize] {
            slot if slot.len() == value.len() => slot.copy_from_slice(value),
            slot => *slot = value.into(),
        }
        Handle(index | OWNED)
    }
}
