//! Holds the packed values of a tree's nodes. It takes bytes, and gives a 32-bit [`Handle`] for them.
//!
//! Where there are millions of contexts, most were sampled once or twice, and few of their values are distinct. So a
//! value is stored in one of two ways:
//!
//! - A *shared* value is stored once for all who have the same bytes. It never changes and is never freed.
//! - An *owned* value has a single user, who can replace or release it.

mod handle;
mod owned;
mod sharer;

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
pub use handle::Handle;
use handle::PARTITIONS;
use hashbrown::HashTable;
use owned::OwnedValues;
pub use sharer::Sharer;

use crate::base::memory::prefetch;
use crate::base::varint;

#[derive(Default)]
pub struct Store {
    shared: [Partition; PARTITIONS],
    hasher: RandomState,
    owned: [OwnedValues; PARTITIONS],
}

impl Store {
    #[inline]
    pub fn get(&self, handle: Handle) -> &[u8] {
        let partition = handle.partition();
        if handle.is_shared() { self.shared[partition].get(handle) } else { self.owned[partition].get(handle) }
    }

    /// Asks the processor to fetch what [`Self::get`] will read first.
    #[inline]
    pub fn prefetch(&self, handle: Handle) {
        if handle.is_shared() {
            prefetch(&self.shared[handle.partition()].bytes[handle.offset()]);
        } else {
            self.owned[handle.partition()].prefetch(handle);
        }
    }

    /// Stores a value that will seldom change. It is shared, unless its partition is full.
    pub fn share(&mut self, value: &[u8]) -> Handle {
        let hash = self.hasher.hash_one(value);
        let shared = self.shared[partition_of(hash)].share(value, hash, &self.hasher);
        shared.unwrap_or_else(|| self.replace(None, value))
    }

    /// Lets several threads use the store at once.
    pub fn sharer(&mut self) -> Sharer<'_> {
        Sharer::new(self)
    }

    /// Stores an owned value, which may change again. The caller gives up `old`.
    pub fn replace(&mut self, old: Option<Handle>, value: &[u8]) -> Handle {
        let partition = owned_partition(old, value, &self.hasher);
        self.owned[partition].replace(partition, old, value)
    }

    /// Frees the value if it is owned.
    pub fn release(&mut self, handle: Handle) {
        if !handle.is_shared() {
            self.owned[handle.partition()].release(handle);
        }
    }

    /// Frees the index that finds equal values. Later ones are shared only among themselves.
    pub fn forget_index(&mut self) {
        for partition in &mut self.shared {
            partition.index = HashTable::new();
        }
    }
}

/// What adding up values needs of a [`Store`].
pub trait Storage {
    /// `read` must not use the store.
    fn read<T>(&self, handle: Handle, read: impl FnOnce(&[u8]) -> T) -> T;
    fn share(&mut self, value: &[u8]) -> Handle;
    fn replace(&mut self, old: Option<Handle>, value: &[u8]) -> Handle;
}

impl Storage for Store {
    #[inline]
    fn read<T>(&self, handle: Handle, read: impl FnOnce(&[u8]) -> T) -> T {
        read(self.get(handle))
    }

    fn share(&mut self, value: &[u8]) -> Handle {
        Store::share(self, value)
    }

    fn replace(&mut self, old: Option<Handle>, value: &[u8]) -> Handle {
        Store::replace(self, old, value)
    }
}

/// An owned value that is replaced keeps its place.
#[inline]
fn owned_partition(old: Option<Handle>, value: &[u8], hasher: &RandomState) -> usize {
    match old {
        Some(old) if !old.is_shared() => old.partition(),
        _ => partition_of(hasher.hash_one(value)),
    }
}

/// Chooses by the middle bits of the hash, because a partition's own table uses the lowest and the highest.
#[inline]
fn partition_of(hash: u64) -> usize {
    (hash >> 32) as usize % PARTITIONS
}

/// The shared values whose hashes lead to one partition.
#[derive(Default)]
struct Partition {
    /// The values one after another, each after its length as a varint.
    bytes: Vec<u8>,
    /// Finds a value by its contents.
    index: HashTable<Handle>,
}

impl Partition {
    #[inline]
    fn get(&self, handle: Handle) -> &[u8] {
        value_at(&self.bytes, handle)
    }

    /// Prefetches the value that most likely has this hash.
    #[inline]
    fn prefetch_match(&self, hash: u64) {
        // A real comparison would wait for the very memory that is to be prefetched.
        if let Some(handle) = self.index.find(hash, |_| true) {
            prefetch(&self.bytes[handle.offset()]);
        }
    }

    /// Finds the value, or adds it. Gives nothing if it is new and a handle could not address it.
    #[inline]
    fn share(&mut self, value: &[u8], hash: u64, hasher: &RandomState) -> Option<Handle> {
        let Self { bytes, index } = self;
        if let Some(&handle) = index.find(hash, |&handle| value_at(bytes, handle) == value) {
            return Some(handle);
        }
        let handle = Handle::shared(partition_of(hash), bytes.len())?;
        varint::push(bytes, value.len() as u64);
        bytes.extend_from_slice(value);
        index.insert_unique(hash, handle, |&handle| hasher.hash_one(value_at(bytes, handle)));
        Some(handle)
    }
}

/// The value that a handle points to among the bytes of its partition.
#[inline]
fn value_at(bytes: &[u8], handle: Handle) -> &[u8] {
    let mut rest = &bytes[handle.offset()..];
    let len = varint::take(&mut rest);
    &rest[..len as usize]
}
