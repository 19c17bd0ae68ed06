//! Finds the files that hold what was stripped from a binary.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use gimli::{EndianSlice, LittleEndian, Reader};

use super::ElfFile;
use crate::base::build_id::BuildId;
use crate::base::error::{Error, ErrorKind, Remedy, Result};

const SYSTEM_DIRECTORY: &str = "/usr/lib/debug";

/// Room for the longest path, and a checksum.
const LINK_BYTES: usize = 8192;

/// The debug file that the user named, which must be of the same build.
pub fn named(binary: &ElfFile, path: &Path, ignore_build_id: bool) -> Result<ElfFile> {
    let debug = ElfFile::open(path)?;
    match (&binary.build_id, &debug.build_id) {
        (Some(ours), Some(theirs)) if ours != theirs && !ignore_build_id => Err(Error::new(format_args!(
            "the debug file has build ID {theirs}, but {} has {ours}",
            binary.path.display()
        ))
        .in_file(path)
        .of_kind(ErrorKind::Mismatch)
        .remedy(Remedy::DebugFileOfSameBuild)),
        _ => Ok(debug),
    }
}

/// Looks where debuggers do: under the build ID, then for the name in `.gnu_debuglink`.
pub fn find(binary: &ElfFile, directories: &[PathBuf]) -> Result<Option<ElfFile>> {
    let mut candidates = by_build_id(binary.build_id.as_ref(), directories);
    let link = link(binary, ".gnu_debuglink")?;
    if let Some((name, _)) = &link {
        let home = home(binary);
        candidates.extend([home.join(name), home.join(".debug").join(name)]);
        candidates.extend(roots(directories).map(|root| root.join(home.strip_prefix("/").unwrap_or(&home)).join(name)));
    }
    let checksum = link.and_then(|(_, rest)| rest.last_chunk().copied().map(u32::from_le_bytes));
    let is_ours = |debug: &ElfFile| match binary.build_id {
        Some(_) => debug.build_id == binary.build_id,
        None => checksum.is_some() && crc32(&debug.path).ok() == checksum,
    };
    Ok(open_first(&candidates, is_ours))
}

/// The file of DWARF that `dwz` moved out of this one, to share it with others.
pub fn supplement(debug: &ElfFile, directories: &[PathBuf]) -> Result<Option<ElfFile>> {
    let (name, id) = if let Some(link) = link(debug, ".gnu_debugaltlink")? {
        link
    } else if let Some(DebugSup { is_supplement: false, name, checksum }) = DebugSup::of(debug) {
        (name, checksum)
    } else {
        return Ok(None);
    };
    let has_checksum = |file: &ElfFile| DebugSup::of(file).is_some_and(|sup| sup.is_supplement && sup.checksum == id);
    let id = BuildId::new(&id);
    let mut candidates = vec![home(debug).join(&name)];
    if let Ok(relative) = name.strip_prefix(SYSTEM_DIRECTORY) {
        candidates.extend(directories.iter().map(|root| root.join(relative)));
    }
    candidates.extend(by_build_id(id.as_ref(), directories));
    open_first(&candidates, |file| file.build_id == id || has_checksum(file)).map(Some).ok_or_else(|| {
        Error::new(format_args!(
            "part of the debug info is in {}, which is missing or of another build",
            name.display()
        ))
        .in_file(&debug.path)
        .remedy(Remedy::DebugDirectory)
    })
}

/// DWARF 5's link between a file and its supplement, which both of them have (section 7.3.6).
struct DebugSup {
    is_supplement: bool,
    name: PathBuf,
    checksum: Vec<u8>,
}

impl DebugSup {
    fn of(file: &ElfFile) -> Option<Self> {
        let bytes = file.section(".debug_sup").ok()??.read(0, LINK_BYTES).ok()?;
        let mut input = EndianSlice::new(&bytes, LittleEndian);
        let _version = input.read_u16().ok()?;
        let is_supplement = input.read_u8().ok()? != 0;
        let name = OsStr::from_bytes(input.read_null_terminated_slice().ok()?.slice()).into();
        let checksum_len = input.read_uleb128().ok()?;
        let checksum = input.split(checksum_len as usize).ok()?.to_vec();
        Some(Self { is_supplement, name, checksum })
    }
}

fn open_first(candidates: &[PathBuf], accept: impl Fn(&ElfFile) -> bool) -> Option<ElfFile> {
    let has_dwarf = |file: &ElfFile| file.has(".debug_info") || file.has(".debug_str");
    candidates.iter().filter_map(|path| ElfFile::open(path).ok()).find(|file| has_dwarf(file) && accept(file))
}

/// The file name in a link section, and the bytes after it.
fn link(file: &ElfFile, section: &str) -> Result<Option<(PathBuf, Vec<u8>)>> {
    let Some(section) = file.section(section)? else { return Ok(None) };
    let bytes = section.read(0, LINK_BYTES)?;
    Ok(bytes.split_once_str("\0").map(|(name, rest)| (OsStr::from_bytes(name).into(), rest.to_vec())))
}

fn home(file: &ElfFile) -> PathBuf {
    let path = file.path.canonicalize().unwrap_or_else(|_| file.path.clone());
    path.parent().map(Path::to_owned).unwrap_or_default()
}

fn roots(directories: &[PathBuf]) -> impl Iterator<Item = &Path> {
    directories.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_DIRECTORY)])
}

fn by_build_id(id: Option<&BuildId>, directories: &[PathBuf]) -> Vec<PathBuf> {
    let Some(id) = id.map(BuildId::to_string) else { return Vec::new() };
    roots(directories).map(|root| root.join(format!(".build-id/{}/{}.debug", &id[..2], &id[2..]))).collect()
}

fn crc32(path: &Path) -> std::io::Result<u32> {
    let mut reader = flate2::CrcReader::new(std::fs::File::open(path)?);
    std::io::copy(&mut reader, &mut std::io::sink())?;
    Ok(reader.crc().sum())
}
