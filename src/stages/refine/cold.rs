//! Takes a profile and a threshold, and merges or drops whatever has a total below it.
//!
//! Cold contexts are most of a profile's size, and tell the compiler little.

use foldhash::HashSet;

use crate::model::profile::Profile;
use crate::model::profile::location::Location;
use crate::model::profile::tree::{NodeId, Tree};

/// Drops the cold functions of a nested profile, with their inlinees.
pub fn trim_functions(profile: &mut Profile, threshold: u64) {
    let functions = profile.top_level().into_iter();
    let kept: HashSet<NodeId> = functions.filter(|&node| profile.total(node) >= threshold).collect();
    profile.tree.retain_children(Tree::ROOT, |_, node| kept.contains(&node));
}

/// Drops the samples of cold contexts, or with `only_bases` those of cold base profiles.
pub fn trim_contexts(profile: &mut Profile, threshold: u64, only_bases: bool) {
    let nodes = if only_bases { profile.tree.children(Tree::ROOT).collect() } else { profile.top_level() };
    for node in nodes {
        if profile.total(node) < threshold {
            profile.remove_samples(node);
        }
    }
}

/// Cuts each cold context down to its innermost `kept_frames` frames, and adds up those that become the same.
///
/// With `trim`, a sum that is still cold and has no surviving profile to join is dropped.
pub fn merge_contexts(profile: &mut Profile, threshold: u64, kept_frames: usize, trim: bool) {
    // The sums grow under a root of their own, so that the walk does not meet them.
    let sums_root = profile.tree.new_root();
    let mut collector = Collector { profile, threshold, kept_frames, sums_root, path: Vec::new() };
    collector.collect_under(Tree::ROOT);
    profile.settle_sums();

    let least_total = if trim { threshold } else { 0 };
    put_sums_back(profile, sums_root, Tree::ROOT, least_total);
    profile.settle_sums();
}

/// Moves the samples of cold contexts into a tree of sums.
struct Collector<'a> {
    profile: &'a mut Profile,
    threshold: u64,
    kept_frames: usize,
    sums_root: NodeId,
    /// The context that is being visited, outermost node first.
    path: Vec<NodeId>,
}

impl Collector<'_> {
    fn collect_under(&mut self, parent: NodeId) {
        let mut children = Vec::new();
        self.profile.tree.children_in_order(parent, &mut children);
        for child in children {
            self.path.push(child);
            let is_cold = self.profile.samples(child).is_some_and(|samples| samples.total < self.threshold);
            if is_cold {
                let sum = self.sum_for_path();
                self.profile.move_samples(sum, child);
            }
            self.collect_under(child);
            self.path.pop();
        }
    }

    /// The node among the sums that has the innermost frames of the current context.
    fn sum_for_path(&mut self) -> NodeId {
        let tree = &mut self.profile.tree;
        let first_kept = self.path.len().saturating_sub(self.kept_frames);
        // The outermost frame loses its caller, and with it the location of its call.
        let outermost = tree.name(self.path[first_kept]);
        let mut sum = tree.child(self.sums_root, outermost, Location::default());
        for &node in &self.path[first_kept + 1..] {
            sum = tree.child_at(sum, tree.site_of(node));
        }
        sum
    }
}

/// Moves each sum under `sums_parent` to the node with the same context under `parent`. A sum below `least_total`
/// moves only if that node has samples.
fn put_sums_back(profile: &mut Profile, sums_parent: NodeId, parent: NodeId, least_total: u64) {
    let mut sums = profile.tree.first_child(sums_parent);
    while let Some(sum) = profile.tree.next(&mut sums) {
        let node = profile.tree.child_at(parent, profile.tree.site_of(sum));
        // The sum has the attributes of the first context in it, which do not hold for the others.
        profile.tree.set_attributes(sum, 0);
        if profile.samples(node).is_some() || profile.total(sum) >= least_total {
            profile.move_samples(node, sum);
        }
        put_sums_back(profile, sum, node, least_total);
    }
}
