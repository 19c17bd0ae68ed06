//! Takes the weighted tree and some functions, and gives the nodes on the way to the widest context of each.

use foldhash::HashSet;

use crate::base::id::IdVec;
use crate::model::overview::weights::Weights;
use crate::model::profile::names::NameId;
use crate::model::profile::tree::{NodeId, Tree};

/// Ranks the nodes of one function.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Width {
    total: u64,
    /// A hash of the functions on the way, which settles a tie whatever the order of the nodes.
    way: u64,
}

/// `is_wanted` marks the functions.
pub fn ways_to_widest(weights: &Weights, is_wanted: &IdVec<NameId, bool>) -> HashSet<NodeId> {
    let mut widest: IdVec<NameId, Width> = vec![Width::default(); is_wanted.len()].into();
    walk(weights, Tree::ROOT, 0, &mut |name, width, _| {
        widest[name] = widest[name].max(width);
        false
    });
    let mut nodes = HashSet::default();
    walk(weights, Tree::ROOT, 0, &mut |name, width, Below { node, has_found }| {
        let is_on_a_way = has_found || is_wanted[name] && width == widest[name];
        if is_on_a_way {
            nodes.insert(node);
        }
        is_on_a_way
    });
    nodes
}

/// A node, and whether the visitor returned true for any of its children.
struct Below {
    node: NodeId,
    has_found: bool,
}

/// Visits the nodes under `parent`, children first. Returns whether `visit` was true for any child.
fn walk(weights: &Weights, parent: NodeId, way: u64, visit: &mut impl FnMut(NameId, Width, Below) -> bool) -> bool {
    let tree = &weights.profile.tree;
    let mut has_found_any = false;
    for node in weights.children(parent) {
        let name = tree.name(node);
        let way = way.rotate_left(7) ^ tree.names.guid(name).0;
        let has_found = walk(weights, node, way, visit);
        has_found_any |= visit(name, Width { total: weights.total(node), way }, Below { node, has_found });
    }
    has_found_any
}
