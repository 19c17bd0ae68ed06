//! A tally as bytes: item ids in order, each as its distance from the one before and then its count.

use crate::base::varint;

#[inline]
pub fn pack(items: impl Iterator<Item = (u32, u64)>, bytes: &mut Vec<u8>) {
    let mut previous = 0;
    for (item, count) in items {
        varint::push(bytes, (item - std::mem::replace(&mut previous, item)).into());
        varint::push(bytes, count);
    }
}

#[inline]
pub fn unpack(mut bytes: &[u8]) -> impl Iterator<Item = (u32, u64)> + Clone {
    let mut item = 0;
    std::iter::from_fn(move || {
        bytes.first()?;
        item += varint::take(&mut bytes) as u32;
        Some((item, varint::take(&mut bytes)))
    })
}

pub fn pack_sum(a: &[u8], b: &[u8], bytes: &mut Vec<u8>) {
    let (mut a, mut b) = (unpack(a).peekable(), unpack(b).peekable());
    let sum = std::iter::from_fn(|| {
        let least = a.peek().into_iter().chain(b.peek()).map(|&(item, _)| item).min()?;
        let count = |next: Option<(u32, u64)>| next.map_or(0, |(_, count)| count);
        let is_least = |&(item, _): &(u32, u64)| item == least;
        Some((least, count(a.next_if(is_least)).saturating_add(count(b.next_if(is_least)))))
    });
    pack(sum, bytes);
}
