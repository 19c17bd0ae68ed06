//! The counts of one function in one context, which LLVM calls `FunctionSamples`.
//!
//! They have two forms. [`Samples`] is a plain list that is easy to change, and only a few exist at a time. [`Packed`]
//! is the same list as bytes, which is how a profile keeps millions of them.

mod accumulator;
mod packed;

pub use accumulator::Accumulator;
pub use packed::Packed;

use super::location::Location;
use super::names::NameId;
use crate::base::{add, sort_and_combine, sum};

/// What an entry counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Counted {
    Executions,
    /// Calls of a function. The location always has an `Executions` entry too.
    Calls(NameId),
    /// Loads from a virtual table.
    Vtable(NameId),
}

// The variants of `Counted` as numbers, in the order that they sort in.
const KIND_EXECUTIONS: u64 = 0;
const KIND_CALLS: u64 = 1;
const KIND_VTABLE: u64 = 2;

impl Counted {
    /// The number of the variant, and its name. Executions have no name, and give the id 0.
    #[inline(always)]
    fn kind_and_name(self) -> (u64, NameId) {
        match self {
            Self::Executions => (KIND_EXECUTIONS, NameId(0)),
            Self::Calls(name) => (KIND_CALLS, name),
            Self::Vtable(name) => (KIND_VTABLE, name),
        }
    }
}

/// One count at one location of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub location: Location,
    pub counted: Counted,
    pub count: u64,
}

impl Entry {
    /// The location and what is counted as one number, which compares without a branch.
    ///
    /// ```text
    /// 128     96              64      32      0
    ///  | line | discriminator | kind  | name  |
    /// ```
    #[inline(always)]
    pub fn key(&self) -> u128 {
        let (kind, name) = self.counted.kind_and_name();
        let low_half = (kind << 32) | u64::from(name.0);
        (u128::from(self.location.key()) << 64) | u128::from(low_half)
    }
}

/// The counts of one function in one context, in the form that can be changed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Samples {
    /// The weight of the whole function. In a nested profile it includes the totals of the inlinees.
    pub total: u64,
    /// How often the function was entered.
    pub head: u64,
    /// The hash of the function's control flow in a probe-based profile, and otherwise 0.
    pub checksum: u64,
    /// They are *normalized* when they are sorted by [`Entry::key`] and no key repeats. Pushing undoes that until the
    /// next [`Self::normalize`]. The methods that search or pack need it.
    pub entries: Vec<Entry>,
}

impl Samples {
    /// Removes all counts, and keeps the allocation.
    pub fn clear(&mut self) {
        self.total = 0;
        self.head = 0;
        self.checksum = 0;
        self.entries.clear();
    }

    /// Appends an entry. It does not change the total.
    #[inline]
    pub fn push(&mut self, location: Location, counted: Counted, count: u64) {
        if let Counted::Calls(_) = counted {
            // The formats can only list calls after an execution count.
            self.entries.push(Entry { location, counted: Counted::Executions, count: 0 });
        }
        self.entries.push(Entry { location, counted, count });
    }

    /// Appends the calls of an inlinee, which no branch shows. They count as executions too, and add to the total.
    pub fn push_inferred_calls(&mut self, location: Location, callee: NameId, count: u64) {
        let executions = Entry { location, counted: Counted::Executions, count };
        let calls = Entry { location, counted: Counted::Calls(callee), count };
        self.entries.extend([executions, calls]);
        add(&mut self.total, count);
    }

    /// Sorts the entries, and adds up those with one key.
    pub fn normalize(&mut self) {
        sort_and_combine(&mut self.entries, Entry::key, |kept, next| add(&mut kept.count, next.count));
    }

    /// Like [`Self::normalize`], but a line executes as often as its most frequent instruction.
    pub fn normalize_lines(&mut self) {
        sort_and_combine(&mut self.entries, Entry::key, |kept, next| match kept.counted {
            Counted::Executions => kept.count = kept.count.max(next.count),
            Counted::Calls(_) | Counted::Vtable(_) => add(&mut kept.count, next.count),
        });
    }

    /// The count of an entry, or 0 if there is no such entry.
    pub fn count_of(&self, location: Location, counted: Counted) -> u64 {
        self.position(location, counted).map_or(0, |index| self.entries[index].count)
    }

    /// The index of an entry in `entries`.
    pub fn position(&self, location: Location, counted: Counted) -> Option<usize> {
        let wanted = Entry { location, counted, count: 0 };
        self.entries.binary_search_by_key(&wanted.key(), Entry::key).ok()
    }

    /// The sum of the execution counts.
    pub fn body_sum(&self) -> u64 {
        sum(body(self.entries.iter().copied()).map(|(_, count)| count))
    }

    /// Raises each execution count to the number of calls made there, since each call took one execution.
    pub fn raise_to_call_sums(&mut self) {
        for at_location in self.entries.chunk_by_mut(|a, b| a.location == b.location) {
            let calls = at_location.iter().filter(|entry| matches!(entry.counted, Counted::Calls(_)));
            let call_sum = sum(calls.map(|entry| entry.count));
            // Where there are calls, the execution count sorts first.
            let executions = &mut at_location[0];
            executions.count = executions.count.max(call_sum);
        }
    }

    /// How often the function was entered, even if it was inlined and so has no head count.
    pub fn entry_estimate(&self) -> u64 {
        entry_estimate(self.head, self.total, self.entries.iter().copied())
    }

    /// Replaces these samples with `packed`, and keeps the allocation.
    pub fn unpack(&mut self, packed: Packed) {
        self.total = packed.total;
        self.head = packed.head;
        self.checksum = packed.checksum;
        self.entries.clear();
        self.entries.extend(packed.entries());
    }

    /// Replaces the entries with the calls of `packed` alone. It is far quicker than unpacking all.
    pub fn unpack_calls(&mut self, packed: Packed) {
        self.entries.clear();
        let mut entries = packed.entries();
        while let Some(entry) = entries.next() {
            entries.skip_zeros_below(u32::MAX);
            if let Counted::Calls(_) = entry.counted {
                self.entries.push(entry);
            }
        }
    }

    /// Replaces the contents of `bytes` with what [`Packed::new`] reads.
    pub fn pack(&self, bytes: &mut Vec<u8>) {
        let mut packer = packed::Packer::new(bytes, self.total, self.head, self.checksum);
        for &entry in &self.entries {
            packer.push(entry);
        }
    }
}

/// The execution counts among `entries`, which LLVM calls body samples.
pub fn body(entries: impl Iterator<Item = Entry>) -> impl Iterator<Item = (Location, u64)> {
    entries.filter(|entry| entry.counted == Counted::Executions).map(|entry| (entry.location, entry.count))
}

/// How often a context was entered: as branches say, or else as often as its first location executed.
fn entry_estimate(head: u64, total: u64, entries: impl Iterator<Item = Entry>) -> u64 {
    if head != 0 {
        return head;
    }
    let first_count = body(entries).next().map_or(0, |(_, count)| count);
    // A context with any count at all was entered at least once.
    let least = u64::from(total != 0);
    first_count.max(least)
}
