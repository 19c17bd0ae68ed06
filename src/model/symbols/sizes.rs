//! The code size of each function in each place where it was inlined, which the pre-inliner takes as its cost.
//!
//! A *copy* is a function in one such place, or on its own. The copies of a function are sorted by their callers, read
//! from the inside out, as words are in a dictionary:
//!
//! ```text
//! f                  on its own
//! f <- g:3           inlined into g at line 3
//! f <- g:3 <- h:1    and with g into h
//! f <- k:2
//! ```
//!
//! So the copies that share their innermost callers are adjacent, the shortest first, and binary search does the work
//! of a prefix tree in far less memory.

use std::cmp::Ordering;
use std::ops::Range;

use foldhash::{HashMap, HashMapExt};
use rayon::prelude::*;

use crate::base::id::IdVec;
use crate::model::profile::callee_order::OrderKey;
use crate::model::profile::inline_paths::{Frame, InlinePaths, PathId};
use crate::model::profile::location::Location;
use crate::model::profile::names::{NameId, Names};

/// The size of a copy's own instructions, without those of its inlinees.
#[derive(Clone, Copy)]
pub struct CopySize {
    pub path: PathId,
    pub bytes: u32,
}

pub struct Sizes {
    /// Sorted by function, and then by callers.
    copies: Vec<CopySize>,
    /// Each function's part of `copies`.
    functions: HashMap<OrderKey, Range<u32>>,
    callers: Callers,
}

impl Sizes {
    /// Copies with the same frames add up.
    pub fn new(mut copies: Vec<CopySize>, paths: &InlinePaths, names: &Names) -> Self {
        let mut callers = Callers::new(paths, names);

        let function_of = |copy: &CopySize| paths.name(copy.path);
        copies.par_sort_unstable_by_key(function_of);
        let mut by_function: Vec<(OrderKey, Vec<CopySize>)> = copies
            .par_chunk_by(|a, b| function_of(a) == function_of(b))
            .map(|group| (function_key(function_of(&group[0]), names), callers.sort(group)))
            .collect();
        by_function.sort_unstable_by_key(|&(key, _)| key);

        copies.clear();
        let mut functions = HashMap::with_capacity(by_function.len());
        for (key, sorted) in by_function {
            let start = copies.len() as u32;
            // Where all have one size, it does not matter which is found.
            let are_equal = sorted.iter().all(|copy| copy.bytes == sorted[0].bytes);
            copies.extend(if are_equal { &sorted[..1] } else { &sorted });
            functions.insert(key, start..copies.len() as u32);
        }
        copies.shrink_to_fit();
        callers.keep_only(&mut copies);
        Self { copies, functions, callers }
    }

    /// The sizes of several binaries as one table. A function that several have gets the sizes of the first.
    pub fn join(tables: Vec<Self>) -> Option<Self> {
        if tables.is_empty() {
            return None;
        }
        let mut joined = Self { copies: Vec::new(), functions: HashMap::new(), callers: Callers(IdVec::new()) };
        for table in tables {
            let first_path = joined.callers.0.next_key();
            let moved = |path: PathId| PathId(first_path.0 + path.0);
            for Caller { parent, key } in table.callers.0 {
                joined.callers.0.push(Caller { parent: moved(parent), key });
            }
            let first_copy = joined.copies.len() as u32;
            for copy in table.copies {
                joined.copies.push(CopySize { path: moved(copy.path), ..copy });
            }
            for (key, part) in table.functions {
                joined.functions.entry(key).or_insert(first_copy + part.start..first_copy + part.end);
            }
        }
        Some(joined)
    }

    /// The size of `function` when it is called through `callers`, innermost first.
    pub fn get(&self, function: NameId, callers: impl Iterator<Item = Frame>, names: &Names) -> u32 {
        match self.copies_of(function_key(function, names)) {
            // Like llvm-profgen, this gives a function without code the size of an unrelated one.
            [] => self.copies.first().map_or(0, |copy| copy.bytes),
            [only] => only.bytes,
            copies => {
                let wanted: Vec<OrderKey> = callers.map(|(name, call)| names.order_at(name, call)).collect();
                self.best_match(copies, &wanted).bytes
            }
        }
    }

    fn copies_of(&self, key: OrderKey) -> &[CopySize] {
        self.functions.get(&key).map_or(&[], |part| &self.copies[part.start as usize..part.end as usize])
    }

