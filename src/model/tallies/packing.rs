//! A tally as bytes.
//!
//! The items are in the order of their ids. Each is two varints: the difference from the id before, and the count.
//! Equal tallies thus have equal bytes, and are stored once.

use std::cmp::Ordering;

use super::ItemId;
use crate::base::varint;

/// Appends a tally to `bytes`. The items are sorted and distinct.
#[inline]
pub fn pack(items: impl Iterator<Item = (ItemId, u64)>, bytes: &mut Vec<u8>) {
    let mut previous = ItemId(0);
    for (item, count) in items {
        varint::push(bytes, u64::from(item.0 - previous.0));
        varint::push(bytes, count);
        previous = item;
    }
}

#[inline]
pub fn unpack(mut bytes: &[u8]) -> impl Iterator<Item = (ItemId, u64)> + Clone {
    let mut item = ItemId(0);
    std::iter::from_fn(move || {
        if bytes.is_empty() {
            return None;
        }
        item.0 += varint::take(&mut bytes) as u32;
        let count = varint::take(&mut bytes);
        Some((item, count))
    })
}

/// Appends the sum of two packed tallies to `bytes`.
pub fn pack_sum(a: &[u8], b: &[u8], bytes: &mut Vec<u8>) {
    let mut a = unpack(a).peekable();
    let mut b = unpack(b).peekable();
    let sum = std::iter::from_fn(|| {
        let Some(&(item_a, count_a)) = a.peek() else { return b.next() };
        let Some(&(item_b, count_b)) = b.peek() else { return a.next() };
        match item_a.cmp(&item_b) {
            Ordering::Less => a.next(),
            Ordering::Greater => b.next(),
            Ordering::Equal => {
                a.next();
                b.next();
                Some((item_a, count_a.saturating_add(count_b)))
            }
        }
    });
    pack(sum, bytes);
}
