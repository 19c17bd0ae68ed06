//! What can be told of a mapped file before any of its samples is read: whether it is a binary, and where that lies.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::base::address::RuntimeAddress;
use crate::base::build_id::BuildId;
use crate::binary::Binary;
use crate::formats::elf::ElfFile;
use crate::formats::trace::event::Mapping;

/// Whether a mapped file is a binary, by all but its branches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Identity {
    /// The file that is at its path now is another, though it may have been replaced since.
    Doubtful,
    Unknown,
    Same,
}

/// The names that a binary's mappings may have: as given, and with links resolved.
pub fn names_of(binary: &Binary) -> Vec<Vec<u8>> {
    let paths = [Some(binary.path.clone()), binary.path.canonicalize().ok()];
    paths.iter().flatten().filter_map(|path| path.file_name()).map(|name| name.as_bytes().to_vec()).collect()
}

/// Whether the IDs are the same, if there are two to compare.
pub fn compare_ids(binary: &Binary, recorded: Option<&BuildId>) -> Option<bool> {
    Some(binary.build_id.as_ref()?.matches(recorded?))
}

pub fn is_other_build(binary: &Binary, recorded: Option<&BuildId>) -> bool {
    !binary.ignores_build_id && compare_ids(binary, recorded) == Some(false)
}

/// Whether the recorded path leads to the very file that was given.
pub fn is_same_file(binary: &Binary, recorded: &[u8]) -> bool {
    let inode = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    local_path(recorded).and_then(inode).is_some_and(|found| Some(found) == inode(&binary.path))
}

/// The ELF file that this machine has at a recorded path.
pub struct LocalFile<'a> {
    recorded: &'a [u8],
    path: &'a Path,
    build_id: Option<BuildId>,
}

impl<'a> LocalFile<'a> {
    pub fn at(recorded: &'a [u8]) -> Option<Self> {
        let path = local_path(recorded)?;
        Some(Self { recorded, path, build_id: ElfFile::open(path).ok()?.build_id })
    }

    pub fn compare_with(&self, binary: &Binary) -> Identity {
        let is_same = match (&binary.build_id, &self.build_id) {
            (Some(ours), Some(theirs)) => ours.matches(theirs),
            (None, None) => {
                is_same_file(binary, self.recorded) || have_same_bytes(self.path, &binary.path).unwrap_or(false)
            }
            _ => false,
        };
        if is_same { Identity::Same } else { Identity::Doubtful }
    }
}

fn local_path(recorded: &[u8]) -> Option<&Path> {
    Some(Path::new(OsStr::from_bytes(recorded))).filter(|path| path.is_absolute() && path.is_file())
}

fn have_same_bytes(first: &Path, second: &Path) -> io::Result<bool> {
    if first.metadata()?.len() != second.metadata()?.len() {
        return Ok(false);
    }
    let mut first = BufReader::new(File::open(first)?);
    let mut second = BufReader::new(File::open(second)?);
    loop {
        let ours = first.fill_buf()?;
        let theirs = second.fill_buf()?;
        let len = ours.len().min(theirs.len());
        if len == 0 || ours[..len] != theirs[..len] {
            return Ok(ours.is_empty() && theirs.is_empty());
        }
        first.consume(len);
        second.consume(len);
    }
}

/// The runtime address that a mapping of the binary gives to code address 0.
///
/// Where the mapping could be of several segments, it is taken for one that leaves the binary where it was linked, or
/// where the process had it `before`.
pub fn code_start(binary: &Binary, mapping: &Mapping, before: Option<RuntimeAddress>) -> Option<RuntimeAddress> {
    if mapping.is_kernel_image() {
        return Some(kernel_start(binary, mapping));
    }
    let base = binary.layout.base.0;
    let addresses = binary.layout.mapping_addresses(mapping.offset, mapping.size);
    let starts: Vec<_> = addresses
        .iter()
        .map(|mapped| RuntimeAddress(mapping.start.0.wrapping_sub(mapped.0.wrapping_sub(base))))
        .collect();
    let expected = if binary.is_position_independent { before } else { Some(RuntimeAddress(base)) };
    expected.filter(|expected| starts.contains(expected)).or(starts.first().copied())
}

/// KASLR moves the whole image by as much as it moves the symbol that the mapping names. Without that symbol, the
/// mapping is taken to start at the code.
fn kernel_start(binary: &Binary, mapping: &Mapping) -> RuntimeAddress {
    let Some((name, moved)) = mapping.reference_symbol() else { return mapping.start };
    match binary.kernel_notes.reference_symbols.iter().find(|(known, _)| known.as_bytes() == name) {
        Some((_, linked)) => RuntimeAddress(moved.0.wrapping_sub(linked.0).wrapping_add(binary.layout.base.0)),
        None if mapping.start.is_in_kernel() => mapping.start,
        None => moved,
    }
}
