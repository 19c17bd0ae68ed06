//! Takes a binary's symbols and sections, and gives its [`Patches`].
//!
//! Thunks and gates are known by their names, which compilers and the kernel have kept for years. Sites are listed in
//! the kernel's patch tables.

use std::ops::Range;

use foldhash::HashMap;
use object::elf::{SHF_ALLOC, SHF_EXECINSTR};

use crate::base::address::{CodeRange, ElfAddress};
use crate::base::error::Result;
use crate::binary::KernelNotes;
use crate::binary::code::Code;
use crate::binary::patches::{Gate, Patches, Site, SiteKind, Thunk, ThunkKind};
use crate::formats::elf::ElfFile;
use crate::formats::elf::symbols::{Home, Symbol, SymbolTable};
use crate::formats::patch_tables::{self, Entry, Patch, REPLACEMENTS, TABLES, Table};
use crate::formats::x86;
use crate::model::compat::Compat;
use crate::model::layout::Layout;

/// In a program, the names of larger functions need not be read to find the thunks.
const MAX_THUNK_BYTES: u64 = 32;
const MAX_PREFIX_BYTES: u64 = 64;

/// How the names of indirect thunks start: those of GCC and the kernel, of LLVM, and the trampolines of static calls.
const INDIRECT_THUNKS: [&str; 5] =
    ["__x86_indirect_", "__llvm_retpoline_", "__llvm_external_retpoline_", "__llvm_lvi_thunk_", "__SCT__"];

/// How the names of the kernel's return thunks end. Its code that untrains the predictor runs into them.
const KERNEL_RETURN_THUNKS: [&str; 4] = ["_return_thunk", "_safe_ret", "_untrain_ret", "__static_call_return"];

const PREFIXES: [&str; 2] = ["__pfx_", "__cfi_"];

/// How the names of the kernel's gates start.
const GATES: [&str; 10] = [
    "asm_exc_",
    "asm_sysvec_",
    "asm_common_interrupt",
    "asm_spurious_interrupt",
    "asm_int80_emulation",
    "asm_fred_entrypoint_",
    "xen_asm_exc_",
    "entry_SYSCALL",
    "entry_SYSENTER",
    "entry_INT80",
];
const ROWS_OF_GATES: [&str; 2] = ["irq_entries_start", "spurious_entries_start"];

/// perf states the address of one of these in the kernel's mapping.
const REFERENCE_SYMBOLS: [&str; 2] = ["_text", "_stext"];

const TEXT_END_SYMBOL: &str = "_etext";

pub struct Finder<'a> {
    pub elf: &'a ElfFile,
    pub layout: &'a Layout,
    pub code: &'a Code,
    pub is_kernel: bool,
}

/// What one pass over the symbol table finds.
#[derive(Default)]
struct Named {
    thunks: Vec<Thunk>,
    gates: Vec<Gate>,
    /// The bounds of tables, and the reference symbols.
    addresses: HashMap<&'static str, ElfAddress>,
}

/// Bytes of the file, at their address.
struct Contents {
    address: ElfAddress,
    bytes: Vec<u8>,
}

