//! An ELF file's headers: what sections and segments it has, and its build ID.

pub mod debug_file;
pub mod symbols;

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;
use object::elf::{self, FileHeader64};
use object::read::elf::{CompressionHeader as _, FileHeader, ProgramHeader, SectionHeader as _};
use object::{LittleEndian as LE, ReadCache};

use crate::base::address::{ElfAddress, FileOffset};
use crate::base::build_id::BuildId;
use crate::base::error::{Error, InFile, Remedy, Result};
use crate::base::limits;
use crate::io::inflation::Codec;
use crate::io::section::{ObjectFile, Section};
use crate::model::layout::{Layout, Segment};

pub struct ElfFile {
    pub path: PathBuf,
    pub is_relocatable: bool,
    pub is_position_independent: bool,
    pub build_id: Option<BuildId>,
    pub segments: Vec<Segment>,
    pub sections: Vec<SectionHeader>,
    file: Arc<File>,
}

pub struct SectionHeader {
    pub name: Vec<u8>,
    pub address: ElfAddress,
    pub kind: elf::SectionType,
    pub flags: elf::SectionFlags,
    pub link: usize,
    /// Empty if the file holds no bytes for the section.
    stored: Range<u64>,
    compression: Option<(Codec, u64)>,
}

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
        let file = File::open(path)?;
        check_identity(&file)?;
        let data = &ReadCache::new(&file);
        let header = FileHeader64::<LE>::parse(data)?;
        match header.e_machine(LE) {
            elf::EM_X86_64 => {}
            elf::EM_AARCH64 => return Err(other_architecture("AArch64")),
            other => return Err(other_architecture(&format!("ELF machine {other:?}"))),
        }
        let within_file = |(offset, size): (u64, u64)| {
            let end = offset.checked_add(size).filter(|&end| size == 0 || end <= metadata.len());
            end.map(|end| offset..end).ok_or_else(|| damaged("a section lies past its end"))
        };

        let (mut build_id, mut sections) = (None, Vec::new());
        let table = header.sections(LE, data)?;
        for section in table.iter() {
            for note in section.notes(LE, data).ok().flatten().into_iter().flatten().map_while(Result::ok) {
                if note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID {
                    build_id = BuildId::new(note.desc());
                }
            }
            let mut stored = within_file(section.file_range(LE).unwrap_or_default())?;
            let mut compression = None;
            if let Some((packed, offset, size)) = section.compression(LE, data)? {
                let codec = match packed.ch_type(LE) {
                    elf::ELFCOMPRESS_ZLIB => Codec::Zlib,
                    elf::ELFCOMPRESS_ZSTD => Codec::Zstd,
                    _ => return Err(damaged("a section has an unknown compression")),
                };
                (stored, compression) = (within_file((offset, size))?, Some((codec, packed.ch_size(LE))));
            }
            sections.push(SectionHeader {
                name: table.section_name(LE, section)?.to_vec(),
                address: ElfAddress(section.sh_addr(LE)),
                kind: section.sh_type(LE),
                flags: section.sh_flags(LE),
                link: section.sh_link(LE) as usize,
                stored,
                compression,
            });
        }
        let loads = header.program_headers(LE, data)?.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD);
        let segments = loads
            .map(|segment| Segment {
                address: ElfAddress(segment.p_vaddr(LE)),
                offset: FileOffset(segment.p_offset(LE)),
                file_size: segment.p_filesz(LE),
                is_executable: segment.p_flags(LE).contains(elf::PF_X),
            })
            .collect();
        let kind = header.e_type(LE);
        Ok(Self {
            path: path.to_owned(),
            is_relocatable: kind == elf::ET_REL,
            is_position_independent: kind == elf::ET_DYN,
            build_id,
            segments,
            sections,
            file: Arc::new(file),
        })
    }

    pub fn layout(&self) -> Result<Layout> {
        Layout::of(&self.segments).ok_or_else(|| {
            let what =
                if self.is_relocatable { "this is an object file" } else { "the file has no executable segment" };
            Error::new(what).fix("pass the linked executable or shared library that was recorded")
        })
    }

    /// The first section of that name that has contents.
    pub fn header(&self, name: &str) -> Option<&SectionHeader> {
        self.sections.iter().find(|section| section.name == name.as_bytes() && section.has_contents())
    }

    pub fn has(&self, name: &str) -> bool {
        self.header(name).is_some()
    }

    pub fn section(&self, name: &str) -> Result<Option<Section>> {
        self.header(name).map(|header| self.contents(header)).transpose()
    }

    pub fn contents(&self, header: &SectionHeader) -> Result<Section> {
        let stored = Section::new(self.file.clone(), header.stored.start, header.stored_len() as usize);
        match header.compression {
            None => Ok(stored),
            Some((codec, len)) if len <= limits::INFLATED_BYTES => stored.inflated(codec, len as usize),
            Some((_, len)) => Err(Error::limit(format_args!(
                "section {} claims to inflate to {len} bytes, past the limit of {} GiB",
                header.name.as_bstr(),
                limits::INFLATED_BYTES >> 30
            ))
            .fix("if that is true, undo the compression with `objcopy --decompress-debug-sections`")),
        }
        .in_file(&self.path)
    }
}

impl ObjectFile for ElfFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn sections_named(&self, name: &str) -> Result<Vec<Section>> {
        let headers = self.sections.iter().filter(|header| header.name == name.as_bytes() && header.has_contents());
        headers.map(|header| self.contents(header)).collect()
    }
}

pub fn open_object_file(path: &Path) -> Result<Box<dyn ObjectFile>> {
    Ok(Box::new(ElfFile::open(path)?))
}

impl SectionHeader {
    pub fn has_contents(&self) -> bool {
        !self.stored.is_empty()
    }

    pub fn stored_len(&self) -> u64 {
        self.stored.end - self.stored.start
    }
}

/// Tells the common mistakes apart, which a parser would all call a bad header.
fn check_identity(file: &File) -> Result<()> {
    let mut head = Vec::new();
    file.take(4096).read_to_end(&mut head)?;
    let not_elf = |what: &str| Error::new(format_args!("this is {what}, not an ELF binary"));
    match head.strip_prefix(&elf::ELFMAG) {
        Some([2, 1, ..]) => Ok(()),
        Some([1, ..]) => Err(other_architecture("a 32-bit machine")),
        Some([2, ..]) => Err(other_architecture("a big-endian machine")),
        Some(_) => Err(damaged("its header is invalid")),
        None if head.starts_with(b"PERFILE2") || head.contains_str("PERF_RECORD_") || head.contains_str("/0x") => {
            Err(not_elf("a perf trace").remedy(Remedy::SwapInputs))
        }
        None if head.starts_with(b"#!") => Err(not_elf("a script").fix("pass the program that the script starts")),
        None => Err(not_elf("some other file").fix("pass the x86-64 Linux executable or library that was recorded")),
    }
}

fn other_architecture(machine: &str) -> Error {
    Error::new(format_args!("the binary is for {machine}, and profgen reads only x86-64"))
        .fix("use llvm-profgen or AutoFDO for other architectures")
}
