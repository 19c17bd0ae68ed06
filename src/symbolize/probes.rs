//! The pseudo probes of the profiled functions, decoded from `.pseudo_probe` and `.pseudo_probe_desc`.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use gimli::{EndianSlice, LittleEndian, Reader};
use rayon::prelude::*;

use crate::address::{CodeAddress, CodeRange, ElfAddress, overlaps};
use crate::binary::layout::Layout;
use crate::binary::section::{Scanner, Section};
use crate::binary::{Binary, ProbeSections};
use crate::error::{Error, Result};
use crate::limits;
use crate::profile::inline_paths::{InlinePaths, PathId};
use crate::profile::location::Location;
use crate::profile::names::{Guid, NameId, Names};
use crate::support::intern::Interner;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProbeId(u32);

#[derive(Clone, Copy)]
pub struct Probe {
    pub address: CodeAddress,
    /// The index, shifted left; the low bit is set for a call.
    index_and_kind: u32,
}

impl Probe {
    #[inline]
    pub fn index(&self) -> u32 {
        self.index_and_kind >> 1
    }

    #[inline]
    pub fn is_call(&self) -> bool {
        self.index_and_kind & 1 != 0
    }

    /// Whether it marks the first block of its function.
    #[inline]
    pub fn is_entry(&self) -> bool {
        self.index() == 1
    }
}

/// A *record* is one copy of a function: on its own, or inlined. Records and probes are numbered in section order, so
/// a function's inlinees follow it, and a record's own probes are together.
#[derive(Default)]
pub struct Probes {
    probes: Vec<Probe>,
    /// By probe, as far as the last one that has a discriminator. Most binaries have none.
    discriminators: Vec<u32>,
    /// Those in [`Selection::indexed`].
    by_address: Vec<ProbeId>,
    /// By record.
    probe_ends: Vec<u32>,
    /// The records have consecutive paths, from this one on.
    first_path: u32,
    /// By name.
    checksums: Vec<u64>,
}

/// Which records to decode, and where the symbols are that their addresses count from.
#[derive(Default)]
pub struct Selection {
    pub functions: HashSet<Guid>,
    pub symbol_starts: HashMap<Guid, ElfAddress>,
    /// Where probes will be looked up by address, sorted and disjoint.
    pub indexed: Vec<CodeRange>,
}

impl Probes {
    pub fn decode(
        sections: &ProbeSections,
        selection: &Selection,
        binary: &Binary,
        names: &mut Names,
        paths: &mut InlinePaths,
    ) -> Result<Self> {
        let mut decoder = Decoder {
            input: Input::new(&sections.records, ".pseudo_probe"),
            selection,
            layout: &binary.layout,
            address: 0,
            has_absolute_addresses: false,
            decoded: Self { first_path: paths.len() as u32, ..Self::default() },
            functions: Interner::default(),
            paths,
        };
        while !decoder.input.is_at_end() {
            decoder.record(None, true, 0)?;
        }
        let Decoder { mut decoded, functions, paths, .. } = decoder;
        let function_names = decoded.read_descriptors(&sections.descriptors, functions, names)?;
        paths.rename_from(PathId(decoded.first_path), |provisional| function_names[provisional.0 as usize]);

        let Self { probes, by_address, .. } = &mut decoded;
        let is_indexed = |probe: &Probe| {
            let address = probe.address;
            !address.is_external() && overlaps(&selection.indexed, address..address.next()).next().is_some()
        };
        let ids = (0..probes.len() as u32).into_par_iter().filter(|&id| is_indexed(&probes[id as usize]));
        by_address.par_extend(ids.map(ProbeId));
        by_address.par_sort_unstable_by_key(|&id| (probes[id.0 as usize].address, id));
        Ok(decoded)
    }

    #[inline]
    pub fn get(&self, id: ProbeId) -> &Probe {
        &self.probes[id.0 as usize]
    }

    #[inline]
    pub fn location(&self, id: ProbeId) -> Location {
        Location {
            line: self.get(id).index(),
            discriminator: self.discriminators.get(id.0 as usize).copied().unwrap_or(0),
        }
    }

    pub fn records(&self) -> Range<u32> {
        0..self.probe_ends.len() as u32
    }

    #[inline]
    pub fn path(&self, record: u32) -> PathId {
        PathId(self.first_path + record)
    }

    pub fn record_of(&self, id: ProbeId) -> u32 {
        self.probe_ends.partition_point(|&end| end <= id.0) as u32
    }

    pub fn path_of(&self, id: ProbeId) -> PathId {
        self.path(self.record_of(id))
    }

    #[inline]
    pub fn of_record(&self, record: u32) -> impl ExactSizeIterator<Item = ProbeId> + use<> {
        let start = record.checked_sub(1).map_or(0, |previous| self.probe_ends[previous as usize]);
        (start..self.probe_ends[record as usize]).map(ProbeId)
    }

    pub fn checksum(&self, function: NameId) -> u64 {
        self.checksums.get(function.0 as usize).copied().unwrap_or(0)
    }

    /// The indexed probes in `range`, by address and then in section order.
    pub fn within(&self, range: CodeRange) -> impl Iterator<Item = (ProbeId, &Probe)> {
        let first = self.by_address.partition_point(|&id| self.get(id).address < range.start);
        self.by_address[first..]
            .iter()
            .map(|&id| (id, self.get(id)))
            .take_while(move |(_, probe)| probe.address < range.end)
    }

    pub fn call_at(&self, address: CodeAddress) -> Option<(ProbeId, &Probe)> {
        let address = Some(address).filter(|address| !address.is_external())?;
        self.within(address..address.next()).find(|(_, probe)| probe.is_call())
    }

