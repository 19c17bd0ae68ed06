//! Writes the binary format, and the extensible one, which has the same parts in sections.

use std::io::{self, Seek, SeekFrom, Write};

use bstr::ByteSlice;

use super::listing::Listing;
use super::sections::*;
use crate::format::Format;
use crate::options::Options;
use crate::profile::Shape;
use crate::profile::location::Location;
use crate::profile::names::{NameId, Ranks};
use crate::profile::samples::Counted;
use crate::profile::summary::{CUTOFFS, Summary};
use crate::profile::tree::NodeId;

pub fn write_plain(listing: &Listing, out: &mut impl Write) -> io::Result<()> {
    let mut writer = Writer::new(listing, out, false);
    writer.numbers([magic(Format::Binary), VERSION])?;
    writer.summary(true)?;
    writer.name_table(false)?;
    writer.profiles().map(drop)
}

pub fn write_extensible(
    listing: &Listing,
    symbol_list: &[u8],
    options: &Options,
    out: &mut (impl Write + Seek),
) -> io::Result<()> {
    let (profile, traits) = (listing.profile, listing.profile.traits);
    let has_contexts = profile.shape == Shape::Contexts;
    let has_vtables = options.output.extbinary_write_vtable_type_prof;
    let uses_md5 = options.output.use_md5 || profile.names().are_hashes;
    let flag = |is_set: bool, bits: u64| if is_set { bits } else { 0 };

    let mut writer = Writer::new(listing, out, has_vtables);
    writer.numbers([magic(Format::Extbinary), VERSION])?;
    writer.bytes(&(TABLE_ORDER.len() as u64).to_le_bytes())?;
    let table_position = writer.position;
    writer.bytes(&[0; 32 * TABLE_ORDER.len()])?;

    let summary_flags = flag(has_contexts, SUMMARY_FULL_CONTEXTS)
        | flag(traits.has_fs_discriminators, SUMMARY_FS_DISCRIMINATORS)
        | flag(traits.is_preinlined, SUMMARY_PREINLINED)
        | flag(has_vtables, SUMMARY_VTABLES);
    let has_unique_suffixes = writer.names.iter().any(|&name| profile.names().get(name).contains_str(".__uniq."));
    let name_flags =
        if uses_md5 { NAMES_MD5 | NAMES_FIXED_LENGTH_MD5 } else { flag(has_unique_suffixes, NAMES_UNIQUE_SUFFIXES) };
    let metadata_flags = flag(traits.is_probe_based, METADATA_CHECKSUMS)
        | flag(has_contexts || traits.is_preinlined, METADATA_ATTRIBUTES);
    let mut offsets = Vec::new();
    let mut table = [
        writer.section(SUMMARY, summary_flags, |writer| writer.summary(options.output.profile_summary_contextless))?,
        writer.section(NAME_TABLE, name_flags, |writer| writer.name_table(uses_md5))?,
        writer.section(CONTEXT_TABLE, 0, Writer::context_table)?,
        writer.section(PROFILES, 0, |writer| writer.profiles().map(|written| offsets = written))?,
        writer.section(SYMBOL_LIST, 0, |writer| writer.bytes(symbol_list))?,
        writer.section(FUNCTION_OFFSETS, flag(has_contexts, OFFSETS_ORDERED), |writer| writer.offsets(offsets))?,
        writer.section(METADATA, metadata_flags, |writer| writer.metadata(metadata_flags))?,
    ];
    table.sort_by_key(|&[kind, ..]| TABLE_ORDER.iter().position(|&listed| listed == kind));
    out.seek(SeekFrom::Start(table_position))?;
    table.as_flattened().iter().try_for_each(|word| out.write_all(&word.to_le_bytes()))
}

struct Writer<'a, W> {
    listing: &'a Listing<'a>,
    out: &'a mut W,
    position: u64,
    has_vtables: bool,
    /// The names that occur, in order.
    names: Vec<NameId>,
    indexes: Ranks,
}

impl<'a, W: Write> Writer<'a, W> {
    fn new(listing: &'a Listing<'a>, out: &'a mut W, has_vtables: bool) -> Self {
        let (profile, mut pending) = (listing.profile, listing.by_context.clone());
        let mut is_used = vec![false; profile.names().len()];
        while let Some(node) = pending.pop() {
            let counted = listing.samples(node).entries().filter_map(|entry| match entry.counted {
                Counted::Calls(name) => Some(name),
                Counted::Vtable(name) if has_vtables => Some(name),
                _ => None,
            });
            let frames = listing.callers(node).into_iter().map(|(name, _)| name).chain([profile.tree.name(node)]);
            frames.chain(counted).for_each(|name| is_used[name.0 as usize] = true);
            pending.extend(profile.inlinees(node));
        }
        let names: Vec<NameId> = listing.sorted_names.iter().copied().filter(|name| is_used[name.0 as usize]).collect();
        Self { listing, out, position: 0, has_vtables, indexes: Ranks::of(&names, is_used.len()), names }
    }

