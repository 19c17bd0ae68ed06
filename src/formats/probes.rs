//! Decodes the pseudo probes of the profiled functions from `.pseudo_probe` and `.pseudo_probe_desc`.

use foldhash::{HashMap, HashSet};
use gimli::{EndianSlice, LittleEndian, Reader};
use rayon::prelude::*;

use crate::base::address::{CodeAddress, CodeRange, ElfAddress, overlaps};
use crate::base::error::{Error, ErrorKind, Remedy, Result};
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
    pub functions: HashSet<Guid>,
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
        Error::new(problem).at(format_args!("{}+{:#x}", self.name, self.position)).remedy(Remedy::LinesForProbes)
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
                .damaged(format_args!("inlining is deeper than the limit of {}", limits::INLINE_DEPTH))
                .of_kind(ErrorKind::Limit));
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
