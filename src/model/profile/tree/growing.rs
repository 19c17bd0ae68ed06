//! A tree that all threads add nodes to at once. It becomes a [`Tree`] without a node being copied.
//!
//! A thread puts a new child at the head of its parent's list with one compare-and-swap, and searches again if another
//! was quicker. A list that has reached [`LONGEST_LIST`] never changes again, and further children go to a hash table.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use dashmap::DashMap;
use foldhash::fast::{FixedState, RandomState};

use super::nodes::{BLOCK_LEN, Block, NO_NODE, Node, Nodes};
use super::{NodeId, SiteId, Tree};
use crate::base::id::IdVec;
use crate::model::profile::inline_paths::Frame;
use crate::model::profile::location::Location;
use crate::model::profile::names::{NameId, Names};
use crate::model::profile::store::Handle;

const LONGEST_LIST: usize = 16;

/// A partition holds both its old and its new table while it grows, so many small ones keep the peak low.
const PARTITIONS: usize = 128;

/// The number of sites that a thread remembers, and so need not look up under a lock.
const RECENT_SITES: usize = 1 << 14;

pub struct GrowingTree {
    blocks: boxcar::Vec<Block>,
    sites: DashMap<Frame, SiteId, RandomState>,
    site_count: AtomicU32,
    /// The children that did not fit in their parent's list, by parent and site.
    further_children: DashMap<(NodeId, SiteId), NodeId, RandomState>,
}

impl Default for GrowingTree {
    fn default() -> Self {
        Self {
            // The first block has the root.
            blocks: boxcar::vec![Block::default()],
            sites: DashMap::with_hasher_and_shard_amount(RandomState::default(), PARTITIONS),
            site_count: AtomicU32::new(0),
            further_children: DashMap::with_hasher_and_shard_amount(RandomState::default(), PARTITIONS),
        }
    }
}

impl GrowingTree {
    pub fn grower(&self) -> Grower<'_> {
        Grower { tree: self, unused: 0..0, recent_sites: vec![None; RECENT_SITES] }
    }

    pub fn finish(self, names: Names) -> Tree {
        let unset = (NameId(0), Location::default());
        let mut sites: IdVec<SiteId, Frame> = vec![unset; self.site_count.into_inner() as usize].into();
        for (frame, site) in self.sites {
            sites[site] = frame;
        }
        let mut tree = Tree::of(names, Nodes::of(self.blocks.into_iter().collect()), sites.into());
        for ((parent, site), child) in self.further_children {
            tree.attach(parent, child, site);
        }
        tree
    }

    #[inline]
    fn node(&self, node: NodeId) -> &Node {
        self.blocks[Block::number_of(node)].get(node)
    }
}

/// One thread's way of changing a [`GrowingTree`].
pub struct Grower<'a> {
    tree: &'a GrowingTree,
    /// The ids that are left in this thread's block.
    unused: Range<u32>,
    /// A direct-mapped cache.
    recent_sites: Vec<Option<(Frame, SiteId)>>,
}

impl Grower<'_> {
    /// The child for a call of `name` at the location `call`, which is made if there is none.
    #[inline]
    pub fn child(&mut self, parent_id: NodeId, name: NameId, call: Location) -> NodeId {
        let site = self.site((name, call));
        let tree = self.tree;
        let parent = tree.node(parent_id);
        loop {
            let first = parent.first_child();
            let mut len = 0;
            let mut sibling = first;
            while sibling != NO_NODE {
                let node = tree.node(sibling);
                if node.site() == site {
                    return sibling;
                }
                sibling = node.next_sibling();
                len += 1;
            }
            if len == LONGEST_LIST {
                return self.further_child(parent_id, site);
            }

            let child = self.next_unused();
            let node = tree.node(child);
            node.set_site(site);
            node.set_next_sibling(first);
            if parent.try_set_first_child(first, child) {
                self.unused.start += 1;
                return child;
            }
        }
    }

    /// Gives a node a value or, if it has one, the `sum` of both. While `sum` runs the node has none, so no thread
    /// waits for another.
    #[inline]
    pub fn add_value(&self, node: NodeId, mut value: Handle, mut sum: impl FnMut(Handle, Handle) -> Handle) {
        let node = self.tree.node(node);
        while !node.try_set_value(value) {
            if let Some(old) = node.take_value() {
                value = sum(old, value);
            }
        }
    }

    fn further_child(&mut self, parent: NodeId, site: SiteId) -> NodeId {
        let tree = self.tree;
        *tree.further_children.entry((parent, site)).or_insert_with(|| {
            let child = self.next_unused();
            self.unused.start += 1;
            child
        })
    }

    #[inline]
    fn next_unused(&mut self) -> NodeId {
        if self.unused.is_empty() {
            let NodeId(first) = Block::first_node(self.tree.blocks.push(Block::default()));
            self.unused = first..first + BLOCK_LEN as u32;
        }
        NodeId(self.unused.start)
    }

    #[inline]
    fn site(&mut self, frame: Frame) -> SiteId {
        let slot = &mut self.recent_sites[FixedState::default().hash_one(frame) as usize % RECENT_SITES];
        if let Some((recent, site)) = *slot
            && recent == frame
        {
            return site;
        }
        let GrowingTree { sites, site_count, .. } = self.tree;
        let site = *sites.entry(frame).or_insert_with(|| SiteId(site_count.fetch_add(1, Ordering::Relaxed)));
        *slot = Some((frame, site));
        site
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// The paths are few, so threads often meet at a node, and some lists overflow.
    fn paths(seed: u64) -> impl Iterator<Item = Vec<u32>> {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..20_000).map(move |_| (0..random.usize(1..4)).map(|_| random.u32(..24)).collect())
    }

    fn counts_under(tree: &Tree, parent: NodeId, path: &[u32], counts: &mut Vec<(Vec<u32>, u32)>) {
        for child in tree.children(parent) {
            let path = [path, &[tree.call_location(child).line]].concat();
            counts.extend(tree.value(child).map(|Handle(count)| (path.clone(), count)));
            counts_under(tree, child, &path, counts);
        }
    }

    #[test]
    fn threads_make_each_node_once_and_lose_no_value() {
        let mut names = Names::default();
        let name = names.intern(b"f");
        let growing = GrowingTree::default();
        std::thread::scope(|scope| {
            for seed in 0..8 {
                let mut grower = growing.grower();
                scope.spawn(move || {
                    for path in paths(seed) {
                        let down = |parent, index| grower.child(parent, name, Location::probe(index));
                        let node = path.into_iter().fold(Tree::ROOT, down);
                        grower.add_value(node, Handle(1), |Handle(a), Handle(b)| Handle(a + b));
                    }
                });
            }
        });
        let mut expected = BTreeMap::new();
        for path in (0..8).flat_map(paths) {
            *expected.entry(path).or_default() += 1;
        }
        let mut found = Vec::new();
        counts_under(&growing.finish(names), Tree::ROOT, &[], &mut found);
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter(expected));
    }
}
