//! The address space of every process at one moment.
//!
//! The maps are persistent: a clone is a snapshot that costs a few reference counts, however many mappings and
//! processes there are. So a worker can resolve an old chunk while the splitter goes on applying events.

use std::ops::Range;
use std::sync::Arc;

use rpds::{HashTrieMapSync, QueueSync, RedBlackTreeMapSync};

use super::event::{KERNEL_PID, Task, TaskEvent};
use crate::base::address::RuntimeAddress;
use crate::model::facts::recording::FileId;

/// The position of a binary among those that a run was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BinaryId(pub usize);

/// A set of files whose samples are counted together for one binary. It means something only to the [`super::FileMatcher`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CandidateId(pub usize);

/// Where a binary lies in an address space, if a mapped file is that binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub binary: BinaryId,
    pub candidate: CandidateId,
    /// The address of its code address 0.
    pub start: RuntimeAddress,
}

/// A file of interest, placed in an address space.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Load {
    /// All the code of the placements.
    pub span: Range<RuntimeAddress>,
    /// One for each binary that the file may be.
    pub placements: Arc<[Placement]>,
    /// Absent while the file is only assumed to be there.
    pub mapped_by: Option<Mapper>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapper {
    pub pid: u32,
    /// The path by which the process mapped the file.
    pub path: Arc<[u8]>,
}

impl Load {
    fn shares_a_binary_with(&self, other: &Self) -> bool {
        self.placements.iter().any(|ours| other.placements.iter().any(|theirs| ours.binary == theirs.binary))
    }
}

/// An event, with all that had to be looked up for it.
#[derive(Clone)]
pub enum Change {
    Map(MapChange),
    Task(TaskEvent),
}

#[derive(Clone)]
pub struct MapChange {
    pub task: Task,
    pub span: Range<RuntimeAddress>,
    /// Absent once too many mappings have been remembered.
    pub file: Option<FileId>,
    pub load: Option<Load>,
    pub is_anonymous: bool,
}

#[derive(Clone, Default)]
pub struct Space {
    /// By start address: the end, and the file.
    files: RedBlackTreeMapSync<RuntimeAddress, (RuntimeAddress, FileId)>,
    loads: RedBlackTreeMapSync<RuntimeAddress, Load>,
}

/// Whether a load gives way to a mapping over it.
type Yields<'a> = &'a dyn Fn(&Load) -> bool;

impl Space {
    #[inline]
    pub fn file_at(&self, address: RuntimeAddress) -> Option<FileId> {
        let (_, &(end, file)) = at_or_below(&self.files, address)?;
        (address < end).then_some(file)
    }

    /// Whether anything is mapped at the address, or assumed to be.
    pub fn holds(&self, address: RuntimeAddress) -> bool {
        let load = at_or_below(&self.loads, address);
        self.file_at(address).is_some() || load.is_some_and(|(_, load)| load.span.contains(&address))
    }

    /// Calls `visit` once for each load that holds any of `addresses`, and perhaps for others.
    #[inline]
    pub fn for_each_load(&self, addresses: impl Iterator<Item = RuntimeAddress>, mut visit: impl FnMut(&Load)) {
        match self.loads.size() {
            0 | 1 => self.loads.first().into_iter().for_each(|(_, load)| visit(load)),
            2..=8 => self.loads.values().for_each(visit),
            _ => {
                let mut seen: Vec<&Load> = Vec::new();
                for address in addresses {
                    if !seen.iter().any(|load| load.span.contains(&address)) {
                        let below = at_or_below(&self.loads, address).map(|(_, load)| load);
                        seen.extend(below.filter(|load| load.span.contains(&address)));
                    }
                }
                seen.into_iter().for_each(visit);
            }
        }
    }

    /// Returns whether the mapping met a load that another process has at other addresses.
    fn map(&mut self, change: &MapChange, assumed: &[Load], yields: Yields) -> bool {
        let span = change.load.as_ref().map_or(&change.span, |load| &load.span);
        let below = self.loads.range(..span.end).rev().map(|(_, load)| load);
        let covered: Vec<Load> = below.take_while(|load| load.span.end > span.start).cloned().collect();
        if change.is_anonymous && change.load.is_none() && !covered.is_empty() {
            return false;
        }
        let mut is_contested = false;
        for old in covered {
            let is_same = change.load.as_ref().is_some_and(|new| new.placements == old.placements);
            is_contested |= !is_same && !yields(&old);
            if change.load.is_some() || yields(&old) {
                self.loads.remove_mut(&old.span.start);
            }
        }
        if let Some(load) = &change.load {
            for guess in assumed.iter().filter(|guess| guess.shares_a_binary_with(load)) {
                if self.loads.get(&guess.span.start) == Some(guess) {
                    self.loads.remove_mut(&guess.span.start);
                }
            }
            self.loads.insert_mut(load.span.start, load.clone());
        }
        self.unmap_files(&change.span);
        if let Some(file) = change.file {
            self.files.insert_mut(change.span.start, (change.span.end, file));
        }
        is_contested
    }

