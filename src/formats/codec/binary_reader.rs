//! Reads the binary format and the extensible one.

use std::borrow::Cow;
use std::io::Read;

use gimli::{EndianSlice, LittleEndian, Reader as _};

use super::sections::*;
use super::{Doubt, Stored};
use crate::base::error::{Error, Result};
use crate::base::{limits, sum};
use crate::model::profile::location::Location;
use crate::model::profile::names::{Guid, NameId, Names};
use crate::model::profile::samples::{Counted, Samples};
use crate::model::profile::summary::Summary;
use crate::model::profile::tree::{NodeId, Tree};
use crate::model::profile::{Profile, Structure, Traits};
use crate::model::settings::{Format, NEWEST_VERSION, OLDEST_VERSION};

pub fn read(file: &[u8], names: Names) -> Result<Stored> {
    let mut input = Input::new(&file[MAGIC_LEN..]);
    let version = input.number()?;
    if !(OLDEST_VERSION..=NEWEST_VERSION).contains(&version) {
        let known = format!("{OLDEST_VERSION} to {NEWEST_VERSION}");
        return Err(Error::new(format_args!("the profile has version {version}, and profgen reads versions {known}"))
            .fix("convert it with `llvm-profdata merge --sample --text`"));
    }
    let profile = Profile::new(Structure::Nested, Traits::default(), Tree::new(names));
    let mut reader = Reader { profile, names: Vec::new(), contexts: Vec::new(), has_vtables: false, stated_sum: None };
    if format_of(file) == Some(Format::Binary) {
        let mut read_all = || {
            reader.stated_sum = Some(input.summary_sum()?);
            reader.name_table(&mut input, 0)?;
            reader.profiles(&mut input)
        };
        read_all().map_err(|error| error.at(format_args!("byte {}", file.len() - input.0.len())))?;
        return Ok(reader.finish());
    }
    for _ in 0..input.word()? {
        let (kind, flags, offset, size) = (input.word()?, input.word()?, input.word()?, input.word()?);
        let stored = file.get(offset as usize..).and_then(|rest| rest.get(..size as usize)).ok_or_else(malformed);
        let outcome = stored.and_then(|stored| reader.section(kind, flags, &mut Input::new(&inflate(stored, flags)?)));
        outcome.map_err(|error| error.at(format_args!("the section at byte {offset}")))?;
    }
    Ok(reader.finish())
}

fn malformed() -> Error {
    Error::new("the profile is cut short or damaged")
}

fn inflate(stored: &[u8], flags: u64) -> Result<Cow<'_, [u8]>> {
    if flags & COMPRESSED == 0 || stored.is_empty() {
        return Ok(stored.into());
    }
    let mut input = Input::new(stored);
    let (len, _stored_len) = (input.number()?, input.number()?);
    if len > limits::INFLATED_PROFILE_BYTES {
        return Err(Error::new(format_args!(
            "it inflates past the limit of {} GiB",
            limits::INFLATED_PROFILE_BYTES >> 30
        )));
    }
    let mut bytes = Vec::new();
    // Asking for a byte more makes the decoder go on to the stream's checksum.
    flate2::bufread::ZlibDecoder::new(input.0.slice())
        .take(len + 1)
        .read_to_end(&mut bytes)
        .map_err(|_| malformed())?;
    if bytes.len() as u64 == len { Ok(bytes.into()) } else { Err(malformed()) }
}

struct Input<'a>(EndianSlice<'a, LittleEndian>);

impl<'a> Input<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Self(EndianSlice::new(bytes, LittleEndian))
    }

    fn number(&mut self) -> Result<u64> {
        self.0.read_uleb128().map_err(|_| malformed())
    }

    fn word(&mut self) -> Result<u64> {
        self.0.read_u64().map_err(|_| malformed())
    }

    fn location(&mut self) -> Result<Location> {
        let mut part = || self.0.read_uleb128_u32().map_err(|_| malformed());
        Ok(Location { line: part()?, discriminator: part()? })
    }

    /// The item of `table` whose index is next.
    fn item<T: Copy>(&mut self, table: &[T]) -> Result<T> {
        table.get(self.number()? as usize).copied().ok_or_else(malformed)
    }

    /// Reads a summary, and returns what it gives as the sum of all counts.
    fn summary_sum(&mut self) -> Result<u64> {
        let sum = self.number()?;
        // The largest count and head count, and the numbers of counts and functions.
        for _ in 0..4 {
            self.number()?;
        }
        let cutoffs = self.number()?;
        for _ in 0..cutoffs.saturating_mul(3) {
            self.number()?;
        }
        Ok(sum)
    }
}

struct Reader {
    profile: Profile,
    names: Vec<NameId>,
    contexts: Vec<NodeId>,
    has_vtables: bool,
    stated_sum: Option<u64>,
}

impl Reader {
    fn finish(self) -> Stored {
        let doubt = self.stated_sum.and_then(|stated| self.check_sum(stated));
        Stored { profile: self.profile, doubt }
    }

    /// A file does not say which of LLVM's three ways to add up its counts was used, so any of them will do.
    fn check_sum(&self, stated: u64) -> Option<Doubt> {
        let profile = &self.profile;
        let found = Summary::of(profile, false).sum;
        let with_merged_contexts = || Summary::of(profile, true).sum;
        // Inlinees are left out if they were also added to their base profiles.
        let without_inlinees = || {
            let top_level = profile.top_level().into_iter().filter_map(|node| profile.samples(node));
            sum(top_level.flat_map(|samples| samples.body()).map(|(_, count)| count))
        };
        let is_right = stated == found || stated == with_merged_contexts() || stated == without_inlinees();
        (!is_right).then_some(Doubt::WrongSum { stated, found })
    }

