//! Takes the paths that a run was given, and gives its binaries: the files opened, and the directories listed.

use std::path::PathBuf;

use foldhash::HashSet;

use super::with_threads;
use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::binary::Binary;
use crate::model::facts::recording::MappedFile;
use crate::model::settings::{OpenSettings, Settings};
use crate::stages::open;

/// Opens each file. `has_directories` tells whether there are further binaries.
pub fn open_named(paths: &[PathBuf], has_directories: bool, settings: &Settings) -> Result<Vec<Binary>> {
    // Among several binaries, only their addresses can tell which is the kernel.
    let is_alone = paths.len() == 1;
    let open_settings = OpenSettings { is_kernel: settings.open.is_kernel && is_alone, ..settings.open.clone() };
    let mut seen = HashSet::default();
    let mut builds = HashSet::default();
    let mut binaries = Vec::new();
    for path in paths {
        // A pattern such as `lib*.so*` names one file by several links, and it must count once.
        let is_repeat = settings.is_joint && path.canonicalize().is_ok_and(|real| !seen.insert(real));
        if is_repeat {
            continue;
        }
        let binary = match open::open(path, &open_settings, settings.compat) {
            Err(error) if has_directories || !is_alone => return Err(error.among_several_binaries()),
            opened => opened?,
        };
        // So must a module that is given both plain and compressed, or any other copy of the kernel's files.
        let is_copy = settings.is_joint
            && binary.is_kernel
            && binary.build_id.as_ref().is_some_and(|id| !builds.insert((binary.module.clone(), id.clone())));
        if !is_copy {
            binaries.push(binary);
        }
    }
    if settings.open.is_kernel && !has_directories && !binaries.iter().any(|binary| binary.is_kernel) {
        let error = Error::new("none of the binaries is a module, or is linked at the kernel's addresses");
        return Err(error.of_kind(ErrorKind::Settings).fix("pass vmlinux, or do not ask for a kernel"));
    }
    Ok(binaries)
}

/// Opens a module for a worker that is in the middle of a trace.
///
/// A worker that waits for parallel work takes on other work meanwhile, which could need this very module. So the
/// module is opened on another thread with a pool of its own, and the worker only blocks.
pub fn open_module_aside(files: &[PathBuf], recorded: &MappedFile, settings: &Settings) -> Result<Binary> {
    std::thread::scope(|scope| {
        let open = || with_threads(Some(1), || open::modules::open(files, recorded, &settings.open, settings.compat));
        let thread = std::thread::Builder::new().spawn_scoped(scope, open).of_kind(ErrorKind::System)?;
        let opened = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        opened.map_err(Error::among_several_binaries)
    })
}
