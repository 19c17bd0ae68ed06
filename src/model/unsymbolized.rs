//! Counters that are stored without being symbolized, and the offsets by which they name addresses.

use super::layout::Layout;
use super::profile::tree::{NodeId, Tree};
use super::settings::OffsetSettings;
use super::symbols::sampled::{BranchCount, RangeCount};
use super::tallies::Tallies;
use crate::base::address::{CodeAddress, ElfAddress};

/// The ELF address that stands for every external one.
const EXTERNAL: u64 = 1;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Item<A> {
    /// First and last instruction.
    Range(A, A),
    /// Source and target.
    Branch(A, A),
}

/// Converts between code addresses and the offsets in the text.
#[derive(Clone, Copy)]
pub struct Base {
    code: ElfAddress,
    subtracted: u64,
}

impl Base {
    pub fn new(layout: &Layout, settings: OffsetSettings) -> Self {
        let subtracted = match settings {
            OffsetSettings::FirstExecutableSegment => layout.base.0,
            OffsetSettings::FirstLoadableSegment => layout.first_loadable_address().0,
            OffsetSettings::Absolute => 0,
        };
        Self { code: layout.base, subtracted }
    }

    pub fn offset(self, address: CodeAddress) -> u64 {
        let address = if address.is_external() { EXTERNAL } else { self.code.0.wrapping_add(address.0.into()) };
        address.wrapping_sub(self.subtracted)
    }

    pub fn code_address(self, offset: u64) -> Option<CodeAddress> {
        let distance = offset.wrapping_add(self.subtracted).checked_sub(self.code.0)?;
        u32::try_from(distance).ok().map(CodeAddress).filter(|&address| address < CodeAddress::LIMIT)
    }
}

pub enum Unsymbolized {
    Flat { base: Base, ranges: Vec<RangeCount>, branches: Vec<BranchCount> },
    Contexts { base: Base, has_locations: bool, tree: Box<Tree>, tallies: Box<Tallies<Item<CodeAddress>>> },
}

impl Unsymbolized {
    /// The number of contexts, of which a flat profile has none.
    pub fn contexts(&self) -> u64 {
        let Self::Contexts { tree, .. } = self else { return 0 };
        (0..tree.len() as u32).filter(|&node| tree.value(NodeId(node)).is_some()).count() as u64
    }
}
