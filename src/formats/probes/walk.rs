//! Takes the fields of `.pseudo_probe`, and tells a [`Visitor`] of each record and of each probe with its address.

use foldhash::HashMap;
use gimli::Reader;

use super::fields::{EncodedProbe, FIELDS_LEN, Input, RecordHeader};
use crate::base::address::ElfAddress;
use crate::base::error::{ErrorKind, Result};
use crate::base::limits;
use crate::model::profile::location::Location;
use crate::model::profile::names::Guid;
use crate::model::symbols::probes::RecordStart;

/// These bits of a probe's flags are 0 for a block, and otherwise give the kind of call.
const KIND: u8 = 0x0f;
/// It is not a probe. Its address field has the GUID of the symbol that the following addresses count from.
const SENTINEL: u8 = 0x20;

pub trait Visitor {
    /// What stands for a record when its inlinees are visited.
    type Record: Copy;

    fn probe(&mut self, _address: ElfAddress, _location: Location, _is_call: bool) {}

    /// It comes after the record's own probes, and before its inlinees. `caller` is where it was inlined, if it was.
    fn record(&mut self, function: Guid, caller: Option<(Self::Record, Location)>) -> Self::Record;
}

pub struct Walker<'a> {
    pub input: Input<'a>,
    symbol_starts: &'a HashMap<Guid, ElfAddress>,
    /// The address of the last probe. It carries on from one record to the next.
    pub address: ElfAddress,
    /// Older compilers wrote absolute addresses. Once one is seen, a record no longer counts from its symbol's start.
    pub has_absolute_addresses: bool,
}

impl<'a> Walker<'a> {
    pub fn new(input: Input<'a>, symbol_starts: &'a HashMap<Guid, ElfAddress>) -> Self {
        Self { input, symbol_starts, address: ElfAddress(0), has_absolute_addresses: false }
    }

    pub fn move_to(&mut self, start: &RecordStart) {
        self.input.position = start.bytes.start;
        self.address = start.address;
    }

    #[inline]
    pub fn header(&mut self) -> Result<RecordHeader> {
        self.input.read(FIELDS_LEN, RecordHeader::parse)
    }

    /// Reads the rest of the record of a function that was not inlined, with those of its inlinees.
    pub fn record(&mut self, header: RecordHeader, visitor: &mut impl Visitor) -> Result<()> {
        self.record_at_depth(header, None, 0, visitor)
    }

    fn record_at_depth<V: Visitor>(
        &mut self,
        header: RecordHeader,
        caller: Option<(V::Record, Location)>,
        depth: usize,
        visitor: &mut V,
    ) -> Result<()> {
        for _ in 0..header.probes {
            self.probe(visitor)?;
        }
        let record = visitor.record(header.function, caller);
        for _ in 0..header.inlinees {
            let call = Location::probe(self.input.read(FIELDS_LEN, |bytes| bytes.read_uleb128_u32())?);
            if depth >= limits::INLINE_DEPTH {
                let problem = format!("inlining is deeper than the limit of {}", limits::INLINE_DEPTH);
                return Err(self.input.damaged(problem).of_kind(ErrorKind::Limit));
            }
            let inlinee = self.header()?;
            self.record_at_depth(inlinee, Some((record, call)), depth + 1, visitor)?;
        }
        Ok(())
    }

    #[inline]
    fn probe(&mut self, visitor: &mut impl Visitor) -> Result<()> {
        let probe = self.input.read(FIELDS_LEN, EncodedProbe::parse)?;
        let is_sentinel = probe.flags & SENTINEL != 0;
        if probe.has_address_delta() {
            self.address.0 = self.address.0.wrapping_add(probe.address_field);
        } else if is_sentinel {
            let symbol_start = self.symbol_starts.get(&Guid(probe.address_field));
            self.address = symbol_start.copied().unwrap_or(ElfAddress(probe.address_field));
        } else {
            self.has_absolute_addresses = true;
            self.address = ElfAddress(probe.address_field);
        }
        if !is_sentinel {
            let location = Location { line: probe.index, discriminator: probe.discriminator };
            visitor.probe(self.address, location, probe.flags & KIND != 0);
        }
        Ok(())
    }
}
