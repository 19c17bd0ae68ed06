//! Packs normalized samples into bytes, reads them back, and adds two packed values without unpacking them.
//!
//! ```text
//! samples:  total  head  has-checksum  [checksum]  entry...
//! entry:    tag  [discriminator]  [name]  count
//! ```
//!
//! `has-checksum` is one byte and the checksum is eight. All else is a varint, so most entries take two bytes.
//! These bytes never leave the process, so the reader trusts them.

use std::cmp::Ordering;

use super::{Counted, Entry, KIND_CALLS, KIND_EXECUTIONS, body, entry_estimate};
use crate::base::{add, varint};
use crate::model::profile::location::Location;
use crate::model::profile::names::NameId;

/// The first number of an entry. It says which line the entry is at, and which of the optional fields follow.
///
/// ```text
///                                  3                   2      0
/// | lines since the previous entry | has discriminator | kind |
/// ```
#[derive(Clone, Copy)]
struct Tag(u64);

impl Tag {
    const KIND_MASK: u64 = 0b011;
    const HAS_DISCRIMINATOR: u64 = 0b100;
    const LINE_SHIFT: u32 = 3;

    #[inline(always)]
    fn new(line_delta: u32, has_discriminator: bool, kind: u64) -> Self {
        let flag = if has_discriminator { Self::HAS_DISCRIMINATOR } else { 0 };
        Self((u64::from(line_delta) << Self::LINE_SHIFT) | flag | kind)
    }

    #[inline(always)]
    fn line_delta(self) -> u32 {
        (self.0 >> Self::LINE_SHIFT) as u32
    }

    #[inline(always)]
    fn has_discriminator(self) -> bool {
        self.0 & Self::HAS_DISCRIMINATOR != 0
    }

    #[inline(always)]
    fn kind(self) -> u64 {
        self.0 & Self::KIND_MASK
    }

    /// Whether `byte` is a whole tag after which only a count follows. Such a byte is `0 dddd 0 00`: the varint does
    /// not go on, any line delta, no discriminator, and the kind is executions.
    #[inline(always)]
    fn is_plain_byte(byte: u8) -> bool {
        const VARINT_CONTINUES: u64 = 0x80;
        u64::from(byte) & (VARINT_CONTINUES | Self::HAS_DISCRIMINATOR | Self::KIND_MASK) == 0
    }
}

/// A view of packed [`Samples`](super::Samples). The entries are decoded only when they are asked for.
#[derive(Clone, Copy)]
pub struct Packed<'a> {
    pub total: u64,
    pub head: u64,
    pub checksum: u64,
    entries: &'a [u8],
}

impl<'a> Packed<'a> {
    /// Empty bytes read as samples without any count.
    #[inline(always)]
    pub fn new(mut bytes: &'a [u8]) -> Self {
        let total = varint::take(&mut bytes);
        let head = varint::take(&mut bytes);
        let checksum = take_checksum(&mut bytes);
        Self { total, head, checksum, entries: bytes }
    }

    /// The entries, in the order of [`Entry::key`].
    #[inline]
    pub fn entries(self) -> Entries<'a> {
        Entries { bytes: self.entries, line: 0 }
    }

    /// The execution counts, in the order of their locations.
    pub fn body(self) -> impl Iterator<Item = (Location, u64)> + use<'a> {
        body(self.entries())
    }

    /// How often the function was entered, even if it was inlined and so has no head count.
    pub fn entry_estimate(self) -> u64 {
        entry_estimate(self.head, self.total, self.entries())
    }

    /// Whether samples with this checksum can be added to these. Those of two versions of a function cannot.
    #[inline]
    pub fn accepts(self, checksum: u64) -> bool {
        self.checksum == 0 || self.checksum == checksum
    }

    /// Replaces the contents of `bytes` with the packed sum of the two. The sum has the checksum of `other`.
    pub fn pack_sum(self, other: Packed, bytes: &mut Vec<u8>) {
        let total = self.total.saturating_add(other.total);
        let head = self.head.saturating_add(other.head);
        let mut packer = Packer::new(bytes, total, head, other.checksum);

        // This merges two sorted lists. Each is read through a copy, which is kept only if its entry is used.
        let mut left = self.entries();
        let mut right = other.entries();
        loop {
            packer.push_sums_while_tags_match(&mut left, &mut right);
            let mut left_rest = left.clone();
            let mut right_rest = right.clone();
            let Some(mut entry) = left_rest.next() else { break };
            let Some(right_entry) = right_rest.next() else { break };
            match entry.key().cmp(&right_entry.key()) {
                Ordering::Less => left = left_rest,
                Ordering::Greater => {
                    entry = right_entry;
                    right = right_rest;
                }
                Ordering::Equal => {
                    add(&mut entry.count, right_entry.count);
                    left = left_rest;
                    right = right_rest;
                }
            }
            packer.push(entry);
        }
        // At most one of the lists has entries left.
        for entry in left {
            packer.push(entry);
        }
        for entry in right {
            packer.push(entry);
        }
    }
}

