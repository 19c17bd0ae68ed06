//! The code size of each function in each place that it was inlined, which the pre-inliner takes as its cost.

use crate::profile::inline_paths::{Frame, InlinePaths, PathId};
use crate::profile::names::{NameId, Names};

/// Inline paths read from the inside out, and sorted as in a dictionary. So the paths that share their innermost
/// frames are adjacent, the shortest first, and the list serves as a prefix tree.
#[derive(Default)]
pub struct Sizes {
    sorted: Vec<Sized>,
    /// By path: the path that it was inlined into, and the sort key of that frame.
    callers: Vec<Option<(PathId, u64)>>,
}

struct Sized {
    function_key: u64,
    path: PathId,
    bytes: u32,
}

impl Sizes {
    /// `bytes` is indexed by path.
    pub fn new(bytes: &[Option<u32>], paths: &InlinePaths, names: &Names) -> Self {
        let ids = || (0..paths.len() as u32).map(PathId);
        let caller =
            |path| paths.caller(path).map(|(parent, call)| (parent, names.guid(paths.name(parent)).order_at(call)));
        let sized = |(path, bytes): (PathId, &Option<u32>)| {
            Some(Sized { function_key: names.guid(paths.name(path)).0, path, bytes: (*bytes)? })
        };
        let mut sizes = Self { sorted: Vec::new(), callers: ids().map(caller).collect() };
        let mut sorted: Vec<Sized> = ids().zip(bytes).filter_map(sized).collect();
        sorted.sort_unstable_by(|a, b| sizes.keys(a).cmp(sizes.keys(b)));
        sizes.sorted = sorted;
        sizes
    }

    /// The size of `function` when called through `callers`, innermost first: that of the copy which was inlined
    /// along most of those frames, or else of the first copy that shares as many as any does.
    pub fn get(&self, function: NameId, callers: impl Iterator<Item = Frame>, names: &Names) -> u32 {
        let wanted =
            std::iter::once(names.guid(function).0).chain(callers.map(|(name, call)| names.guid(name).order_at(call)));
        let (mut matching, mut exact) = (&self.sorted[..], None);
        for (depth, key) in wanted.enumerate() {
            let key_of = |sized: &Sized| self.keys(sized).nth(depth);
            let rest = &matching[matching.partition_point(|sized| key_of(sized) < Some(key))..];
            let narrowed = &rest[..rest.partition_point(|sized| key_of(sized) == Some(key))];
            let Some(shortest) = narrowed.first() else { break };
            if self.keys(shortest).nth(depth + 1).is_none() {
                exact = Some(shortest.bytes);
            }
            matching = narrowed;
        }
        exact.or(matching.first().map(|sized| sized.bytes)).unwrap_or(0)
    }

    fn keys(&self, sized: &Sized) -> impl Iterator<Item = u64> {
        let callers =
            std::iter::successors(self.callers[sized.path.0 as usize], |(parent, _)| self.callers[parent.0 as usize]);
        std::iter::once(sized.function_key).chain(callers.map(|(_, key)| key))
    }
}
