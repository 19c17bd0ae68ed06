//! The tree of calling contexts, or of inlinees: 17 bytes a node in two flat vectors.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};

use foldhash::HashMap;

use super::callee_order::OrderKey;
use super::inline_paths::Frame;
use super::location::Location;
use super::names::{NameId, Names};
use super::store::Handle;
use crate::base::id::id_type;
use crate::base::intern::Interner;
use crate::base::memory::prefetch;

id_type! {
    pub NodeId
}

/// What tells a node from its siblings: its function, and where its parent calls that.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SiteId(u32);

impl SiteId {
    #[inline]
    pub fn index(self) -> u32 {
        self.0
    }
}

/// Ends a list of siblings, and stands for no value.
const NONE: u32 = u32::MAX;

/// A parent with more children than this finds them through a hash table.
const WIDE: usize = 24;

struct Node {
    site: SiteId,
    first_child: u32,
    next_sibling: u32,
    value: AtomicU32,
}

/// The low bits of a node's marks are its attributes, as profile formats define them.
pub mod attribute {
    pub const WAS_INLINED: u8 = 1;
    pub const SHOULD_BE_INLINED: u8 = 2;
    pub const DUPLICATED_INTO_BASE: u8 = 4;
    pub const ALL: u8 = 7;
}
const IS_WIDE: u8 = 8;
/// The node is gone, and its `first_child` is the node that took over its value.
const IS_FORWARDED: u8 = 16;
const IS_PINNED: u8 = 32;
/// The node is gone, and nothing stands for it.
const IS_DISCARDED: u8 = 64;

pub struct Tree {
    pub names: Names,
    sites: Interner<Frame>,
    site_orders: Vec<OrderKey>,
    nodes: Vec<Node>,
    marks: Vec<AtomicU8>,
    wide_children: HashMap<(NodeId, SiteId), NodeId>,
}

impl Tree {
    /// The parent of the outermost functions.
    pub const ROOT: NodeId = NodeId(0);

    pub fn new(names: Names) -> Self {
        let (sites, wide_children) = (Interner::default(), HashMap::default());
        let mut tree =
            Self { names, sites, site_orders: Vec::new(), nodes: Vec::new(), marks: Vec::new(), wide_children };
        tree.new_root();
        tree
    }

    /// A node with no parent and no function.
    pub fn new_root(&mut self) -> NodeId {
        self.new_node(SiteId(NONE))
    }

    /// All nodes ever made have ids below this.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    #[inline]
    pub fn site(&mut self, name: NameId, call: Location) -> SiteId {
        let id = self.sites.intern((name, call));
        if id as usize == self.site_orders.len() {
            self.site_orders.push(self.names.order_at(name, call));
        }
        SiteId(id)
    }

    /// Orders the callees of a profile of hashes as if it had their names, as far as `names` now has those.
    pub fn order_as_spelled(&mut self) {
        self.names.find_spellings();
        self.site_orders = self.sites.values().iter().map(|&(name, call)| self.names.order_at(name, call)).collect();
    }

    #[inline]
    pub fn site_of(&self, node: NodeId) -> SiteId {
        self.node(node).site
    }

    /// The node's function, and the location of its call in the parent.
    #[inline]
    pub fn frame(&self, node: NodeId) -> Frame {
        self.frame_at(self.site_of(node))
    }

    #[inline]
    pub fn frame_at(&self, site: SiteId) -> Frame {
        self.sites[site.0]
    }

    #[inline]
    pub fn name(&self, node: NodeId) -> NameId {
        self.frame(node).0
    }

    #[inline]
    pub fn value(&self, node: NodeId) -> Option<Handle> {
        Some(self.node(node).value.load(Relaxed)).filter(|&value| value != NONE).map(Handle)
    }

    /// Returns the value that the node had.
    #[inline]
    pub fn set_value(&mut self, node: NodeId, value: Option<Handle>) -> Option<Handle> {
        let old = self.value(node);
        *self.node_mut(node).value.get_mut() = value.map_or(NONE, |handle| handle.0);
        old
    }