    fn unmap_files(&mut self, span: &Range<RuntimeAddress>) {
        let below = self.files.range(..span.end).rev().map(|(&start, &(end, file))| (start, end, file));
        for (start, end, file) in below.take_while(|&(_, end, _)| end > span.start).collect::<Vec<_>>() {
            self.files.remove_mut(&start);
            if start < span.start {
                self.files.insert_mut(start, (span.start, file));
            }
            if span.end < end {
                self.files.insert_mut(span.end, (end, file));
            }
        }
    }
}

#[inline]
fn at_or_below<V>(
    map: &RedBlackTreeMapSync<RuntimeAddress, V>,
    address: RuntimeAddress,
) -> Option<(&RuntimeAddress, &V)> {
    // The executable is usually the lowest mapping, and the kernel's space is usually empty; a range query allocates.
    map.first().filter(|&(&lowest, _)| lowest <= address)?;
    map.range(..=address).next_back()
}

#[derive(Clone)]
struct Process {
    space: Space,
    /// Live threads besides the first, which need not be the last to end.
    other_threads: u32,
    has_first_thread: bool,
}

impl Process {
    fn new(space: Space) -> Self {
        Self { space, other_threads: 0, has_first_thread: true }
    }

    fn has_ended(&self) -> bool {
        !self.has_first_thread && self.other_threads == 0
    }
}

/// A process is forgotten when this many more have ended, as the kernel can still be sampled on its behalf.
const ENDED_PROCESSES: usize = 1024;

#[derive(Clone)]
pub struct Spaces {
    processes: HashTrieMapSync<u32, Process>,
    ended: QueueSync<u32>,
    /// The process of each thread but the first.
    threads: HashTrieMapSync<u32, u32>,
    /// All processes laid over each other, for samples that do not say which one they are from.
    merged: Option<Space>,
    kernel: Space,
    /// What a process starts with.
    blank: Space,
    assumed: Arc<[Load]>,
    /// Keeps other processes out of `merged`, unless it is empty.
    only_pids: Arc<[u32]>,
    has_task_events: bool,
}

impl Spaces {
    pub fn new(assumed: Vec<Load>, keep_merged: bool, only_pids: &[u32]) -> Self {
        let (mut blank, mut kernel) = (Space::default(), Space::default());
        for load in &assumed {
            let space = if load.span.start.is_in_kernel() { &mut kernel } else { &mut blank };
            space.loads.insert_mut(load.span.start, load.clone());
        }
        Self {
            processes: HashTrieMapSync::default(),
            ended: QueueSync::default(),
            threads: HashTrieMapSync::default(),
            merged: keep_merged.then(|| blank.clone()),
            kernel,
            blank,
            assumed: assumed.into(),
            only_pids: only_pids.into(),
            has_task_events: false,
        }
    }

    /// The process that a pid or a thread id stands for, if any event has mentioned it.
    pub fn process_of(&self, id: u32) -> Option<u32> {
        self.threads.get(&id).copied().or_else(|| self.processes.contains_key(&id).then_some(id))
    }

    /// Whether the trace announces tasks, as text does only with `--show-task-events`.
    pub fn has_task_events(&self) -> bool {
        self.has_task_events
    }

    /// The spaces of a process and of the kernel.
    #[inline]
    pub fn of(&self, pid: Option<u32>) -> [&Space; 2] {
        let own = pid.and_then(|pid| self.space_of(pid));
        [own.or(self.merged.as_ref()).unwrap_or(&self.blank), &self.kernel]
    }

