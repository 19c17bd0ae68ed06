//! Sorted counters, at about seven bytes each.
//!
//! A counter is four varints, or five if its stack is not that of the counter before it:
//!
//! ```text
//! [ stack difference << 1 | 1 ]   source difference << 1   target   start   count
//! ```
//!
//! The differences are from the counter before, and the low bit tells the two kinds apart. Under a new stack, sources
//! count from 0 again. The target and the start are stored as distances from the source.

use super::counters::{Counter, Key, KeyPrefix, Step};
use super::stacks::StackId;
use crate::base::address::CodeAddress;
use crate::base::{add, varint};

/// The low bit of a difference between stacks.
const NEW_STACK: u8 = 1;

/// The varints of a counter after its prefix: the target, the start and the count.
const FIELDS_AFTER_PREFIX: usize = 3;

/// Merging reserves this much for each new counter. Nearly all need less.
const RESERVED_BYTES: usize = 10;

#[derive(Default)]
pub struct PackedCounters(Vec<u8>);

impl PackedCounters {
    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn iter(&self) -> Unpacker<'_> {
        Unpacker::new(&self.0)
    }

    /// Each stack with its counters, for [`steps`]. Equal counters have equal bytes, whatever their stack.
    pub fn by_stack(&self) -> impl Iterator<Item = (StackId, &[u8])> {
        let mut unpacker = self.iter();
        std::iter::from_fn(move || unpacker.take_stack())
    }

    /// Adds counters that are sorted and distinct. The old ones between them are copied without being unpacked.
    pub fn merge(&mut self, added: &[Counter]) {
        let mut merged = Packer::with_capacity(self.0.len() + added.len() * RESERVED_BYTES);
        let mut old = self.iter();
        for &(key, mut count) in added {
            merged.copy_below(key.prefix(), &mut old);
            while let Some((old_key, old_count)) = old.next_up_to(key) {
                if old_key == key {
                    add(&mut count, old_count);
                } else {
                    merged.push(old_key, old_count);
                }
            }
            merged.push(key, count);
        }
        merged.copy_below(KeyPrefix::MAX, &mut old);
        merged.bytes.shrink_to_fit();
        self.0 = merged.bytes;
    }
}

/// The counters of one stack.
#[inline]
pub fn steps(bytes: &[u8]) -> impl Iterator<Item = (Step, u64)> {
    Unpacker::new(bytes).map(|(key, count)| (key.step(), count))
}

#[derive(Clone, Copy)]
pub struct Unpacker<'a> {
    /// What is still to be read.
    bytes: &'a [u8],
    /// The prefix that was read last.
    prefix: KeyPrefix,
}

impl<'a> Unpacker<'a> {
    #[inline]
    fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, prefix: KeyPrefix::default() }
    }

    /// Whether a difference between stacks comes next. It may be asked only between counters, and not at the end.
    #[inline(always)]
    fn is_at_new_stack(&self) -> bool {
        self.bytes[0] & NEW_STACK != 0
    }

    #[inline(always)]
    fn read_difference(&mut self) -> u64 {
        varint::take(&mut self.bytes) >> 1
    }

    #[inline(always)]
    fn read_stack_if_new(&mut self) {
        if self.is_at_new_stack() {
            let stack = StackId(self.prefix.stack().0 + self.read_difference() as u32);
            self.prefix = KeyPrefix::new(stack, CodeAddress(0));
        }
    }

    /// Reads the stack and the source of the next counter, if there is one.
    #[inline(always)]
    fn read_prefix(&mut self) -> Option<KeyPrefix> {
        if self.bytes.is_empty() {
            return None;
        }
        self.read_stack_if_new();
        self.prefix.0 += self.read_difference();
        Some(self.prefix)
    }

    #[inline(always)]
    fn read_after_prefix(&mut self) -> Counter {
        let source = self.prefix.source();
        let target = decode_address(source, varint::take(&mut self.bytes));
        let start = decode_address(source, varint::take(&mut self.bytes));
        let count = varint::take(&mut self.bytes);
        (Key::with_prefix(self.prefix, target, start), count)
    }

    /// Reads the next counter, unless its key is above `limit`.
    #[inline(always)]
    fn next_up_to(&mut self, limit: Key) -> Option<Counter> {
        let mut ahead = *self;
        if ahead.read_prefix()? > limit.prefix() {
            return None;
        }
        let (key, count) = ahead.read_after_prefix();
        if key > limit {
            return None;
        }
        *self = ahead;
        Some((key, count))
    }

    /// Skips all counters of the next stack, and returns that stack with their bytes.
    #[inline]
    fn take_stack(&mut self) -> Option<(StackId, &'a [u8])> {
        if self.bytes.is_empty() {
            return None;
        }
        self.read_stack_if_new();
        let from_first = self.bytes;
        while !self.bytes.is_empty() && !self.is_at_new_stack() {
            varint::skip::<{ 1 + FIELDS_AFTER_PREFIX }>(&mut self.bytes);
        }
        let len = from_first.len() - self.bytes.len();
        Some((self.prefix.stack(), &from_first[..len]))
    }
}

