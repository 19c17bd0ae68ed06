//! Decodes the pseudo probes of the profiled functions from `.pseudo_probe` and `.pseudo_probe_desc`.
//!
//! It takes the two sections and a [`Selection`], and gives [`Probes`]. The sections have no index, and most addresses
//! are differences from the one before. So every record is read, but only the selected ones are kept.
//!
//! ```text
//! record       GUID (8 bytes), number of probes, number of inlinees, probes, inlinees
//! probe        index, flags (1 byte), address (a signed difference, or 8 bytes), discriminator if flagged
//! inlinee      index of the call's probe, record
//! descriptor   GUID (8 bytes), checksum (8 bytes), length of the name, name
//! ```
//!
//! A number without a stated size is LEB128.

use foldhash::{HashMap, HashSet};
use gimli::{EndianSlice, LittleEndian, Reader};
use rayon::prelude::*;

use crate::base::address::{CodeAddress, CodeRange, ElfAddress, overlaps};
use crate::base::error::{Error, ErrorKind, Remedy, Result};
use crate::base::id::IdVec;
use crate::base::intern::Interner;
use crate::base::limits;
use crate::io::section::{Scanner, Section};
use crate::model::layout::Layout;
use crate::model::profile::inline_paths::{InlinePaths, PathId};
use crate::model::profile::location::Location;
use crate::model::profile::names::{Guid, NameId, Names};
use crate::model::symbols::probes::{Probe, ProbeId, Probes};

/// Which records to decode, and where the symbols are that their addresses count from.
#[derive(Default)]
pub struct Selection {
    /// The outermost functions whose records are kept, with all that was inlined into them.
    pub functions: HashSet<Guid>,
    /// The address of each symbol, by the GUID of its name.
    pub symbol_starts: HashMap<Guid, ElfAddress>,
    /// Where probes will be looked up by address, sorted and disjoint.
    pub indexed: Vec<CodeRange>,
}

pub struct ProbeSections {
    pub records: Section,
    pub descriptors: Section,
}

impl Probes {
    pub fn decode(
        sections: &ProbeSections,
        selection: &Selection,
        layout: &Layout,
        names: &mut Names,
        paths: &mut InlinePaths,
    ) -> Result<Self> {
        let mut decoder = Decoder {
            input: Input::new(&sections.records, ".pseudo_probe"),
            selection,
            layout,
            address: 0,
            has_absolute_addresses: false,
            decoded: Self::new(PathId::from(paths.len())),
            functions: Interner::default(),
            paths,
        };
        while !decoder.input.is_at_end() {
            decoder.outermost_record()?;
        }
        let Decoder { mut decoded, functions, paths, .. } = decoder;
        let real_names = decoded.read_descriptors(&sections.descriptors, functions, names)?;
        paths.rename_from(decoded.first_path, |provisional| real_names[provisional]);
        decoded.index_by_address(&selection.indexed);
        Ok(decoded)
    }

    /// Notes the checksums of `functions`, and returns the real name for each provisional one. Where a function has
    /// several descriptors, the first counts. Where it has none, it is known by its GUID alone.
    fn read_descriptors(
        &mut self,
        section: &Section,
        functions: Interner<Guid>,
        names: &mut Names,
    ) -> Result<IdVec<NameId, NameId>> {
        let mut input = Input::new(section, ".pseudo_probe_desc");
        let mut found: Vec<Option<NameId>> = vec![None; functions.values().len()];
        while !input.is_at_end() {
            let DescriptorHeader { guid, checksum, name_len } = input.read(FIELDS_LEN, DescriptorHeader::parse)?;
            input.read(name_len, |bytes| {
                let spelling = bytes.split(name_len)?.slice();
                if let Some(index) = functions.find(&guid)
                    && found[index as usize].is_none()
                {
                    let name = names.intern_with(spelling, || guid);
                    found[index as usize] = Some(name);
                    self.checksums.resize(names.len(), 0);
                    self.checksums[name] = checksum;
                }
                Ok(())
            })?;
        }
        let with_guids = found.into_iter().zip(functions.values());
        Ok(with_guids.map(|(name, &guid)| name.unwrap_or_else(|| names.intern_guid(guid))).collect())
    }