    /// Notes the checksums of `functions`, and returns their names. The first descriptor of each wins.
    fn read_descriptors(
        &mut self,
        section: &Section,
        functions: Interner<Guid>,
        names: &mut Names,
    ) -> Result<Vec<NameId>> {
        let (mut input, mut found) = (Input::new(section, ".pseudo_probe_desc"), vec![None; functions.values().len()]);
        while !input.is_at_end() {
            let (guid, checksum, len) = input.read(FIELDS_LEN, |bytes| {
                Ok((Guid(bytes.read_u64()?), bytes.read_u64()?, bytes.read_uleb128_u32()?))
            })?;
            input.read(len as usize, |bytes| {
                let name = bytes.split(len as usize)?.slice();
                if let Some(slot @ None) = functions.find(&guid).map(|index| &mut found[index as usize]) {
                    let name = *slot.insert(names.intern_with(name, || guid));
                    self.checksums.resize(names.len(), 0);
                    self.checksums[name.0 as usize] = checksum;
                }
                Ok(())
            })?;
        }
        Ok(found
            .into_iter()
            .zip(functions.values())
            .map(|(name, &guid)| name.unwrap_or_else(|| names.intern_guid(guid)))
            .collect())
    }
}

/// Bytes that any group of fields fits in.
const FIELDS_LEN: usize = 64;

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
    fn read<T>(
        &mut self,
        len: usize,
        parse: impl FnOnce(&mut EndianSlice<LittleEndian>) -> gimli::Result<T>,
    ) -> Result<T> {
        let bytes = self.scanner.ahead(self.position, len)?;
        let mut rest = EndianSlice::new(bytes, LittleEndian);
        let parsed = parse(&mut rest);
        self.position += bytes.len() - rest.len();
        parsed.map_err(|_| self.damaged("a record is cut short or malformed"))
    }

    #[cold]
    fn damaged(&self, problem: impl std::fmt::Display) -> Error {
        Error::new(problem)
            .at(format_args!("{}+{:#x}", self.name, self.position))
            .fix("copy or build the binary again, or pass --use-dwarf-correlation for a line-based profile")
    }
}

struct Decoder<'a> {
    input: Input<'a>,
    selection: &'a Selection,
    layout: &'a Layout,
    /// Runs on through the whole section, also through the records that are skipped.
    address: u64,
    /// Older compilers wrote them. They then stand in for the symbols' starts.
    has_absolute_addresses: bool,
    decoded: Probes,
    /// Until the descriptors have been read, a function's index here stands for its name in `paths`.
    functions: Interner<Guid>,
    paths: &'a mut InlinePaths,
}

const KIND: u8 = 0x0f;
/// Not a probe, but the GUID of the symbol that the following addresses count from.
const SENTINEL: u8 = 0x20;
const HAS_DISCRIMINATOR: u8 = 0x40;
const ADDRESS_IS_DELTA: u8 = 0x80;

impl Decoder<'_> {
    fn record(&mut self, caller: Option<(PathId, Location)>, mut is_kept: bool, depth: usize) -> Result<()> {
        if depth > limits::INLINE_DEPTH {
            return Err(self
                .input
                .damaged(format_args!("inlining is deeper than the limit of {}", limits::INLINE_DEPTH)));
        }
        let (function, probes, inlinees) = self
            .input
            .read(FIELDS_LEN, |bytes| Ok((Guid(bytes.read_u64()?), bytes.read_uleb128()?, bytes.read_uleb128()?)))?;
        if depth == 0 {
            is_kept = self.selection.functions.contains(&function);
            if let Some(start) = self
                .selection
                .symbol_starts
                .get(&function)
                .filter(|start| is_kept && !self.has_absolute_addresses && start.0 != 0)
            {
                self.address = start.0;
            }
        }
        for _ in 0..probes {
            self.probe(is_kept)?;
        }
        self.decoded.probe_ends.extend(is_kept.then_some(self.decoded.probes.len() as u32));
        let path = is_kept.then(|| self.paths.push(caller, NameId(self.functions.intern(function))));
        for _ in 0..inlinees {
            let call = self.input.read(FIELDS_LEN, |bytes| bytes.read_uleb128_u32())?;
            self.record(path.map(|path| (path, Location::probe(call))), is_kept, depth + 1)?;
        }
        Ok(())
    }

    #[inline]
    fn probe(&mut self, is_kept: bool) -> Result<()> {
        let (index, flags, value, discriminator) = self.input.read(FIELDS_LEN, |bytes| {
            let (index, flags) = (bytes.read_uleb128_u32()?, bytes.read_u8()?);
            let value = if flags & ADDRESS_IS_DELTA != 0 { bytes.read_sleb128()? as u64 } else { bytes.read_u64()? };
            Ok((index, flags, value, if flags & HAS_DISCRIMINATOR != 0 { bytes.read_uleb128_u32()? } else { 0 }))
        })?;
        self.address = if flags & ADDRESS_IS_DELTA != 0 {
            self.address.wrapping_add(value)
        } else if flags & SENTINEL != 0 {
            self.selection.symbol_starts.get(&Guid(value)).map_or(value, |start| start.0)
        } else {
            self.has_absolute_addresses = true;
            value
        };
        if is_kept && flags & SENTINEL == 0 {
            let shifted = index.checked_mul(2).ok_or_else(|| self.input.damaged("a probe's index is impossible"))?;
            let Probes { probes, discriminators, .. } = &mut self.decoded;
            if discriminator != 0 {
                discriminators.resize(probes.len(), 0);
                discriminators.push(discriminator);
            }
            probes.push(Probe {
                address: self.layout.code_address(ElfAddress(self.address)).unwrap_or(CodeAddress::EXTERNAL),
                index_and_kind: shifted | u32::from(flags & KIND != 0),
            });
        }
        Ok(())
    }
}
