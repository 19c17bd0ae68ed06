//! Packed values that are to be added to a long one later, all at once.
//!
//! A sum of two packed values is written anew, so adding many short ones to a long one takes quadratic time. A function
//! that calls thousands of others, from thousands of contexts, does just that. Here only values of like length are
//! added to each other, as in a merge sort.

use std::hash::Hash;

use foldhash::HashMap;

/// What is added to a value of this many bytes is worth postponing.
pub const LONG_BYTES: usize = 1024;

/// Appends the sum of two packed values to an empty buffer.
pub trait Add: Fn(&[u8], &[u8], &mut Vec<u8>) {}

impl<F: Fn(&[u8], &[u8], &mut Vec<u8>)> Add for F {}

pub struct Postponed<Key> {
    /// Each part is more than twice as long as the next.
    parts: HashMap<Key, Vec<Vec<u8>>>,
}

impl<Key> Default for Postponed<Key> {
    fn default() -> Self {
        Self { parts: HashMap::default() }
    }
}

impl<Key: Eq + Hash> Postponed<Key> {
    #[cold]
    pub fn push(&mut self, key: Key, mut value: Vec<u8>, add: impl Add) {
        let parts = self.parts.entry(key).or_default();
        while let Some(last) = parts.pop_if(|last| last.len() <= 2 * value.len()) {
            value = sum(&last, &value, &add);
        }
        parts.push(value);
    }

    /// Gives each key with the sum of its values, in no particular order, and forgets them.
    #[inline]
    pub fn drain(&mut self, add: impl Add) -> impl Iterator<Item = (Key, Vec<u8>)> {
        self.parts.drain().filter_map(move |(key, parts)| {
            let total = parts.into_iter().rev().reduce(|shorter, longer| sum(&longer, &shorter, &add))?;
            Some((key, total))
        })
    }
}

fn sum(a: &[u8], b: &[u8], add: &impl Add) -> Vec<u8> {
    let mut sum = Vec::with_capacity(a.len() + b.len());
    add(a, b, &mut sum);
    sum
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn each_value_is_written_a_logarithmic_number_of_times() {
        const VALUES: usize = 1 << 14;
        let written = Cell::new(0);
        let join = |a: &[u8], b: &[u8], sum: &mut Vec<u8>| {
            sum.extend([a, b].concat());
            written.set(written.get() + sum.len());
        };
        let values: Vec<u8> = (0..VALUES).map(|index| index as u8).collect();
        let mut postponed = Postponed::default();
        for &value in &values {
            postponed.push("key", vec![value], join);
        }
        assert_eq!(Vec::from_iter(postponed.drain(join)), [("key", values)]);
        assert!(written.get() < 2 * VALUES * VALUES.ilog2() as usize, "{written:?}");
    }
}