    /// Lets the probes in `ranges` be looked up by address.
    fn index_by_address(&mut self, ranges: &[CodeRange]) {
        let probes = &self.probes;
        let is_in_ranges = |&id: &ProbeId| {
            let address = probes[id].address;
            !address.is_external() && overlaps(ranges, address..address.next()).next().is_some()
        };
        let ids = (0..probes.len() as u32).into_par_iter().map(ProbeId);
        self.by_address.par_extend(ids.filter(is_in_ranges));
        self.by_address.par_sort_unstable_by_key(|&id| (probes[id].address, id));
    }
}

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

struct DescriptorHeader {
    guid: Guid,
    checksum: u64,
    name_len: usize,
}

impl DescriptorHeader {
    #[inline]
    fn parse(bytes: &mut Bytes) -> gimli::Result<Self> {
        let guid = Guid(bytes.read_u64()?);
        let checksum = bytes.read_u64()?;
        let name_len = bytes.read_uleb128_u32()? as usize;
        Ok(Self { guid, checksum, name_len })
    }
}

#[derive(Clone, Copy)]
struct RecordHeader {
    function: Guid,
    probes: u64,
    inlinees: u64,
}

impl RecordHeader {
    #[inline]
    fn parse(bytes: &mut Bytes) -> gimli::Result<Self> {
        let function = Guid(bytes.read_u64()?);
        let probes = bytes.read_uleb128()?;
        let inlinees = bytes.read_uleb128()?;
        Ok(Self { function, probes, inlinees })
    }
}

/// These bits of a probe's flags are 0 for a block, and otherwise give the kind of call.
const KIND: u8 = 0x0f;
/// It is not a probe. Its address field has the GUID of the symbol that the following addresses count from.
const SENTINEL: u8 = 0x20;
const HAS_DISCRIMINATOR: u8 = 0x40;
const ADDRESS_IS_DELTA: u8 = 0x80;

/// A probe as the section has it.
struct EncodedProbe {
    index: u32,
    flags: u8,
    /// It is a difference, a GUID or an absolute address, as the flags say.
    address_field: u64,
    discriminator: u32,
}

impl EncodedProbe {
    #[inline]
    fn parse(bytes: &mut Bytes) -> gimli::Result<Self> {
        let index = bytes.read_uleb128_u32()?;
        let flags = bytes.read_u8()?;
        let address_field =
            if flags & ADDRESS_IS_DELTA != 0 { bytes.read_sleb128()? as u64 } else { bytes.read_u64()? };
        let discriminator = if flags & HAS_DISCRIMINATOR != 0 { bytes.read_uleb128_u32()? } else { 0 };
        Ok(Self { index, flags, address_field, discriminator })
    }
}

/// Any header or probe fits in this many bytes.
const FIELDS_LEN: usize = 64;

/// Reads a section from start to end, without holding it whole.
struct Input<'a> {
    scanner: Scanner<'a>,
    position: usize,
    len: usize,
    name: &'static str,
}

impl<'a> Input<'a> {
    fn new(section: &'a Section, name: &'static str) -> Self {
        Self { scanner: section.scanner(), position: 0, len: section.len(), name }
    }

    fn is_at_end(&self) -> bool {
        self.position == self.len
    }

    /// Runs `parse` on the next bytes, of which there are `len` unless the section ends.
    #[inline]
    fn read<T>(&mut self, len: usize, parse: impl FnOnce(&mut Bytes) -> gimli::Result<T>) -> Result<T> {
        let bytes = self.scanner.ahead(self.position, len)?;
        let mut rest = EndianSlice::new(bytes, LittleEndian);
        let parsed = parse(&mut rest);
        self.position += bytes.len() - rest.len();
        parsed.map_err(|_| self.damaged("a record is cut short or malformed"))
    }

