//! The counts of one function in one context, unpacked for changing and packed for keeping.

use std::cmp::Ordering;

use super::location::Location;
use super::names::NameId;
use crate::base::{add, sort_and_combine, sum, varint};

/// What an entry counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Counted {
    Executions,
    /// Calls of a function. The location always has an `Executions` entry too.
    Calls(NameId),
    /// Loads from a virtual table.
    Vtable(NameId),
}

impl Counted {
    #[inline(always)]
    fn parts(self) -> (u64, NameId) {
        match self {
            Self::Executions => (0, NameId(0)),
            Self::Calls(name) => (CALLS, name),
            Self::Vtable(name) => (VTABLE, name),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub location: Location,
    pub counted: Counted,
    pub count: u64,
}

impl Entry {
    /// The location and what is counted as one number, which compares without a branch.
    #[inline(always)]
    pub fn key(&self) -> u128 {
        let (kind, name) = self.counted.parts();
        u128::from(self.location.key()) << 64 | u128::from(kind << 32 | u64::from(name.0))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Samples {
    pub total: u64,
    /// How often the function was entered.
    pub head: u64,
    /// The hash of the function's control flow, in probe-based profiles.
    pub checksum: u64,
    /// Sorted by [`Entry::key`] without repeats, except between a `push` and `settle`.
    pub entries: Vec<Entry>,
}

impl Samples {
    pub fn clear(&mut self) {
        (self.total, self.head, self.checksum) = (0, 0, 0);
        self.entries.clear();
    }

    #[inline]
    pub fn push(&mut self, location: Location, counted: Counted, count: u64) {
        if let Counted::Calls(_) = counted {
            self.entries.push(Entry { location, counted: Counted::Executions, count: 0 });
        }
        self.entries.push(Entry { location, counted, count });
    }

    /// Accounts for calls of an inlinee, which no branch shows.
    pub fn push_inferred_calls(&mut self, location: Location, callee: NameId, count: u64) {
        self.entries.extend([Counted::Executions, Counted::Calls(callee)].map(|counted| Entry {
            location,
            counted,
            count,
        }));
        add(&mut self.total, count);
    }

    /// Sorts the entries, and adds up those with one key.
    pub fn normalize(&mut self) {
        sort_and_combine(&mut self.entries, Entry::key, |kept, next| add(&mut kept.count, next.count));
    }

    /// Gives each location that has no execution count one of 0. The entries are settled before and after.
    pub fn fill_zeros(&mut self, locations: &mut Vec<Location>, spare: &mut Vec<Entry>) {
        if locations.is_empty() {
            return;
        }
        locations.sort_unstable_by_key(|location| location.key());
        locations.dedup();
        std::mem::swap(&mut self.entries, spare);
        self.entries.clear();
        let mut counted = spare.iter().copied().peekable();
        for location in locations.drain(..) {
            let zero = Entry { location, counted: Counted::Executions, count: 0 };
            while let Some(entry) = counted.next_if(|entry| entry.location.key() < location.key()) {
                self.entries.push(entry);
            }
            self.entries.push(counted.next_if(|entry| entry.key() == zero.key()).unwrap_or(zero));
        }
        self.entries.extend(counted);
    }

    /// Like `settle`, but a line executes as often as its most frequent instruction.
    pub fn normalize_lines(&mut self) {
        sort_and_combine(&mut self.entries, Entry::key, |kept, next| match kept.counted {
            Counted::Executions => kept.count = kept.count.max(next.count),
            _ => add(&mut kept.count, next.count),
        });
    }

    pub fn count_of(&self, location: Location, counted: Counted) -> u64 {
        self.position(location, counted).map_or(0, |index| self.entries[index].count)
    }

    pub fn position(&self, location: Location, counted: Counted) -> Option<usize> {
        self.entries.binary_search_by_key(&Entry { location, counted, count: 0 }.key(), Entry::key).ok()
    }

    pub fn body_sum(&self) -> u64 {
        sum(body(self.entries.iter().copied()).map(|(_, count)| count))
    }

    /// A location executed at least as often as it made calls.
    pub fn raise_to_call_sums(&mut self) {
        for entries in self.entries.chunk_by_mut(|a, b| a.location == b.location) {
            let calls =
                sum(entries.iter().filter(|entry| matches!(entry.counted, Counted::Calls(_))).map(|entry| entry.count));
            entries[0].count = entries[0].count.max(calls);
        }
    }

    pub fn entry_estimate(&self) -> u64 {
        entry_estimate(self.head, self.total, self.entries.iter().copied())
    }

    pub fn unpack(&mut self, packed: Packed) {
        (self.total, self.head, self.checksum) = (packed.total, packed.head, packed.checksum);
        self.entries.clear();
        self.entries.extend(packed.entries());
    }

    pub fn pack(&self, bytes: &mut Vec<u8>) {
        let mut packer = Packer::new(bytes, self.total, self.head, self.checksum);
        self.entries.iter().for_each(|&entry| packer.push(entry));
    }
}

/// The execution counts among `entries`.
pub fn body(entries: impl Iterator<Item = Entry>) -> impl Iterator<Item = (Location, u64)> {
    entries.filter(|entry| entry.counted == Counted::Executions).map(|entry| (entry.location, entry.count))
}

/// How often a context was entered: as branches say, or else as often as its first location ran.
fn entry_estimate(head: u64, total: u64, entries: impl Iterator<Item = Entry>) -> u64 {
    if head != 0 { head } else { body(entries).next().map_or(0, |(_, count)| count).max(total.min(1)) }
}

/// [`Samples`] as varints. An entry is a tag, any discriminator, any name, and the count: two bytes for most.
#[derive(Clone, Copy)]
pub struct Packed<'a> {
    pub total: u64,
    pub head: u64,
    pub checksum: u64,
    entries: &'a [u8],
}

/// The low bits of a tag. The rest is the distance from the previous entry's line.
const CALLS: u64 = 1;
const VTABLE: u64 = 2;
const HAS_DISCRIMINATOR: u64 = 4;
const TAG_BITS: u32 = 3;

impl<'a> Packed<'a> {
    #[inline(always)]
    pub fn new(mut bytes: &'a [u8]) -> Self {
        let (total, head) = (varint::take(&mut bytes), varint::take(&mut bytes));
        let (checksum, entries) = match bytes {
            [1, rest @ ..] => {
                rest.split_first_chunk().map_or((0, rest), |(&word, rest)| (u64::from_le_bytes(word), rest))
            }
            _ => (0, bytes.get(1..).unwrap_or_default()),
        };
        Self { total, head, checksum, entries }
    }

    #[inline]
    pub fn entries(self) -> Entries<'a> {
        Entries { bytes: self.entries, line: 0 }
    }

    pub fn body(self) -> impl Iterator<Item = (Location, u64)> + use<'a> {
        body(self.entries())
    }

    pub fn entry_estimate(self) -> u64 {
        entry_estimate(self.head, self.total, self.entries())
    }

    /// Profiles of two versions of a function cannot be added.
    #[inline]
    pub fn accepts(self, checksum: u64) -> bool {
        self.checksum == 0 || self.checksum == checksum
    }

    /// Packs the sum of two profiles.
    pub fn pack_sum(self, other: Packed, bytes: &mut Vec<u8>) {
        let (total, head) = (self.total.saturating_add(other.total), self.head.saturating_add(other.head));
        let mut packer = Packer::new(bytes, total, head, other.checksum);
        let (mut a, mut b) = (self.entries(), other.entries());
        loop {
            packer.push_alike_sums(&mut a, &mut b);
            let (mut after_a, mut after_b) = (a.clone(), b.clone());
            let (Some(mut entry), Some(added)) = (after_a.next(), after_b.next()) else { break };
            match entry.key().cmp(&added.key()) {
                Ordering::Less => a = after_a,
                Ordering::Greater => (entry, b) = (added, after_b),
                Ordering::Equal => (entry.count, a, b) = (entry.count.saturating_add(added.count), after_a, after_b),
            }
            packer.push(entry);
        }
        a.chain(b).for_each(|entry| packer.push(entry));
    }
}

#[derive(Clone)]
pub struct Entries<'a> {
    bytes: &'a [u8],
    line: u32,
}

