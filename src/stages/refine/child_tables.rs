//! Finds the children of a destination by their sites, while threads merge nodes into it.
//!
//! A short list is searched, and a long one gets a hash table. The table is kept for the whole promotion, since each
//! recursive context can lead to that destination again.

use std::sync::Mutex;

use foldhash::HashMap;

use crate::base::lock;
use crate::model::profile::tree::{NodeId, SharedTree, SiteId};

/// A list of this many children is long.
const LONG_LIST: usize = 24;

type Table = HashMap<SiteId, NodeId>;

/// The tables that no thread is using, by parent.
#[derive(Default)]
pub struct ChildTables(Mutex<HashMap<NodeId, Table>>);

impl ChildTables {
    #[inline]
    pub fn finder<'a>(&'a self, tree: SharedTree<'a>, parent: NodeId) -> ChildFinder<'a> {
        ChildFinder { tables: self, tree, parent, table: None }
    }

    /// Must be told whenever a parent loses its children, of which it had `len`.
    #[inline]
    pub fn note_detached(&self, parent: NodeId, len: usize) {
        if len >= LONG_LIST {
            lock(&self.0).remove(&parent);
        }
    }
}

pub struct ChildFinder<'a> {
    tables: &'a ChildTables,
    tree: SharedTree<'a>,
    parent: NodeId,
    /// It is fetched or made once a search has shown that the list is long.
    table: Option<Table>,
}

impl ChildFinder<'_> {
    /// The child that has the site of `node`. If there is none, `node` becomes that child.
    #[inline]
    pub fn find_or_adopt(&mut self, node: NodeId) -> Option<NodeId> {
        let site = self.tree.site_of(node);
        let found = self.find(site);
        if found.is_none() {
            self.tree.adopt(self.parent, node);
            if let Some(table) = &mut self.table {
                table.insert(site, node);
            }
        }
        found
    }

    /// Leaves the table for the next merge into this parent.
    #[inline]
    pub fn finish(self) {
        if let Some(table) = self.table {
            lock(&self.tables.0).insert(self.parent, table);
        }
    }

    #[inline]
    fn find(&mut self, site: SiteId) -> Option<NodeId> {
        let Self { tables, tree, parent, .. } = *self;
        if self.table.is_none() {
            let mut siblings = tree.first_child(parent);
            for _ in 0..LONG_LIST {
                let child = tree.next(&mut siblings)?;
                if tree.site_of(child) == site {
                    return Some(child);
                }
            }
            self.table = lock(&tables.0).remove(&parent);
        }
        let all = || tree.children(parent).map(|child| (tree.site_of(child), child)).collect();
        self.table.get_or_insert_with(all).get(&site).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::profile::location::Location;
    use crate::model::profile::names::Names;
    use crate::model::profile::tree::Tree;

    #[test]
    fn a_table_outlives_its_merge_but_not_its_children() {
        let mut tree = Tree::new(Names::default());
        let name = tree.names.intern(b"f");
        let [parent, donor] = [tree.new_root(), tree.new_root()];
        let nodes: Vec<NodeId> = (0..100).map(|index| tree.child(donor, name, Location::probe(index))).collect();
        let tree = tree.share();
        tree.detach_children(donor);
        let tables = ChildTables::default();
        let offer = |node| {
            let mut finder = tables.finder(tree, parent);
            let found = finder.find_or_adopt(node);
            finder.finish();
            found
        };

        for _ in 0..2 {
            assert!(nodes.iter().all(|&node| offer(node).is_none()));
            assert_eq!(lock(&tables.0)[&parent].len(), nodes.len());
            assert!(nodes.iter().all(|&node| offer(node) == Some(node)));
            tree.detach_children(parent);
            tables.note_detached(parent, nodes.len());
        }
    }
}
