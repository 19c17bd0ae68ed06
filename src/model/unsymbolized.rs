//! Counters that are stored without being symbolized, and the offsets by which they name addresses.
//!
//! This is LLVM's unsymbolized profile. It is far smaller than a trace, so many machines can each write one, and a
//! later run can add them up and symbolize the sum.

use super::layout::Layout;
use super::profile::tree::{NodeId, Tree};
use super::settings::OffsetSettings;
use super::symbols::sampled::{BranchCount, RangeCount};
use super::tallies::Tallies;
use crate::base::address::{CodeAddress, ElfAddress};

/// The ELF address that stands for every external one.
const EXTERNAL: u64 = 1;

/// What one line of the text counts. `A` is the kind of address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Item<A> {
    /// The first and the last instruction.
    Range(A, A),
    /// The source and the target.
    Branch(A, A),
}

/// Converts between code addresses and the offsets in the text.
#[derive(Clone, Copy)]
pub struct Base {
    /// The ELF address from which code addresses count.
    code_start: ElfAddress,
    /// The ELF address from which the offsets count.
    origin: ElfAddress,
}

impl Base {
    pub fn new(layout: &Layout, settings: OffsetSettings) -> Self {
        let origin = match settings {
            OffsetSettings::FirstExecutableSegment => layout.base,
            OffsetSettings::FirstLoadableSegment => layout.first_loadable_address(),
            OffsetSettings::Absolute => ElfAddress(0),
        };
        Self { code_start: layout.base, origin }
    }

    pub fn offset(self, address: CodeAddress) -> u64 {
        let elf_address =
            if address.is_external() { EXTERNAL } else { self.code_start.0.wrapping_add(address.0.into()) };
        elf_address.wrapping_sub(self.origin.0)
    }

    /// Gives nothing for an offset at which the binary can have no code.
    pub fn code_address(self, offset: u64) -> Option<CodeAddress> {
        let elf_address = offset.wrapping_add(self.origin.0);
        let distance = elf_address.checked_sub(self.code_start.0)?;
        let address = CodeAddress(u32::try_from(distance).ok()?);
        if address < CodeAddress::LIMIT { Some(address) } else { None }
    }
}

/// An unsymbolized profile that is ready to be written.
pub enum Unsymbolized {
    Flat {
        base: Base,
        ranges: Vec<RangeCount>,
        branches: Vec<BranchCount>,
    },
    Contexts {
        base: Base,
        /// Whether frames are functions with lines. If not, they are the addresses of calls, for a probe-based profile.
        has_locations: bool,
        /// The value of each node is its tally.
        tree: Box<Tree>,
        tallies: Box<Tallies<Item<CodeAddress>>>,
    },
}

impl Unsymbolized {
    /// The number of contexts, of which a flat profile has none.
    pub fn contexts(&self) -> u64 {
        let Self::Contexts { tree, .. } = self else { return 0 };
        let nodes = (0..tree.len() as u32).map(NodeId);
        nodes.filter(|&node| tree.value(node).is_some()).count() as u64
    }
}