    fn section(&mut self, kind: u64, flags: u64, input: &mut Input) -> Result<()> {
        match kind {
            SUMMARY => {
                self.profile.structure =
                    if flags & SUMMARY_FULL_CONTEXTS != 0 { Structure::Contexts } else { Structure::Nested };
                self.profile.traits.is_preinlined = flags & SUMMARY_PREINLINED != 0;
                self.has_vtables = flags & SUMMARY_VTABLES != 0;
                self.stated_sum = Some(input.summary_sum()?);
            }
            NAME_TABLE => self.name_table(input, flags)?,
            CONTEXT_TABLE if !input.0.is_empty() => self.context_table(input)?,
            PROFILES => self.profiles(input)?,
            METADATA => {
                self.profile.traits.is_probe_based = flags & METADATA_CHECKSUMS != 0;
                while !input.0.is_empty() {
                    let node = self.top_level(input)?;
                    self.metadata(input, node, flags, 0)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn name_table(&mut self, input: &mut Input, flags: u64) -> Result<()> {
        let names = &mut self.profile.tree.names;
        names.are_hashes = flags & NAMES_MD5 != 0;
        names.hide_unique_suffixes = names.are_hashes && flags & NAMES_UNIQUE_SUFFIXES != 0;
        self.names.clear();
        for _ in 0..input.number()? {
            self.names.push(match (names.are_hashes, flags & NAMES_FIXED_LENGTH_MD5 != 0) {
                (true, true) => names.intern_guid(Guid(input.word()?)),
                (true, false) => names.intern_guid(Guid(input.number()?)),
                (false, _) => names.intern(input.0.read_null_terminated_slice().map_err(|_| malformed())?.slice()),
            });
        }
        Ok(())
    }

    fn context_table(&mut self, input: &mut Input) -> Result<()> {
        for _ in 0..input.number()? {
            let len = Some(input.number()?).filter(|&len| len <= limits::CONTEXT_DEPTH as u64).ok_or_else(malformed)?;
            let mut frames =
                (0..len).map(|_| Ok((input.item(&self.names)?, input.location()?))).collect::<Result<Vec<_>>>()?;
            let (leaf, _) = frames.pop().ok_or_else(malformed)?;
            self.contexts.push(self.profile.tree.context(Tree::ROOT, frames, leaf));
        }
        Ok(())
    }

    fn profiles(&mut self, input: &mut Input) -> Result<()> {
        while !input.0.is_empty() {
            let (head, node) = (input.number()?, self.top_level(input)?);
            self.body(input, node, head, 0)?;
        }
        Ok(())
    }

    fn top_level(&mut self, input: &mut Input) -> Result<NodeId> {
        match self.profile.structure {
            Structure::Contexts => input.item(&self.contexts),
            Structure::Nested => Ok(self.profile.tree.base(input.item(&self.names)?)),
        }
    }

    fn inlinee(&mut self, input: &mut Input, parent: NodeId, depth: usize) -> Result<NodeId> {
        super::check_nesting(self.profile.structure, depth + 1)?;
        let (call, name) = (input.location()?, input.item(&self.names)?);
        Ok(self.profile.tree.child(parent, name, call))
    }

    fn body(&mut self, input: &mut Input, node: NodeId, head: u64, depth: usize) -> Result<()> {
        let mut samples = Samples { total: input.number()?, head, ..Samples::default() };
        for _ in 0..input.number()? {
            let location = input.location()?;
            samples.push(location, Counted::Executions, input.number()?);
            self.named_counts(input, &mut samples, location, Counted::Calls)?;
        }
        for _ in 0..input.number()? {
            let inlinee = self.inlinee(input, node, depth)?;
            self.body(input, inlinee, 0, depth + 1)?;
        }
        for _ in 0..if self.has_vtables { input.number()? } else { 0 } {
            let location = input.location()?;
            self.named_counts(input, &mut samples, location, Counted::Vtable)?;
        }
        self.profile.accumulate(node, samples);
        Ok(())
    }

    fn named_counts(
        &self,
        input: &mut Input,
        samples: &mut Samples,
        location: Location,
        counted: fn(NameId) -> Counted,
    ) -> Result<()> {
        for _ in 0..input.number()? {
            samples.push(location, counted(input.item(&self.names)?), input.number()?);
        }
        Ok(())
    }

    fn metadata(&mut self, input: &mut Input, node: NodeId, flags: u64, depth: usize) -> Result<()> {
        self.profile.samples(node).ok_or_else(malformed)?;
        if flags & METADATA_CHECKSUMS != 0 {
            self.profile.accumulate(node, Samples { checksum: input.number()?, ..Samples::default() });
        }
        if flags & METADATA_ATTRIBUTES != 0 {
            self.profile.tree.set_attributes(node, input.number()? as u8);
        }
        for _ in 0..if self.profile.structure == Structure::Nested { input.number()? } else { 0 } {
            let inlinee = self.inlinee(input, node, depth)?;
            self.metadata(input, inlinee, flags, depth + 1)?;
        }
        Ok(())
    }
}
