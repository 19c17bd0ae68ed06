//! Takes the listing of a profile, and writes LLVM's text format, which is the one for people to read.
//!
//! ```text
//! main:1840:3                   name:total:head
//!  4.2: 90 bar:60 foo:30        location: count, and the calls made there
//!  3: baz:400                   an inlinee, as location: name:total
//!   1: 40
//!   !Attributes: 3
//!  !CFGChecksum: 281547602941152
//! ```
//!
//! Each level of inlining is indented by one more space. A context stands in brackets in place of the name.

use std::io::{self, Write};

use super::context;
use super::listing::{Listing, LocationCounts, NamedCount, VtableCounts};
use crate::model::profile::Structure;
use crate::model::profile::location::Location;
use crate::model::profile::tree::NodeId;

pub fn write(listing: &Listing, out: &mut impl Write) -> io::Result<()> {
    let mut writer = Writer { listing, out, depth: 0 };
    for &id in &listing.by_total {
        let node = listing.by_context[id];
        writer.heading(node)?;
        writer.body(node)?;
    }
    Ok(())
}

struct Writer<'a, W> {
    listing: &'a Listing<'a>,
    out: &'a mut W,
    /// The number of spaces that a line starts with.
    depth: usize,
}

impl<W: Write> Writer<'_, W> {
    /// Writes the first line of a top-level profile.
    fn heading(&mut self, node: NodeId) -> io::Result<()> {
        let profile = self.listing.profile;
        let name = profile.tree.name(node);
        if profile.structure == Structure::Contexts {
            self.out.write_all(b"[")?;
            context::write(self.out, profile.names(), &self.listing.callers(node), name, true)?;
            self.out.write_all(b"]")?;
        } else {
            self.out.write_all(profile.names().get(name))?;
        }
        let samples = self.listing.samples(node);
        writeln!(self.out, ":{}:{}", samples.total, samples.head)
    }

    /// Writes the lines that follow the first line of a profile or an inlinee.
    fn body(&mut self, node: NodeId) -> io::Result<()> {
        self.depth += 1;
        let listing = self.listing;
        let mut vtables = Vec::new();
        listing.for_each_location(node, |counts| {
            if !counts.vtables.is_empty() {
                vtables.push(VtableCounts { location: counts.location, counts: counts.vtables.to_vec() });
            }
            self.location(counts)
        })?;
        self.inlinees(node, &vtables)?;
        self.metadata(node)?;
        self.depth -= 1;
        Ok(())
    }

    fn location(&mut self, counts: LocationCounts) -> io::Result<()> {
        let Some(executions) = counts.executions else { return Ok(()) };
        self.indented(format_args!("{}: {executions}", counts.location))?;
        for &call in counts.calls {
            self.out.write_all(b" ")?;
            self.named_count(call)?;
        }
        self.out.write_all(b"\n")?;
        if !counts.vtables.is_empty() {
            self.vtables(counts.location, counts.vtables)?;
        }
        Ok(())
    }

    /// The inlinees at a location are followed by its virtual tables, even if those have been written once already.
    fn inlinees(&mut self, node: NodeId, vtables: &[VtableCounts]) -> io::Result<()> {
        let listing = self.listing;
        let tree = &listing.profile.tree;
        let inlinees = listing.inlinees(node);
        for at_location in inlinees.chunk_by(|&a, &b| tree.call_location(a) == tree.call_location(b)) {
            let location = tree.call_location(at_location[0]);
            for &inlinee in at_location {
                self.indented(format_args!("{location}: "))?;
                self.named_count(NamedCount { name: tree.name(inlinee), count: listing.samples(inlinee).total })?;
                self.out.write_all(b"\n")?;
                self.body(inlinee)?;
            }
            if let Ok(index) = vtables.binary_search_by_key(&location, |vtables| vtables.location) {
                self.vtables(location, &vtables[index].counts)?;
            }
        }
        Ok(())
    }

    fn metadata(&mut self, node: NodeId) -> io::Result<()> {
        let profile = self.listing.profile;
        if profile.traits.is_probe_based {
            let checksum = self.listing.profile.checksum(node);
            self.indented(format_args!("!CFGChecksum: {checksum}\n"))?;
        }
        let attributes = profile.tree.attributes(node);
        if attributes != 0 {
            self.indented(format_args!("!Attributes: {attributes}\n"))?;
        }
        Ok(())
    }

    fn vtables(&mut self, location: Location, vtables: &[NamedCount]) -> io::Result<()> {
        self.indented(format_args!("{location}: vtables "))?;
        for &vtable in vtables {
            self.named_count(vtable)?;
            // LLVM writes a space after the last one too.
            self.out.write_all(b" ")?;
        }
        self.out.write_all(b"\n")
    }

    /// Starts a line with the indentation, and then `text`.
    fn indented(&mut self, text: std::fmt::Arguments) -> io::Result<()> {
        write!(self.out, "{:depth$}{text}", "", depth = self.depth)
    }

    fn named_count(&mut self, NamedCount { name, count }: NamedCount) -> io::Result<()> {
        self.out.write_all(self.listing.profile.names().get(name))?;
        write!(self.out, ":{count}")
    }
}
