//! The lowest layer: errors, limits, kinds of address and id, and small tools. It knows no file format.

pub mod address;
pub mod build_id;
pub mod error;
pub mod id;
pub mod intern;
pub mod limits;
pub mod memory;
pub mod parallel;
pub mod postponed;
pub mod resources;
pub mod text;
pub mod varint;
pub mod watcher;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex. A panic in another thread is passed on by the thread pool, so poisoning tells nothing new.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The contents of a mutex that is no longer shared.
pub fn unshare<T>(mutex: Mutex<T>) -> T {
    mutex.into_inner().unwrap_or_else(PoisonError::into_inner)
}

/// Sorts `items` by key, and leaves one item for each key. `combine` is given that item, and each one that goes.
pub fn sort_and_combine<T, K: Ord>(items: &mut Vec<T>, key: impl Fn(&T) -> K, combine: impl Fn(&mut T, &T)) {
    items.sort_unstable_by_key(&key);
    items.dedup_by(|next, kept| {
        let same = key(next) == key(kept);
        if same {
            combine(kept, next);
        }
        same
    });
}

/// Sorts `(key, count)` pairs and adds up the counts of each key.
pub fn sort_and_sum<K: Ord + Copy>(counts: &mut Vec<(K, u64)>) {
    sort_and_combine(counts, |&(key, _)| key, |(_, total), &(_, count)| add(total, count));
}

/// Adds to a count. A sum that is too large stays at the maximum.
#[inline]
pub fn add(count: &mut u64, amount: u64) {
    *count = count.saturating_add(amount);
}

/// The saturating sum of counts.
pub fn sum(counts: impl IntoIterator<Item = u64>) -> u64 {
    counts.into_iter().fold(0, u64::saturating_add)
}
