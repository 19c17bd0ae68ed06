//! Recognizes processes that run LeakSanitizer, which AddressSanitizer includes.
//!
//! Its check attaches to every thread with `ptrace`, and a thread can have only one tracer. If the recorder held a
//! thread just then, a clean program would fail. So such a process is never stopped.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use bstr::ByteSlice;
use foldhash::HashMap;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ReadCache};

use super::maps::Maps;
use super::task::TaskId;

/// An instrumented program defines or imports one of these.
const SYMBOLS: [&str; 3] = ["__asan_init\0", "__lsan_init\0", "__hwasan_init\0"];
/// The names of the shared runtimes start like this.
const LIBRARIES: [&str; 4] = ["libasan.so", "liblsan.so", "libclang_rt.asan", "libclang_rt.hwasan"];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FileId {
    device: u64,
    inode: u64,
}

/// Remembers the answer for each executable.
#[derive(Default)]
pub(super) struct LeakSanitizerDetector {
    answers: HashMap<FileId, bool>,
}

impl LeakSanitizerDetector {
    /// Looks at the executable that `task` runs now, and at its libraries as far as `maps` knows them.
    pub fn is_in(&mut self, task: TaskId, maps: &Maps) -> bool {
        // A runtime may be preloaded into a program that is not instrumented itself.
        let mut names = maps.executable().iter().filter_map(|mapping| mapping.path.file_name()?.to_str());
        if names.any(|name| LIBRARIES.iter().any(|library| name.starts_with(library))) {
            return true;
        }
        let path = format!("/proc/{}/exe", task.thread);
        let Ok(metadata) = fs::metadata(&path) else { return false };
        let file = FileId { device: metadata.dev(), inode: metadata.ino() };
        *self.answers.entry(file).or_insert_with(|| is_instrumented(&path))
    }
}

fn is_instrumented(path: &str) -> bool {
    let Ok(file) = File::open(path) else { return false };
    let contents = ReadCache::new(file);
    let Ok(elf) = ElfFile64::<LittleEndian, _>::parse(&contents) else { return false };
    for table in [".dynstr", ".strtab"] {
        if let Some(section) = elf.section_by_name(table)
            && let Ok(names) = section.data()
            && SYMBOLS.iter().any(|symbol| names.contains_str(symbol))
        {
            return true;
        }
    }
    false
}
