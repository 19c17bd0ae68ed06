//! Merges or trims the contexts whose total is below a threshold.

use crate::model::profile::Profile;
use crate::model::profile::tree::{NodeId, Tree};

pub fn trim(profile: &mut Profile, threshold: u64, only_bases: bool) {
    let nodes = if only_bases { profile.tree.children(Tree::ROOT).collect() } else { profile.top_level() };
    for node in nodes {
        if profile.total(node) < threshold {
            profile.remove_samples(node);
        }
    }
}

/// Sums cold contexts by their innermost `depth` frames. With `trim`, a sum that is still cold and has no surviving
/// profile to join is dropped.
pub fn merge(profile: &mut Profile, threshold: u64, depth: usize, trim: bool) {
    let sums = profile.tree.new_root();
    take_cold(profile, &mut Vec::new(), threshold, depth, sums);
    put_back(profile, sums, Tree::ROOT, if trim { threshold } else { 0 });
}

/// `path` leads from the root to the node whose children are next.
fn take_cold(profile: &mut Profile, path: &mut Vec<NodeId>, threshold: u64, depth: usize, sums: NodeId) {
    let mut children = Vec::new();
    profile.tree.children_in_order(path.last().copied().unwrap_or(Tree::ROOT), &mut children);
    for child in children {
        path.push(child);
        if profile.samples(child).is_some_and(|samples| samples.total < threshold) {
            let (kept, tree) = (&path[path.len().saturating_sub(depth)..], &mut profile.tree);
            let outermost = tree.child(sums, tree.name(kept[0]), Default::default());
            let sum = kept[1..].iter().fold(outermost, |parent, &node| tree.child_at(parent, tree.site_of(node)));
            profile.move_samples(sum, child);
        }
        take_cold(profile, path, threshold, depth, sums);
        path.pop();
    }
}

fn put_back(profile: &mut Profile, sums: NodeId, parent: NodeId, least_total: u64) {
    let mut children = profile.tree.first_child(sums);
    while let Some(sum) = profile.tree.next(&mut children) {
        let node = profile.tree.child_at(parent, profile.tree.site_of(sum));
        profile.tree.set_attributes(sum, 0);
        if profile.samples(node).is_some() || profile.total(sum) >= least_total {
            profile.move_samples(node, sum);
        }
        put_back(profile, sum, node, least_total);
    }
}
