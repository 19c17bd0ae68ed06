//! Lists, finds, makes and moves the children of a node.
//!
//! Children form a linked list, which costs nothing extra for the many nodes that have few. A parent whose list is too
//! long to search is marked *wide*, and from then on its children are in a hash table as well.

use super::marks::WIDE;
use super::nodes::NO_NODE;
use super::{NodeId, SiteId, Tree};
use crate::model::profile::inline_paths::Frame;
use crate::model::profile::location::Location;
use crate::model::profile::names::NameId;

/// A search that passes this many children makes their parent wide.
const LONGEST_SEARCH: usize = 24;

/// A position in a list of siblings. Unlike an iterator it does not borrow the tree, so the tree can change on the way.
#[derive(Clone, Copy)]
pub struct Siblings {
    next: NodeId,
}

impl Siblings {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.next == NO_NODE
    }
}

impl Tree {
    /// The children in no particular order.
    #[inline]
    pub fn children(&self, parent: NodeId) -> impl Iterator<Item = NodeId> {
        let mut siblings = self.first_child(parent);
        std::iter::from_fn(move || self.next(&mut siblings))
    }

    /// Appends the children to `nodes` in llvm-profgen's order, on which its results depend.
    pub fn children_in_order(&self, parent: NodeId, nodes: &mut Vec<NodeId>) {
        self.siblings_in_order(self.first_child(parent), nodes);
    }

    /// Appends the siblings to `nodes` in llvm-profgen's order.
    #[inline]
    pub fn siblings_in_order(&self, mut siblings: Siblings, nodes: &mut Vec<NodeId>) {
        let start = nodes.len();
        while let Some(node) = self.next(&mut siblings) {
            nodes.push(node);
        }
        nodes[start..].sort_unstable_by_key(|&node| self.site_orders[self.site_of(node)]);
    }

    /// The start of the list of children, to be passed to [`Self::next`].
    #[inline]
    pub fn first_child(&self, parent: NodeId) -> Siblings {
        Siblings { next: self.nodes[parent].first_child() }
    }

    /// Returns the next sibling and moves past it, so that node may be attached elsewhere before the next call.
    #[inline]
    pub fn next(&self, siblings: &mut Siblings) -> Option<NodeId> {
        if siblings.is_empty() {
            return None;
        }
        let node = siblings.next;
        siblings.next = self.nodes[node].next_sibling();
        Some(node)
    }

    /// Prefetches the sibling that comes after `skipped` others. Those should be in the cache already.
    #[inline]
    pub fn prefetch_sibling(&self, mut siblings: Siblings, skipped: usize) {
        for _ in 0..skipped {
            self.next(&mut siblings);
        }
        if !siblings.is_empty() {
            self.prefetch(siblings.next);
        }
    }

    /// Visits the nodes under `root`, parents first.
    pub fn for_each_under(&self, root: NodeId, visit: &mut impl FnMut(NodeId)) {
        for child in self.children(root) {
            visit(child);
            self.for_each_under(child, visit);
        }
    }

    /// Detaches all children, and returns their list.
    #[inline]
    pub fn take_children(&mut self, parent: NodeId) -> Siblings {
        let children = self.first_child(parent);
        if self.marks[parent].has(WIDE) {
            self.marks[parent].remove(WIDE);
            let mut siblings = children;
            while let Some(child) = self.next(&mut siblings) {
                self.wide_children.remove(&(parent, self.site_of(child)));
            }
        }
        self.nodes[parent].set_first_child(NO_NODE);
        children
    }

    /// Detaches the children for which `keep` returns false. `keep` may change the tree under the child.
    pub fn retain_children(&mut self, parent: NodeId, mut keep: impl FnMut(&mut Self, NodeId) -> bool) {
        let mut siblings = self.take_children(parent);
        while let Some(child) = self.next(&mut siblings) {
            if keep(self, child) {
                self.attach(parent, child, self.site_of(child));
            }
        }
    }

    /// Puts a detached node under a parent that has no child at `site`.
    #[inline]
    pub fn attach(&mut self, parent: NodeId, child: NodeId, site: SiteId) {
        self.nodes[child].set_site(site);
        self.link(parent, child);
        if self.marks[parent].has(WIDE) {
            self.wide_children.insert((parent, site), child);
        }
    }

    /// The child at `site`, if there is one. The tree is mutable because a long search makes the parent wide.
    #[inline]
    pub fn find_child(&mut self, parent: NodeId, site: SiteId) -> Option<NodeId> {
        if !self.marks[parent].has(WIDE) {
            let mut siblings = self.first_child(parent);
            for _ in 0..LONGEST_SEARCH {
                let child = self.next(&mut siblings)?;
                if self.site_of(child) == site {
                    return Some(child);
                }
            }
            self.make_wide(parent);
        }
        self.wide_children.get(&(parent, site)).copied()
    }

    /// The child at `site`, which is made if there is none.
    #[inline]
    pub fn child_at(&mut self, parent: NodeId, site: SiteId) -> NodeId {
        self.find_child(parent, site).unwrap_or_else(|| self.new_child(parent, site))
    }

    /// Makes a child under a parent that has none at `site`.
    #[inline]
    pub fn new_child(&mut self, parent: NodeId, site: SiteId) -> NodeId {
        let child = self.new_root();
        self.attach(parent, child, site);
        child
    }

    /// The child for a call of `name` at the location `call`, which is made if there is none.
    #[inline]
    pub fn child(&mut self, parent: NodeId, name: NameId, call: Location) -> NodeId {
        let site = self.site(name, call);
        self.child_at(parent, site)
    }

    /// The node of a function without any context, which holds what LLVM calls its base profile.
    pub fn base(&mut self, name: NameId) -> NodeId {
        self.child(Self::ROOT, name, Location::default())
    }

    /// The node of `leaf` when it is called through `callers`, outermost first. Missing nodes are made.
    pub fn context(&mut self, root: NodeId, callers: impl IntoIterator<Item = Frame>, leaf: NameId) -> NodeId {
        // A caller's frame has the location of the call that it makes, and a node has that of the call that it
        // receives. So each location goes to the next node.
        let mut node = root;
        let mut call = Location::default();
        for (name, location) in callers {
            node = self.child(node, name, call);
            call = location;
        }
        self.child(node, leaf, call)
    }

    #[inline]
    pub(super) fn link(&self, parent: NodeId, child: NodeId) {
        let parent = &self.nodes[parent];
        self.nodes[child].set_next_sibling(parent.first_child());
        parent.set_first_child(child);
    }

    /// The number of children that are in the hash table.
    pub fn wide_len(&self) -> usize {
        self.wide_children.len()
    }

    /// Leaves only the root's children in the hash table. A parent that is searched again gets its entries back.
    pub fn forget_wide_inlinees(&mut self) {
        for ((parent, site), child) in std::mem::take(&mut self.wide_children) {
            if parent == Self::ROOT {
                self.wide_children.insert((parent, site), child);
            } else {
                self.marks[parent].remove(WIDE);
            }
        }
    }

    pub(super) fn forget_wide_parents(&mut self) {
        if self.wide_children.is_empty() {
            return;
        }
        for (parent, _) in std::mem::take(&mut self.wide_children).into_keys() {
            self.marks[parent].remove(WIDE);
        }
    }

    #[cold]
    fn make_wide(&mut self, parent: NodeId) {
        self.marks[parent].insert(WIDE);
        let mut siblings = self.first_child(parent);
        while let Some(child) = self.next(&mut siblings) {
            self.wide_children.insert((parent, self.site_of(child)), child);
        }
    }
}
