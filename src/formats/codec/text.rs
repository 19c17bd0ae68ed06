//! Writes the text format.
//!
//! ```text
//! main:1840:3                   name:total:head
//!  4.2: 90 bar:60 foo:30        location: count, and the calls made there
//!  3: baz:400                   an inlinee, as location: name:total
//!   1: 40
//!   !Attributes: 3
//!  !CFGChecksum: 281547602941152
//! ```

use std::io::{self, Write};

use super::context;
use super::listing::Listing;
use crate::model::profile::Structure;
use crate::model::profile::location::Location;
use crate::model::profile::names::NameId;
use crate::model::profile::tree::NodeId;

pub fn write(listing: &Listing, out: &mut impl Write) -> io::Result<()> {
    let profile = listing.profile;
    for (_, node) in listing.top_level() {
        let (open, close) = if profile.structure == Structure::Contexts { ("[", "]") } else { ("", "") };
        out.write_all(open.as_bytes())?;
        context::write(out, profile.names(), &listing.callers(node), profile.tree.name(node), true)?;
        let samples = listing.samples(node);
        writeln!(out, "{close}:{}:{}", samples.total, samples.head)?;
        Body { listing, out, depth: 1 }.write(node)?;
    }
    Ok(())
}

struct Body<'a, W> {
    listing: &'a Listing<'a>,
    out: &'a mut W,
    depth: usize,
}

impl<W: Write> Body<'_, W> {
    fn write(&mut self, node: NodeId) -> io::Result<()> {
        let (listing, tree) = (self.listing, &self.listing.profile.tree);
        let mut vtables = Vec::new();
        listing.for_each_site(node, |site| {
            vtables.extend((!site.vtables.is_empty()).then(|| (site.location, site.vtables.to_vec())));
            let Some(count) = site.count else { return Ok(()) };
            self.start_line(format_args!("{}: {count}", site.location))?;
            site.calls.iter().try_for_each(|&call| self.named_count(" ", call, ""))?;
            self.out.write_all(b"\n")?;
            self.vtables(site.location, site.vtables)
        })?;

        for inlinees in listing.inlinees(node).chunk_by(|&a, &b| tree.frame(a).1 == tree.frame(b).1) {
            let location = tree.frame(inlinees[0]).1;
            for &inlinee in inlinees {
                self.start_line(format_args!("{location}:"))?;
                self.named_count(" ", (tree.name(inlinee), listing.samples(inlinee).total), "\n")?;
                Body { listing, out: self.out, depth: self.depth + 1 }.write(inlinee)?;
            }
            if let Ok(index) = vtables.binary_search_by_key(&location, |&(location, _)| location) {
                self.vtables(location, &vtables[index].1)?;
            }
        }

        if listing.profile.traits.is_probe_based {
            self.start_line(format_args!("!CFGChecksum: {}\n", listing.samples(node).checksum))?;
        }
        match tree.attributes(node) {
            0 => Ok(()),
            attributes => self.start_line(format_args!("!Attributes: {attributes}\n")),
        }
    }

    fn vtables(&mut self, location: Location, vtables: &[(NameId, u64)]) -> io::Result<()> {
        if !vtables.is_empty() {
            self.start_line(format_args!("{location}: vtables "))?;
            vtables.iter().try_for_each(|&vtable| self.named_count("", vtable, " "))?;
            self.out.write_all(b"\n")?;
        }
        Ok(())
    }

    fn start_line(&mut self, text: std::fmt::Arguments) -> io::Result<()> {
        write!(self.out, "{:depth$}{text}", "", depth = self.depth)
    }

    fn named_count(&mut self, before: &str, (name, count): (NameId, u64), after: &str) -> io::Result<()> {
        self.out.write_all(before.as_bytes())?;
        self.out.write_all(self.listing.profile.names().get(name))?;
        write!(self.out, ":{count}{after}")
    }
}
