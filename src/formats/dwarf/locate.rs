//! Takes an address, and gives the source file and line of each frame there, for the report.
//!
//! Profiles store neither, so the rest of this folder does not read them, and `addr2line` does it here. It keeps every
//! unit that it has read, so it is asked about a bounded number of addresses, and then dropped.

use std::sync::Arc;

use addr2line::{Context, Frame, LookupContinuation, LookupResult};

use super::DebugInfo;
use super::unit::UnitReader;
use crate::base::address::CodeAddress;
use crate::base::error::{Error, Result};
use crate::io::paged::Paged;

pub struct Locator<'a> {
    debug_info: &'a DebugInfo,
    /// Opens the split units that `context` asks for.
    reader: UnitReader<'a>,
    context: Context<Paged>,
}

impl<'a> Locator<'a> {
    pub fn new(debug_info: &'a DebugInfo) -> Result<Self> {
        let context = Context::from_dwarf(UnitReader::new(&debug_info.files).dwarf)?;
        Ok(Self { debug_info, reader: UnitReader::new(&debug_info.files), context })
    }

    /// The inline stack at `address`, from the inside out.
    pub fn frames(&self, address: CodeAddress) -> Result<impl Iterator<Item = Result<Frame<'_, Paged>>>> {
        let elf_address = self.debug_info.layout.elf_address(address);
        let mut lookup = self.context.find_frames(elf_address.0);
        let mut frames = loop {
            match lookup {
                LookupResult::Output(frames) => break frames?,
                LookupResult::Load { continuation, .. } => lookup = continuation.resume(self.split_dwarf(address)),
            }
        };
        Ok(std::iter::from_fn(move || frames.next().map_err(Error::from).transpose()))
    }

    /// The sections of the split unit that covers `address`.
    #[allow(clippy::arc_with_non_send_sync, reason = "addr2line asks for an Arc")]
    fn split_dwarf(&self, address: CodeAddress) -> Option<Arc<gimli::Dwarf<Paged>>> {
        let covered = self.debug_info.coverage.overlapping(address..address.next()).next()?;
        let dwarf = self.reader.split_dwarf(self.debug_info.unit_offsets[covered.unit])?;
        Some(Arc::new(dwarf))
    }
}