impl Iterator for Entries<'_> {
    type Item = Entry;

    #[inline(always)]
    fn next(&mut self) -> Option<Entry> {
        let bytes = &mut self.bytes;
        bytes.first()?;
        let tag = varint::take(bytes);
        self.line += (tag >> TAG_BITS) as u32;
        let discriminator = if tag & HAS_DISCRIMINATOR != 0 { varint::take(bytes) as u32 } else { 0 };
        let counted = match tag & (CALLS | VTABLE) {
            0 => Counted::Executions,
            CALLS => Counted::Calls(NameId(varint::take(bytes) as u32)),
            _ => Counted::Vtable(NameId(varint::take(bytes) as u32)),
        };
        Some(Entry { location: Location { line: self.line, discriminator }, counted, count: varint::take(bytes) })
    }
}

struct Packer<'a> {
    bytes: &'a mut Vec<u8>,
    line: u32,
}

impl<'a> Packer<'a> {
    #[inline(always)]
    fn new(bytes: &'a mut Vec<u8>, total: u64, head: u64, checksum: u64) -> Self {
        bytes.clear();
        varint::push(bytes, total);
        varint::push(bytes, head);
        // As a varint, a hash would be as long and slower to read.
        bytes.push((checksum != 0).into());
        if checksum != 0 {
            bytes.extend_from_slice(&checksum.to_le_bytes());
        }
        Self { bytes, line: 0 }
    }

