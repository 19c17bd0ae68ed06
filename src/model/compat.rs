//! Compatibility with llvm-profgen: the behaviours in which profgen and its releases differ.
//!
//! Each behaviour is read in one place, and has a row in `docs/compatibility.md`.

use super::profile::callee_order::CalleeOrder;
use super::profile::names::Names;

/// Each field is something that a release of llvm-profgen does, and that profgen by default does not.
#[derive(Clone, Copy)]
pub struct Compat {
    /// A frame without debug info erases a line-based context, and its samples with it.
    pub drops_contexts_without_debug_info: bool,
    /// Code that the linker discarded, and left at address 0, takes part in zero-fill.
    pub fills_discarded_code: bool,
    /// Calls from outside the binary are listed as made by discarded code.
    pub calls_from_discarded_code: bool,
    /// A newest branch entry that the hardware wrote twice counts twice, and breaks the sample's contexts.
    pub keeps_repeated_branches: bool,
    /// A call stack is used as it is, although it was taken later than the branch entries.
    pub ignores_skid: bool,
    /// In a line-based profile, `f.resume`, `f.cold.1` and the like do not count for `f`.
    pub keeps_parts_and_clones_apart: bool,
    /// An MD5 profile does not say that its names had `.__uniq.` suffixes.
    pub hashes_lose_unique_flag: bool,
    /// The kernel's code is taken to have run as its file has it.
    pub ignores_patch_tables: bool,
    /// A branch to a retpoline or a return thunk ends there, and the thunk's own branches count.
    pub stops_at_thunks: bool,
    /// In the kernel, the ways into and out of an interrupt count as branches of the interrupted code.
    pub takes_interrupts_for_branches: bool,
    /// Neither order is more right than the other, so the default is that of 22.
    callee_order: CalleeOrder,
}

impl Default for Compat {
    fn default() -> Self {
        Self::OFF
    }
}

impl Compat {
    /// The default: every correction is made.
    pub const OFF: Self = Self {
        drops_contexts_without_debug_info: false,
        fills_discarded_code: false,
        calls_from_discarded_code: false,
        keeps_repeated_branches: false,
        ignores_skid: false,
        keeps_parts_and_clones_apart: false,
        hashes_lose_unique_flag: false,
        ignores_patch_tables: false,
        stops_at_thunks: false,
        takes_interrupts_for_branches: false,
        callee_order: CalleeOrder::Guid,
    };

    pub const LLVM_22: Self = Self {
        drops_contexts_without_debug_info: true,
        fills_discarded_code: true,
        calls_from_discarded_code: true,
        keeps_repeated_branches: true,
        ignores_skid: true,
        keeps_parts_and_clones_apart: true,
        hashes_lose_unique_flag: true,
        ignores_patch_tables: true,
        stops_at_thunks: true,
        takes_interrupts_for_branches: true,
        callee_order: CalleeOrder::Guid,
    };

    pub const LLVM_23: Self = Self { callee_order: CalleeOrder::StdHash, ..Self::LLVM_22 };

    /// An empty table for the names of a profile, which decides the order of its callees.
    pub fn new_names(self) -> Names {
        Names::new(self.callee_order)
    }
}
