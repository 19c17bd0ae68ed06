//! Takes a binary, and gives the files that hold the debug info that was stripped from it.
//!
//! They are looked for where debuggers look. A file of another build would give a wrong profile, so each must match by
//! build ID or by checksum.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use gimli::{EndianSlice, LittleEndian, Reader};

use super::ElfFile;
use crate::base::build_id::BuildId;
use crate::base::error::{Error, ErrorKind, Remedy, Result};

const SYSTEM_DIRECTORY: &str = "/usr/lib/debug";

/// A section that links to a file needs no more than this for the longest path and a checksum.
const LINK_BYTES: usize = 8192;

/// The debug file that the user named, which must be of the same build.
pub fn named(binary: &ElfFile, path: &Path, ignores_build_id: bool) -> Result<ElfFile> {
    let debug = ElfFile::open(path)?;
    if !ignores_build_id
        && let Some(ours) = &binary.build_id
        && let Some(theirs) = &debug.build_id
        && ours != theirs
    {
        let binary = binary.path.display();
        let error = Error::new(format_args!("the debug file has build ID {theirs}, but {binary} has {ours}"));
        return Err(error.in_file(path).of_kind(ErrorKind::Mismatch).remedy(Remedy::DebugFileOfSameBuild));
    }
    Ok(debug)
}

/// Looks for the debug file under the build ID, then by the name in `.gnu_debuglink`, and then at a module's own path.
pub fn find(binary: &ElfFile, directories: &[PathBuf]) -> Result<Option<ElfFile>> {
    let mut candidates = paths_by_build_id(binary.build_id.as_ref(), directories);
    let mut checksum = None;
    if let Some(link) = Link::in_section(binary, ".gnu_debuglink")? {
        let beside = directory_of(binary);
        candidates.push(beside.join(&link.name));
        candidates.push(beside.join(".debug").join(&link.name));
        let relative = beside.strip_prefix("/").unwrap_or(&beside);
        for root in roots(directories) {
            candidates.push(root.join(relative).join(&link.name));
        }
        checksum = link.identity.last_chunk().copied().map(u32::from_le_bytes);
    }
    if binary.module.is_some() {
        candidates.extend(paths_of_module(binary, directories));
    }
    let is_same_build = |debug: &ElfFile| match binary.build_id {
        Some(_) => debug.build_id == binary.build_id,
        None => checksum.is_some() && crc32(&debug.path).ok() == checksum,
    };
    open_first(&candidates, is_same_build)
}

/// The file of DWARF that `dwz` moved out of this one, to share it with others.
pub fn supplement(debug: &ElfFile, directories: &[PathBuf]) -> Result<Option<ElfFile>> {
    let Some(link) = Link::to_supplement(debug)? else { return Ok(None) };
    let build_id = BuildId::new(&link.identity);
    let mut candidates = vec![directory_of(debug).join(&link.name)];
    if let Ok(relative) = link.name.strip_prefix(SYSTEM_DIRECTORY) {
        candidates.extend(directories.iter().map(|root| root.join(relative)));
    }
    candidates.extend(paths_by_build_id(build_id.as_ref(), directories));

    let has_checksum = |file: &ElfFile| match DebugSup::of(file) {
        Some(sup) => sup.is_supplement && sup.checksum == link.identity,
        None => false,
    };
    if let Some(file) = open_first(&candidates, |file| file.build_id == build_id || has_checksum(file))? {
        return Ok(Some(file));
    }
    let name = link.name.display();
    let error = Error::new(format_args!("part of the debug info is in {name}, which is missing or of another build"));
    Err(error.in_file(&debug.path).remedy(Remedy::DebugDirectory))
}

/// What a section says of another file.
struct Link {
    name: PathBuf,
    /// The file's build ID or checksum. In `.gnu_debuglink`, padding comes before it.
    identity: Vec<u8>,
}

impl Link {
    /// Reads one of the GNU sections, which hold a name, a NUL and the identity.
    fn in_section(file: &ElfFile, section: &str) -> Result<Option<Self>> {
        let Some(section) = file.section(section)? else { return Ok(None) };
        let bytes = section.read(0, LINK_BYTES)?;
        let Some((name, identity)) = bytes.split_once_str("\0") else { return Ok(None) };
        Ok(Some(Self { name: OsStr::from_bytes(name).into(), identity: identity.to_vec() }))
    }