    /// Contexts of one function mostly list the same plain locations, whose tags need no decoding.
    #[inline(always)]
    fn push_alike_sums(&mut self, a: &mut Entries, b: &mut Entries) {
        const NOT_PLAIN: u8 = 0x80 | ((1 << TAG_BITS) - 1);
        if a.line != self.line || b.line != self.line {
            return;
        }
        while let (&[tag, ref rest_a @ ..], &[other, ref rest_b @ ..]) = (a.bytes, b.bytes)
            && tag == other
            && tag & NOT_PLAIN == 0
        {
            (a.bytes, b.bytes) = (rest_a, rest_b);
            self.line += u32::from(tag >> TAG_BITS);
            self.bytes.push(tag);
            varint::push(self.bytes, varint::take(&mut a.bytes).saturating_add(varint::take(&mut b.bytes)));
        }
        (a.line, b.line) = (self.line, self.line);
    }

    #[inline(always)]
    fn push(&mut self, Entry { location, counted, count }: Entry) {
        let (kind, name) = counted.parts();
        let flags = kind | if location.discriminator != 0 { HAS_DISCRIMINATOR } else { 0 };
        varint::push(self.bytes, u64::from(location.line - self.line) << TAG_BITS | flags);
        self.line = location.line;
        if location.discriminator != 0 {
            varint::push(self.bytes, location.discriminator.into());
        }
        if kind != 0 {
            varint::push(self.bytes, name.0.into());
        }
        varint::push(self.bytes, count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_samples(random: &mut fastrand::Rng) -> Samples {
        let mut samples = Samples { total: random.u64(..), head: random.u64(..9), checksum: 7, entries: Vec::new() };
        for _ in 0..random.usize(..12) {
            let location = Location { line: [1, 2, 3, u32::MAX][random.usize(..4)], discriminator: random.u32(..2) };
            let counted =
                [Counted::Executions, Counted::Calls(NameId(300)), Counted::Vtable(NameId(1))][random.usize(..3)];
            samples.push(location, counted, random.u64(..) >> random.u32(..64));
        }
        samples.normalize();
        samples
    }

    #[test]
    fn the_packed_sum_is_the_saturating_sum() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (a, b) = (random_samples(&mut random), random_samples(&mut random));
            let [mut packed_a, mut packed_b, mut packed_sum] = [const { Vec::new() }; 3];
            a.pack(&mut packed_a);
            b.pack(&mut packed_b);
            Packed::new(&packed_a).pack_sum(Packed::new(&packed_b), &mut packed_sum);
            let mut found = Samples::default();
            found.unpack(Packed::new(&packed_sum));

            let entries = [a.entries, b.entries].concat();
            let mut expected =
                Samples { total: a.total.saturating_add(b.total), head: a.head + b.head, checksum: 7, entries };
            expected.normalize();
            assert_eq!(found, expected);
        }
    }
}
