//! Packs normalized samples into bytes, reads them back, and adds two packed values without unpacking them.
//!
//! ```text
//! samples:  total  head  has-checksum  [checksum]  (entry | zeros)...
//! entry:    tag  [discriminator]  [name]  count
//! zeros:    tag  further-lines
//! ```
//!
//! `has-checksum` is one byte and the checksum is eight. All else is a varint, so most entries take two bytes.
//! Most probes of a context have a count of 0, so consecutive lines that have nothing else take two bytes together.
//! These bytes never leave the process, so the reader trusts them.

use std::cmp::Ordering;

use super::{Counted, Entry, KIND_CALLS, KIND_EXECUTIONS, body, entry_estimate};
use crate::base::varint;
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
    /// The kind that no entry has. It starts a run of zeros.
    const ZEROS: u64 = 0b011;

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
}

/// A run has at most this many lines after its first, so that their number is one byte.
const MOST_FURTHER_ZEROS: u8 = 127;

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
        Entries { bytes: self.entries, line: 0, further_zeros: 0 }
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

        // This merges two sorted lists. Where either is in a run of zeros, it takes as much of it at once as it can.
        let mut left_rest = self.entries();
        let mut right_rest = other.entries();
        let mut left = left_rest.next();
        let mut right = right_rest.next();
        while let Some(left_entry) = left
            && let Some(right_entry) = right
        {
            match left_entry.key().cmp(&right_entry.key()) {
                Ordering::Less => left = packer.copy_below(right_entry.location.line, left_entry, &mut left_rest),
                Ordering::Greater => right = packer.copy_below(left_entry.location.line, right_entry, &mut right_rest),
                Ordering::Equal => {
                    packer.push(Entry { count: left_entry.count.saturating_add(right_entry.count), ..left_entry });
                    let zeros = left_rest.further_zeros.min(right_rest.further_zeros);
                    packer.extend_zeros(zeros);
                    left_rest.skip_zeros(zeros);
                    right_rest.skip_zeros(zeros);
                    left = left_rest.next();
                    right = right_rest.next();
                }
            }
        }
        // At most one of the lists has entries left.
        while let Some(entry) = left {
            left = packer.copy_below(u32::MAX, entry, &mut left_rest);
        }
        while let Some(entry) = right {
            right = packer.copy_below(u32::MAX, entry, &mut right_rest);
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
    /// How many lines are left of the run of zeros that the previous entry was in.
    further_zeros: u8,
}

impl Entries<'_> {
    /// Passes over the zeros that continue the last entry's run, as far as they are below `line`. Returns their number.
    #[inline(always)]
    pub(super) fn skip_zeros_below(&mut self, line: u32) -> u32 {
        let lines_between = (line - self.line).saturating_sub(1);
        let zeros = u32::from(self.further_zeros).min(lines_between);
        self.skip_zeros(zeros as u8);
        zeros
    }

    #[inline(always)]
    fn skip_zeros(&mut self, lines: u8) {
        self.further_zeros -= lines;
        self.line += u32::from(lines);
    }

    #[inline(always)]
    fn zero(&self) -> Entry {
        Entry { location: Location { line: self.line, discriminator: 0 }, counted: Counted::Executions, count: 0 }
    }
}

impl Iterator for Entries<'_> {
    type Item = Entry;

    #[inline(always)]
    fn next(&mut self) -> Option<Entry> {
        if self.further_zeros != 0 {
            self.skip_zeros(1);
            return Some(self.zero());
        }
        let bytes = &mut self.bytes;
        if bytes.is_empty() {
            return None;
        }
        let tag = Tag(varint::take(bytes));
        self.line += tag.line_delta();
        if tag.kind() == Tag::ZEROS {
            self.further_zeros = varint::take(bytes) as u8;
            return Some(self.zero());
        }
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
    /// Whether the last byte is the length of a run of zeros.
    is_in_zeros: bool,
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
        Self { bytes, line: 0, is_in_zeros: false }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, Entry { location, counted, count }: Entry) {
        let (kind, name) = counted.kind_and_name();
        let has_discriminator = location.discriminator != 0;
        let line_delta = location.line - self.line;
        let is_zero = count == 0 && kind == KIND_EXECUTIONS && !has_discriminator;
        if is_zero && self.is_in_zeros && line_delta == 1 {
            return self.extend_zeros(1);
        }
        self.line = location.line;
        self.is_in_zeros = is_zero;
        if is_zero {
            return self.start_zeros(line_delta, 0);
        }

        varint::push(self.bytes, Tag::new(line_delta, has_discriminator, kind).0);
        if has_discriminator {
            varint::push(self.bytes, location.discriminator.into());
        }
        if kind != KIND_EXECUTIONS {
            varint::push(self.bytes, name.0.into());
        }
        varint::push(self.bytes, count);
    }

    #[inline(always)]
    fn start_zeros(&mut self, line_delta: u32, further_lines: u8) {
        varint::push(self.bytes, Tag::new(line_delta, false, Tag::ZEROS).0);
        self.bytes.push(further_lines);
    }

    /// Adds lines to the run of zeros that the last entry is in. Adding none needs no run.
    #[inline(always)]
    fn extend_zeros(&mut self, lines: u8) {
        let Some(further_lines) = self.bytes.last_mut() else { return };
        self.line += u32::from(lines);
        let fitting = lines.min(MOST_FURTHER_ZEROS - *further_lines);
        *further_lines += fitting;
        if fitting < lines {
            self.start_zeros(1, lines - fitting - 1);
        }
    }

    /// Pushes `entry`, which `rest` has just given, and any zeros of its run that are below `line`. Returns the entry
    /// that follows.
    #[inline(always)]
    fn copy_below(&mut self, line: u32, entry: Entry, rest: &mut Entries) -> Option<Entry> {
        self.push(entry);
        self.extend_zeros(rest.skip_zeros_below(line) as u8);
        rest.next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::profile::samples::Samples;

    fn random_samples(random: &mut fastrand::Rng) -> Samples {
        let lines = [1, 2, 130, u32::MAX];
        let kinds = [Counted::Executions, Counted::Calls(NameId(300)), Counted::Vtable(NameId(1))];
        let mut samples = Samples { total: random.u64(..), head: random.u64(..9), checksum: 7, entries: Vec::new() };
        for _ in 0..random.usize(..12) {
            let location = Location { line: lines[random.usize(..4)], discriminator: random.u32(..2) };
            let counted = kinds[random.usize(..3)];
            // The shift gives counts of every length.
            let count = random.u64(..) >> random.u32(..64);
            samples.push(location, counted, count);
        }
        for _ in 0..random.usize(..3) {
            let first = random.u32(..6).pow(3);
            for line in first..first + random.u32(..300) {
                samples.push(Location::probe(line), Counted::Executions, 0);
            }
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
            // Equal samples are stored once only if they have equal bytes.
            assert_eq!(packed_sum, pack(&expected));
        }
    }
}