impl Finder<'_> {
    pub fn find(&self, symbols: &SymbolTable, compat: Compat) -> Result<(Patches, KernelNotes)> {
        let Named { thunks, gates, addresses } = self.scan(symbols)?;
        let mut patches = Patches::default();
        let mut notes = KernelNotes::default();
        if !compat.stops_at_thunks {
            patches.set_thunks(thunks);
        }
        if self.is_kernel && !compat.takes_interrupts_for_branches {
            patches.set_gates(gates);
        }
        if self.is_kernel && !compat.ignores_patch_tables {
            patches.set_sites(self.sites(&addresses, &mut notes)?);
        }
        for name in REFERENCE_SYMBOLS {
            notes.reference_symbols.extend(addresses.get(name).map(|&address| (name, address)));
        }
        notes.text_end = addresses.get(TEXT_END_SYMBOL).copied();
        Ok((patches, notes))
    }

    fn scan(&self, symbols: &SymbolTable) -> Result<Named> {
        let bounds = TABLES.iter().flat_map(|table| [table.start_symbol, table.end_symbol]);
        let landmarks = REFERENCE_SYMBOLS.into_iter().chain([TEXT_END_SYMBOL]);
        let wanted: HashMap<_, _> = bounds.chain(landmarks).map(|name| (name.as_bytes(), name)).collect();
        let mut named = Named::default();
        let names = symbols.names();
        symbols.for_each(|symbol| {
            let is_code = symbol.home == Home::Code;
            let matters = if is_code { self.is_kernel || symbol.size <= MAX_THUNK_BYTES } else { self.is_kernel };
            if !matters {
                return Ok(());
            }
            let name = names.get(symbol.name)?;
            if self.is_kernel
                && let Some(&name) = wanted.get(name.as_slice())
            {
                named.addresses.insert(name, symbol.address);
            } else if is_code && let Some(kind) = self.thunk_kind(&name, &symbol) {
                named.thunks.extend(self.extent(&symbol).map(|range| Thunk { range, kind }));
            } else if is_code && self.is_kernel {
                let is_row = starts_with_any(&name, &ROWS_OF_GATES);
                // Labels within a gate have names like its own, and no size.
                if is_row || symbol.size != 0 && starts_with_any(&name, &GATES) {
                    named.gates.extend(self.extent(&symbol).map(|range| Gate { range, is_row }));
                }
            }
            Ok(())
        })?;
        Ok(named)
    }

    fn thunk_kind(&self, name: &[u8], symbol: &Symbol) -> Option<ThunkKind> {
        let is_prefix = self.is_kernel && starts_with_any(name, &PREFIXES);
        if is_prefix {
            return (1..=MAX_PREFIX_BYTES).contains(&symbol.size).then_some(ThunkKind::Prefix);
        }
        let is_kernel_return = self.is_kernel && KERNEL_RETURN_THUNKS.iter().any(|end| name.ends_with(end.as_bytes()));
        if is_kernel_return || name == b"__x86_return_thunk" {
            return Some(ThunkKind::Return);
        }
        starts_with_any(name, &INDIRECT_THUNKS).then_some(ThunkKind::Indirect)
    }

    /// A symbol without a size reaches to the next.
    fn extent(&self, symbol: &Symbol) -> Option<CodeRange> {
        let start = self.layout.code_address(symbol.address)?;
        if symbol.size == 0 {
            return self.code.stretch_range(start);
        }
        Some(self.layout.clamp(symbol.address, ElfAddress(symbol.address.0.saturating_add(symbol.size))))
    }

    fn sites(&self, addresses: &HashMap<&str, ElfAddress>, notes: &mut KernelNotes) -> Result<Vec<Site>> {
        let executable = self.elf.sections.iter().filter(|header| header.flags.contains(SHF_EXECINSTR));
        let mut code: Vec<_> = executable.map(|header| header.addresses()).filter(|range| !range.is_empty()).collect();
        code.sort_unstable_by_key(|range| range.start);
        // A label can stand at the very end of a section.
        let is_code = |address| {
            let after = code.partition_point(|range| range.start <= address);
            code[..after].last().is_some_and(|range| address <= range.end)
        };
        let replacements = match self.section_addresses(REPLACEMENTS).next() {
            Some(range) => self.read(range)?,
            None => None,
        };

        let mut sites = Vec::new();
        for table in &TABLES {
            for range in self.locate(table, addresses) {
                let parse = |Contents { address, bytes }| patch_tables::parse(table.patch, address, &bytes, is_code);
                let Some(entries) = self.read(range)?.and_then(parse) else {
                    notes.unreadable_tables.push(table.section);
                    continue;
                };
                sites.extend(entries.iter().filter_map(|entry| self.site(table.patch, entry, replacements.as_ref())));
            }
        }
        Ok(sites)
    }

    /// A module can have several sections of one name.
    fn locate(&self, table: &Table, addresses: &HashMap<&str, ElfAddress>) -> Vec<Range<ElfAddress>> {
        match (addresses.get(table.start_symbol), addresses.get(table.end_symbol)) {
            (Some(&start), Some(&end)) if self.elf.module.is_none() => {
                Vec::from_iter((start != end).then_some(start..end))
            }
            _ => self.section_addresses(table.section).collect(),
        }
    }

    fn section_addresses(&self, name: &str) -> impl Iterator<Item = Range<ElfAddress>> {
        let headers = self.elf.sections.iter().filter(move |header| header.name == name.as_bytes());
        headers.filter(|header| header.has_contents()).map(|header| header.addresses())
    }

    /// Gives nothing unless one section holds all of `range`.
    fn read(&self, range: Range<ElfAddress>) -> Result<Option<Contents>> {
        for header in &self.elf.sections {
            let Range { start, end } = header.addresses();
            if header.flags.contains(SHF_ALLOC) && start <= range.start && range.start < range.end && range.end <= end {
                let offset = (range.start.0 - start.0) as usize;
                let bytes = self.elf.contents(header)?.read(offset, (range.end.0 - range.start.0) as usize)?;
                return Ok(Some(Contents { address: range.start, bytes }));
            }
        }
        Ok(None)
    }

    /// Gives nothing for code that a module frees once it is loaded.
    fn site(&self, patch: Patch, entry: &Entry, replacements: Option<&Contents>) -> Option<Site> {
        let start = self.layout.code_address(entry.address)?;
        let end = start.offset_by(entry.len.unwrap_or(1).into())?;
        let kind = match (patch, &entry.replacement) {
            (Patch::Alternative, Some(code)) => replacement_kind(code, replacements).unwrap_or(SiteKind::MayCall),
            (Patch::Alternative, None) => SiteKind::Straight,
            (Patch::Paravirt | Patch::Ftrace, _) => SiteKind::MayCall,
            (Patch::Retpoline | Patch::StaticCall, _) => SiteKind::Redirected,
            (Patch::Return, _) => SiteKind::Return,
            (Patch::StaticKey, _) => SiteKind::MayJump,
        };
        Some(Site { range: start..end, kind })
    }
}

/// What the code of an alternative can do, if it is among the `replacements`.
fn replacement_kind(code: &Range<ElfAddress>, replacements: Option<&Contents>) -> Option<SiteKind> {
    let Contents { address, bytes } = replacements?;
    let offset = |of: ElfAddress| usize::try_from(of.0.checked_sub(address.0)?).ok();
    let bytes = bytes.get(offset(code.start)?..offset(code.end)?)?;
    let mut kind = SiteKind::Straight;
    x86::sweep(bytes, bytes.len(), |_, _, class| kind = kind.max(SiteKind::holding(class)));
    Some(kind)
}

fn starts_with_any(name: &[u8], starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start.as_bytes()))
}