    /// Returns the section's entry in the table.
    fn section(
        &mut self,
        kind: u64,
        flags: u64,
        write: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<[u64; 4]> {
        let start = self.position;
        write(self)?;
        Ok([kind, flags, start, self.position - start])
    }

    fn summary(&mut self, merge_contexts: bool) -> io::Result<()> {
        let summary = Summary::of(self.listing.profile, merge_contexts);
        self.numbers([
            summary.sum,
            summary.largest_count(),
            summary.largest_head,
            summary.counts(),
            summary.functions,
        ])?;
        self.numbers([CUTOFFS.len() as u64])?;
        CUTOFFS
            .into_iter()
            .zip(summary.percentiles())
            .try_for_each(|(cutoff, at)| self.numbers([cutoff, at.min_count, at.counts]))
    }

    fn name_table(&mut self, uses_md5: bool) -> io::Result<()> {
        let names = self.listing.profile.names();
        self.numbers([self.names.len() as u64])?;
        for index in 0..self.names.len() {
            if uses_md5 {
                self.bytes(&names.guid(self.names[index]).0.to_le_bytes())?;
            } else {
                self.bytes(names.get(self.names[index]))?;
                self.bytes(&[0])?;
            }
        }
        Ok(())
    }

    fn context_table(&mut self) -> io::Result<()> {
        let listing = self.listing;
        let contexts = if listing.profile.shape == Shape::Contexts { &listing.by_context[..] } else { &[] };
        self.numbers([contexts.len() as u64])?;
        for &node in contexts {
            let callers = listing.callers(node);
            self.numbers([callers.len() as u64 + 1])?;
            for (name, call) in callers.into_iter().chain([(listing.profile.tree.name(node), Location::default())]) {
                self.numbers([self.index(name)])?;
                self.location(call)?;
            }
        }
        Ok(())
    }

    /// Returns each profile's id and offset.
    fn profiles(&mut self) -> io::Result<Vec<[u64; 2]>> {
        let (listing, start, mut offsets) = (self.listing, self.position, Vec::new());
        for (index, node) in listing.top_level() {
            let id = self.id(index, node);
            offsets.push([id, self.position - start]);
            self.numbers([listing.samples(node).head])?;
            self.body(id, node)?;
        }
        Ok(offsets)
    }

    fn body(&mut self, id: u64, node: NodeId) -> io::Result<()> {
        let (listing, samples, mut vtables) = (self.listing, self.listing.samples(node), Vec::new());
        self.numbers([id, samples.total, samples.body().count() as u64])?;
        listing.for_each_site(node, |site| {
            vtables.extend((!site.vtables.is_empty()).then(|| (site.location, site.vtables.to_vec())));
            let Some(count) = site.count else { return Ok(()) };
            self.location(site.location)?;
            self.numbers([count])?;
            self.named_counts(site.calls)
        })?;
        self.inlinees(node, Self::body)?;
        if self.has_vtables {
            self.numbers([vtables.len() as u64])?;
            for (location, counts) in vtables {
                self.location(location)?;
                self.named_counts(&counts)?;
            }
        }
        Ok(())
    }

    fn offsets(&mut self, mut offsets: Vec<[u64; 2]>) -> io::Result<()> {
        if self.listing.profile.shape == Shape::Contexts {
            offsets.sort_unstable();
        }
        self.numbers([offsets.len() as u64])?;
        offsets.into_iter().try_for_each(|entry| self.numbers(entry))
    }

    fn metadata(&mut self, flags: u64) -> io::Result<()> {
        let mut records = self.listing.top_level().filter(|_| flags != 0);
        records.try_for_each(|(index, node)| self.metadata_record(self.id(index, node), node, flags))
    }

    fn metadata_record(&mut self, id: u64, node: NodeId, flags: u64) -> io::Result<()> {
        let profile = self.listing.profile;
        self.numbers([id])?;
        if flags & METADATA_CHECKSUMS != 0 {
            self.numbers([self.listing.samples(node).checksum])?;
        }
        if flags & METADATA_ATTRIBUTES != 0 {
            self.numbers([profile.tree.attributes(node).into()])?;
        }
        if profile.shape == Shape::Nested {
            self.inlinees(node, |writer, id, inlinee| writer.metadata_record(id, inlinee, flags))?;
        }
        Ok(())
    }

    /// Writes their number, and then each one's location and whatever `write` does.
    fn inlinees(&mut self, node: NodeId, write: impl Fn(&mut Self, u64, NodeId) -> io::Result<()>) -> io::Result<()> {
        let inlinees = self.listing.inlinees(node);
        self.numbers([inlinees.len() as u64])?;
        for inlinee in inlinees {
            let (name, call) = self.listing.profile.tree.frame(inlinee);
            self.location(call)?;
            write(self, self.index(name), inlinee)?;
        }
        Ok(())
    }

    fn named_counts(&mut self, counts: &[(NameId, u64)]) -> io::Result<()> {
        self.numbers([counts.len() as u64])?;
        counts.iter().try_for_each(|&(name, count)| self.numbers([self.index(name), count]))
    }

    /// How a top-level profile is referred to: by its place in the table of contexts, or in that of names.
    fn id(&self, context_index: u32, node: NodeId) -> u64 {
        let profile = self.listing.profile;
        if profile.shape == Shape::Contexts { context_index.into() } else { self.index(profile.tree.name(node)) }
    }

    fn index(&self, name: NameId) -> u64 {
        self.indexes.get(name).into()
    }

    fn location(&mut self, location: Location) -> io::Result<()> {
        self.numbers([location.line.into(), location.discriminator.into()])
    }

    #[inline]
    fn numbers<const N: usize>(&mut self, values: [u64; N]) -> io::Result<()> {
        values.into_iter().try_for_each(|value| self.bytes(gimli::leb128::write::Leb128::unsigned(value).bytes()))
    }

    #[inline]
    fn bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.position += bytes.len() as u64;
        self.out.write_all(bytes)
    }
}
