//! Counts made-up words: iterators, closures, a trait object and the standard collections.

use std::collections::BTreeMap;

#[inline(never)]
fn spell(mut number: u32) -> String {
    let letters = std::iter::from_fn(|| {
        let letter = char::from(b'a' + (number % 5) as u8);
        number /= 5;
        (number > 0).then_some(letter)
    });
    letters.collect()
}

#[inline(never)]
fn tally(words: &mut dyn Iterator<Item = String>) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for word in words {
        *counts.entry(word).or_default() += 1;
    }
    counts
}

fn main() {
    let mut total = 0;
    for round in 1..2000 {
        let mut counts: Vec<_> = tally(&mut (0..100).map(|index| spell(index * round % 211))).into_iter().collect();
        counts.sort_by_key(|(word, count)| (*count, word.len()));
        total += counts.iter().rev().take(3).map(|(_, count)| count).sum::<usize>();
    }
    println!("{total}");
}
