//! Takes the listing of a profile, and writes LLVM's binary format or the extensible one, which has the same parts and
//! more in sections.
//!
//! This file lays out the whole, as `sections` draws it. `binary_records` encodes the single profiles.

use std::io::{self, Seek, SeekFrom, Write};

use bstr::ByteSlice;
use rayon::prelude::*;

use super::binary_records::{Encoder, ProfileKey};
use super::listing::{Listing, TopLevelId};
use super::sections::{self, SectionHeader, TABLE_ORDER};
use crate::base::varint;
use crate::model::compat::Compat;
use crate::model::profile::summary::Summary;
use crate::model::profile::tree::NodeId;
use crate::model::profile::{Profile, Structure};
use crate::model::settings::{Format, OLDEST_VERSION, WriteSettings};

/// This many top-level profiles are encoded in parallel, and their bytes are held at once.
const BATCH_LEN: usize = 128;

/// Writes the plain binary format, which has no room for checksums, contexts, hashed names or virtual tables.
pub fn write_plain(listing: &Listing, out: &mut impl Write) -> io::Result<()> {
    let has_vtables = false;
    let mut writer = Writer::new(listing, out, has_vtables);
    writer.number(sections::magic(Format::Binary))?;
    writer.number(OLDEST_VERSION)?;
    writer.summary(&Summary::of(listing.profile, true))?;
    writer.name_table()?;
    writer.each_profile(Encoder::profile)?;
    Ok(())
}

pub fn write_extensible(
    listing: &Listing,
    symbol_list: &[u8],
    settings: &WriteSettings,
    compat: Compat,
    out: &mut (impl Write + Seek),
) -> io::Result<()> {
    let mut writer = Writer::new(listing, out, settings.has_vtables);
    writer.number(sections::magic(Format::Extbinary))?;
    writer.number(settings.version)?;
    writer.bytes(&(TABLE_ORDER.len() as u64).to_le_bytes())?;

    // The headers have the sizes of the sections, so they are filled in last.
    let table_position = writer.position;
    writer.bytes(&[0; SectionHeader::LEN * TABLE_ORDER.len()])?;
    let mut headers = writer.all_sections(symbol_list, settings, compat)?;

    headers.sort_by_key(|header| TABLE_ORDER.iter().position(|&kind| kind == header.kind));
    out.seek(SeekFrom::Start(table_position))?;
    for SectionHeader { kind, flags, offset, size } in headers {
        for field in [kind, flags, offset, size] {
            out.write_all(&field.to_le_bytes())?;
        }
    }
    Ok(())
}

fn flag_if(is_set: bool, flag: u64) -> u64 {
    if is_set { flag } else { 0 }
}

fn summary_flags(profile: &Profile, has_vtables: bool) -> u64 {
    flag_if(profile.structure == Structure::Contexts, sections::SUMMARY_FULL_CONTEXTS)
        | flag_if(profile.traits.has_fs_discriminators, sections::SUMMARY_FS_DISCRIMINATORS)
        | flag_if(profile.traits.is_preinlined, sections::SUMMARY_PREINLINED)
        | flag_if(has_vtables, sections::SUMMARY_VTABLES)
}

fn metadata_flags(profile: &Profile) -> u64 {
    let has_attributes = profile.structure == Structure::Contexts || profile.traits.is_preinlined;
    flag_if(profile.traits.is_probe_based, sections::METADATA_CHECKSUMS)
        | flag_if(has_attributes, sections::METADATA_ATTRIBUTES)
}

/// Where a top-level profile starts in its section.
struct ProfileOffset {
    key: ProfileKey,
    offset: u64,
}

struct Writer<'a, W> {
    listing: &'a Listing<'a>,
    out: &'a mut W,
    /// The number of bytes written so far.
    position: u64,
    encoder: Encoder<'a>,
    scratch: Vec<u8>,
}

impl<'a, W: Write> Writer<'a, W> {
    fn new(listing: &'a Listing<'a>, out: &'a mut W, has_vtables: bool) -> Self {
        Self { listing, out, position: 0, encoder: Encoder::new(listing, has_vtables), scratch: Vec::new() }
    }

    /// Writes the sections of the extensible format, and returns their headers in the order of the file.
    fn all_sections(
        &mut self,
        symbol_list: &[u8],
        settings: &WriteSettings,
        compat: Compat,
    ) -> io::Result<[SectionHeader; TABLE_ORDER.len()]> {
        let profile = self.listing.profile;
        let uses_md5 = settings.uses_md5 || profile.names().are_hashes;

        let summary = self.section(sections::SUMMARY, summary_flags(profile, settings.has_vtables), |writer| {
            writer.summary(&Summary::of(profile, settings.summary_merges_contexts))
        })?;
        let names = self.section(sections::NAME_TABLE, self.name_table_flags(uses_md5, compat), |writer| {
            if uses_md5 { writer.md5_name_table() } else { writer.name_table() }
        })?;
        let contexts = self.section(sections::CONTEXT_TABLE, 0, Self::context_table)?;

        let mut profile_offsets = Vec::new();
        let profiles = self.section(sections::PROFILES, 0, |writer| {
            profile_offsets = writer.each_profile(Encoder::profile)?;
            Ok(())
        })?;
        let symbols = self.section(sections::SYMBOL_LIST, 0, |writer| writer.bytes(symbol_list))?;

        // The compiler finds all contexts under a function by their being adjacent.
        let orders_offsets = profile.structure == Structure::Contexts;
        if orders_offsets {
            profile_offsets.sort_unstable_by_key(|entry| entry.key);
        }
        let flags = flag_if(orders_offsets, sections::OFFSETS_ORDERED);
        let offsets = self.section(sections::FUNCTION_OFFSETS, flags, |writer| writer.offsets(profile_offsets))?;

        let flags = metadata_flags(profile);
        let metadata = self.section(sections::METADATA, flags, |writer| writer.metadata(flags))?;
        Ok([summary, names, contexts, profiles, symbols, offsets, metadata])
    }

