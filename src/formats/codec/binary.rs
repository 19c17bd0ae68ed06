//! Writes the binary format, and the extensible one, which has the same parts in sections.

use std::io::{self, Seek, SeekFrom, Write};

use bstr::ByteSlice;
use rayon::prelude::*;

use super::binary_records::{self, Encoder};
use super::listing::Listing;
use super::sections::*;
use crate::model::compat::Compat;
use crate::model::profile::Structure;
use crate::model::profile::summary::{CUTOFFS, Summary};
use crate::model::profile::tree::NodeId;
use crate::model::settings::{Format, OLDEST_VERSION, WriteSettings};

/// Top-level profiles that are encoded in parallel, and whose bytes are held at once.
const BATCH: usize = 128;

pub fn write_plain(listing: &Listing, out: &mut impl Write) -> io::Result<()> {
    let mut writer = Writer::new(listing, out, false);
    writer.numbers([magic(Format::Binary), OLDEST_VERSION])?;
    writer.summary(true)?;
    writer.name_table(false)?;
    writer.each_profile(Encoder::profile).map(drop)
}

pub fn write_extensible(
    listing: &Listing,
    symbol_list: &[u8],
    settings: &WriteSettings,
    compat: Compat,
    out: &mut (impl Write + Seek),
) -> io::Result<()> {
    let (profile, traits) = (listing.profile, listing.profile.traits);
    let has_contexts = profile.structure == Structure::Contexts;
    let has_vtables = settings.has_vtables;
    let uses_md5 = settings.uses_md5 || profile.names().are_hashes;
    let flag = |is_set: bool, bits: u64| if is_set { bits } else { 0 };

    let mut writer = Writer::new(listing, out, has_vtables);
    writer.numbers([magic(Format::Extbinary), settings.version])?;
    writer.bytes(&(TABLE_ORDER.len() as u64).to_le_bytes())?;
    let table_position = writer.position;
    writer.bytes(&[0; 32 * TABLE_ORDER.len()])?;

    let summary_flags = flag(has_contexts, SUMMARY_FULL_CONTEXTS)
        | flag(traits.has_fs_discriminators, SUMMARY_FS_DISCRIMINATORS)
        | flag(traits.is_preinlined, SUMMARY_PREINLINED)
        | flag(has_vtables, SUMMARY_VTABLES);
    // Without this flag, the compiler strips `.__uniq.N` from a function's name before it looks for its profile.
    let names = profile.names();
    let has_unique_suffixes = names.hide_unique_suffixes
        || writer.encoder.names.iter().any(|&name| names.get(names.spelled(name)).contains_str(".__uniq."));
    let omits_unique_flag = uses_md5 && compat.hashes_lose_unique_flag;
    let name_flags = flag(uses_md5, NAMES_MD5 | NAMES_FIXED_LENGTH_MD5)
        | flag(has_unique_suffixes && !omits_unique_flag, NAMES_UNIQUE_SUFFIXES);
    let metadata_flags = flag(traits.is_probe_based, METADATA_CHECKSUMS)
        | flag(has_contexts || traits.is_preinlined, METADATA_ATTRIBUTES);
    let mut offsets = Vec::new();
    let mut table = [
        writer.section(SUMMARY, summary_flags, |writer| writer.summary(settings.summary_merges_contexts))?,
        writer.section(NAME_TABLE, name_flags, |writer| writer.name_table(uses_md5))?,
        writer.section(CONTEXT_TABLE, 0, Writer::context_table)?,
        writer.section(PROFILES, 0, |writer| writer.each_profile(Encoder::profile).map(|written| offsets = written))?,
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
    encoder: Encoder<'a>,
    scratch: Vec<u8>,
}

impl<'a, W: Write> Writer<'a, W> {
    fn new(listing: &'a Listing<'a>, out: &'a mut W, has_vtables: bool) -> Self {
        Self { listing, out, position: 0, encoder: Encoder::new(listing, has_vtables), scratch: Vec::new() }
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
        self.numbers([self.encoder.names.len() as u64])?;
        for index in 0..self.encoder.names.len() {
            let name = self.encoder.names[index];
            if uses_md5 {
                self.bytes(&names.guid(name).0.to_le_bytes())?;
            } else {
                self.bytes(names.get(name))?;
                self.bytes(&[0])?;
            }
        }
        Ok(())
    }

    fn context_table(&mut self) -> io::Result<()> {
        let listing = self.listing;
        let contexts = if listing.profile.structure == Structure::Contexts { &listing.by_context[..] } else { &[] };
        self.numbers([contexts.len() as u64])?;
        contexts.iter().try_for_each(|&node| self.encoded(|encoder, out| encoder.context(node, out)))
    }

    fn offsets(&mut self, mut offsets: Vec<[u64; 2]>) -> io::Result<()> {
        if self.listing.profile.structure == Structure::Contexts {
            offsets.sort_unstable();
        }
        self.numbers([offsets.len() as u64])?;
        offsets.into_iter().try_for_each(|entry| self.numbers(entry))
    }

    fn metadata(&mut self, flags: u64) -> io::Result<()> {
        if flags != 0 {
            self.each_profile(|encoder, id, node, out| encoder.metadata(id, node, flags, out))?;
        }
        Ok(())
    }

    /// Writes what `encode` makes of each top-level profile. Returns each one's id and offset.
    fn each_profile(
        &mut self,
        encode: impl Fn(&Encoder<'a>, u64, NodeId, &mut Vec<u8>) + Sync,
    ) -> io::Result<Vec<[u64; 2]>> {
        let (listing, start, mut offsets) = (self.listing, self.position, Vec::new());
        for batch in listing.by_total.chunks(BATCH) {
            let encoder = &self.encoder;
            let record = |&index: &u32| {
                let node = listing.by_context[index as usize];
                let (id, mut bytes) = (encoder.id(index, node), Vec::new());
                encode(encoder, id, node, &mut bytes);
                (id, bytes)
            };
            for (id, bytes) in batch.par_iter().map(record).collect::<Vec<_>>() {
                offsets.push([id, self.position - start]);
                self.bytes(&bytes)?;
            }
        }
        Ok(offsets)
    }

    fn numbers<const N: usize>(&mut self, values: [u64; N]) -> io::Result<()> {
        self.encoded(|_, out| binary_records::numbers(values, out))
    }

    fn encoded(&mut self, encode: impl FnOnce(&Encoder, &mut Vec<u8>)) -> io::Result<()> {
        self.scratch.clear();
        encode(&self.encoder, &mut self.scratch);
        self.position += self.scratch.len() as u64;
        self.out.write_all(&self.scratch)
    }

    fn bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.position += bytes.len() as u64;
        self.out.write_all(bytes)
    }
}