    #[cold]
    fn damaged(&self, problem: impl std::fmt::Display) -> Error {
        Error::new(problem).at(format_args!("{}+{:#x}", self.name, self.position)).remedy(Remedy::LinesForProbes)
    }
}

struct Decoder<'a> {
    input: Input<'a>,
    selection: &'a Selection,
    layout: &'a Layout,
    /// The address of the last probe. It carries on through the whole section, also through the records not kept.
    address: u64,
    /// Older compilers wrote absolute addresses. Once one is seen, a record no longer counts from its symbol's start.
    has_absolute_addresses: bool,
    decoded: Probes,
    /// Until the descriptors have been read, a function's index here is its provisional name in `paths`.
    functions: Interner<Guid>,
    paths: &'a mut InlinePaths,
}

impl Decoder<'_> {
    /// Reads the record of a function that was not inlined, with those of its inlinees.
    fn outermost_record(&mut self) -> Result<()> {
        let header = self.input.read(FIELDS_LEN, RecordHeader::parse)?;
        let is_kept = self.selection.functions.contains(&header.function);
        if is_kept
            && !self.has_absolute_addresses
            && let Some(start) = self.selection.symbol_starts.get(&header.function)
            && start.0 != 0
        {
            self.address = start.0;
        }
        self.record_body(header, None, is_kept, 0)
    }

    /// Reads the probes and the inlinees of a record. `caller` is where it was inlined, if it was and is kept.
    fn record_body(
        &mut self,
        header: RecordHeader,
        caller: Option<(PathId, Location)>,
        is_kept: bool,
        depth: usize,
    ) -> Result<()> {
        for _ in 0..header.probes {
            self.probe(is_kept)?;
        }
        let mut path = None;
        if is_kept {
            self.decoded.probe_ends.push(self.decoded.probes.next_key());
            let provisional_name = NameId(self.functions.intern(header.function));
            path = Some(self.paths.push(caller, provisional_name));
        }
        for _ in 0..header.inlinees {
            let call = Location::probe(self.input.read(FIELDS_LEN, |bytes| bytes.read_uleb128_u32())?);
            if depth >= limits::INLINE_DEPTH {
                let problem = format!("inlining is deeper than the limit of {}", limits::INLINE_DEPTH);
                return Err(self.input.damaged(problem).of_kind(ErrorKind::Limit));
            }
            let inlinee = self.input.read(FIELDS_LEN, RecordHeader::parse)?;
            self.record_body(inlinee, path.map(|path| (path, call)), is_kept, depth + 1)?;
        }
        Ok(())
    }

    #[inline]
    fn probe(&mut self, is_kept: bool) -> Result<()> {
        let EncodedProbe { index, flags, address_field, discriminator } =
            self.input.read(FIELDS_LEN, EncodedProbe::parse)?;
        let is_sentinel = flags & SENTINEL != 0;
        if flags & ADDRESS_IS_DELTA != 0 {
            self.address = self.address.wrapping_add(address_field);
        } else if is_sentinel {
            let symbol_start = self.selection.symbol_starts.get(&Guid(address_field));
            self.address = symbol_start.map_or(address_field, |start| start.0);
        } else {
            self.has_absolute_addresses = true;
            self.address = address_field;
        }
        if !is_kept || is_sentinel {
            return Ok(());
        }

        let address = self.layout.code_address(ElfAddress(self.address)).unwrap_or(CodeAddress::EXTERNAL);
        let is_call = flags & KIND != 0;
        let Some(probe) = Probe::new(address, index, is_call) else {
            return Err(self.input.damaged("a probe's index is impossible"));
        };
        let Probes { probes, discriminators, .. } = &mut self.decoded;
        if discriminator != 0 {
            discriminators.resize(probes.len(), 0);
            discriminators.push(discriminator);
        }
        probes.push(probe);
        Ok(())
    }
}
