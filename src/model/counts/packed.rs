//! Sorted counters at about seven bytes each.

use super::counters::{Counter, Key, Step};
use super::stacks::StackId;
use crate::base::address::CodeAddress;
use crate::base::{add, varint};

/// The low bit of a difference between stacks. That between sources has it clear.
const NEW_STACK: u8 = 1;

/// Each counter is its *place*, a stack and a source, as the difference from the one before; then the distances of
/// the target and the start from the source; and then the count. A new stack is a number of its own, after which
/// sources count from 0 again.
#[derive(Default)]
pub struct PackedCounters(Vec<u8>);

impl PackedCounters {
    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn iter(&self) -> Unpacker<'_> {
        Unpacker { bytes: &self.0, place: 0 }
    }

    /// Each stack with its counters, for [`steps`]. Equal counters have equal bytes, whatever their stack.
    pub fn by_stack(&self) -> impl Iterator<Item = (StackId, &[u8])> {
        let mut rest = self.iter();
        std::iter::from_fn(move || {
            rest.bytes.first()?;
            rest.next_stack();
            let start = rest.bytes;
            while rest.bytes.first().is_some_and(|first| first & NEW_STACK == 0) {
                varint::skip::<4>(&mut rest.bytes);
            }
            Some((StackId((rest.place >> 32) as u32), &start[..start.len() - rest.bytes.len()]))
        })
    }

    /// Adds counters that are sorted and distinct. The old ones between them are copied without being unpacked.
    pub fn merge(&mut self, added: &[Counter]) {
        let mut merged = Packer { bytes: Vec::with_capacity(self.0.len() + added.len() * 10), place: 0 };
        let mut old = self.iter();
        for &(key, mut count) in added {
            merged.copy_below(key.place(), &mut old);
            while let Some(counter) = old.next_up_to(key) {
                if counter.0 == key { add(&mut count, counter.1) } else { merged.push(counter) }
            }
            merged.push((key, count));
        }
        merged.copy_below(u64::MAX, &mut old);
        merged.bytes.shrink_to_fit();
        self.0 = merged.bytes;
    }
}

/// The counters of one stack.
#[inline]
pub fn steps(bytes: &[u8]) -> impl Iterator<Item = (Step, u64)> {
    Unpacker { bytes, place: 0 }.map(|(key, count)| (key.step(), count))
}

#[derive(Clone, Copy)]
pub struct Unpacker<'a> {
    bytes: &'a [u8],
    place: u64,
}

impl Unpacker<'_> {
    #[inline(always)]
    fn next_stack(&mut self) {
        if self.bytes[0] & NEW_STACK != 0 {
            self.place = ((self.place >> 32) + (varint::take(&mut self.bytes) >> 1)) << 32;
        }
    }

    #[inline(always)]
    fn next_place(&mut self) -> Option<u64> {
        self.bytes.first()?;
        self.next_stack();
        self.place += varint::take(&mut self.bytes) >> 1;
        Some(self.place)
    }

    #[inline(always)]
    fn rest_of_counter(&mut self) -> Counter {
        let target = address_near(self.place as u32, varint::take(&mut self.bytes));
        let start = address_near(self.place as u32, varint::take(&mut self.bytes));
        (Key::at(self.place, CodeAddress(target), CodeAddress(start)), varint::take(&mut self.bytes))
    }

    #[inline(always)]
    fn next_up_to(&mut self, key: Key) -> Option<Counter> {
        let mut ahead = *self;
        ahead.next_place().filter(|&place| place <= key.place())?;
        Some(ahead.rest_of_counter()).filter(|counter| counter.0 <= key).inspect(|_| *self = ahead)
    }
}

impl Iterator for Unpacker<'_> {
    type Item = Counter;

    #[inline(always)]
    fn next(&mut self) -> Option<Counter> {
        self.next_place()?;
        Some(self.rest_of_counter())
    }
}

struct Packer {
    bytes: Vec<u8>,
    place: u64,
}

impl Packer {
    #[inline(always)]
    fn push_place(&mut self, place: u64) {
        let stacks = (place >> 32) - (self.place >> 32);
        if stacks != 0 {
            varint::push(&mut self.bytes, stacks << 1 | u64::from(NEW_STACK));
            self.place = place >> 32 << 32;
        }
        varint::push(&mut self.bytes, (place - self.place) << 1);
        self.place = place;
    }

    #[inline]
    fn push(&mut self, (key, count): Counter) {
        let Step { source, target, start } = key.step();
        self.push_place(key.place());
        varint::push(&mut self.bytes, distance(source, target));
        varint::push(&mut self.bytes, distance(source, start));
        varint::push(&mut self.bytes, count);
    }

    /// Takes over the counters whose place is below `limit`. Only the first one's difference changes.
    #[inline]
    fn copy_below(&mut self, limit: u64, old: &mut Unpacker) {
        let mut ahead = *old;
        let Some(first) = ahead.next_place().filter(|&place| place < limit) else { return };
        self.push_place(first);
        let start = ahead.bytes;
        loop {
            varint::skip::<3>(&mut ahead.bytes);
            *old = ahead;
            if ahead.next_place().is_none_or(|place| place >= limit) {
                break;
            }
        }
        self.bytes.extend_from_slice(&start[..start.len() - old.bytes.len()]);
        self.place = old.place;
    }
}

/// Zero for an external address; otherwise small if the address is near `source`, on either side.
#[inline]
fn distance(source: CodeAddress, address: CodeAddress) -> u64 {
    let signed = address.0.wrapping_sub(source.0) as i32;
    if address.is_external() { 0 } else { 1 + u64::from((signed << 1 ^ signed >> 31) as u32) }
}

#[inline]
fn address_near(source: u32, distance: u64) -> u32 {
    let Some(folded) = distance.checked_sub(1) else { return CodeAddress::EXTERNAL.0 };
    source.wrapping_add((folded >> 1) as u32 ^ (folded as u32 & 1).wrapping_neg())
}
