//! A sample profile in memory: one tree, whichever mode made it and whichever format it will be written in.

pub mod callee_order;
pub mod density;
pub mod inline_paths;
pub mod location;
pub mod names;
pub mod samples;
pub mod store;
pub mod summary;
pub mod tree;

use names::Names;
use samples::{Packed, Samples};
use store::{Handle, Store};
use tree::{NodeId, Tree};

use crate::base::add;

/// What the nodes of a profile's tree are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Structure {
    /// The root's children are functions, and every deeper node is an inlinee, counted in its parent's total.
    Nested,
    /// Each node that has samples is the profile of one calling context, and stands alone.
    Contexts,
}

/// What the formats record about a profile as a whole.
#[derive(Clone, Copy, Default)]
pub struct Traits {
    pub is_probe_based: bool,
    pub has_fs_discriminators: bool,
    pub is_preinlined: bool,
}

pub struct Profile {
    pub structure: Structure,
    pub traits: Traits,
    pub tree: Tree,
    pub store: Store,
    scratch: Vec<u8>,
    /// Recent pairs of shared values, each with its sum. Empty until there is one.
    sums: Vec<Option<[Handle; 3]>>,
}

const REMEMBERED_SUMS: usize = 1 << 12;

/// Sums that are this short and this low come up again and again.
const COMMON_SUM_BYTES: usize = 16;
const COMMON_SUM_TOTAL: u64 = 1024;

impl Profile {
    pub fn new(structure: Structure, traits: Traits, tree: Tree) -> Self {
        Self { structure, traits, tree, store: Store::default(), scratch: Vec::new(), sums: Vec::new() }
    }

    pub fn names(&self) -> &Names {
        &self.tree.names
    }

    #[inline(always)]
    pub fn samples(&self, node: NodeId) -> Option<Packed<'_>> {
        self.tree.value(node).map(|handle| Packed::new(self.store.get(handle)))
    }

    pub fn total(&self, node: NodeId) -> u64 {
        self.samples(node).map_or(0, |samples| samples.total)
    }

    /// Gives a node samples that will seldom change, and that it shares with any node that has the same.
    pub fn share_samples(&mut self, node: NodeId, samples: &Samples) {
        samples.pack(&mut self.scratch);
        let old = self.tree.set_value(node, Some(self.store.share(&self.scratch)));
        old.into_iter().for_each(|old| self.store.release(old));
    }

    /// Adds samples, which need not be settled, to any that the node has. A checksum replaces the one it had.
    pub fn accumulate(&mut self, node: NodeId, mut samples: Samples) {
        if let Some(existing) = self.samples(node) {
            add(&mut samples.total, existing.total);
            add(&mut samples.head, existing.head);
            samples.checksum = if samples.checksum == 0 { existing.checksum } else { samples.checksum };
            samples.entries.extend(existing.entries());
        }
        samples.normalize();
        self.replace_samples(node, &samples);
    }

    pub fn replace_samples(&mut self, node: NodeId, samples: &Samples) {
        samples.pack(&mut self.scratch);
        self.store_scratch(node);
    }

    pub fn remove_samples(&mut self, node: NodeId) {
        if let Some(handle) = self.tree.set_value(node, None) {
            self.store.release(handle);
        }
        self.tree.set_attributes(node, 0);
    }

    /// Adds one node's samples to another's, leaving the source as it is. A destination that had none takes the
    /// source's attributes too. Returns false, and adds nothing, if their checksums conflict.
    pub fn add_samples(&mut self, destination: NodeId, source: NodeId) -> bool {
        let Some(added) = self.tree.value(source) else { return true };
        let Some(existing) = self.tree.value(destination) else {
            self.scratch.clear();
            self.scratch.extend_from_slice(self.store.get(added));
            self.store_scratch(destination);
            self.tree.set_attributes(destination, self.tree.attributes(source));
            return true;
        };
        self.sum(existing, added).inspect(|&sum| _ = self.tree.set_value(destination, Some(sum))).is_some()
    }

    /// Stores the sum of two values in place of the first.
    #[inline]
    fn sum(&mut self, existing: Handle, added: Handle) -> Option<Handle> {
        let slot = existing.slot_with(added, REMEMBERED_SUMS);
        if let Some(&Some([a, b, sum])) = self.sums.get(slot)
            && (a, b) == (existing, added)
        {
            return Some(sum);
        }
        let (a, b) = (Packed::new(self.store.get(existing)), Packed::new(self.store.get(added)));
        a.accepts(b.checksum).then(|| a.pack_sum(b, &mut self.scratch))?;
        let is_common = self.scratch.len() <= COMMON_SUM_BYTES && a.total.max(b.total) < COMMON_SUM_TOTAL;
        if !(is_common && existing.is_shared() && added.is_shared()) {
            return Some(self.store.replace(Some(existing), &self.scratch));
        }
        let sum = self.store.share(&self.scratch);
        self.sums.resize(REMEMBERED_SUMS, None);
        self.sums[slot] = sum.is_shared().then_some([existing, added, sum]);
        Some(sum)
    }

    /// The same, but the source is left without samples.
    #[inline]
    pub fn move_samples(&mut self, destination: NodeId, source: NodeId) {
        if self.tree.value(destination).is_some() {
            self.add_samples(destination, source);
        } else if let Some(handle) = self.tree.set_value(source, None) {
            self.tree.set_value(destination, Some(handle));
            self.tree.set_attributes(destination, self.tree.attributes(source));
        }
        self.remove_samples(source);
    }

    /// The nodes that formats list as profiles of their own, in no particular order.
    pub fn top_level(&self) -> Vec<NodeId> {
        let mut nodes = Vec::new();
        match self.structure {
            Structure::Nested => nodes.extend(self.tree.children(Tree::ROOT)),
            Structure::Contexts => self.tree.for_each_under(Tree::ROOT, &mut |node| nodes.push(node)),
        }
        nodes.retain(|&node| self.tree.value(node).is_some());
        nodes
    }

    /// The nodes that are written inside this one, in no particular order.
    pub fn inlinees(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.tree.children(node).take_while(|_| self.structure == Structure::Nested)
    }

    #[inline]
    fn store_scratch(&mut self, node: NodeId) {
        let handle = self.store.replace(self.tree.value(node), &self.scratch);
        self.tree.set_value(node, Some(handle));
    }
}
