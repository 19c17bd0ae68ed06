//! Dense `u32` ids for distinct values.

use std::hash::{BuildHasher, Hash};
use std::ops::Index;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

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
    #[inline]
    pub fn intern(&mut self, value: T) -> u32 {
        let Self { values, index, hasher } = self;
        let hash = hasher.hash_one(&value);
        let entry = index.entry(hash, |&id| values[id as usize] == value, |&id| hasher.hash_one(&values[id as usize]));
        *entry
            .or_insert_with(|| {
                values.push(value);
                values.len() as u32 - 1
            })
            .get()
    }

    pub fn find(&self, value: &T) -> Option<u32> {
        self.index.find(self.hasher.hash_one(value), |&id| self.values[id as usize] == *value).copied()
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

/// The same for byte strings, which share one allocation.
#[derive(Default)]
pub struct BytesInterner {
    bytes: Vec<u8>,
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
    let start = id.checked_sub(1).map_or(0, |previous| ends[previous as usize]);
    &bytes[start..ends[id as usize]]
}
