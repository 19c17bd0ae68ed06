//! Takes a whole file in the binary format or the extensible one, and gives the profile in it.
//!
//! `sections` draws the layout of the file, and `binary_records` that of each profile. The formats have no checksum,
//! so the sum in the file's summary is compared with the counts instead.

use super::binary_input::{Input, malformed, section_contents};
use super::sections::{self, SectionHeader};
use super::{Doubt, Stored};
use crate::base::error::{Error, Result};
use crate::base::{add, limits, sum};
use crate::model::profile::location::Location;
use crate::model::profile::names::{Guid, NameId, Names};
use crate::model::profile::samples::{Counted, Samples};
use crate::model::profile::summary::{Figures, Percentile, Summary};
use crate::model::profile::tree::{NodeId, Tree};
use crate::model::profile::{Profile, Structure};
use crate::model::settings::{Format, NEWEST_VERSION, OLDEST_VERSION};

/// `file` starts with the magic number of `format`.
pub fn read(file: &[u8], format: Format, names: Names) -> Result<Stored> {
    let mut input = Input::new(&file[sections::MAGIC_LEN..]);
    let version = input.number()?;
    check_version(version)?;

    let mut stored = Stored { version, ..Stored::empty(format, names) };
    let Stored { profile, summary, symbol_list, has_vtables, .. } = &mut stored;
    let mut reader =
        Reader { profile, summary, symbol_list, has_vtables, name_table: Vec::new(), context_table: Vec::new() };
    if format == Format::Binary {
        let outcome = reader.plain_file(&mut input);
        let position = file.len() - input.remaining();
        outcome.map_err(|error| error.at(format_args!("byte {position}")))?;
    } else {
        let section_count = input.word()?;
        for _ in 0..section_count {
            let header = input.section_header()?;
            let outcome = reader.section(file, header);
            outcome.map_err(|error| error.at(format_args!("the section at byte {}", header.offset)))?;
        }
    }
    stored.doubt = stored.summary.as_ref().and_then(|summary| check_sum(&stored.profile, summary.sum));
    Ok(stored)
}

fn check_version(version: u64) -> Result<()> {
    if (OLDEST_VERSION..=NEWEST_VERSION).contains(&version) {
        return Ok(());
    }
    let known = format!("{OLDEST_VERSION} to {NEWEST_VERSION}");
    let error = Error::new(format_args!("the profile has version {version}, and profgen reads versions {known}"));
    Err(error.fix("convert it with `llvm-profdata merge --sample --text`"))
}

/// A file does not say which of LLVM's three ways to add up its counts was used, so any of them will do.
fn check_sum(profile: &Profile, stated: u64) -> Option<Doubt> {
    let found = Summary::of(profile, false).sum;
    let with_merged_contexts = || Summary::of(profile, true).sum;
    if stated == found || stated == with_merged_contexts() || stated == sum_without_inlinees(profile) {
        return None;
    }
    Some(Doubt::WrongSum { stated, found })
}

/// LLVM leaves inlinees out of the sum if they were also added to their base profiles.
fn sum_without_inlinees(profile: &Profile) -> u64 {
    let mut total = 0;
    for node in profile.top_level() {
        if let Some(samples) = profile.samples(node) {
            add(&mut total, sum(samples.body().map(|(_, count)| count)));
        }
    }
    total
}

/// Fills the fields of a [`Stored`].
struct Reader<'a> {
    profile: &'a mut Profile,
    summary: &'a mut Option<Figures>,
    symbol_list: &'a mut Vec<u8>,
    /// Whether each body ends with counts of virtual tables.
    has_vtables: &'a mut bool,
    /// The file refers to names by their index here.
    name_table: Vec<NameId>,
    /// The file refers to contexts by their index here.
    context_table: Vec<NodeId>,
}