    /// Sets the value and the attributes of a node that no other thread is working on.
    #[inline]
    pub fn publish(&self, node: NodeId, value: Option<Handle>, attributes: u8) {
        self.node(node).value.store(value.map_or(NONE, |handle| handle.0), Relaxed);
        if attributes != self.attributes(node) {
            self.marks[node.0 as usize].store(self.marks(node) & !attribute::ALL | attributes, Relaxed);
        }
    }

    #[inline]
    pub fn attributes(&self, node: NodeId) -> u8 {
        self.marks(node) & attribute::ALL
    }

    #[inline]
    pub fn set_attributes(&mut self, node: NodeId, attributes: u8) {
        let marks = self.marks_mut(node);
        *marks = *marks & !attribute::ALL | attributes & attribute::ALL;
    }

    #[inline]
    pub fn add_attributes(&mut self, node: NodeId, attributes: u8) {
        self.set_attributes(node, self.attributes(node) | attributes);
    }

    /// Marks a node that is to stay where it is.
    pub fn pin(&mut self, node: NodeId) {
        *self.marks_mut(node) |= IS_PINNED;
    }

    #[inline]
    pub fn is_pinned(&self, node: NodeId) -> bool {
        self.has_mark(node, IS_PINNED)
    }

    /// Records that `successor` stands for `node`, which is detached and has no children.
    pub fn forward(&mut self, node: NodeId, successor: NodeId) {
        *self.marks_mut(node) |= IS_FORWARDED;
        self.node_mut(node).first_child = successor.0;
    }

    /// Records that a detached node will not be used again.
    #[inline]
    pub fn discard(&mut self, node: NodeId) {
        *self.marks_mut(node) |= IS_DISCARDED;
    }

    /// It reads only the node's marks, which are far more likely to be in the cache than the node.
    #[inline]
    pub fn is_discarded(&self, node: NodeId) -> bool {
        self.has_mark(node, IS_DISCARDED)
    }

    /// The node that stands for `node` now.
    #[inline]
    pub fn current(&self, mut node: NodeId) -> NodeId {
        while self.has_mark(node, IS_FORWARDED) {
            node = NodeId(self.node(node).first_child);
        }
        node
    }

    /// The children in no particular order.
    #[inline]
    pub fn children(&self, parent: NodeId) -> impl Iterator<Item = NodeId> {
        let mut siblings = self.first_child(parent);
        std::iter::from_fn(move || self.next(&mut siblings))
    }

    /// Appends the children in llvm-profgen's order, on which its results depend.
    pub fn children_in_order(&self, parent: NodeId, nodes: &mut Vec<NodeId>) {
        self.in_order(self.first_child(parent), nodes);
    }

    #[inline]
    pub fn in_order(&self, mut siblings: Siblings, nodes: &mut Vec<NodeId>) {
        let start = nodes.len();
        nodes.extend(std::iter::from_fn(|| self.next(&mut siblings)));
        nodes[start..].sort_unstable_by_key(|&child| self.site_orders[self.node(child).site.0 as usize]);
    }

    /// A cursor for [`Self::next`], for when the tree changes along the way.
    #[inline]
    pub fn first_child(&self, parent: NodeId) -> Siblings {
        Siblings(self.node(parent).first_child)
    }

    /// The returned node may be attached elsewhere before the next call.
    #[inline]
    pub fn next(&self, siblings: &mut Siblings) -> Option<NodeId> {
        let node = Some(NodeId(siblings.0)).filter(|node| node.0 != NONE)?;
        siblings.0 = self.node(node).next_sibling;
        Some(node)
    }

    #[inline]
    pub fn prefetch(&self, node: NodeId) {
        prefetch(self.node(node));
        prefetch(&self.marks[node.0 as usize]);
    }

    /// Prefetches the sibling that is `steps` further on. Those before it should be in the cache.
    #[inline]
    pub fn prefetch_sibling(&self, mut siblings: Siblings, steps: usize) {
        (0..steps).for_each(|_| _ = self.next(&mut siblings));
        if !siblings.is_empty() {
            self.prefetch(NodeId(siblings.0));
        }
    }

