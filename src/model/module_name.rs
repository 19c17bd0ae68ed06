//! Takes a path or the name of a mapping, and gives the name by which the kernel knows a module.
//!
//! One module has many spellings: `snd-hda.ko` in a build, `snd-hda.ko.xz` in a distribution, and `[snd_hda]` in a
//! trace where perf did not find its file.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;

/// The endings of a module's file, plain and as `make modules_install` compresses it.
const EXTENSIONS: [&str; 4] = [".ko", ".ko.gz", ".ko.xz", ".ko.zst"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ModuleName(Vec<u8>);

impl ModuleName {
    /// The kernel makes no difference between `-` and `_`.
    pub fn new(name: &[u8]) -> Self {
        Self(name.replace("-", "_"))
    }

    /// Gives nothing unless the file is named as a module is.
    pub fn of_file_name(name: &[u8]) -> Option<Self> {
        EXTENSIONS.iter().find_map(|extension| name.strip_suffix(extension.as_bytes())).map(Self::new)
    }

    /// perf gives a mapping the path of the module's file or, if it finds none, the module's name in brackets.
    pub fn of_recorded_path(path: &[u8]) -> Option<Self> {
        match path {
            b"[kernel.kallsyms]" | b"[vsyscall]" => None,
            [b'[', name @ .., b']'] => Some(Self::new(name)),
            _ => {
                let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
                Self::of_file_name(path.rsplit_str("/").next()?)
            }
        }
    }

    pub fn of_path(path: &Path) -> Option<Self> {
        Self::of_file_name(path.file_name()?.as_bytes())
    }
}
