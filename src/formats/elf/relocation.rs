//! Takes sections of a kernel module, and gives them with their relocations applied.
//!
//! A driver's debug info can be hundreds of megabytes, and its relocations more. So a section is copied to an unnamed
//! temporary file when it is asked for, and patched there a piece at a time. Its readers need know nothing of this.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bstr::ByteSlice;
use foldhash::HashMap;
use object::LittleEndian as LE;
use object::elf::{self, Rela64};

use super::symbols::SymbolTable;
use super::{ElfFile, SectionHeader, damaged};
use crate::base::address::ElfAddress;
use crate::base::error::{Error, Result, temporary_file_error};
use crate::io::section::Section;

/// This much of a section is copied or patched at a time.
const PIECE_BYTES: usize = 64 << 10;

/// This many relocations are sorted and applied at a time.
const BATCH: usize = 8192;

const RELOCATION_BYTES: usize = size_of::<Rela64<LE>>();

pub(super) struct Relocator {
    /// By index in the symbol table.
    symbol_addresses: Vec<ElfAddress>,
    /// By the index of a section: those of the tables that relocate it.
    tables: HashMap<usize, Vec<usize>>,
    /// Holds the relocated sections, one after another.
    copies: Arc<File>,
    copies_len: AtomicU64,
}

/// The low `len` bytes of `value` go to `offset` in the section.
struct Patch {
    offset: usize,
    len: usize,
    value: u64,
}

impl Relocator {
    /// The file's sections must have their addresses.
    pub(super) fn new(file: &ElfFile) -> Result<Self> {
        let mut symbol_addresses = Vec::new();
        if let Some(symbols) = SymbolTable::of(file, file)? {
            symbols.for_each(|symbol| {
                symbol_addresses.push(symbol.address);
                Ok(())
            })?;
        }
        let mut tables: HashMap<usize, Vec<usize>> = HashMap::default();
        for table in file.sections.iter().filter(|section| section.kind == elf::SHT_RELA) {
            tables.entry(table.info).or_default().push(table.index);
        }
        let copies = Arc::new(tempfile::tempfile().map_err(temporary_file_error)?);
        Ok(Self { symbol_addresses, tables, copies, copies_len: AtomicU64::new(0) })
    }

    /// The sections, relocated and joined into one.
    pub(super) fn contents(&self, file: &ElfFile, headers: &[&SectionHeader]) -> Result<Section> {
        if let [only] = headers
            && !self.tables.contains_key(&only.index)
        {
            return file.unrelocated_contents(only);
        }
        let len = headers.iter().map(|header| header.contents_len()).fold(0, u64::saturating_add);
        let start = self.copies_len.fetch_add(len, Ordering::Relaxed);
        let mut position = start;
        for header in headers {
            self.copy(file.unrelocated_contents(header)?, position)?;
            for &table in self.tables.get(&header.index).into_iter().flatten() {
                let relocations = file.unrelocated_contents(&file.sections[table])?;
                self.relocate(header, relocations, position).map_err(|error| error.at(header.name.as_bstr()))?;
            }
            position += header.contents_len();
        }
        Ok(Section::new(self.copies.clone(), start, len as usize))
    }

    fn copy(&self, section: Section, position: u64) -> Result<()> {
        for offset in (0..section.len()).step_by(PIECE_BYTES) {
            let bytes = section.read(offset, PIECE_BYTES)?;
            self.copies.write_all_at(&bytes, position + offset as u64).map_err(temporary_file_error)?;
        }
        section.verify()
    }

    /// Applies a table of relocations to the copy of `target`, which is at `position`.
    fn relocate(&self, target: &SectionHeader, table: Section, position: u64) -> Result<()> {
        let mut patches = Vec::new();
        for offset in (0..table.len()).step_by(BATCH * RELOCATION_BYTES) {
            let bytes = table.read(offset, BATCH * RELOCATION_BYTES)?;
            let relocations = object::slice_from_all_bytes::<Rela64<LE>>(&bytes)
                .map_err(|()| damaged("a table of relocations is cut short"))?;
            patches.clear();
            for relocation in relocations {
                patches.extend(self.patch_for(relocation, target)?);
            }
            patches.sort_by_key(|patch| patch.offset);
            for neighbours in patches.chunk_by(|a, b| a.offset / PIECE_BYTES == b.offset / PIECE_BYTES) {
                self.apply(neighbours, position).map_err(temporary_file_error)?;
            }
        }
        table.verify()
    }

    /// These are the kinds that the kernel's loader accepts, and debug info has no others.
    fn patch_for(&self, relocation: &Rela64<LE>, target: &SectionHeader) -> Result<Option<Patch>> {
        let offset = relocation.r_offset.get(LE);
        let Some(symbol) = self.symbol_addresses.get(relocation.r_sym(LE, false) as usize) else {
            return Err(damaged("a relocation names a symbol that is not in the table"));
        };
        let absolute = symbol.0.wrapping_add_signed(relocation.r_addend.get(LE));
        let relative = absolute.wrapping_sub(target.address.0.wrapping_add(offset));
        let (len, value) = match relocation.r_type(LE, false) {
            elf::R_X86_64_NONE => return Ok(None),
            elf::R_X86_64_64 => (8, absolute),
            elf::R_X86_64_32 | elf::R_X86_64_32S => (4, absolute),
            elf::R_X86_64_PC64 => (8, relative),
            elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 => (4, relative),
            other => {
                let error = Error::new(format_args!("a relocation has type {}, which no kernel loads", other.0));
                return Err(error.fix("pass the module as Kbuild made it"));
            }
        };
        if offset.saturating_add(len) > target.contents_len() {
            return Err(damaged("a relocation lies outside its section"));
        }
        Ok(Some(Patch { offset: offset as usize, len: len as usize, value }))
    }

    /// `patches` are sorted, close together, and at least one.
    fn apply(&self, patches: &[Patch], section_position: u64) -> std::io::Result<()> {
        let start = patches[0].offset;
        let end = patches.iter().map(|patch| patch.offset + patch.len).fold(start, usize::max);
        let position = section_position + start as u64;
        let mut bytes = vec![0; end - start];
        self.copies.read_exact_at(&mut bytes, position)?;
        for patch in patches {
            bytes[patch.offset - start..][..patch.len].copy_from_slice(&patch.value.to_le_bytes()[..patch.len]);
        }
        self.copies.write_all_at(&bytes, position)
    }
}
