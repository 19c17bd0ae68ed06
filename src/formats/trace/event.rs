//! The events that shape address spaces: mappings, forks, execs and exits.
//!
//! The readers of text and of perf.data both give these, so that the code that follows them knows neither format.

use crate::base::address::{FileOffset, RuntimeAddress};
use crate::base::build_id::BuildId;
use crate::model::module_name::ModuleName;

/// The pid of the kernel's own mappings.
pub const KERNEL_PID: u32 = u32::MAX;

/// What perf calls the kernel's image. In a mapping, the name of its first symbol may follow.
pub const KERNEL_IMAGE: &[u8] = b"[kernel.kallsyms]";

/// How the kernel's names start for memory that holds no file of its own.
const ANONYMOUS_PREFIXES: [&str; 9] =
    ["//anon", "[anon", "[heap", "[stack", "/anon_hugepage", "/dev/zero", "/SYSV", "/memfd:", "/dev/hugepages/"];

/// A thread. The first thread of a process has the process's id as its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Event<'a> {
    Map(Mapping<'a>),
    Task(TaskEvent),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskEvent {
    /// A new thread, or a new process with a copy of its parent's mappings.
    Fork { child: Task, parent_pid: u32 },
    /// The process runs another program.
    Exec(Task),
    /// The thread exists.
    Seen(Task),
    /// The thread has ended.
    Exit(Task),
}

/// `size` bytes of the file at `path`, from `offset` on, were mapped at `start`.
#[derive(Debug, PartialEq, Eq)]
pub struct Mapping<'a> {
    pub task: Task,
    pub start: RuntimeAddress,
    pub size: u64,
    pub offset: FileOffset,
    pub is_executable: bool,
    pub path: &'a [u8],
    pub build_id: Option<BuildId>,
}

impl Mapping<'_> {
    /// The path's last component, without the mark of a file that was replaced while it ran.
    pub fn file_name(&self) -> &[u8] {
        let path = self.path.strip_suffix(b" (deleted)").unwrap_or(self.path);
        path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
    }

    pub fn is_kernel_image(&self) -> bool {
        matches!(self.path.strip_prefix(KERNEL_IMAGE), Some(b"" | b"_text" | b"_stext"))
    }

    /// The symbol that a mapping of the kernel's image names, with its address, which stands in place of an offset.
    pub fn reference_symbol(&self) -> Option<(&[u8], RuntimeAddress)> {
        let address = RuntimeAddress(self.offset.0);
        let name = self.path.strip_prefix(KERNEL_IMAGE)?;
        address.is_in_kernel().then_some((name, address))
    }

    /// Whether it is of the kernel or a module, and `kptr_restrict` showed perf zeros for its addresses.
    pub fn is_hidden(&self) -> bool {
        self.task.pid == KERNEL_PID && self.start.0 == 0 && self.reference_symbol().is_none()
    }

    /// The module whose text starts here.
    pub fn module(&self) -> Option<ModuleName> {
        if !self.start.is_in_kernel() || self.path.starts_with(KERNEL_IMAGE) {
            return None;
        }
        ModuleName::of_recorded_path(self.path)
    }

    /// Whether the memory is backed by no file of its own. Programs move their text to such memory to get huge pages.
    pub fn is_anonymous(&self) -> bool {
        ANONYMOUS_PREFIXES.iter().any(|prefix| self.path.starts_with(prefix.as_bytes()))
            || self.file_name().starts_with(b"libhugetlbfs.tmp")
    }
}