    /// The copy whose callers are the longest prefix of `wanted`. If no copy's are a prefix, it is the first of those
    /// that share most callers with `wanted`.
    fn best_match(&self, copies: &[CopySize], wanted: &[OrderKey]) -> CopySize {
        let callers = |copy: &CopySize| self.callers.keys(copy.path);
        let compare = |copy: &CopySize, keys: &[OrderKey]| callers(copy).cmp(keys.iter().copied());
        let shared_len = |copy: &CopySize| callers(copy).zip(wanted).take_while(|(key, wanted)| key == *wanted).count();

        // The longest prefix is the last copy that is not greater, or else a prefix of what that one shares.
        let first_greater = copies.partition_point(|copy| compare(copy, wanted) != Ordering::Greater);
        let mut candidates = &copies[..first_greater];
        while let Some(last) = candidates.last() {
            let shared = shared_len(last);
            let is_prefix = callers(last).nth(shared).is_none();
            if is_prefix {
                return *last;
            }
            let end = candidates.partition_point(|copy| compare(copy, &wanted[..shared]) != Ordering::Greater);
            candidates = &candidates[..end];
        }

        // No copy shares more than the two between which `wanted` would be sorted.
        let neighbours = copies[first_greater.saturating_sub(1)..].iter().take(2);
        let most_shared = neighbours.map(shared_len).max().unwrap_or(0);
        let first = copies.partition_point(|copy| compare(copy, &wanted[..most_shared]) == Ordering::Less);
        copies[first]
    }
}

fn function_key(function: NameId, names: &Names) -> OrderKey {
    names.order_at(function, Location::default())
}

/// The innermost caller of each inline path, in the form that sorting needs.
struct Callers(IdVec<PathId, Caller>);

#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
struct Caller {
    /// The path that the function was inlined into. A path that has no caller is its own parent.
    parent: PathId,
    /// The sort key of the calling function and the location of the call.
    key: OrderKey,
}

/// A copy that is being sorted.
struct Cursor {
    copy: CopySize,
    /// The innermost of its callers that has not been compared yet.
    next: Option<Caller>,
}

impl Cursor {
    #[inline]
    fn next_key(&self) -> Option<OrderKey> {
        self.next.map(|caller| caller.key)
    }
}

impl Callers {
    fn new(paths: &InlinePaths, names: &Names) -> Self {
        let caller_of = |path| match paths.caller(path) {
            Some((parent, call)) => Caller { parent, key: names.order_at(paths.name(parent), call) },
            None => Caller { parent: path, key: OrderKey::default() },
        };
        let callers: Vec<Caller> = (0..paths.len() as u32).into_par_iter().map(PathId).map(caller_of).collect();
        Self(callers.into())
    }

    #[inline]
    fn of(&self, path: PathId) -> Option<Caller> {
        let caller = self.0[path];
        if caller.parent == path { None } else { Some(caller) }
    }

    /// Frees the paths that none of `copies` needs, and numbers the others anew. The debug info and the probes each gave
    /// a path for most copies, so that is half of them.
    fn keep_only(&mut self, copies: &mut [CopySize]) {
        let mut is_needed: IdVec<PathId, bool> = vec![false; self.0.len()].into();
        for copy in copies.iter() {
            let mut path = copy.path;
            while !is_needed[path] {
                is_needed[path] = true;
                path = self.0[path].parent;
            }
        }
        let mut new_ids: IdVec<PathId, PathId> = IdVec::with_capacity(is_needed.len());
        let mut len = 0;
        for (path, &is_needed) in is_needed.iter_enumerated() {
            new_ids.push(PathId(len));
            self.0[PathId(len)] = self.0[path];
            len += u32::from(is_needed);
        }
        self.0.truncate(len as usize);
        self.0.shrink_to_fit();
        for caller in &mut self.0 {
            caller.parent = new_ids[caller.parent];
        }
        for copy in copies {
            copy.path = new_ids[copy.path];
        }
    }

    /// The keys of all callers of a path, from the inside out.
    #[inline]
    fn keys(&self, path: PathId) -> impl Iterator<Item = OrderKey> {
        std::iter::successors(self.of(path), |caller| self.of(caller.parent)).map(|caller| caller.key)
    }

    /// Sorts the copies of one function, and adds up those that have the same callers.
    ///
    /// It sorts by one caller at a time, and then each group of equals by the next, so no caller is fetched twice.
    fn sort(&self, copies: &[CopySize]) -> Vec<CopySize> {
        let mut cursors: Vec<Cursor> = copies.iter().map(|&copy| Cursor { copy, next: self.of(copy.path) }).collect();
        let mut sorted = Vec::with_capacity(copies.len());
        // The group that comes first is on top.
        let mut unsorted_groups = vec![&mut cursors[..]];
        while let Some(group) = unsorted_groups.pop() {
            if group.len() == 1 || group.iter().all(|cursor| cursor.next.is_none()) {
                let bytes = group.iter().map(|cursor| cursor.copy.bytes).fold(0, u32::wrapping_add);
                // Any path would do. The lowest are those of the debug info, which share their callers.
                let path = group.iter().map(|cursor| cursor.copy.path).fold(group[0].copy.path, PathId::min);
                sorted.push(CopySize { path, bytes });
                continue;
            }
            group.sort_unstable_by_key(Cursor::next_key);
            for equals in group.chunk_by_mut(|a, b| a.next_key() == b.next_key()).rev() {
                for cursor in equals.iter_mut() {
                    cursor.next = cursor.next.and_then(|caller| self.of(caller.parent));
                }
                unsorted_groups.push(equals);
            }
        }
        sorted
    }
}
