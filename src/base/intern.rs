//! Takes values, and gives each distinct one a number, counting from 0.
//!
//! Each value is stored once. The hash table holds only the numbers, where a map from values to numbers would hold a
//! second copy of every value. An owner wraps the numbers in an id type of its own.

use std::hash::{BuildHasher, Hash};
use std::ops::Index;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

/// Stores each distinct value once, and numbers them in order of arrival.
pub struct Interner<T> {
    values: Vec<T>,
    index: HashTable<u32>,
    hasher: RandomState,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: Vec::new(), index: HashTable::new(), hasher: RandomState::default() }
    }
}

impl<T: Hash + Eq> Interner<T> {
    /// Numbers values that are known to be distinct, and takes over their vector.
    pub fn of_distinct(values: Vec<T>) -> Self {
        let hasher = RandomState::default();
        let mut index = HashTable::with_capacity(values.len());
        let hash = |&id: &u32| hasher.hash_one(&values[id as usize]);
        for id in 0..values.len() as u32 {
            index.insert_unique(hash(&id), id, hash);
        }
        Self { values, index, hasher }
    }

    /// The number of `value`, which is added if it is new.
    #[inline]
    pub fn intern(&mut self, value: T) -> u32 {
        let Self { values, index, hasher } = self;
        let hash = hasher.hash_one(&value);
        let is_same = |&id: &u32| values[id as usize] == value;
        let rehash = |&id: &u32| hasher.hash_one(&values[id as usize]);
        match index.entry(hash, is_same, rehash) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                let id = values.len() as u32;
                values.push(value);
                entry.insert(id);
                id
            }
        }
    }

    /// The number of `value`, if it has been added.
    pub fn find(&self, value: &T) -> Option<u32> {
        let hash = self.hasher.hash_one(value);
        self.index.find(hash, |&id| self.values[id as usize] == *value).copied()
    }

    pub fn into_values(self) -> Vec<T> {
        self.values
    }

    pub fn values(&self) -> &[T] {
        &self.values
    }
}

impl<T> Index<u32> for Interner<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: u32) -> &T {
        &self.values[id as usize]
    }
}

/// An [`Interner`] for byte strings, which share one allocation.
#[derive(Default)]
pub struct BytesInterner {
    /// The strings, one after another.
    bytes: Vec<u8>,
    /// Where each string ends in `bytes`, which is where the next one starts.
    ends: Vec<usize>,
    index: HashTable<u32>,
    hasher: RandomState,
}

impl BytesInterner {
    pub fn intern(&mut self, value: &[u8]) -> u32 {
        let Self { bytes, ends, index, hasher } = self;
        let hash = hasher.hash_one(value);
        if let Some(&id) = index.find(hash, |&id| slice(bytes, ends, id) == value) {
            return id;
        }
        let id = ends.len() as u32;
        bytes.extend_from_slice(value);
        ends.push(bytes.len());
        index.insert_unique(hash, id, |&id| hasher.hash_one(slice(bytes, ends, id)));
        id
    }

    #[inline]
    pub fn get(&self, id: u32) -> &[u8] {
        slice(&self.bytes, &self.ends, id)
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }
}

#[inline]
fn slice<'a>(bytes: &'a [u8], ends: &[usize], id: u32) -> &'a [u8] {
    let index = id as usize;
    let start = if index == 0 { 0 } else { ends[index - 1] };
    &bytes[start..ends[index]]
}
