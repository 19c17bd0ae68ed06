//! Takes the path of an ELF file, and gives its sections, its segments and its build ID.
//!
//! Only the headers are read here. A section's contents may be gigabytes, so they are handed out as a [`Section`],
//! which reads on demand. A kernel [`module`] has no addresses until it is laid out.

pub mod debug_file;
mod identity;
pub mod module;
mod relocation;
pub mod symbols;

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{CompressionHeader as _, FileHeader, ProgramHeader, SectionHeader as _};
use object::{LittleEndian as LE, ReadCache};
use relocation::Relocator;

use crate::base::address::{ElfAddress, FileOffset};
use crate::base::build_id::BuildId;
use crate::base::error::{Error, InFile, Result, temporary_file_error};
use crate::base::limits;
use crate::io::compression;
use crate::io::inflation::Codec;
use crate::io::input::{self, Opened};
use crate::io::section::{ObjectFile, Section};
use crate::model::layout::{Layout, Segment};
use crate::model::module_name::ModuleName;

pub struct ElfFile {
    pub path: PathBuf,
    /// Whether it is an object file, which has not been linked.
    is_relocatable: bool,
    pub is_position_independent: bool,
    pub build_id: Option<BuildId>,
    /// Present once the file has been laid out as a kernel module.
    pub module: Option<ModuleName>,
    /// The `PT_LOAD` segments, or a module's text.
    pub segments: Vec<Segment>,
    pub sections: Vec<SectionHeader>,
    file: Arc<File>,
    /// Present for a module and for its debug file.
    relocator: Option<Relocator>,
}

pub struct SectionHeader {
    index: usize,
    pub name: Vec<u8>,
    pub address: ElfAddress,
    pub kind: elf::SectionType,
    pub flags: elf::SectionFlags,
    /// The index of a related section. For a symbol table, that is the one with its names.
    pub link: usize,
    /// For a table of relocations, the index of the section that they apply to.
    info: usize,
    /// The size in memory, which even a section without contents has.
    size: u64,
    alignment: u64,
    /// The offsets of the section's bytes in the file, without any compression header. A section may have none.
    stored: Range<u64>,
    compression: Option<Compression>,
}

#[derive(Clone, Copy)]
struct Compression {
    codec: Codec,
    inflated_len: u64,
}

/// The parser's view of the file, which reads only the parts that it is asked for.
type Data<'a, 'file> = &'a ReadCache<&'file File>;

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Self {
        damaged(error)
    }
}

pub fn damaged(detail: impl std::fmt::Display) -> Error {
    Error::new(format_args!("the ELF file is truncated or damaged ({detail})")).fix("copy or build it again")
}

impl ElfFile {
    pub fn open(path: &Path) -> Result<Self> {
        Self::parse(path).in_file(path)
    }

    fn parse(path: &Path) -> Result<Self> {
        let metadata = path.metadata().map_err(|error| Error::from(error).fix("check the path"))?;
        if !metadata.is_file() {
            return Err(Error::new("this is a directory or a stream, not an ELF file").fix("pass the binary's path"));
        }
        let file = open_uncompressed(path)?;
        let file_len = file.metadata()?.len();
        let data = &ReadCache::new(&file);
        let header = FileHeader64::<LE>::parse(data)?;
        match header.e_machine(LE) {
            elf::EM_X86_64 => {}
            elf::EM_AARCH64 => return Err(identity::other_architecture("AArch64")),
            other => return Err(identity::other_architecture(&format!("ELF machine {other:?}"))),
        }

        let mut build_id = None;
        let mut sections = Vec::new();
        let table = header.sections(LE, data)?;
        for section in table.iter() {
            update_build_id(&mut build_id, section, data);
            let (stored, compression) = storage_of(section, data, file_len)?;
            sections.push(SectionHeader {
                index: sections.len(),
                name: table.section_name(LE, section)?.to_vec(),
                address: ElfAddress(section.sh_addr(LE)),
                kind: section.sh_type(LE),
                flags: section.sh_flags(LE),
                link: section.sh_link(LE) as usize,
                info: section.sh_info(LE) as usize,
                size: section.sh_size(LE),
                alignment: section.sh_addralign(LE),
                stored,
                compression,
            });
        }
        let segments = header.program_headers(LE, data)?.iter().filter_map(loadable_segment).collect();
        let kind = header.e_type(LE);
        Ok(Self {
            path: path.to_owned(),
            is_relocatable: kind == elf::ET_REL,
            is_position_independent: kind == elf::ET_DYN,
            build_id,
            module: None,
            segments,
            sections,
            file: Arc::new(file),
            relocator: None,
        })
    }

    pub fn layout(&self) -> Result<Layout> {
        Layout::of(&self.segments).ok_or_else(|| {
            let what =
                if self.is_relocatable { "this is an object file" } else { "the file has no executable segment" };
            Error::new(what).fix("pass the linked executable, shared library or kernel module that was recorded")
        })
    }

    /// Whether a section of that name has contents.
    pub fn has(&self, name: &str) -> bool {
        self.headers_named(name).next().is_some()
    }

    /// The first section of that name that has contents. In a module, those that are not loaded are joined.
    pub fn section(&self, name: &str) -> Result<Option<Section>> {
        let Some(first) = self.headers_named(name).next() else { return Ok(None) };
        if let Some(relocator) = &self.relocator
            && !module::is_allocated(first)
        {
            let headers: Vec<_> = self.headers_named(name).collect();
            return relocator.contents(self, &headers).in_file(&self.path).map(Some);
        }
        self.contents(first).map(Some)
    }

