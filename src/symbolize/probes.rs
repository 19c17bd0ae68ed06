//! The pseudo probes of the profiled functions, decoded from `.pseudo_probe` and `.pseudo_probe_desc`.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use gimli::{EndianSlice, LittleEndian, Reader};

use crate::address::{CodeAddress, CodeRange, ElfAddress};
use crate::binary::layout::Layout;
use crate::binary::section::{Scanner, Section};
use crate::binary::{Binary, ProbeSections};
use crate::error::{Error, Result};
use crate::limits;
use crate::profile::inline_paths::{InlinePaths, PathId};
use crate::profile::location::Location;
use crate::profile::names::{Guid, NameId, Names};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProbeId(u32);

#[derive(Clone, Copy)]
pub struct Probe {
    pub address: CodeAddress,
    pub location: Location,
    /// The index of its record, shifted left; the low bit is set for a call.
    record_and_kind: u32,
}

impl Probe {
    #[inline]
    pub fn is_call(&self) -> bool {
        self.record_and_kind & 1 != 0
    }

    /// Whether it marks the first block of its function.
    #[inline]
    pub fn is_entry(&self) -> bool {
        self.location.line == 1
    }

    #[inline]
    pub fn record(&self) -> u32 {
        self.record_and_kind >> 1
    }
}

/// One copy of a function: on its own, or inlined.
pub struct Record {
    pub path: PathId,
    probes: Range<u32>,
}

#[derive(Default)]
pub struct Probes {
    /// In section order, so a record's own are together.
    probes: Vec<Probe>,
    by_address: Vec<ProbeId>,
    /// In section order, so a function's inlinees follow it.
    pub records: Vec<Record>,
    checksums: HashMap<NameId, u64>,
}

/// Which records to decode, and where the symbols are that their addresses count from.
#[derive(Default)]
pub struct Selection {
    pub functions: HashSet<Guid>,
    pub symbol_starts: HashMap<Guid, ElfAddress>,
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
            probes: Vec::new(),
            records: Vec::new(),
        };
        while !decoder.input.is_at_end() {
            decoder.record(None, true, 0)?;
        }
        let Decoder { mut probes, records: raw_records, .. } = decoder;
        probes.shrink_to_fit();

        let mut described: HashMap<Guid, Option<NameId>> = raw_records.iter().map(|raw| (raw.function, None)).collect();
        let checksums = read_descriptors(&sections.descriptors, &mut described, names)?;
        let mut records: Vec<Record> = Vec::with_capacity(raw_records.len());
        for raw in raw_records {
            let name = described[&raw.function].unwrap_or_else(|| names.intern_guid(raw.function));
            let caller = raw.caller.map(|(parent, index)| (records[parent as usize].path, Location::probe(index)));
            records.push(Record { path: paths.intern(caller, name), probes: raw.probes });
        }
        let mut by_address: Vec<_> = (0..probes.len() as u32).map(ProbeId).collect();
        by_address.sort_unstable_by_key(|&id| (probes[id.0 as usize].address, id));
        Ok(Self { probes, by_address, records, checksums })
    }

    #[inline]
    pub fn get(&self, id: ProbeId) -> &Probe {
        &self.probes[id.0 as usize]
    }

    #[inline]
    pub fn path(&self, probe: &Probe) -> PathId {
        self.records[probe.record() as usize].path
    }

    pub fn of_record(&self, record: u32) -> &[Probe] {
        let Range { start, end } = self.records[record as usize].probes;
        &self.probes[start as usize..end as usize]
    }

    pub fn checksum(&self, function: NameId) -> u64 {
        self.checksums.get(&function).copied().unwrap_or(0)
    }

    /// The probes in `range`, by address and then in section order.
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
}

/// Fills in the names of the functions in `described`, and returns their checksums. The first descriptor of each wins.
fn read_descriptors(
    section: &Section,
    described: &mut HashMap<Guid, Option<NameId>>,
    names: &mut Names,
) -> Result<HashMap<NameId, u64>> {
    let (mut input, mut checksums) = (Input::new(section, ".pseudo_probe_desc"), HashMap::default());
    while !input.is_at_end() {
        let (guid, checksum, len) =
            input.read(FIELDS_LEN, |bytes| Ok((bytes.read_u64()?, bytes.read_u64()?, bytes.read_uleb128_u32()?)))?;
        input.read(len as usize, |bytes| {
            let name = bytes.split(len as usize)?.slice();
            if let Some(slot @ None) = described.get_mut(&Guid(guid)) {
                checksums.insert(*slot.insert(names.intern(name)), checksum);
            }
            Ok(())
        })?;
    }
    Ok(checksums)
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

struct RawRecord {
    function: Guid,
    /// The parent record, and the index of the call probe in it.
    caller: Option<(u32, u32)>,
    probes: Range<u32>,
}

struct Decoder<'a> {
    input: Input<'a>,
    selection: &'a Selection,
    layout: &'a Layout,
    /// Runs on through the whole section, also through the records that are skipped.
    address: u64,
    /// Older compilers wrote them. They then stand in for the symbols' starts.
    has_absolute_addresses: bool,
    probes: Vec<Probe>,
    records: Vec<RawRecord>,
}

const KIND: u8 = 0x0f;
/// Not a probe, but the GUID of the symbol that the following addresses count from.
const SENTINEL: u8 = 0x20;
const HAS_DISCRIMINATOR: u8 = 0x40;
const ADDRESS_IS_DELTA: u8 = 0x80;

impl Decoder<'_> {
    fn record(&mut self, caller: Option<(u32, u32)>, mut is_kept: bool, depth: usize) -> Result<()> {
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
        let (index, first_probe) = (self.records.len() as u32, self.probes.len() as u32);
        for _ in 0..probes {
            self.probe(is_kept.then_some(index))?;
        }
        self.records.extend(is_kept.then_some(RawRecord {
            function,
            caller,
            probes: first_probe..self.probes.len() as u32,
        }));
        for _ in 0..inlinees {
            let call = self.input.read(FIELDS_LEN, |bytes| bytes.read_uleb128_u32())?;
            self.record(Some((index, call)), is_kept, depth + 1)?;
        }
        Ok(())
    }

    #[inline]
    fn probe(&mut self, record: Option<u32>) -> Result<()> {
        let (line, flags, value, discriminator) = self.input.read(FIELDS_LEN, |bytes| {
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
        if let Some(record) = record.filter(|_| flags & SENTINEL == 0) {
            self.probes.push(Probe {
                address: self.layout.code_address(ElfAddress(self.address)).unwrap_or(CodeAddress::EXTERNAL),
                location: Location { line, discriminator },
                record_and_kind: record << 1 | u32::from(flags & KIND != 0),
            });
        }
        Ok(())
    }
}
