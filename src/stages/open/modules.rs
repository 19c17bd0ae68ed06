//! Takes directories, and gives the kernel modules in them by name, without opening any.
//!
//! A distribution has thousands of modules, of which a trace samples a few. A module is opened only then, and if
//! several files have its name, what the trace says of it chooses among them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::base::text::Printable;
use crate::binary::Binary;
use crate::formats::elf::ElfFile;
use crate::model::compat::Compat;
use crate::model::facts::recording::MappedFile;
use crate::model::module_name::ModuleName;
use crate::model::settings::OpenSettings;

/// The files of each module, in the order of the directories and then of their paths.
pub fn find(directories: &[PathBuf]) -> Result<BTreeMap<ModuleName, Vec<PathBuf>>> {
    let mut modules: BTreeMap<ModuleName, Vec<PathBuf>> = BTreeMap::new();
    for directory in directories {
        let mut has_module = false;
        // Links to directories are not followed: `/lib/modules/RELEASE/build` leads to a whole other tree.
        for entry in WalkDir::new(directory).sort_by_file_name() {
            let entry = entry.map_err(|error| Error::new(error).in_file(directory).fix("make it readable"))?;
            if let Some(name) = ModuleName::of_path(entry.path())
                && entry.path().is_file()
            {
                modules.entry(name).or_default().push(entry.into_path());
                has_module = true;
            }
        }
        if !has_module {
            let error = Error::new("this is a directory, and has no kernel modules in it").in_file(directory);
            return Err(error.fix("pass the binary's path, or a directory with .ko files"));
        }
    }
    Ok(modules)
}

/// Opens the one of a module's `files` that a trace `recorded`.
pub fn open(files: &[PathBuf], recorded: &MappedFile, settings: &OpenSettings, compat: Compat) -> Result<Binary> {
    super::open(choose(files, recorded).of_kind(ErrorKind::Binary)?, settings, compat)
}

/// The build ID decides. Without one, it is the path that ends most like the recorded one.
///
/// A file that cannot be read matters only if no other is the module.
fn choose<'a>(files: &'a [PathBuf], recorded: &MappedFile) -> Result<&'a Path> {
    if let [only] = files {
        return Ok(only);
    }
    let mut builds = Vec::new();
    let mut first_unreadable = None;
    for path in files {
        match ElfFile::open(path) {
            Ok(file) => builds.push((path, file.build_id)),
            Err(error) if error.is_lack_of_resources() => return Err(error),
            Err(error) => first_unreadable = first_unreadable.or(Some(error)),
        }
    }
    if let Some(wanted) = &recorded.build_id
        && let Some((path, _)) = builds.iter().find(|(_, id)| id.as_ref().is_some_and(|id| id.matches(wanted)))
    {
        return Ok(path);
    }
    if let Some(error) = first_unreadable
        && (builds.is_empty() || recorded.build_id.is_some())
    {
        return Err(error);
    }

    let recorded_path = Path::new(OsStr::from_bytes(&recorded.path));
    let most_shared = builds.iter().map(|(path, _)| shared_directories(path, recorded_path)).max();
    builds.retain(|(path, _)| Some(shared_directories(path, recorded_path)) == most_shared);
    let (first, first_id) = &builds[0];
    match builds[1..].iter().find(|(_, id)| id.is_none() || id != first_id) {
        None => Ok(first),
        Some((other, _)) => {
            let problem = format!("this and {} could both be {}", other.display(), Printable(&recorded.path));
            Err(Error::new(problem).in_file(first).fix("pass the file that was loaded, beside the directory"))
        }
    }
}

/// How many directories are the same in both paths, counted from the file upwards.
fn shared_directories(first: &Path, second: &Path) -> usize {
    let pairs = first.components().rev().zip(second.components().rev());
    pairs.skip(1).take_while(|(ours, theirs)| ours == theirs).count()
}
