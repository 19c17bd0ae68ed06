//! Takes cargo's options, and gives the place of each file in `profgen`, a folder in the workspace's target directory.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use atomic_write_file::AtomicWriteFile;
use serde::Deserialize;

use super::options::WorkspaceOptions;
use super::process;
use crate::base::error::{Error, InFile, Result};
use crate::io::output::cannot_write;

/// The first line of cargo's own `CACHEDIR.TAG`.
const CACHE_TAG: &[u8] = b"Signature: 8a477f597d28d172789f06886806bc55\n";

pub struct Workspace {
    /// Absolute, since cargo runs the compiler in each package's own folder.
    pub folder: PathBuf,
    /// Whether this cargo has the setting `build.build-dir`.
    has_build_directory: bool,
}

#[derive(Deserialize)]
struct Metadata {
    target_directory: PathBuf,
    build_directory: Option<PathBuf>,
}

impl Workspace {
    pub fn find(options: &WorkspaceOptions) -> Result<Self> {
        let mut cargo = process::cargo();
        cargo.args(["metadata", "--format-version=1", "--no-deps"]).args(options.arguments());
        let metadata: Metadata = serde_json::from_str(&process::output_of(&mut cargo)?)
            .map_err(|error| Error::new(error).at("the output of `cargo metadata`"))?;
        let target_directory = options.target_dir.as_ref().unwrap_or(&metadata.target_directory);
        let folder = std::path::absolute(target_directory.join("profgen"))?;
        if folder.to_str().is_none() {
            let error = Error::new("rustc takes only paths that are UTF-8").in_file(&folder);
            return Err(error.fix("pass another --target-dir"));
        }
        let is_first_build = !target_directory.exists();
        fs::create_dir_all(&folder).map_err(|error| cannot_write(&folder, error.into()))?;
        // cargo tags a target directory for backup programs to skip, but only if it makes the directory itself.
        if is_first_build {
            write_if_changed(&target_directory.join("CACHEDIR.TAG"), CACHE_TAG)?;
        }
        Ok(Self { folder, has_build_directory: metadata.build_directory.is_some() })
    }

    /// Has a run of cargo keep all its files in one directory, whatever the user's configuration says.
    pub fn confine(&self, cargo: &mut Command, directory: &Path) {
        cargo.arg("--target-dir").arg(directory);
        if self.has_build_directory {
            cargo.arg(path_setting("build.build-dir", directory));
        }
    }

    pub fn recording(&self) -> PathBuf {
        self.folder.join("perf.data")
    }

    pub fn existing_recording(&self) -> Result<PathBuf> {
        let recording = self.recording();
        if !recording.exists() {
            let error = Error::new("nothing has been recorded yet").in_file(&recording);
            return Err(error.fix("run `cargo profgen record run`, or pass a recording of your own as --perf"));
        }
        Ok(recording)
    }

    pub fn profile(&self) -> PathBuf {
        self.folder.join("sample.prof")
    }

    /// Adds to the programs that a recording may be of. Earlier ones stay, since so may their recordings.
    pub fn remember_programs(&self, programs: &[PathBuf]) -> Result<()> {
        let mut all = self.remembered_programs()?;
        all.extend(programs.iter().cloned());
        write_if_changed(&self.list_of_programs(), &serde_json::to_vec_pretty(&all).map_err(Error::new)?)
    }

    /// The executables and shared libraries that were built for profiling.
    pub fn programs(&self) -> Result<Vec<PathBuf>> {
        let programs = self.remembered_programs()?;
        if programs.is_empty() {
            let error = Error::new("no program has been built for profiling here").in_file(&self.folder);
            return Err(error.fix("run `cargo profgen build` on a package with a binary, and record that build"));
        }
        Ok(programs.into_iter().collect())
    }

    fn remembered_programs(&self) -> Result<BTreeSet<PathBuf>> {
        let path = self.list_of_programs();
        let list = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(BTreeSet::new()),
            list => list.in_file(&path)?,
        };
        let mut programs: BTreeSet<PathBuf> = serde_json::from_slice(&list)
            .map_err(|error| Error::new(error).in_file(&path).fix("delete it, and build again"))?;
        // A workspace that was copied still lists the programs of its original.
        programs.retain(|program| program.starts_with(&self.folder) && program.exists());
        Ok(programs)
    }

    fn list_of_programs(&self) -> PathBuf {
        self.folder.join("programs.json")
    }
}

/// Keeps the file's time if it has this content already, so that cargo rebuilds nothing for it.
pub fn write_if_changed(path: &Path, content: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|present| present == content) {
        return Ok(());
    }
    let write = || {
        let mut file = AtomicWriteFile::open(path)?;
        file.write_all(content)?;
        file.commit()
    };
    write().map_err(|error| cannot_write(path, error.into()))
}

/// An argument for cargo. Unlike a variable, it does not reach the programs that cargo runs.
pub fn path_setting(key: &str, path: &Path) -> String {
    // A string of JSON is one of TOML too.
    format!("--config={key}={}", serde_json::Value::from(path.to_string_lossy()))
}
