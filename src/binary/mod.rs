//! An open binary, as all stages see it: its layout, instructions, functions, symbols and debug info.
//!
//! The *open* stage makes it, and the others only ask it questions. Nothing large stays in memory.
//! Sections are handles to ranges of open files, which later stages read in part.

pub mod blocks;
mod class_word;
pub mod code;
pub mod functions;
pub mod patches;

use std::path::PathBuf;

use code::Code;
use functions::Functions;

use crate::base::address::{CodeAddress, ElfAddress};
use crate::base::build_id::BuildId;
use crate::formats::dwarf::DebugInfo;
use crate::formats::elf::symbols::SymbolTable;
use crate::formats::probes::ProbeSections;
use crate::model::instruction::Class;
use crate::model::layout::Layout;
use crate::model::module_name::ModuleName;

pub struct Binary {
    pub path: PathBuf,
    pub build_id: Option<BuildId>,
    pub is_position_independent: bool,
    /// Whether it is a dynamically linked program.
    pub has_interpreter: bool,
    /// Whether it is the kernel or one of its modules, by its addresses or because the user said so.
    pub is_kernel: bool,
    /// Present if it is a kernel module.
    pub module: Option<ModuleName>,
    /// Whether a trace with another build ID is accepted.
    pub ignores_build_id: bool,
    /// Whether it was built with flow-sensitive discriminators.
    pub has_fs_discriminators: bool,
    pub kernel_notes: KernelNotes,
    pub layout: Layout,
    pub code: Code,
    pub functions: Functions,
    pub symbols: SymbolTable,
    pub debug_info: DebugInfo,
    /// These are present if the profile is to be keyed by pseudo probes rather than by lines.
    pub probes: Option<ProbeSections>,
}

/// What only a kernel or a module has.
#[derive(Default)]
pub struct KernelNotes {
    /// The symbols by which perf can say where the kernel is, with their names.
    pub reference_symbols: Vec<(&'static str, ElfAddress)>,
    /// The address of `_etext`, which perf's mapping of the kernel reaches at least.
    pub text_end: Option<ElfAddress>,
    /// The patch tables that have no known layout, by the names of their sections.
    pub unreadable_tables: Vec<&'static str>,
}

impl Binary {
    /// Whether the frame pointer may not describe the current function yet, or any more: in the first two
    /// instructions of a function, and in a return and the instruction before it.
    pub fn is_prologue_or_epilogue(&self, instruction: CodeAddress) -> bool {
        let starts_function = |address| self.functions.starting_at(address).is_some();
        self.code.class(instruction) == Class::Return
            || self.code.class(self.code.end_of(instruction)) == Class::Return
            || starts_function(instruction)
            || self.code.previous(instruction).is_some_and(starts_function)
    }
}
