//! Decodes pseudo probes from `.pseudo_probe` and `.pseudo_probe_desc`.
//!
//! ```text
//! record       GUID (8 bytes), number of probes, number of inlinees, probes, inlinees
//! probe        index, flags (1 byte), address (a signed difference, or 8 bytes), discriminator if flagged
//! inlinee      index of the call's probe, record
//! descriptor   GUID (8 bytes), checksum (8 bytes), length of the name, name
//! ```
//!
//! A number without a stated size is LEB128.
//!
//! The sections have no index, and most addresses are differences from the one before. So one quick pass makes an
//! [`index`] of where the selected records start. From there they are decoded on all threads, a batch at a time, and
//! are never all in memory.

mod fields;
mod index;
mod walk;

use fields::Input;
pub use index::{Scan, Selection};
use walk::{Visitor, Walker};

use crate::base::address::{CodeAddress, ElfAddress};
use crate::base::error::Result;
use crate::base::parallel;
use crate::io::section::Section;
use crate::model::layout::Layout;
use crate::model::profile::inline_paths::PathId;
use crate::model::profile::location::Location;
use crate::model::profile::names::Guid;
use crate::model::symbols::probes::{Probe, ProbeIndex, RecordStart, Records};

/// A batch has records of about this many bytes.
const BATCH_BYTES: usize = 8 << 10;

pub struct ProbeSections {
    pub records: Section,
    pub descriptors: Section,
}

/// Decodes the records that an index has found.
#[derive(Clone, Copy)]
pub struct ProbeReader<'a> {
    pub sections: &'a ProbeSections,
    pub layout: &'a Layout,
    pub index: &'a ProbeIndex,
}

impl ProbeReader<'_> {
    /// Decodes the records at `starts`, which are some of the index's. Each batch goes to `prepare` on any thread, and
    /// from there to `consume` in the order of the section.
    pub fn read<T: Send>(
        &self,
        starts: &[RecordStart],
        prepare: impl Fn(Records) -> T + Sync,
        consume: impl FnMut(T) + Send,
    ) -> Result<()> {
        parallel::in_order(&batches(starts), |batch| self.decode(batch).map(&prepare), consume)
    }

    fn decode(&self, batch: &[RecordStart]) -> Result<Records> {
        let mut collector = Collector { reader: self, records: Records::default() };
        let end = batch.last().map_or(0, |last| last.bytes.end);
        let mut walker = Walker::new(Input::records(&self.sections.records, end), &self.index.symbol_starts);
        for start in batch {
            walker.move_to(start);
            let header = walker.header()?;
            walker.record(header, &mut collector)?;
        }
        Ok(collector.records)
    }
}

fn batches(mut starts: &[RecordStart]) -> Vec<&[RecordStart]> {
    let mut batches = Vec::new();
    while !starts.is_empty() {
        let mut len = 0;
        let mut bytes = 0;
        while len < starts.len() && bytes < BATCH_BYTES {
            bytes += starts[len].bytes.len();
            len += 1;
        }
        let (batch, rest) = starts.split_at(len);
        batches.push(batch);
        starts = rest;
    }
    batches
}

struct Collector<'a> {
    reader: &'a ProbeReader<'a>,
    records: Records,
}

impl Visitor for Collector<'_> {
    type Record = PathId;

    #[inline]
    fn probe(&mut self, address: ElfAddress, location: Location, is_call: bool) {
        let address = self.reader.layout.code_address(address).unwrap_or(CodeAddress::EXTERNAL);
        self.records.push_probe(Probe { address, location, is_call });
    }

    #[inline]
    fn record(&mut self, function: Guid, caller: Option<(PathId, Location)>) -> PathId {
        self.records.end_record(caller, self.reader.index.names[&function])
    }
}
