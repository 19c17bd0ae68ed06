//! The code size of each function in each place that it was inlined, which the pre-inliner takes as its cost.

use std::cmp::Ordering;

use rayon::prelude::*;

use crate::model::profile::callee_order::OrderKey;
use crate::model::profile::inline_paths::{Frame, InlinePaths, PathId};
use crate::model::profile::location::Location;
use crate::model::profile::names::{NameId, Names};

/// Inline paths read from the inside out, and sorted as in a dictionary. So the paths that share their innermost
/// frames are adjacent, the shortest first, and the list serves as a prefix tree.
pub struct Sizes {
    sorted: Vec<Placed>,
    /// Each function with the end of its copies in `sorted`.
    functions: Vec<(OrderKey, u32)>,
    callers: Callers,
}

/// A function in one place, and its bytes there.
type Placed = (PathId, u32);

/// By path: the path that it was inlined into, which is itself if there is none, and the sort key of that frame.
struct Callers(Vec<Caller>);

#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
struct Caller {
    parent: PathId,
    key: OrderKey,
}

impl Sizes {
    /// Copies with the same frames add up.
    pub fn new(mut copies: Vec<Placed>, paths: &InlinePaths, names: &Names) -> Self {
        let caller = |path| {
            paths.caller(path).map_or((path, OrderKey::default()), |(parent, call)| {
                (parent, names.order_at(paths.name(parent), call))
            })
        };
        let callers = (0..paths.len() as u32).into_par_iter().map(PathId).map(caller);
        let callers = Callers(callers.map(|(parent, key)| Caller { parent, key }).collect());

        let function = |&(path, _): &Placed| paths.name(path);
        copies.par_sort_unstable_by_key(function);
        let sort =
            |copies: &[Placed]| (names.order_at(function(&copies[0]), Location::default()), callers.sort(copies));
        let mut by_function: Vec<_> = copies.par_chunk_by(|a, b| function(a) == function(b)).map(sort).collect();
        by_function.sort_unstable_by_key(|&(key, _)| key);

        copies.clear();
        let append = |(key, sorted): (OrderKey, Vec<Placed>)| {
            copies.extend(sorted);
            (key, copies.len() as u32)
        };
        let functions = by_function.into_iter().map(append).collect();
        copies.shrink_to_fit();
        Self { sorted: copies, functions, callers }
    }

    /// The size of `function` when called through `callers`, innermost first: that of the copy which was inlined
    /// along most of those frames, or else of the first copy that shares as many as any does.
    pub fn get(&self, function: NameId, callers: impl Iterator<Item = Frame>, names: &Names) -> u32 {
        let key = names.order_at(function, Location::default());
        let Ok(index) = self.functions.binary_search_by_key(&key, |&(key, _)| key) else {
            // Like llvm-profgen, give a function without code the size of an unrelated one.
            return self.sorted.first().map_or(0, |&(_, bytes)| bytes);
        };
        let start = index.checked_sub(1).map_or(0, |previous| self.functions[previous].1);
        let copies = &self.sorted[start as usize..self.functions[index].1 as usize];
        if let [(_, bytes)] = copies {
            return *bytes;
        }
        let wanted: Vec<OrderKey> = callers.map(|(name, call)| names.order_at(name, call)).collect();
        let compare = |&(path, _): &Placed, len: usize| self.callers.keys(path).cmp(wanted[..len].iter().copied());
        let shared = |&(path, _): &Placed| {
            self.callers.keys(path).zip(&wanted).take_while(|(key, wanted)| key == *wanted).count()
        };

        let after = copies.partition_point(|copy| compare(copy, wanted.len()) != Ordering::Greater);
        // The longest prefix is the last copy that is not greater, or else a prefix of what that one shares.
        let mut before = &copies[..after];
        while let Some(last) = before.last() {
            let len = shared(last);
            if self.callers.keys(last.0).nth(len).is_none() {
                return last.1;
            }
            before = &before[..before.partition_point(|copy| compare(copy, len) != Ordering::Greater)];
        }
        let most = copies[after.saturating_sub(1)..].iter().take(2).map(shared).max().unwrap_or(0);
        copies[copies.partition_point(|copy| compare(copy, most) == Ordering::Less)].1
    }
}

impl Callers {
    #[inline]
    fn step(&self, path: PathId) -> Option<(OrderKey, PathId)> {
        let Caller { parent, key } = self.0[path.0 as usize];
        (parent != path).then_some((key, parent))
    }

    #[inline]
    fn keys(&self, path: PathId) -> impl Iterator<Item = OrderKey> {
        std::iter::successors(self.step(path), |&(_, parent)| self.step(parent)).map(|(key, _)| key)
    }

    /// Sorts one frame at a time, so that no frame is fetched twice, and adds up the copies that are the same.
    fn sort(&self, copies: &[Placed]) -> Vec<Placed> {
        let mut cursors: Vec<_> = copies.iter().map(|&copy| (self.step(copy.0), copy)).collect();
        let (mut sorted, mut unsorted) = (Vec::with_capacity(copies.len()), vec![&mut cursors[..]]);
        while let Some(group) = unsorted.pop() {
            if group.len() == 1 || group.iter().all(|(next, _)| next.is_none()) {
                sorted.push((group[0].1.0, group.iter().fold(0u32, |sum, (_, copy)| sum.wrapping_add(copy.1))));
                continue;
            }
            let key = |(next, _): &(Option<(OrderKey, PathId)>, Placed)| next.map(|(key, _)| key);
            group.sort_unstable_by_key(key);
            for same in group.chunk_by_mut(|a, b| key(a) == key(b)).rev() {
                same.iter_mut().for_each(|(next, _)| *next = next.and_then(|(_, parent)| self.step(parent)));
                unsorted.push(same);
            }
        }
        sorted
    }
}