    /// Calls `write`, and returns a header for what it wrote.
    fn section(
        &mut self,
        kind: u64,
        flags: u64,
        write: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<SectionHeader> {
        let offset = self.position;
        write(self)?;
        Ok(SectionHeader { kind, flags, offset, size: self.position - offset })
    }

    fn summary(&mut self, summary: &Summary) -> io::Result<()> {
        let figures = summary.figures();
        self.number(figures.sum)?;
        self.number(figures.largest_count)?;
        self.number(figures.largest_head)?;
        self.number(figures.counts)?;
        self.number(figures.functions)?;
        self.number(figures.percentiles.len() as u64)?;
        for (cutoff, percentile) in figures.percentiles {
            self.number(cutoff)?;
            self.number(percentile.min_count)?;
            self.number(percentile.counts)?;
        }
        Ok(())
    }

    fn name_table_flags(&self, uses_md5: bool, compat: Compat) -> u64 {
        let names = self.listing.profile.names();
        let has_suffix = |&name| names.get(names.spelled(name)).contains_str(".__uniq.");
        let has_unique_suffixes = names.had_unique_suffixes || self.encoder.name_table.iter().any(has_suffix);
        let omits_unique_flag = uses_md5 && compat.hashes_lose_unique_flag;
        flag_if(uses_md5, sections::NAMES_MD5 | sections::NAMES_FIXED_LENGTH_MD5)
            | flag_if(has_unique_suffixes && !omits_unique_flag, sections::NAMES_UNIQUE_SUFFIXES)
    }

    /// Writes the names as text, each ended by a zero byte.
    fn name_table(&mut self) -> io::Result<()> {
        let names = self.listing.profile.names();
        let len = self.encoder.name_table.len();
        self.number(len as u64)?;
        for index in 0..len {
            self.bytes(names.get(self.encoder.name_table[index]))?;
            self.bytes(&[0])?;
        }
        Ok(())
    }

    /// Writes the GUIDs of the names.
    fn md5_name_table(&mut self) -> io::Result<()> {
        let names = self.listing.profile.names();
        let len = self.encoder.name_table.len();
        self.number(len as u64)?;
        for index in 0..len {
            let guid = names.guid(self.encoder.name_table[index]);
            self.bytes(&guid.0.to_le_bytes())?;
        }
        Ok(())
    }

    fn context_table(&mut self) -> io::Result<()> {
        let listing = self.listing;
        if listing.profile.structure == Structure::Nested {
            return self.number(0);
        }
        self.number(listing.by_context.len() as u64)?;
        for &node in &listing.by_context {
            self.scratch.clear();
            self.encoder.context(node, &mut self.scratch);
            self.write_scratch()?;
        }
        Ok(())
    }

    fn offsets(&mut self, offsets: Vec<ProfileOffset>) -> io::Result<()> {
        self.number(offsets.len() as u64)?;
        for ProfileOffset { key, offset } in offsets {
            self.number(key.0)?;
            self.number(offset)?;
        }
        Ok(())
    }

    /// The section is empty if its flags say that there are neither checksums nor attributes.
    fn metadata(&mut self, flags: u64) -> io::Result<()> {
        if flags != 0 {
            self.each_profile(|encoder, key, node, out| encoder.metadata(key, node, flags, out))?;
        }
        Ok(())
    }

    /// Writes what `encode` makes of each top-level profile, and returns where each one starts.
    fn each_profile(
        &mut self,
        encode: impl Fn(&Encoder<'a>, ProfileKey, NodeId, &mut Vec<u8>) + Sync,
    ) -> io::Result<Vec<ProfileOffset>> {
        let listing = self.listing;
        let start = self.position;
        let mut offsets = Vec::new();
        for batch in listing.by_total.chunks(BATCH_LEN) {
            let encoder = &self.encoder;
            let encode_one = |&id: &TopLevelId| {
                let key = encoder.key(id);
                let mut bytes = Vec::new();
                encode(encoder, key, listing.by_context[id], &mut bytes);
                (key, bytes)
            };
            let records: Vec<_> = batch.par_iter().map(encode_one).collect();
            for (key, bytes) in records {
                offsets.push(ProfileOffset { key, offset: self.position - start });
                self.bytes(&bytes)?;
            }
        }
        Ok(offsets)
    }

    /// Writes a ULEB128.
    fn number(&mut self, value: u64) -> io::Result<()> {
        self.scratch.clear();
        varint::push(&mut self.scratch, value);
        self.write_scratch()
    }

    fn write_scratch(&mut self) -> io::Result<()> {
        self.position += self.scratch.len() as u64;
        self.out.write_all(&self.scratch)
    }

    fn bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.position += bytes.len() as u64;
        self.out.write_all(bytes)
    }
}
