//! Encodes what the binary formats hold about each profile. One profile's bytes depend on no other's.

use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;

use super::listing::Listing;
use super::sections::{METADATA_ATTRIBUTES, METADATA_CHECKSUMS};
use crate::base::varint;
use crate::model::profile::Structure;
use crate::model::profile::location::Location;
use crate::model::profile::names::{NameId, Ranks};
use crate::model::profile::samples::Counted;
use crate::model::profile::tree::NodeId;

pub struct Encoder<'a> {
    listing: &'a Listing<'a>,
    has_vtables: bool,
    /// The names that occur, in order.
    pub names: Vec<NameId>,
    indexes: Ranks,
}

impl<'a> Encoder<'a> {
    pub fn new(listing: &'a Listing<'a>, has_vtables: bool) -> Self {
        let names = used_names(listing, has_vtables);
        Self { listing, has_vtables, indexes: Ranks::of(&names, listing.profile.names().len()), names }
    }

    /// How a top-level profile is referred to: by its place in the table of contexts, or in that of names.
    pub fn id(&self, context_index: u32, node: NodeId) -> u64 {
        let profile = self.listing.profile;
        if profile.structure == Structure::Contexts {
            context_index.into()
        } else {
            self.index(profile.tree.name(node))
        }
    }

    pub fn context(&self, node: NodeId, out: &mut Vec<u8>) {
        let callers = self.listing.callers(node);
        numbers([callers.len() as u64 + 1], out);
        for (name, call) in callers.into_iter().chain([(self.listing.profile.tree.name(node), Location::default())]) {
            numbers([self.index(name)], out);
            location(call, out);
        }
    }

    pub fn profile(&self, id: u64, node: NodeId, out: &mut Vec<u8>) {
        numbers([self.listing.samples(node).head], out);
        self.body(id, node, out);
    }

    /// `flags` are those of the metadata section.
    pub fn metadata(&self, id: u64, node: NodeId, flags: u64, out: &mut Vec<u8>) {
        let profile = self.listing.profile;
        numbers([id], out);
        if flags & METADATA_CHECKSUMS != 0 {
            numbers([self.listing.samples(node).checksum], out);
        }
        if flags & METADATA_ATTRIBUTES != 0 {
            numbers([profile.tree.attributes(node).into()], out);
        }
        if profile.structure == Structure::Nested {
            self.inlinees(node, out, |id, inlinee, out| self.metadata(id, inlinee, flags, out));
        }
    }

    fn body(&self, id: u64, node: NodeId, out: &mut Vec<u8>) {
        let (samples, mut vtables) = (self.listing.samples(node), Vec::new());
        numbers([id, samples.total, samples.body().count() as u64], out);
        let Ok(()) = self.listing.for_each_site(node, |site| {
            vtables.extend((!site.vtables.is_empty()).then(|| (site.location, site.vtables.to_vec())));
            if let Some(count) = site.count {
                location(site.location, out);
                numbers([count], out);
                self.named_counts(site.calls, out);
            }
            Ok::<_, std::convert::Infallible>(())
        });
        self.inlinees(node, out, |id, inlinee, out| self.body(id, inlinee, out));
        if self.has_vtables {
            numbers([vtables.len() as u64], out);
            for (place, counts) in vtables {
                location(place, out);
                self.named_counts(&counts, out);
            }
        }
    }

    /// Encodes their number, and then each one's location and whatever `encode` does.
    fn inlinees(&self, node: NodeId, out: &mut Vec<u8>, encode: impl Fn(u64, NodeId, &mut Vec<u8>)) {
        let inlinees = self.listing.inlinees(node);
        numbers([inlinees.len() as u64], out);
        for inlinee in inlinees {
            let (name, call) = self.listing.profile.tree.frame(inlinee);
            location(call, out);
            encode(self.index(name), inlinee, out);
        }
    }

    fn named_counts(&self, counts: &[(NameId, u64)], out: &mut Vec<u8>) {
        numbers([counts.len() as u64], out);
        counts.iter().for_each(|&(name, count)| numbers([self.index(name), count], out));
    }

    fn index(&self, name: NameId) -> u64 {
        self.indexes.get(name).into()
    }
}

#[inline]
pub fn numbers<const N: usize>(values: [u64; N], out: &mut Vec<u8>) {
    values.into_iter().for_each(|value| varint::push(out, value));
}

fn location(location: Location, out: &mut Vec<u8>) {
    numbers([location.line.into(), location.discriminator.into()], out);
}

fn used_names(listing: &Listing, has_vtables: bool) -> Vec<NameId> {
    let profile = listing.profile;
    let flags: Vec<_> = (0..profile.names().len()).map(|_| AtomicBool::new(false)).collect();
    let is_used = |name: NameId| flags[name.0 as usize].load(Ordering::Relaxed);
    listing.by_context.par_iter().for_each_init(Vec::new, |pending, &top_level| {
        pending.push(top_level);
        while let Some(node) = pending.pop() {
            let counted = listing.samples(node).entries().filter_map(|entry| match entry.counted {
                Counted::Calls(name) => Some(name),
                Counted::Vtable(name) if has_vtables => Some(name),
                _ => None,
            });
            let frames = listing.callers(node).into_iter().map(|(name, _)| name).chain([profile.tree.name(node)]);
            // A flag that is only read stays in every core's cache.
            for name in frames.chain(counted).filter(|&name| !is_used(name)) {
                flags[name.0 as usize].store(true, Ordering::Relaxed);
            }
            pending.extend(profile.inlinees(node));
        }
    });
    listing.sorted_names.iter().copied().filter(|&name| is_used(name)).collect()
}
