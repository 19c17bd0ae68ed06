//! The file being recorded, and what it has been told about each process.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use foldhash::HashMap;
use nix::unistd::Pid;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ReadCache};

use super::maps::{Mapping, Maps};
use super::perf_data::{Layout, PerfDataWriter};
use super::stretch::Sample;
use super::task::TaskId;
use super::tasks::TaskEvent;
use crate::io::destination::{Destination, STDOUT};

/// Replaces an earlier file at its path only when it is finished.
pub(super) struct Recording {
    writer: PerfDataWriter<AtomicWriteFile>,
    reported: HashMap<Pid, ReportedCode>,
}

/// The code that a reader of the file takes a process to have mapped.
#[derive(Default)]
struct ReportedCode {
    /// By address.
    mappings: Vec<Mapping>,
    /// The version of the process's [`Maps`] that these came from. A new process has those of its parent, and none.
    version: Option<u64>,
}

impl ReportedCode {
    /// The mapping that has the same file at the same start.
    fn counterpart(&self, new: &Mapping) -> Option<&Mapping> {
        let index = self.mappings.binary_search_by_key(&new.start, |old| old.start).ok()?;
        Some(&self.mappings[index]).filter(|old| old.inode == new.inode)
    }

    /// Paths do not count, since the kernel adds " (deleted)" to one without any change to the mapping.
    fn contains(&self, new: &Mapping) -> bool {
        self.counterpart(new).is_some_and(|old| old.end == new.end && old.file_offset == new.file_offset)
    }
}

impl Recording {
    pub fn create(path: &Path, layout: Layout) -> io::Result<Self> {
        let place = match Destination::of(path)? {
            Destination::File(place) => place,
            _ if path != STDOUT && path.is_file() => path.canonicalize()?,
            // Renaming the new file into place would destroy a device or a pipe.
            _ => return Err(io::Error::other("it is not a regular file")),
        };
        let file = AtomicWriteFile::open(place)?;
        Ok(Self { writer: PerfDataWriter::new(file, layout)?, reported: HashMap::default() })
    }

    pub fn add_task_event(&mut self, event: TaskEvent) -> io::Result<()> {
        match event {
            TaskEvent::Started { task, parent, name } => {
                if task.is_leader() {
                    // Readers give a new process the mappings of its parent.
                    let mappings = self.reported.get(&parent).map(|code| code.mappings.clone()).unwrap_or_default();
                    self.reported.insert(task.process, ReportedCode { mappings, version: None });
                }
                self.writer.task_started(task, parent)?;
                self.writer.task_named(task, &name)
            }
            TaskEvent::Ended { task, parent } => {
                if task.is_leader() {
                    self.reported.remove(&task.process);
                }
                self.writer.task_ended(task, parent)
            }
        }
    }

    /// Adds a sample, after whatever code in `maps` is new.
    pub fn add_sample(&mut self, task: TaskId, maps: &Maps, sample: &Sample) -> io::Result<()> {
        self.report_new_code(task, maps)?;
        self.writer.sample(task, sample)
    }

    pub fn finish(self) -> io::Result<()> {
        self.writer.finish()?.commit()
    }

    fn report_new_code(&mut self, task: TaskId, maps: &Maps) -> io::Result<()> {
        let reported = self.reported.entry(task.process).or_default();
        if reported.version == Some(maps.version()) {
            return Ok(());
        }
        let program_link = PathBuf::from(format!("/proc/{}/exe", task.thread));
        let program = fs::read_link(&program_link).unwrap_or_default();
        let mut code: Vec<_> = maps.executable().iter().collect();
        // Readers take the first mapping after an exec for the program, as the kernel reports it first.
        code.sort_by_key(|mapping| mapping.path != program);
        if let Some(first) = code.first()
            && reported.counterpart(first).is_none()
        {
            let name = task.stat().map(|stat| stat.comm).unwrap_or_default();
            self.writer.exec(task.process, &name)?;
            reported.mappings.clear();
        }
        for mapping in code {
            if reported.contains(mapping) {
                continue;
            }
            // The link still leads to a program that has been replaced on disk since it started.
            let file = if mapping.path == program { Some(program_link.clone()) } else { file_of(task, mapping) };
            self.writer.mapping(task, mapping, file.as_deref().and_then(build_id))?;
        }
        *reported = ReportedCode { mappings: maps.executable().to_vec(), version: Some(maps.version()) };
        Ok(())
    }
}

/// The thread may see another root directory than the recorder.
fn file_of(task: TaskId, mapping: &Mapping) -> Option<PathBuf> {
    let root = PathBuf::from(format!("/proc/{}/root", task.thread));
    Some(root.join(mapping.path.strip_prefix("/").ok()?))
}

fn build_id(path: &Path) -> Option<Vec<u8>> {
    let contents = ReadCache::new(File::open(path).ok()?);
    let elf = ElfFile64::<LittleEndian, _>::parse(&contents).ok()?;
    Some(elf.build_id().ok()??.to_vec())
}
