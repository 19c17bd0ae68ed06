//! The address space of every process at one moment.
//!
//! It takes the changes that a trace reports, and gives the spaces in which a sample's addresses are looked up.
//! Processes can have different files at one address, so a sample means nothing without its process and its time.
//!
//! The maps are persistent: a clone is a snapshot that costs a few reference counts, however many mappings and
//! processes there are. So a worker can resolve an old chunk while the splitter goes on applying events.

use std::sync::Arc;

use rpds::{HashTrieMapSync, QueueSync};

use super::event::{KERNEL_PID, Task, TaskEvent};
use super::spaces::{Load, MapChange, Owners, Space};

/// An event, with all that had to be looked up for it.
#[derive(Clone)]
pub enum Change {
    Map(MapChange),
    Task(TaskEvent),
}

#[derive(Clone)]
struct Process {
    space: Space,
    /// How many threads are alive besides the first.
    other_threads: u32,
    /// The first thread need not be the last to end.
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
    /// By pid.
    processes: HashTrieMapSync<u32, Process>,
    /// The pids of the processes that have ended and are not yet forgotten, oldest first.
    ended: QueueSync<u32>,
    /// The pid of each thread but the first of its process, by tid.
    threads: HashTrieMapSync<u32, u32>,
    /// All processes laid over each other, for samples that do not say which one they are from.
    merged: Option<Space>,
    kernel: Space,
    /// What a process starts with.
    blank: Space,
    /// Where the binaries are taken to be until a mapping says otherwise.
    assumed: Arc<[Load]>,
    /// The processes that go into `merged`. If there are none, all do.
    only_pids: Arc<[u32]>,
    has_task_events: bool,
}

impl Spaces {
    /// `keep_merged` is for a trace whose samples may lack a pid.
    pub fn new(assumed: Vec<Load>, keep_merged: bool, only_pids: &[u32]) -> Self {
        let mut blank = Space::default();
        let mut kernel = Space::default();
        for load in &assumed {
            let space = if load.span.start.is_in_kernel() { &mut kernel } else { &mut blank };
            space.insert_load(load);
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
        if let Some(&pid) = self.threads.get(&id) {
            return Some(pid);
        }
        self.processes.contains_key(&id).then_some(id)
    }

    /// Whether the trace announces tasks, as text does only with `--show-task-events`.
    pub fn has_task_events(&self) -> bool {
        self.has_task_events
    }

    /// The spaces of a process and of the kernel.
    #[inline]
    pub fn of(&self, pid: Option<u32>) -> [&Space; 2] {
        let own = pid.and_then(|pid| self.space_of(pid));
        [own.unwrap_or(self.space_of_unknown_process()), &self.kernel]
    }

    /// Returns whether the change made the merged space ambiguous.
    pub fn apply(&mut self, change: &Change) -> bool {
        match change {
            Change::Map(change) => self.map(change),
            Change::Task(event) => {
                self.apply_task_event(*event);
                false
            }
        }
    }

    fn apply_task_event(&mut self, event: TaskEvent) {
        self.has_task_events = true;
        match event {
            TaskEvent::Seen(task) => self.note_thread(task),
            TaskEvent::Exec(task) => self.start_process(task, Some(self.blank.clone())),
            TaskEvent::Fork { child, parent_pid } if child.pid == parent_pid => self.note_thread(child),
            TaskEvent::Fork { child, parent_pid } => self.start_process(child, self.space_of(parent_pid).cloned()),
            TaskEvent::Exit(task) => self.end_thread(task),
        }
    }

    /// Returns whether the mapping made the merged space ambiguous.
    fn map(&mut self, change: &MapChange) -> bool {
        let pid = change.task.pid;
        if pid == KERNEL_PID || change.span.start.is_in_kernel() {
            self.kernel.map(change, &self.assumed, Owners::One);
            return false;
        }
        if !self.processes.contains_key(&pid) {
            // Without task events, a forked child that maps a library still has its parent's mappings. A process
            // that starts by mapping a binary of interest is a new one.
            let inherited = if change.load.is_none() { self.space_of_unknown_process() } else { &self.blank };
            let process = Process::new(inherited.without_files());
            self.processes.insert_mut(pid, process);
        }
        self.note_thread(change.task);
        if let Some(process) = self.processes.get_mut(&pid) {
            process.space.map(change, &self.assumed, Owners::One);
        }
        let is_selected = self.only_pids.is_empty() || self.only_pids.contains(&pid);
        match &mut self.merged {
            Some(merged) if is_selected => merged.map(change, &self.assumed, Owners::Many),
            _ => false,
        }
    }

    /// `space` is absent for the child of an unknown process, which is then unknown too.
    fn start_process(&mut self, task: Task, space: Option<Space>) {
        self.note_thread(task);
        if let Some(space) = space {
            self.processes.insert_mut(task.pid, Process::new(space));
        } else {
            self.processes.remove_mut(&task.pid);
        }
    }

    #[inline]
    fn space_of_unknown_process(&self) -> &Space {
        self.merged.as_ref().unwrap_or(&self.blank)
    }

    #[inline]
    fn space_of(&self, pid: u32) -> Option<&Space> {
        self.processes.get(&pid).map(|process| &process.space)
    }

    fn note_thread(&mut self, task: Task) {
        if task.tid == task.pid {
            // The id may have been that of another process's thread before.
            self.threads.remove_mut(&task.tid);
        } else if self.threads.get(&task.tid) != Some(&task.pid) {
            self.threads.insert_mut(task.tid, task.pid);
            if let Some(process) = self.processes.get_mut(&task.pid) {
                process.other_threads += 1;
            }
        }
    }

    fn end_thread(&mut self, task: Task) {
        let was_other_thread = self.threads.remove_mut(&task.tid);
        let Some(process) = self.processes.get_mut(&task.pid) else { return };
        if task.tid == task.pid {
            process.has_first_thread = false;
        }
        if was_other_thread {
            process.other_threads = process.other_threads.saturating_sub(1);
        }
        if process.has_ended() {
            self.ended.enqueue_mut(task.pid);
        }
        if self.ended.len() > ENDED_PROCESSES {
            self.forget_oldest_ended_process();
        }
    }

    fn forget_oldest_ended_process(&mut self) {
        let Some(&pid) = self.ended.peek() else { return };
        self.ended.dequeue_mut();
        // Its pid may be another's by now.
        if self.processes.get(&pid).is_some_and(Process::has_ended) {
            self.processes.remove_mut(&pid);
        }
    }
}

/// The successive states of the address spaces over one or more chunks.
pub struct History {
    /// Each state with the moment at which it ends, in order. A moment is a timestamp or a position in the chunk.
    pub earlier: Vec<(u64, Spaces)>,
    /// The state after all of those.
    pub last: Spaces,
}

impl History {
    #[inline]
    pub fn at(&self, moment: u64) -> &Spaces {
        let index = self.earlier.partition_point(|&(until, _)| until <= moment);
        match self.earlier.get(index) {
            Some((_, spaces)) => spaces,
            None => &self.last,
        }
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
