//! Takes one top-level profile, and gives the bytes that the binary formats hold about it.
//!
//! One profile's bytes depend on no other's, so many can be encoded at once.
//!
//! ```text
//! profile:   head  body
//! body:      key  total  [location  count  [name  count]]  [location  body]  [location  [name  count]]
//!                        executions, each with its calls   inlinees          virtual tables, if the file has them
//! metadata:  key  checksum  attributes  [location  metadata]
//! context:   [name  location]
//! location:  line  discriminator
//! ```
//!
//! Every field is a ULEB128, and a list in brackets starts with its length. A name is an index into the name table.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;

use super::listing::{Listing, NamedCount, TopLevelId, VtableCounts};
use super::sections::{METADATA_ATTRIBUTES, METADATA_CHECKSUMS};
use crate::base::id::IdVec;
use crate::base::varint;
use crate::model::profile::Structure;
use crate::model::profile::location::Location;
use crate::model::profile::names::{NameId, Ranks};
use crate::model::profile::samples::Counted;
use crate::model::profile::tree::NodeId;

/// How a file says whose record follows: by an index into the table of contexts or, if it has none, into that of names.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProfileKey(pub u64);

/// Its methods append to `out`.
pub struct Encoder<'a> {
    listing: &'a Listing<'a>,
    has_vtables: bool,
    /// The names that the file mentions, in order.
    pub name_table: Vec<NameId>,
    name_indexes: Ranks,
}

impl<'a> Encoder<'a> {
    pub fn new(listing: &'a Listing<'a>, has_vtables: bool) -> Self {
        let name_table = used_names(listing, has_vtables);
        let name_indexes = Ranks::of(&name_table, listing.profile.names().len());
        Self { listing, has_vtables, name_table, name_indexes }
    }

    pub fn key(&self, id: TopLevelId) -> ProfileKey {
        match self.listing.profile.structure {
            // The table of contexts is `by_context`.
            Structure::Contexts => ProfileKey(id.0.into()),
            Structure::Nested => self.key_by_name(self.listing.by_context[id]),
        }
    }

    /// Encodes an entry of the table of contexts.
    pub fn context(&self, node: NodeId, out: &mut Vec<u8>) {
        let callers = self.listing.callers(node);
        let leaf = (self.listing.profile.tree.name(node), Location::default());
        push_len(out, callers.len() + 1);
        for (name, call) in callers.into_iter().chain([leaf]) {
            varint::push(out, self.name_index(name));
            push_location(out, call);
        }
    }

    /// Encodes a top-level profile. Only those have a head count.
    pub fn profile(&self, key: ProfileKey, node: NodeId, out: &mut Vec<u8>) {
        varint::push(out, self.listing.samples(node).head);
        self.body(key, node, out);
    }

    /// `flags` are those of the metadata section, and say which fields there are.
    pub fn metadata(&self, key: ProfileKey, node: NodeId, flags: u64, out: &mut Vec<u8>) {
        let profile = self.listing.profile;
        varint::push(out, key.0);
        if flags & METADATA_CHECKSUMS != 0 {
            varint::push(out, profile.checksum(node));
        }
        if flags & METADATA_ATTRIBUTES != 0 {
            varint::push(out, profile.tree.attributes(node).into());
        }
        if profile.structure == Structure::Nested {
            self.inlinees(node, out, |key, inlinee, out| self.metadata(key, inlinee, flags, out));
        }
    }

    fn body(&self, key: ProfileKey, node: NodeId, out: &mut Vec<u8>) {
        let samples = self.listing.samples(node);
        varint::push(out, key.0);
        varint::push(out, samples.total);

        let mut vtables = Vec::new();
        push_len(out, samples.body().count());
        let Ok(()) = self.listing.for_each_location::<Infallible>(node, |counts| {
            if let Some(executions) = counts.executions {
                push_location(out, counts.location);
                varint::push(out, executions);
                self.named_counts(counts.calls, out);
            }
            if !counts.vtables.is_empty() {
                vtables.push(VtableCounts { location: counts.location, counts: counts.vtables.to_vec() });
            }
            Ok(())
        });

        self.inlinees(node, out, |key, inlinee, out| self.body(key, inlinee, out));

        if self.has_vtables {
            push_len(out, vtables.len());
            for VtableCounts { location, counts } in vtables {
                push_location(out, location);
                self.named_counts(&counts, out);
            }
        }
    }

    /// Encodes the number of inlinees, and then each one's location and whatever `encode` appends.
    fn inlinees(&self, node: NodeId, out: &mut Vec<u8>, encode: impl Fn(ProfileKey, NodeId, &mut Vec<u8>)) {
        let inlinees = self.listing.inlinees(node);
        push_len(out, inlinees.len());
        for inlinee in inlinees {
            push_location(out, self.listing.profile.tree.call_location(inlinee));
            encode(self.key_by_name(inlinee), inlinee, out);
        }
    }

    fn named_counts(&self, counts: &[NamedCount], out: &mut Vec<u8>) {
        push_len(out, counts.len());
        for &NamedCount { name, count } in counts {
            varint::push(out, self.name_index(name));
            varint::push(out, count);
        }
    }

    fn key_by_name(&self, node: NodeId) -> ProfileKey {
        ProfileKey(self.name_index(self.listing.profile.tree.name(node)))
    }

    fn name_index(&self, name: NameId) -> u64 {
        self.name_indexes.get(name).0.into()
    }
}

#[inline]
fn push_len(out: &mut Vec<u8>, len: usize) {
    varint::push(out, len as u64);
}

fn push_location(out: &mut Vec<u8>, location: Location) {
    varint::push(out, location.line.into());
    varint::push(out, location.discriminator.into());
}

/// The names that the file will mention, in order. The profile also knows those of what was trimmed or never sampled.
fn used_names(listing: &Listing, has_vtables: bool) -> Vec<NameId> {
    let profile = listing.profile;
    let flags: IdVec<NameId, AtomicBool> = profile.names().ids().map(|_| AtomicBool::new(false)).collect();
    let is_used = |name: NameId| flags[name].load(Ordering::Relaxed);
    let mark_used = |name: NameId| {
        // A flag that is only read stays in every core's cache.
        if !is_used(name) {
            flags[name].store(true, Ordering::Relaxed);
        }
    };

    listing.by_context.raw.par_iter().for_each_init(Vec::new, |pending, &top_level| {
        pending.push(top_level);
        while let Some(node) = pending.pop() {
            mark_used(profile.tree.name(node));
            for (caller, _) in listing.callers(node) {
                mark_used(caller);
            }
            for entry in listing.samples(node).entries() {
                match entry.counted {
                    Counted::Calls(name) => mark_used(name),
                    Counted::Vtable(name) if has_vtables => mark_used(name),
                    Counted::Vtable(_) | Counted::Executions => {}
                }
            }
            pending.extend(profile.inlinees(node));
        }
    });
    listing.sorted_names.iter().copied().filter(|&name| is_used(name)).collect()
}