impl Iterator for Unpacker<'_> {
    type Item = Counter;

    #[inline(always)]
    fn next(&mut self) -> Option<Counter> {
        self.read_prefix()?;
        Some(self.read_after_prefix())
    }
}

struct Packer {
    bytes: Vec<u8>,
    /// The prefix that was written last.
    prefix: KeyPrefix,
}

impl Packer {
    fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), prefix: KeyPrefix::default() }
    }

    #[inline(always)]
    fn push_prefix(&mut self, prefix: KeyPrefix) {
        let stack_difference = u64::from(prefix.stack().0 - self.prefix.stack().0);
        if stack_difference != 0 {
            varint::push(&mut self.bytes, stack_difference << 1 | u64::from(NEW_STACK));
            self.prefix = KeyPrefix::new(prefix.stack(), CodeAddress(0));
        }
        let source_difference = prefix.0 - self.prefix.0;
        varint::push(&mut self.bytes, source_difference << 1);
        self.prefix = prefix;
    }

    #[inline]
    fn push(&mut self, key: Key, count: u64) {
        let Step { source, target, start } = key.step();
        self.push_prefix(key.prefix());
        varint::push(&mut self.bytes, encode_address(source, target));
        varint::push(&mut self.bytes, encode_address(source, start));
        varint::push(&mut self.bytes, count);
    }

    /// Takes over the counters of `old` whose prefix is below `limit`. Only the first one's difference changes.
    #[inline]
    fn copy_below(&mut self, limit: KeyPrefix, old: &mut Unpacker) {
        let mut ahead = *old;
        match ahead.read_prefix() {
            Some(first) if first < limit => self.push_prefix(first),
            _ => return,
        }
        let unchanged = ahead.bytes;
        loop {
            varint::skip::<FIELDS_AFTER_PREFIX>(&mut ahead.bytes);
            *old = ahead;
            if ahead.read_prefix().is_none_or(|prefix| prefix >= limit) {
                break;
            }
        }
        let len = unchanged.len() - old.bytes.len();
        self.bytes.extend_from_slice(&unchanged[..len]);
        self.prefix = old.prefix;
    }
}

/// Gives 0 for an external address, and otherwise a number that is small if the address is near `source`.
#[inline]
fn encode_address(source: CodeAddress, address: CodeAddress) -> u64 {
    let distance = address.0.wrapping_sub(source.0) as i32;
    if address.is_external() { 0 } else { 1 + u64::from(zigzag(distance)) }
}

#[inline]
fn decode_address(source: CodeAddress, encoded: u64) -> CodeAddress {
    if encoded == 0 {
        return CodeAddress::EXTERNAL;
    }
    let distance = unzigzag((encoded - 1) as u32);
    CodeAddress(source.0.wrapping_add_signed(distance))
}

/// Moves the sign to the low bit, so that a small number of either sign is a short varint.
///
/// ```text
/// signed   0  -1   1  -2   2
/// zigzag   0   1   2   3   4
/// ```
#[inline(always)]
fn zigzag(signed: i32) -> u32 {
    let all_ones_if_negative = signed >> 31;
    ((signed << 1) ^ all_ones_if_negative) as u32
}

#[inline(always)]
fn unzigzag(zigzag: u32) -> i32 {
    let all_ones_if_negative = (zigzag & 1).wrapping_neg();
    ((zigzag >> 1) ^ all_ones_if_negative) as i32
}