    fn to_supplement(debug: &ElfFile) -> Result<Option<Self>> {
        if let Some(link) = Self::in_section(debug, ".gnu_debugaltlink")? {
            return Ok(Some(link));
        }
        match DebugSup::of(debug) {
            Some(sup) if !sup.is_supplement => Ok(Some(Self { name: sup.name, identity: sup.checksum })),
            _ => Ok(None),
        }
    }
}

/// DWARF 5's link between a file and its supplement, which both of them have (section 7.3.6).
struct DebugSup {
    is_supplement: bool,
    name: PathBuf,
    checksum: Vec<u8>,
}

impl DebugSup {
    fn of(file: &ElfFile) -> Option<Self> {
        let Ok(Some(section)) = file.section(".debug_sup") else { return None };
        let bytes = section.read(0, LINK_BYTES).ok()?;
        let mut input = EndianSlice::new(&bytes, LittleEndian);
        let _version = input.read_u16().ok()?;
        let is_supplement = input.read_u8().ok()? != 0;
        let name = OsStr::from_bytes(input.read_null_terminated_slice().ok()?.slice()).into();
        let checksum_len = input.read_uleb128().ok()?;
        let checksum = input.split(checksum_len as usize).ok()?.to_vec();
        Some(Self { is_supplement, name, checksum })
    }
}

/// The first of the files that is ELF, has DWARF and is accepted.
fn open_first(candidates: &[PathBuf], accept: impl Fn(&ElfFile) -> bool) -> Result<Option<ElfFile>> {
    let has_dwarf = |file: &ElfFile| file.has(".debug_info") || file.has(".debug_str");
    for path in candidates {
        match ElfFile::open(path) {
            Ok(file) if has_dwarf(&file) && accept(&file) => return Ok(Some(file)),
            Err(error) if error.is_lack_of_resources() => return Err(error),
            _ => {}
        }
    }
    Ok(None)
}

/// The directory that the file is really in, past any symbolic links.
fn directory_of(file: &ElfFile) -> PathBuf {
    let path = file.path.canonicalize().unwrap_or_else(|_| file.path.clone());
    path.parent().map(Path::to_owned).unwrap_or_default()
}

/// The directories under which debug files are kept: the user's, and then the system's.
fn roots(directories: &[PathBuf]) -> impl Iterator<Item = &Path> {
    directories.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_DIRECTORY)])
}

fn paths_by_build_id(id: Option<&BuildId>, directories: &[PathBuf]) -> Vec<PathBuf> {
    let Some(id) = id.map(BuildId::to_string) else { return Vec::new() };
    let (first_byte, rest) = id.split_at(2);
    roots(directories).map(|root| root.join(format!(".build-id/{first_byte}/{rest}.debug"))).collect()
}

/// Distributions keep a module's debug file at the module's installed path, without its compression:
///
/// ```text
/// /lib/modules/6.12.0/kernel/fs/xfs/xfs.ko.xz     ROOT/lib/modules/6.12.0/kernel/fs/xfs/xfs.ko, or xfs.ko.debug
/// ```
fn paths_of_module(module: &ElfFile, directories: &[PathBuf]) -> Vec<PathBuf> {
    let mut path = directory_of(module).join(module.path.file_name().unwrap_or_default());
    if path.extension().is_some_and(|extension| extension != "ko") {
        path.set_extension("");
    }
    let Some(start) = path.as_os_str().as_bytes().rfind("lib/modules/") else { return Vec::new() };
    let installed = Path::new(OsStr::from_bytes(&path.as_os_str().as_bytes()[start..]));
    let mut paths = Vec::new();
    for root in roots(directories) {
        for path in [root.join(installed), root.join("usr").join(installed)] {
            paths.push(path.with_added_extension("debug"));
            paths.push(path);
        }
    }
    paths
}

fn crc32(path: &Path) -> std::io::Result<u32> {
    let mut reader = flate2::CrcReader::new(std::fs::File::open(path)?);
    std::io::copy(&mut reader, &mut std::io::sink())?;
    Ok(reader.crc().sum())
}