impl Reader<'_> {
    /// Reads all that follows the version in the plain format.
    fn plain_file(&mut self, input: &mut Input) -> Result<()> {
        self.summary(input, 0)?;
        self.name_table(input, 0)?;
        self.profiles(input)
    }

    fn section(&mut self, file: &[u8], header: SectionHeader) -> Result<()> {
        let contents = section_contents(file, header)?;
        let input = &mut Input::new(&contents);
        match header.kind {
            sections::SUMMARY => self.summary(input, header.flags),
            sections::NAME_TABLE => self.name_table(input, header.flags),
            sections::CONTEXT_TABLE => self.context_table(input),
            sections::PROFILES => self.profiles(input),
            sections::METADATA => self.metadata_section(input, header.flags),
            sections::SYMBOL_LIST => self.symbol_list(&contents),
            // The offsets and unknown sections hold no counts.
            _ => Ok(()),
        }
    }

    fn summary(&mut self, input: &mut Input, flags: u64) -> Result<()> {
        let has_contexts = flags & sections::SUMMARY_FULL_CONTEXTS != 0;
        self.profile.structure = if has_contexts { Structure::Contexts } else { Structure::Nested };
        self.profile.traits.is_preinlined = flags & sections::SUMMARY_PREINLINED != 0;
        self.profile.traits.has_fs_discriminators = flags & sections::SUMMARY_FS_DISCRIMINATORS != 0;
        *self.has_vtables = flags & sections::SUMMARY_VTABLES != 0;

        let mut figures = Figures {
            sum: input.number()?,
            largest_count: input.number()?,
            largest_head: input.number()?,
            counts: input.number()?,
            functions: input.number()?,
            percentiles: Vec::new(),
        };
        let percentile_count = input.number()?;
        for _ in 0..percentile_count {
            let cutoff = input.number()?;
            let percentile = Percentile { min_count: input.number()?, counts: input.number()? };
            figures.percentiles.push((cutoff, percentile));
        }
        *self.summary = Some(figures);
        Ok(())
    }

    fn symbol_list(&mut self, contents: &[u8]) -> Result<()> {
        if contents.last().is_some_and(|&last| last != 0) {
            return Err(malformed());
        }
        self.symbol_list.extend_from_slice(contents);
        Ok(())
    }

    fn name_table(&mut self, input: &mut Input, flags: u64) -> Result<()> {
        let names = &mut self.profile.tree.names;
        names.are_hashes = flags & sections::NAMES_MD5 != 0;
        names.had_unique_suffixes = names.are_hashes && flags & sections::NAMES_UNIQUE_SUFFIXES != 0;
        let has_fixed_length = flags & sections::NAMES_FIXED_LENGTH_MD5 != 0;

        self.name_table.clear();
        let name_count = input.number()?;
        for _ in 0..name_count {
            let name = if names.are_hashes {
                let hash = if has_fixed_length { input.word()? } else { input.number()? };
                names.intern_guid(Guid(hash))
            } else {
                names.intern(input.string()?)
            };
            self.name_table.push(name);
        }
        Ok(())
    }

    fn context_table(&mut self, input: &mut Input) -> Result<()> {
        if input.is_empty() {
            return Ok(());
        }
        let context_count = input.number()?;
        for _ in 0..context_count {
            let node = self.context(input)?;
            self.context_table.push(node);
        }
        Ok(())
    }

    fn context(&mut self, input: &mut Input) -> Result<NodeId> {
        let frame_count = input.number()?;
        if frame_count > limits::CONTEXT_DEPTH as u64 {
            return Err(malformed());
        }
        let mut frames = Vec::new();
        for _ in 0..frame_count {
            let name = input.item_of(&self.name_table)?;
            let call = input.location()?;
            frames.push((name, call));
        }
        let (leaf, _) = frames.pop().ok_or_else(malformed)?;
        Ok(self.profile.tree.context(Tree::ROOT, frames, leaf))
    }

    fn profiles(&mut self, input: &mut Input) -> Result<()> {
        while !input.is_empty() {
            let head = input.number()?;
            let node = self.top_level_node(input)?;
            self.body(input, node, head, 0)?;
        }
        Ok(())
    }

    /// Reads the key of a top-level profile, and returns its node.
    fn top_level_node(&mut self, input: &mut Input) -> Result<NodeId> {
        match self.profile.structure {
            Structure::Contexts => input.item_of(&self.context_table),
            Structure::Nested => {
                let name = input.item_of(&self.name_table)?;
                Ok(self.profile.tree.base(name))
            }
        }
    }

    /// Reads the location and the name of an inlinee, and returns its node. `depth` is that of the inlinee.
    fn inlinee_node(&mut self, input: &mut Input, parent: NodeId, depth: usize) -> Result<NodeId> {
        super::check_nesting(self.profile.structure, depth)?;
        let call = input.location()?;
        let name = input.item_of(&self.name_table)?;
        Ok(self.profile.tree.child(parent, name, call))
    }

    /// Reads the counts of a node that is `depth` levels of inlining down, and those of its inlinees.
    fn body(&mut self, input: &mut Input, node: NodeId, head: u64, depth: usize) -> Result<()> {
        let total = input.number()?;
        let mut samples = Samples { total, head, ..Samples::default() };

        let location_count = input.number()?;
        for _ in 0..location_count {
            let location = input.location()?;
            let executions = input.number()?;
            samples.push(location, Counted::Executions, executions);
            self.named_counts(input, &mut samples, location, Counted::Calls)?;
        }

        let inlinee_count = input.number()?;
        for _ in 0..inlinee_count {
            let inlinee = self.inlinee_node(input, node, depth + 1)?;
            self.body(input, inlinee, 0, depth + 1)?;
        }

        if *self.has_vtables {
            let location_count = input.number()?;
            for _ in 0..location_count {
                let location = input.location()?;
                self.named_counts(input, &mut samples, location, Counted::Vtable)?;
            }
        }
        self.profile.accumulate(node, samples);
        Ok(())
    }

    /// Reads a list of names with counts into `samples`. `counted` says whether they are callees or virtual tables.
    fn named_counts(
        &self,
        input: &mut Input,
        samples: &mut Samples,
        location: Location,
        counted: fn(NameId) -> Counted,
    ) -> Result<()> {
        let len = input.number()?;
        for _ in 0..len {
            let name = input.item_of(&self.name_table)?;
            let count = input.number()?;
            samples.push(location, counted(name), count);
        }
        Ok(())
    }

    fn metadata_section(&mut self, input: &mut Input, flags: u64) -> Result<()> {
        self.profile.traits.is_probe_based = flags & sections::METADATA_CHECKSUMS != 0;
        while !input.is_empty() {
            let node = self.top_level_node(input)?;
            self.metadata(input, node, flags, 0)?;
        }
        Ok(())
    }

    fn metadata(&mut self, input: &mut Input, node: NodeId, flags: u64, depth: usize) -> Result<()> {
        // The profiles come first, so the node should have its counts by now.
        if self.profile.samples(node).is_none() {
            return Err(malformed());
        }
        if flags & sections::METADATA_CHECKSUMS != 0 {
            let checksum = input.number()?;
            self.profile.accumulate(node, Samples { checksum, ..Samples::default() });
        }
        if flags & sections::METADATA_ATTRIBUTES != 0 {
            let attributes = input.number()?;
            self.profile.tree.set_attributes(node, attributes as u8);
        }
        if self.profile.structure == Structure::Nested {
            let inlinee_count = input.number()?;
            for _ in 0..inlinee_count {
                let inlinee = self.inlinee_node(input, node, depth + 1)?;
                self.metadata(input, inlinee, flags, depth + 1)?;
            }
        }
        Ok(())
    }
}
