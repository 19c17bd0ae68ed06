//! Takes counts for the nodes of inline paths, and gives a nested profile.
//!
//! A node's samples are packed, and changing them means unpacking them. So additions are gathered, and applied in
//! batches.

use crate::base::add;
use crate::base::id::IdVec;
use crate::model::profile::Profile;
use crate::model::profile::inline_paths::{InlinePaths, PathId};
use crate::model::profile::location::Location;
use crate::model::profile::samples::{Entry, Packed, Samples};
use crate::model::profile::tree::{NodeId, Tree};

/// Additions are sorted by node and applied this many at a time.
const BATCH: usize = 4096;

/// The tree's table of children is pruned when it has doubled, and grown by at least this many.
const LEAST_PRUNED: usize = 2048;

/// What one source range or branch adds to a node's samples.
pub struct Addition {
    pub node: NodeId,
    pub entry: Option<Entry>,
    pub total: u64,
    pub head: u64,
}

pub struct FlatBuilder {
    /// Until it is finished, totals leave out the inlinees.
    pub profile: Profile,
    totals_are_sums: bool,
    pending: Vec<Addition>,
    /// The samples of the node that is being changed.
    unpacked: Samples,
    /// How many children that table had when it was last pruned.
    pruned_len: usize,
}

impl FlatBuilder {
    pub fn new(profile: Profile, totals_are_sums: bool) -> Self {
        Self { profile, totals_are_sums, pending: Vec::new(), unpacked: Samples::default(), pruned_len: 0 }
    }

    #[inline]
    pub fn add(&mut self, addition: Addition) {
        self.pending.push(addition);
        if self.pending.len() >= BATCH {
            self.apply_pending();
        }
    }

    /// Adds the samples of probes, which are packed already.
    #[inline]
    pub fn add_packed(&mut self, node: NodeId, bytes: &[u8]) {
        let profile = &mut self.profile;
        let value = match profile.samples(node) {
            None => profile.store.share(bytes),
            Some(existing) => {
                let mut sum = Vec::new();
                existing.pack_sum(Packed::new(bytes), &mut sum);
                profile.store.replace(profile.tree.value(node), &sum)
            }
        };
        profile.tree.set_value(node, Some(value));
    }

    /// Says that the functions so far are unlikely to get more inlinees. It only saves memory.
    pub fn end_functions(&mut self) {
        let tree = &mut self.profile.tree;
        if tree.wide_len() > 2 * self.pruned_len + LEAST_PRUNED {
            tree.forget_wide_inlinees();
            self.pruned_len = tree.wide_len();
        }
    }

    pub fn finish(mut self) -> Profile {
        self.apply_pending();
        let mut functions = self.profile.tree.first_child(Tree::ROOT);
        while let Some(function) = self.profile.tree.next(&mut functions) {
            self.finish_node(function, true);
        }
        self.profile.store.forget_index();
        self.profile
    }

    fn apply_pending(&mut self) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.sort_unstable_by_key(|addition| addition.node);
        for additions in pending.chunk_by(|a, b| a.node == b.node) {
            self.apply(additions[0].node, additions);
        }
        pending.clear();
        self.pending = pending;
    }

    fn apply(&mut self, node: NodeId, additions: &[Addition]) {
        self.unpack(node);
        let samples = &mut self.unpacked;
        for addition in additions {
            if let Some(Entry { location, counted, count }) = addition.entry {
                samples.push(location, counted, count);
            }
            add(&mut samples.total, addition.total);
            add(&mut samples.head, addition.head);
        }
        if self.profile.traits.is_probe_based {
            samples.normalize();
        } else {
            samples.normalize_lines();
        }
        // Most nodes are changed only once. One that is changed a second time gets a value that can be overwritten.
        match self.profile.samples(node) {
            None => self.profile.share_samples(node, samples),
            Some(_) => self.profile.replace_samples(node, samples),
        }
    }

    /// Adds the totals of a node's inlinees to its own, and returns the sum.
    fn finish_node(&mut self, node: NodeId, is_top_level: bool) -> u64 {
        let mut inlinee_total = 0;
        let mut inlinees = self.profile.tree.first_child(node);
        while let Some(inlinee) = self.profile.tree.next(&mut inlinees) {
            add(&mut inlinee_total, self.finish_node(inlinee, false));
        }
        let is_unchanged = inlinee_total == 0 && !is_top_level && !self.totals_are_sums;
        if is_unchanged && let Some(samples) = self.profile.samples(node) {
            return samples.total;
        }

        self.unpack(node);
        let samples = &mut self.unpacked;
        if is_top_level {
            samples.raise_to_call_sums();
        }
        if self.totals_are_sums {
            samples.total = samples.body_sum();
        }
        add(&mut samples.total, inlinee_total);
        self.profile.share_samples(node, samples);
        samples.total
    }

    /// Puts a node's samples into `self.unpacked`. They are empty if it has none yet.
    fn unpack(&mut self, node: NodeId) {
        self.unpacked.clear();
        if let Some(packed) = self.profile.samples(node) {
            self.unpacked.unpack(packed);
        }
    }
}

/// The nodes of the paths of one table.
pub struct PathNodes<'a, Site> {
    paths: &'a InlinePaths,
    /// The root stands for a node that is not made yet.
    nodes: IdVec<PathId, NodeId>,
    /// Gives the location of an inlined call as the profile has it, or nothing if the inlinee is to stand alone.
    call_site: Site,
}

impl<'a, Site: Fn(Location) -> Option<Location>> PathNodes<'a, Site> {
    pub fn new(paths: &'a InlinePaths, call_site: Site) -> Self {
        Self { paths, nodes: vec![Tree::ROOT; paths.len()].into(), call_site }
    }

    /// The node is made if there is none, and so are those of its callers.
    pub fn get(&mut self, path: PathId, tree: &mut Tree) -> NodeId {
        if self.nodes[path] == Tree::ROOT {
            let inlined_at = self.paths.caller(path).and_then(|(caller, call)| Some((caller, (self.call_site)(call)?)));
            let (parent, call) = match inlined_at {
                Some((caller, call)) => (self.get(caller, tree), call),
                None => (Tree::ROOT, Location::default()),
            };
            self.nodes[path] = tree.child(parent, self.paths.name(path), call);
        }
        self.nodes[path]
    }
}