/// Reads the byte that says whether there is a checksum, and then the checksum. Gives 0 if there is none.
#[inline(always)]
fn take_checksum(bytes: &mut &[u8]) -> u64 {
    let Some((&has_checksum, rest)) = bytes.split_first() else { return 0 };
    *bytes = rest;
    if has_checksum == 0 {
        return 0;
    }
    let Some((&checksum, rest)) = bytes.split_first_chunk() else { return 0 };
    *bytes = rest;
    u64::from_le_bytes(checksum)
}

/// Decodes entries one at a time.
#[derive(Clone)]
pub struct Entries<'a> {
    bytes: &'a [u8],
    /// The line of the previous entry.
    line: u32,
}

impl Iterator for Entries<'_> {
    type Item = Entry;

    #[inline(always)]
    fn next(&mut self) -> Option<Entry> {
        let bytes = &mut self.bytes;
        if bytes.is_empty() {
            return None;
        }
        let tag = Tag(varint::take(bytes));
        self.line += tag.line_delta();
        let discriminator = if tag.has_discriminator() { varint::take(bytes) as u32 } else { 0 };
        let counted = match tag.kind() {
            KIND_EXECUTIONS => Counted::Executions,
            KIND_CALLS => Counted::Calls(NameId(varint::take(bytes) as u32)),
            _ => Counted::Vtable(NameId(varint::take(bytes) as u32)),
        };
        let count = varint::take(bytes);
        Some(Entry { location: Location { line: self.line, discriminator }, counted, count })
    }
}

/// Encodes entries, which must arrive in order.
pub(super) struct Packer<'a> {
    bytes: &'a mut Vec<u8>,
    /// The line of the previous entry.
    line: u32,
}

impl<'a> Packer<'a> {
    /// Replaces the contents of `bytes` with all that comes before the entries.
    #[inline(always)]
    pub(super) fn new(bytes: &'a mut Vec<u8>, total: u64, head: u64, checksum: u64) -> Self {
        bytes.clear();
        varint::push(bytes, total);
        varint::push(bytes, head);
        // As a varint, a hash would be as long and slower to read.
        let has_checksum = checksum != 0;
        bytes.push(has_checksum.into());
        if has_checksum {
            bytes.extend_from_slice(&checksum.to_le_bytes());
        }
        Self { bytes, line: 0 }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, Entry { location, counted, count }: Entry) {
        let (kind, name) = counted.kind_and_name();
        let has_discriminator = location.discriminator != 0;
        let tag = Tag::new(location.line - self.line, has_discriminator, kind);
        self.line = location.line;

        varint::push(self.bytes, tag.0);
        if has_discriminator {
            varint::push(self.bytes, location.discriminator.into());
        }
        if kind != KIND_EXECUTIONS {
            varint::push(self.bytes, name.0.into());
        }
        varint::push(self.bytes, count);
    }

    /// The fast path of a sum. Contexts of one function mostly list the same plain locations, and for as long as they
    /// do, a tag is copied without being decoded.
    #[inline(always)]
    fn push_sums_while_tags_match(&mut self, left: &mut Entries, right: &mut Entries) {
        // Tags are relative, so equal ones mean the same location only if all three lists are at the same line.
        if left.line != self.line || right.line != self.line {
            return;
        }
        while let &[tag, ref left_rest @ ..] = left.bytes
            && let &[right_tag, ref right_rest @ ..] = right.bytes
            && tag == right_tag
            && Tag::is_plain_byte(tag)
        {
            left.bytes = left_rest;
            right.bytes = right_rest;
            self.line += Tag(tag.into()).line_delta();
            self.bytes.push(tag);
            let left_count = varint::take(&mut left.bytes);
            let right_count = varint::take(&mut right.bytes);
            varint::push(self.bytes, left_count.saturating_add(right_count));
        }
        left.line = self.line;
        right.line = self.line;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::profile::samples::Samples;

    fn random_samples(random: &mut fastrand::Rng) -> Samples {
        let lines = [1, 2, 3, u32::MAX];
        let kinds = [Counted::Executions, Counted::Calls(NameId(300)), Counted::Vtable(NameId(1))];
        let mut samples = Samples { total: random.u64(..), head: random.u64(..9), checksum: 7, entries: Vec::new() };
        for _ in 0..random.usize(..12) {
            let location = Location { line: lines[random.usize(..4)], discriminator: random.u32(..2) };
            let counted = kinds[random.usize(..3)];
            // The shift gives counts of every length.
            let count = random.u64(..) >> random.u32(..64);
            samples.push(location, counted, count);
        }
        samples.normalize();
        samples
    }

    fn pack(samples: &Samples) -> Vec<u8> {
        let mut bytes = Vec::new();
        samples.pack(&mut bytes);
        bytes
    }

    #[test]
    fn the_packed_sum_is_the_saturating_sum() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let a = random_samples(&mut random);
            let b = random_samples(&mut random);
            let mut packed_sum = Vec::new();
            Packed::new(&pack(&a)).pack_sum(Packed::new(&pack(&b)), &mut packed_sum);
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