    /// Detaches all children.
    #[inline]
    pub fn take_children(&mut self, parent: NodeId) -> Siblings {
        if self.has_mark(parent, IS_WIDE) {
            *self.marks_mut(parent) &= !IS_WIDE;
            let mut siblings = self.first_child(parent);
            while let Some(child) = self.next(&mut siblings) {
                self.wide_children.remove(&(parent, self.site_of(child)));
            }
        }
        Siblings(std::mem::replace(&mut self.node_mut(parent).first_child, NONE))
    }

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
        let next_sibling = std::mem::replace(&mut self.node_mut(parent).first_child, child.0);
        let node = self.node_mut(child);
        (node.site, node.next_sibling) = (site, next_sibling);
        if self.has_mark(parent, IS_WIDE) {
            self.wide_children.insert((parent, site), child);
        }
    }

    #[inline]
    pub fn find_child(&mut self, parent: NodeId, site: SiteId) -> Option<NodeId> {
        if !self.has_mark(parent, IS_WIDE) {
            let mut siblings = self.first_child(parent);
            for _ in 0..WIDE {
                let child = self.next(&mut siblings)?;
                if self.site_of(child) == site {
                    return Some(child);
                }
            }
            self.widen(parent);
        }
        self.wide_children.get(&(parent, site)).copied()
    }

    /// The child at `site`, which is made if there is none.
    #[inline]
    pub fn child_at(&mut self, parent: NodeId, site: SiteId) -> NodeId {
        self.find_child(parent, site).unwrap_or_else(|| self.new_child(parent, site))
    }

    /// `parent` has no child at `site`.
    #[inline]
    pub fn new_child(&mut self, parent: NodeId, site: SiteId) -> NodeId {
        let child = self.new_node(site);
        self.attach(parent, child, site);
        child
    }

    #[inline]
    pub fn child(&mut self, parent: NodeId, name: NameId, call: Location) -> NodeId {
        let site = self.site(name, call);
        self.child_at(parent, site)
    }

    /// The node of a function without any context.
    pub fn base(&mut self, name: NameId) -> NodeId {
        self.child(Self::ROOT, name, Location::default())
    }

    /// The node of `leaf` when it is called through `callers`, outermost first.
    pub fn context(&mut self, root: NodeId, callers: impl IntoIterator<Item = Frame>, leaf: NameId) -> NodeId {
        let (mut node, mut call) = (root, Location::default());
        for (name, location) in callers {
            (node, call) = (self.child(node, name, call), location);
        }
        self.child(node, leaf, call)
    }

    /// Visits the nodes under `root`, parents first.
    pub fn for_each_under(&self, root: NodeId, visit: &mut impl FnMut(NodeId)) {
        for child in self.children(root) {
            visit(child);
            self.for_each_under(child, visit);
        }
    }

    #[cold]
    fn widen(&mut self, parent: NodeId) {
        *self.marks_mut(parent) |= IS_WIDE;
        let mut siblings = self.first_child(parent);
        while let Some(child) = self.next(&mut siblings) {
            self.wide_children.insert((parent, self.site_of(child)), child);
        }
    }

    #[inline]
    fn new_node(&mut self, site: SiteId) -> NodeId {
        let id = u32::try_from(self.nodes.len()).ok().filter(|&id| id != NONE).expect("fewer than 2^32 contexts");
        self.nodes.push(Node { site, first_child: NONE, next_sibling: NONE, value: NONE.into() });
        self.marks.push(0.into());
        NodeId(id)
    }

    #[inline]
    fn has_mark(&self, node: NodeId, mark: u8) -> bool {
        self.marks(node) & mark != 0
    }

    #[inline]
    fn marks(&self, node: NodeId) -> u8 {
        self.marks[node.0 as usize].load(Relaxed)
    }

    #[inline]
    fn marks_mut(&mut self, node: NodeId) -> &mut u8 {
        self.marks[node.0 as usize].get_mut()
    }

    #[inline]
    fn node(&self, node: NodeId) -> &Node {
        &self.nodes[node.0 as usize]
    }

    #[inline]
    fn node_mut(&mut self, node: NodeId) -> &mut Node {
        &mut self.nodes[node.0 as usize]
    }
}

/// A position in a list of siblings.
#[derive(Clone, Copy)]
pub struct Siblings(u32);

impl Siblings {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0 == NONE
    }
}
