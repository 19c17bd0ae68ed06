//! The tree of calling contexts, or of inlinees. It takes chains of calls, and gives a node for each.
//!
//! A tree can have tens of millions of nodes, so each takes only 17 bytes: four 32-bit fields, and a byte of marks in
//! a second vector. A node links to its first child and its next sibling, and not to its parent:
//!
//! ```text
//! ROOT
//!   | first_child
//!  main --next_sibling--> foo          the functions without context
//!   |
//!  foo at 3 --> bar at 5               `main:3 @ foo` and `main:5 @ bar`
//! ```
//!
//! Nodes are never freed or moved, so an id stays valid. A subtree moves by being detached and attached elsewhere.
//!
//! This file has a node's own fields, `children` has the links between nodes, and `marks` has the flags. Several threads
//! can build a tree as a [`GrowingTree`], and change its subtrees as a [`SharedTree`].

mod addends;
mod children;
mod growing;
mod marks;
mod nodes;
mod shared;
mod splits;

pub use children::Siblings;
use foldhash::HashMap;
pub use growing::{Grower, GrowingTree};
use marks::Marks;
pub use marks::attribute;
use nodes::Nodes;
pub use shared::SharedTree;
pub use splits::Splits;

use super::callee_order::OrderKey;
use super::inline_paths::Frame;
use super::location::Location;
use super::names::{NameId, Names};
use super::store::Handle;
use crate::base::id::{IdVec, id_type};
use crate::base::intern::Interner;
use crate::base::memory::prefetch;

id_type! {
    /// A node of a [`Tree`].
    pub NodeId
}

id_type! {
    /// A call site with its callee: a function, and where its caller calls it. It tells a node from its siblings.
    pub SiteId
}

impl SiteId {
    #[inline]
    pub fn index(self) -> u32 {
        self.0
    }
}

pub struct Tree {
    pub names: Names,
    /// For each site, the callee and the location of the call in its caller.
    sites: Interner<Frame>,
    /// Where each site stands among its siblings.
    site_orders: IdVec<SiteId, OrderKey>,
    nodes: Nodes,
    marks: IdVec<NodeId, Marks>,
    /// Finds a child by its parent and site, for the parents that have too many children to search their list.
    wide_children: HashMap<(NodeId, SiteId), NodeId>,
}

impl Tree {
    /// The parent of the outermost functions.
    pub const ROOT: NodeId = NodeId(0);

    pub fn new(names: Names) -> Self {
        let mut tree = Self::of(names, Nodes::default(), Vec::new());
        tree.new_root();
        tree
    }

    /// `sites` are distinct, and in the order of their ids.
    fn of(names: Names, nodes: Nodes, sites: Vec<Frame>) -> Self {
        let site_orders = sites.iter().map(|&(name, call)| names.order_at(name, call)).collect();
        let marks = (0..nodes.len()).map(|_| Marks::default()).collect();
        Self {
            names,
            sites: Interner::of_distinct(sites),
            site_orders,
            nodes,
            marks,
            wide_children: HashMap::default(),
        }
    }

    /// Makes a node with no parent and no function, under which nodes can be kept apart from the rest.
    #[inline]
    pub fn new_root(&mut self) -> NodeId {
        self.marks.push(Marks::default());
        self.nodes.push()
    }

    /// The number of nodes ever made, including roots, and detached or unused nodes. All ids are below it.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// The id for a call of `name` at the location `call`.
    #[inline]
    pub fn site(&mut self, name: NameId, call: Location) -> SiteId {
        let site = SiteId(self.sites.intern((name, call)));
        let is_new = site == self.site_orders.next_key();
        if is_new {
            self.site_orders.push(self.names.order_at(name, call));
        }
        site
    }

    /// Orders the callees of a profile of hashes as if it had their names, as far as `names` now has those.
    pub fn order_as_spelled(&mut self) {
        self.names.find_spellings();
        let sites = self.sites.values().iter();
        self.site_orders = sites.map(|&(name, call)| self.names.order_at(name, call)).collect();
    }

    #[inline]
    pub fn site_of(&self, node: NodeId) -> SiteId {
        self.nodes[node].site()
    }

    /// The node's function, and the location of its call in the parent.
    #[inline]
    pub fn frame(&self, node: NodeId) -> Frame {
        self.frame_at(self.site_of(node))
    }

    /// The site's callee, and the location of the call.
    #[inline]
    pub fn frame_at(&self, site: SiteId) -> Frame {
        self.sites[site.0]
    }

    /// The node's function.
    #[inline]
    pub fn name(&self, node: NodeId) -> NameId {
        let (name, _) = self.frame(node);
        name
    }

    /// Where the parent calls the node's function.
    #[inline]
    pub fn call_location(&self, node: NodeId) -> Location {
        let (_, call) = self.frame(node);
        call
    }

    /// The handle of the node's counts. A node that only leads to others has none.
    #[inline]
    pub fn value(&self, node: NodeId) -> Option<Handle> {
        self.nodes[node].value()
    }

    /// Returns the value that the node had.
    #[inline]
    pub fn set_value(&mut self, node: NodeId, value: Option<Handle>) -> Option<Handle> {
        let old = self.value(node);
        self.nodes[node].set_value(value);
        old
    }

    /// Asks the processor to fetch the node and its marks.
    #[inline]
    pub fn prefetch(&self, node: NodeId) {
        prefetch(&self.nodes[node]);
        prefetch(&self.marks[node]);
    }
}
