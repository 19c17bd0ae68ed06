//! Source files and lines, which profiles do not store, through `addr2line`.
//!
//! It keeps every unit that it has read, so it is asked about a bounded number of addresses, and then dropped.

use std::sync::Arc;

use addr2line::{Context, Frame, LookupContinuation, LookupResult};

use super::DebugInfo;
use super::files::Session;
use crate::base::address::CodeAddress;
use crate::base::error::Result;
use crate::io::paged::Paged;

pub struct Locator<'a> {
    debug_info: &'a DebugInfo,
    session: Session<'a>,
    context: Context<Paged>,
}

impl<'a> Locator<'a> {
    pub fn new(debug_info: &'a DebugInfo) -> Result<Self> {
        let context = Context::from_dwarf(Session::new(&debug_info.files).dwarf)?;
        Ok(Self { debug_info, session: Session::new(&debug_info.files), context })
    }

    /// The inline stack at `address`, from the inside out.
    pub fn frames(&self, address: CodeAddress) -> Result<impl Iterator<Item = Result<Frame<'_, Paged>>>> {
        let mut lookup = self.context.find_frames(self.debug_info.layout.elf_address(address).0);
        let mut frames = loop {
            lookup = match lookup {
                LookupResult::Output(frames) => break frames?,
                LookupResult::Load { continuation, .. } => continuation.resume(self.split_dwarf(address)),
            };
        };
        Ok(std::iter::from_fn(move || frames.next().map_err(Into::into).transpose()))
    }

    #[allow(clippy::arc_with_non_send_sync, reason = "addr2line asks for an Arc")]
    fn split_dwarf(&self, address: CodeAddress) -> Option<Arc<gimli::Dwarf<Paged>>> {
        let (_, unit) = self.debug_info.coverage.units.iter().find(|(range, _)| range.contains(&address))?;
        self.session.split_dwarf(self.debug_info.units[*unit as usize]).map(Arc::new)
    }
}