    /// The section's bytes. Those of a module have their relocations applied.
    pub fn contents(&self, header: &SectionHeader) -> Result<Section> {
        match &self.relocator {
            Some(relocator) if header.has_contents() => relocator.contents(self, &[header]).in_file(&self.path),
            _ => self.unrelocated_contents(header),
        }
    }

    /// If the bytes are compressed, they are inflated as they are read.
    fn unrelocated_contents(&self, header: &SectionHeader) -> Result<Section> {
        let stored = Section::new(self.file.clone(), header.stored.start, header.stored_len() as usize);
        let Some(Compression { codec, inflated_len }) = header.compression else { return Ok(stored) };
        if inflated_len > limits::INFLATED_BYTES {
            return Err(inflates_too_far(header, inflated_len)).in_file(&self.path);
        }
        stored.inflated(codec, inflated_len as usize).in_file(&self.path)
    }

    fn headers_named(&self, name: &str) -> impl Iterator<Item = &SectionHeader> {
        self.sections.iter().filter(move |header| header.name == name.as_bytes() && header.has_contents())
    }
}

/// Opens an ELF file. One that is compressed whole, as distributions ship modules, is inflated into an unnamed file.
fn open_uncompressed(path: &Path) -> Result<File> {
    let Opened { mut stream, plain } = input::open_path(path)?;
    let mut piece = Vec::new();
    let mut read_piece = |piece: &mut Vec<u8>| {
        piece.clear();
        stream.by_ref().take(identity::HEAD_BYTES).read_to_end(piece).map_err(|error| compression::damage_error(&error))
    };
    read_piece(&mut piece)?;
    identity::check(&piece)?;
    if let Some((file, _)) = plain {
        return Ok(file);
    }

    let mut inflated = BufWriter::new(tempfile::tempfile().map_err(temporary_file_error)?);
    let mut len = 0;
    while !piece.is_empty() {
        len += piece.len() as u64;
        if len > limits::INFLATED_BYTES {
            let limit = limits::INFLATED_BYTES >> 30;
            let error = Error::limit(format_args!("the file inflates past the limit of {limit} GiB"));
            return Err(error.fix("pass it without compression"));
        }
        inflated.write_all(&piece).map_err(temporary_file_error)?;
        read_piece(&mut piece)?;
    }
    inflated.into_inner().map_err(|error| temporary_file_error(error.into_error()))
}

/// Takes the build ID from the section's notes, if it has one. Damaged notes are passed over, and so are IDs of zeros.
fn update_build_id(build_id: &mut Option<BuildId>, section: &SectionHeader64<LE>, data: Data) {
    let Ok(Some(notes)) = section.notes(LE, data) else { return };
    for note in notes.map_while(Result::ok) {
        let is_build_id = note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID;
        if is_build_id && let Some(id) = BuildId::new(note.desc()) {
            *build_id = Some(id);
        }
    }
}

/// Where in the file a section's bytes are, and how they are compressed.
fn storage_of(section: &SectionHeader64<LE>, data: Data, file_len: u64) -> Result<(Range<u64>, Option<Compression>)> {
    let (offset, size) = section.file_range(LE).unwrap_or_default();
    let whole = range_in_file(offset, size, file_len)?;
    let Some((header, packed_offset, packed_size)) = section.compression(LE, data)? else { return Ok((whole, None)) };
    let codec = match header.ch_type(LE) {
        elf::ELFCOMPRESS_ZLIB => Codec::Zlib,
        elf::ELFCOMPRESS_ZSTD => Codec::Zstd,
        _ => return Err(damaged("a section has an unknown compression")),
    };
    let packed = range_in_file(packed_offset, packed_size, file_len)?;
    Ok((packed, Some(Compression { codec, inflated_len: header.ch_size(LE) })))
}

fn range_in_file(offset: u64, size: u64, file_len: u64) -> Result<Range<u64>> {
    match offset.checked_add(size) {
        Some(end) if size == 0 || end <= file_len => Ok(offset..end),
        _ => Err(damaged("a section lies past its end")),
    }
}

fn loadable_segment(header: &ProgramHeader64<LE>) -> Option<Segment> {
    if header.p_type(LE) != elf::PT_LOAD {
        return None;
    }
    Some(Segment {
        address: ElfAddress(header.p_vaddr(LE)),
        offset: FileOffset(header.p_offset(LE)),
        file_size: header.p_filesz(LE),
        is_executable: header.p_flags(LE).contains(elf::PF_X),
    })
}

fn inflates_too_far(section: &SectionHeader, len: u64) -> Error {
    let name = section.name.as_bstr();
    let limit = limits::INFLATED_BYTES >> 30;
    Error::limit(format_args!("section {name} claims to inflate to {len} bytes, past the limit of {limit} GiB"))
        .fix("if that is true, undo the compression with `objcopy --decompress-debug-sections`")
}

impl ObjectFile for ElfFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn sections_named(&self, name: &str) -> Result<Vec<Section>> {
        if self.relocator.is_some() {
            return Ok(Vec::from_iter(self.section(name)?));
        }
        self.headers_named(name).map(|header| self.contents(header)).collect()
    }
}

pub fn open_object_file(path: &Path) -> Result<Box<dyn ObjectFile>> {
    Ok(Box::new(ElfFile::open(path)?))
}

impl SectionHeader {
    pub fn has_contents(&self) -> bool {
        !self.stored.is_empty()
    }

    /// The addresses of the bytes that the file has for the section.
    pub fn addresses(&self) -> Range<ElfAddress> {
        self.address..ElfAddress(self.address.0.saturating_add(self.stored_len()))
    }

    pub fn stored_len(&self) -> u64 {
        self.stored.end - self.stored.start
    }

    /// The length of the contents once they are inflated.
    fn contents_len(&self) -> u64 {
        self.compression.map_or(self.stored_len(), |compression| compression.inflated_len)
    }
}
