//! The file being recorded, and what it has been told about each process.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use atomic_write_file::AtomicWriteFile;
use foldhash::HashMap;
use nix::unistd::Pid;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ReadCache};

use super::maps::{Mapping, Maps};
use super::perf_data::PerfDataWriter;
use super::sample::Sample;
use super::tasks::{TaskEvent, TaskId};

/// Replaces an earlier file at its path only when it is finished.
pub(super) struct Recording {
    writer: PerfDataWriter<AtomicWriteFile>,
    /// The code that a reader of the file takes each process to have mapped.
    reported: HashMap<Pid, Vec<Mapping>>,
}

impl Recording {
    pub fn create(path: &Path, period: Duration) -> io::Result<Self> {
        // Renaming the new file into place would destroy a device or a pipe.
        if path == "-" || fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = AtomicWriteFile::open(fs::canonicalize(path).as_deref().unwrap_or(path))?;
        Ok(Self { writer: PerfDataWriter::new(file, period)?, reported: HashMap::default() })
    }

    pub fn add_task_event(&mut self, event: TaskEvent) -> io::Result<()> {
        match event {
            TaskEvent::Started { task, parent, name } => {
                if task.is_leader() {
                    // Readers give a new process the mappings of its parent.
                    self.reported.insert(task.process, self.reported.get(&parent).cloned().unwrap_or_default());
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
        let reported = self.reported.entry(task.process).or_default();
        if !maps.executable().eq(reported.iter()) {
            let program = fs::read_link(format!("/proc/{}/exe", task.thread)).unwrap_or_default();
            let mut code: Vec<_> = maps.executable().collect();
            // Readers take the first mapping after an exec for the program, as the kernel reports it first.
            code.sort_by_key(|mapping| mapping.path != program);
            let same_place = |a: &Mapping, b: &Mapping| (a.start, a.inode) == (b.start, b.inode);
            if code.first().is_some_and(|program| !reported.iter().any(|old| same_place(old, program))) {
                self.writer.exec(task.process, &task.stat().map(|stat| stat.comm).unwrap_or_default())?;
                reported.clear();
            }
            // The kernel adds " (deleted)" to a path without any change to the mapping.
            let is_reported = |new: &Mapping| {
                reported
                    .iter()
                    .any(|old| same_place(old, new) && (old.end, old.file_offset) == (new.end, new.file_offset))
            };
            for mapping in code.into_iter().filter(|mapping| !is_reported(mapping)) {
                self.writer.mapping(task, mapping, build_id(task.thread, mapping))?;
            }
            *reported = maps.executable().cloned().collect();
        }
        self.writer.sample(task, sample)
    }

    pub fn finish(self) -> io::Result<()> {
        self.writer.finish()?.commit()
    }
}

fn build_id(thread: Pid, mapping: &Mapping) -> Option<Vec<u8>> {
    // The thread may see another root directory than the recorder.
    let path = Path::new(&format!("/proc/{thread}/root")).join(mapping.path.strip_prefix("/").ok()?);
    let file = ReadCache::new(File::open(path).ok()?);
    Some(ElfFile64::<LittleEndian, _>::parse(&file).ok()?.build_id().ok()??.to_vec())
}