    /// Returns whether the change made the merged space ambiguous.
    pub fn apply(&mut self, change: &Change) -> bool {
        self.has_task_events |= matches!(change, Change::Task(_));
        match *change {
            Change::Map(ref change) => return self.map(change),
            Change::Task(TaskEvent::Seen(task)) => self.note_thread(task),
            Change::Task(TaskEvent::Exec(task)) => self.start_process(task, Some(self.blank.clone())),
            Change::Task(TaskEvent::Fork { child, parent_pid }) if child.pid == parent_pid => self.note_thread(child),
            Change::Task(TaskEvent::Fork { child, parent_pid }) => {
                self.start_process(child, self.space_of(parent_pid).cloned());
            }
            Change::Task(TaskEvent::Exit(task)) => self.end_thread(task),
        }
        false
    }

    fn map(&mut self, change: &MapChange) -> bool {
        let pid = change.task.pid;
        if pid == KERNEL_PID || change.span.start.is_in_kernel() {
            self.kernel.map(change, &self.assumed, &|_| true);
            return false;
        }
        if !self.processes.contains_key(&pid) {
            // Without task events, a forked child that maps a library still has its parent's mappings.
            let inherited = self.merged.as_ref().filter(|_| change.load.is_none()).unwrap_or(&self.blank);
            self.processes
                .insert_mut(pid, Process::new(Space { files: Default::default(), loads: inherited.loads.clone() }));
        }
        self.note_thread(change.task);
        if let Some(process) = self.processes.get_mut(&pid) {
            process.space.map(change, &self.assumed, &|_| true);
        }
        let is_own = |load: &Load| load.mapped_by.as_ref().is_none_or(|mapper| mapper.pid == pid);
        let merged = self.merged.as_mut().filter(|_| self.only_pids.is_empty() || self.only_pids.contains(&pid));
        merged.is_some_and(|merged| merged.map(change, &self.assumed, &is_own))
    }

    fn start_process(&mut self, task: Task, space: Option<Space>) {
        self.note_thread(task);
        match space {
            Some(space) => self.processes.insert_mut(task.pid, Process::new(space)),
            None => _ = self.processes.remove_mut(&task.pid),
        }
    }

    #[inline]
    fn space_of(&self, pid: u32) -> Option<&Space> {
        self.processes.get(&pid).map(|process| &process.space)
    }

    fn note_thread(&mut self, task: Task) {
        if task.tid == task.pid {
            self.threads.remove_mut(&task.tid);
        } else if self.threads.get(&task.tid) != Some(&task.pid) {
            self.threads.insert_mut(task.tid, task.pid);
            self.processes.get_mut(&task.pid).into_iter().for_each(|process| process.other_threads += 1);
        }
    }

    fn end_thread(&mut self, task: Task) {
        let was_known = self.threads.remove_mut(&task.tid);
        let Some(process) = self.processes.get_mut(&task.pid) else { return };
        process.has_first_thread &= task.tid != task.pid;
        process.other_threads = process.other_threads.saturating_sub(was_known.into());
        if process.has_ended() {
            self.ended.enqueue_mut(task.pid);
        }
        if self.ended.len() > ENDED_PROCESSES
            && let Some(&oldest) = self.ended.peek()
        {
            self.ended.dequeue_mut();
            // Its pid may be another's by now.
            if self.processes.get(&oldest).is_some_and(Process::has_ended) {
                self.processes.remove_mut(&oldest);
            }
        }
    }
}

/// The successive states of the address spaces over one or more chunks.
pub struct History {
    /// Each state holds before its moment, which is a timestamp or a position in the chunk.
    pub earlier: Vec<(u64, Spaces)>,
    pub last: Spaces,
}

impl History {
    #[inline]
    pub fn at(&self, moment: u64) -> &Spaces {
        let index = self.earlier.partition_point(|&(until, _)| until <= moment);
        self.earlier.get(index).map_or(&self.last, |(_, spaces)| spaces)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_forgotten_only_long_after_its_last_thread() {
        let mut spaces = Spaces::new(Vec::new(), false, &[]);
        let mut apply = |event| spaces.apply(&Change::Task(event));
        let first = |pid| Task { pid, tid: pid };
        apply(TaskEvent::Exec(first(1)));
        apply(TaskEvent::Fork { child: Task { pid: 1, tid: 2 }, parent_pid: 1 });
        apply(TaskEvent::Exit(first(1)));
        for pid in 10..5000 {
            apply(TaskEvent::Exec(first(pid)));
            apply(TaskEvent::Exit(first(pid)));
        }
        assert_eq!([2, 10, 4999].map(|id| spaces.process_of(id)), [Some(1), None, Some(4999)]);
        assert!(spaces.processes.contains_key(&1));
        assert_eq!(spaces.processes.size(), 1 + ENDED_PROCESSES);
    }
}
