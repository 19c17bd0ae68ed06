//! A sample profile in memory: one tree, whichever mode made it and whichever format it will be written in.
//!
//! The *generate* stage or a reader fills it, *refine* changes it in place, and the writers and the report read it.
//!
//! | Module | Holds |
//! | --- | --- |
//! | [`tree`] | a node for each function, inlinee or calling context |
//! | [`samples`] | the counts of one node, and their packed form |
//! | [`store`] | the packed counts of all nodes, of which equal ones are kept once |
//! | [`names`], [`location`], [`inline_paths`] | functions, places in them, and chains of inlined calls |
//! | [`callee_order`] | llvm-profgen's order of a node's children |
//! | [`addition`] | the sum of two profiles |
//! | [`by_function`], [`summary`], [`density`] | what is computed from a whole profile |

pub mod addition;
pub mod by_function;
pub mod callee_order;
pub mod checksums;
pub mod density;
pub mod inline_paths;
pub mod location;
pub mod names;
pub mod samples;
pub mod store;
pub mod summary;
mod sums;
pub mod tree;

use checksums::Checksums;
use names::Names;
use samples::{Packed, Samples};
use store::Store;
use sums::Sums;
use tree::{NodeId, Tree};

use crate::base::add;
use crate::base::postponed::Postponed;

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
    /// Whether locations are pseudo probes rather than lines.
    pub is_probe_based: bool,
    /// Whether discriminators are flow-sensitive.
    pub has_fs_discriminators: bool,
    /// Whether the attributes tell the compiler which calls to inline.
    pub is_preinlined: bool,
}

pub struct Profile {
    pub structure: Structure,
    pub traits: Traits,
    /// The value of each node is a handle into `store`.
    pub tree: Tree,
    pub store: Store,
    /// While it has any, the samples have none.
    pub checksums: Checksums,
    /// Samples are packed here before they are stored, which saves an allocation each time.
    scratch: Vec<u8>,
    sums: Sums,
    postponed: Postponed<NodeId>,
}

impl Profile {
    pub fn new(structure: Structure, traits: Traits, tree: Tree) -> Self {
        Self {
            structure,
            traits,
            tree,
            store: Store::default(),
            checksums: Checksums::default(),
            scratch: Vec::new(),
            sums: Sums::default(),
            postponed: Postponed::default(),
        }
    }

    pub fn names(&self) -> &Names {
        &self.tree.names
    }

    #[inline(always)]
    pub fn samples(&self, node: NodeId) -> Option<Packed<'_>> {
        self.tree.value(node).map(|handle| Packed::new(self.store.get(handle)))
    }

    /// The node's total, or 0 if it has no samples.
    pub fn total(&self, node: NodeId) -> u64 {
        self.samples(node).map_or(0, |samples| samples.total)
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

    /// The nodes that are written inside this one, in no particular order. A context that stands alone has none.
    pub fn inlinees(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let mut children = self.tree.first_child(node);
        std::iter::from_fn(move || match self.structure {
            Structure::Nested => self.tree.next(&mut children),
            Structure::Contexts => None,
        })
    }

    /// Gives a node samples that will seldom change, and that it shares with any node that has the same.
    pub fn share_samples(&mut self, node: NodeId, samples: &Samples) {
        samples.pack(&mut self.scratch);
        let handle = self.store.share(&self.scratch);
        if let Some(old) = self.tree.set_value(node, Some(handle)) {
            self.store.release(old);
        }
    }

    /// Gives a node samples of its own, which may change again.
    pub fn replace_samples(&mut self, node: NodeId, samples: &Samples) {
        samples.pack(&mut self.scratch);
        self.store_scratch(node);
    }

    /// Adds samples, which need not be normalized, to any that the node has. A checksum replaces the one it had.
    pub fn accumulate(&mut self, node: NodeId, mut samples: Samples) {
        if let Some(existing) = self.samples(node) {
            add(&mut samples.total, existing.total);
            add(&mut samples.head, existing.head);
            if samples.checksum == 0 {
                samples.checksum = existing.checksum;
            }
            samples.entries.extend(existing.entries());
        }
        samples.normalize();
        self.replace_samples(node, &samples);
    }

    /// Leaves a node without samples and without attributes.
    pub fn remove_samples(&mut self, node: NodeId) {
        if let Some(handle) = self.tree.set_value(node, None) {
            self.store.release(handle);
        }
        self.tree.set_attributes(node, 0);
    }

    /// Adds one node's samples to another's, leaving the source as it is. A destination that had none takes the
    /// source's attributes too. Returns false, and adds nothing, if their checksums conflict.
    ///
    /// The destination's counts are complete only after [`Self::settle_sums`].
    pub fn add_samples(&mut self, destination: NodeId, source: NodeId) -> bool {
        let Some(added) = self.tree.value(source) else { return true };
        if let Some(existing) = self.tree.value(destination) {
            let sum = self.sums.add(&mut self.store, (destination, existing), added, &mut self.postponed);
            let Some(sum) = sum else { return false };
            self.tree.set_value(destination, Some(sum));
        } else {
            self.scratch.clear();
            self.scratch.extend_from_slice(self.store.get(added));
            self.store_scratch(destination);
            self.tree.set_attributes(destination, self.tree.attributes(source));
        }
        true
    }

    /// Like [`Self::add_samples`], but the source is left without samples. If the checksums conflict, they are lost.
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

    /// Completes all calls of [`Self::add_samples`] and [`Self::move_samples`] so far.
    pub fn settle_sums(&mut self) {
        sums::settle(&mut self.postponed, self.tree.share(), &mut self.store);
    }

    /// Makes the bytes in `scratch` the node's own value.
    #[inline]
    fn store_scratch(&mut self, node: NodeId) {
        let handle = self.store.replace(self.tree.value(node), &self.scratch);
        self.tree.set_value(node, Some(handle));
    }
}
