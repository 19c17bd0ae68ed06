//! Adds up any number of packed samples.
//!
//! Summing two packed values writes a third. Here each is only read: most entries are added in place to a table by
//! line, and a run of zeros only sets bits.

use super::packed::Packer;
use super::{Counted, Entry, Packed, Samples};
use crate::base::add;
use crate::model::profile::location::Location;

/// The table ends here. Few functions have more lines or probes.
const TABLE_LINES: u32 = 1 << 14;

/// The other entries are added up whenever they have doubled, and are at least this many.
const LEAST_NORMALIZED: usize = 256;

#[derive(Default)]
pub struct Accumulator {
    /// By line, the executions that have no discriminator.
    counts: Vec<u64>,
    /// A bit for each line that has such an entry, if only with a count of 0.
    listed: Vec<u64>,
    /// All that is not in the table.
    rest: Samples,
    /// How many entries `rest` had when it was last normalized.
    normalized_len: usize,
}

impl Accumulator {
    /// The sum has the checksum of the samples that were added last.
    #[inline]
    pub fn add(&mut self, samples: Packed) {
        add(&mut self.rest.total, samples.total);
        add(&mut self.rest.head, samples.head);
        self.rest.checksum = samples.checksum;

        let mut entries = samples.entries();
        while let Some(entry) = entries.next() {
            let Location { line, discriminator } = entry.location;
            if entry.counted == Counted::Executions && discriminator == 0 && line < TABLE_LINES {
                self.list(line, entries.skip_zeros_below(TABLE_LINES));
                add(&mut self.counts[line as usize], entry.count);
            } else {
                self.rest.entries.push(entry);
            }
        }
        if self.rest.entries.len() >= LEAST_NORMALIZED.max(2 * self.normalized_len) {
            self.rest.normalize();
            self.normalized_len = self.rest.entries.len();
        }
    }

    /// Replaces the contents of `bytes` with the packed sum, and starts anew.
    pub fn take(&mut self, bytes: &mut Vec<u8>) {
        let rest = &mut self.rest;
        rest.normalize();
        let mut packer = Packer::new(bytes, rest.total, rest.head, rest.checksum);
        let mut others = rest.entries.iter().copied().peekable();
        for (first_line, mut bits) in (0..).step_by(64).zip(self.listed.drain(..)) {
            while bits != 0 {
                let line = first_line + bits.trailing_zeros();
                // This clears the lowest set bit.
                bits &= bits - 1;
                while let Some(other) = others.next_if(|other| other.location.line < line) {
                    packer.push(other);
                }
                let location = Location { line, discriminator: 0 };
                let count = std::mem::take(&mut self.counts[line as usize]);
                packer.push(Entry { location, counted: Counted::Executions, count });
            }
        }
        for other in others {
            packer.push(other);
        }
        rest.clear();
        self.normalized_len = 0;
    }

    /// Sets the bits of the line `first`, and of so many `further` ones.
    #[inline]
    fn list(&mut self, first: u32, further: u32) {
        let last = first + further;
        let (first_word, last_word) = (first as usize / 64, last as usize / 64);
        if self.listed.len() <= last_word {
            self.listed.resize(last_word + 1, 0);
            self.counts.resize(self.counts.len().max(64 * self.listed.len()), 0);
        }
        for word in first_word..=last_word {
            let from_first = if word == first_word { u64::MAX << (first % 64) } else { u64::MAX };
            let up_to_last = if word == last_word { u64::MAX >> (63 - last % 64) } else { u64::MAX };
            self.listed[word] |= from_first & up_to_last;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::profile::names::NameId;

    /// Its runs of zeros cross words of the bits, and the end of the table.
    fn random_samples(random: &mut fastrand::Rng) -> Samples {
        let mut samples = Samples { total: random.u64(..), head: random.u64(..9), checksum: 7, ..Samples::default() };
        for _ in 0..random.usize(..6) {
            let line = [0, TABLE_LINES - 200, u32::MAX - 600][random.usize(..3)] + random.u32(..300);
            let location = Location { line, discriminator: random.u32(..2) };
            let name = NameId(random.u32(..3));
            let counted = [Counted::Executions, Counted::Calls(name), Counted::Vtable(name)][random.usize(..3)];
            samples.push(location, counted, random.u64(..) >> random.u32(..64));
            for line in line..line + (random.u32(..300) >> random.u32(..9)) {
                samples.push(Location { line, discriminator: 0 }, Counted::Executions, 0);
            }
        }
        samples.normalize();
        samples
    }

    #[test]
    fn the_sum_is_that_of_the_unpacked_samples() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut accumulator = Accumulator::default();
        let mut bytes = Vec::new();
        for _ in 0..300 {
            let mut expected = Samples { checksum: 7, ..Samples::default() };
            for _ in 0..random.usize(1..12) {
                let samples = random_samples(&mut random);
                samples.pack(&mut bytes);
                accumulator.add(Packed::new(&bytes));
                add(&mut expected.total, samples.total);
                add(&mut expected.head, samples.head);
                expected.entries.extend(samples.entries);
            }
            expected.normalize();
            accumulator.take(&mut bytes);
            let mut sum = Samples::default();
            sum.unpack(Packed::new(&bytes));
            assert_eq!(sum, expected);
        }
    }
}
