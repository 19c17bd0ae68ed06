//! Finds the program's processes and threads in `/proc`, and decides which threads are due for a stop.
//!
//! The recorder is attached to a thread only while it samples it, so it gets no events from the kernel. In exchange,
//! the program's signals, forks and execs never pass through the recorder.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use nix::time::ClockId;
use nix::unistd::{Pid, getpid};
use procfs::FromRead;
use procfs::process::{Schedstat, Stat};

/// The search for new tasks waits this many times the CPU time that it last took. Its wall time would also count waits
/// for a processor or for an `exec`, and leave new tasks unseen for long.
const SEARCH_PAUSE_FACTOR: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct TaskId {
    pub process: Pid,
    pub thread: Pid,
}

impl TaskId {
    pub fn leader(process: Pid) -> Self {
        Self { process, thread: process }
    }

    pub fn is_leader(self) -> bool {
        self.process == self.thread
    }

    /// The thread's state, unless it has ended.
    pub fn stat(self) -> Option<Stat> {
        self.stat_even_if_ended().filter(|stat| !matches!(stat.state, 'Z' | 'X'))
    }

    pub fn read<T: FromRead>(self, file: &str) -> Option<T> {
        T::from_file(format!("/proc/{}/task/{}/{file}", self.process, self.thread)).ok()
    }

    fn stat_even_if_ended(self) -> Option<Stat> {
        self.read("stat")
    }

    /// How far the thread has run, if the kernel counts that.
    fn progress(self) -> Option<Progress> {
        let stat = self.read::<Schedstat>("schedstat").filter(|stat| stat.pcount > 0)?;
        Some(Progress { turns: stat.pcount, nanoseconds: stat.sum_exec_runtime })
    }
}

/// A thread's use of processors. Its time lags by up to a clock tick, and its turns stand still while it keeps one.
#[derive(Clone, Copy, PartialEq)]
struct Progress {
    turns: u64,
    nanoseconds: u64,
}

pub(super) enum TaskEvent {
    /// `parent` is the process that holds a new thread, or the parent of a new process.
    Started {
        task: TaskId,
        parent: Pid,
        name: String,
    },
    Ended {
        task: TaskId,
        parent: Pid,
    },
}

struct Task {
    parent: Pid,
    /// CPU time so far, in clock ticks.
    cpu_ticks: u64,
    /// How many stops that time has yet to pay for.
    credit: f64,
    /// Whether it ran between the last two searches. Only such threads are polled between searches.
    busy: bool,
    /// How far it had run when it was last stopped, until it runs further.
    stopped_at: Option<Progress>,
}

/// The tasks that descend from the recorder.
pub(super) struct Tasks {
    tasks: BTreeMap<TaskId, Task>,
    /// Processes known not to be the program's.
    strangers: HashSet<Pid>,
    stops_per_tick: f64,
    next_search: Instant,
}

impl Tasks {
    /// Allows each thread `frequency` stops per second of its CPU time. Fails if `/proc` is missing, or is that of
    /// another PID namespace.
    pub fn new(frequency: u32) -> Option<Self> {
        fs::read_link("/proc/self").ok().filter(|own| *own == *getpid().to_string())?;
        Some(Self {
            tasks: BTreeMap::new(),
            strangers: numbered_entries("/proc").collect(),
            stops_per_tick: f64::from(frequency) / procfs::ticks_per_second() as f64,
            next_search: Instant::now(),
        })
    }

    pub fn contains(&self, process: Pid) -> bool {
        self.tasks.contains_key(&TaskId::leader(process))
    }

    /// Whether `process` is the program's, even if no search has found it yet.
    pub fn owns(&self, process: Pid) -> bool {
        let parent = |&process: &Pid| Some(Pid::from_raw(TaskId::leader(process).stat_even_if_ended()?.ppid));
        std::iter::successors(Some(process), parent).any(|process| self.contains(process) || process == getpid())
    }

    /// Looks for tasks that have started or ended, unless the last search is too recent.
    pub fn search(&mut self) -> Vec<TaskEvent> {
        if Instant::now() < self.next_search {
            return Vec::new();
        }
        let (started, mut events) = (own_cpu_time(), Vec::new());
        let alive: HashSet<Pid> = numbered_entries("/proc").collect();
        self.strangers.retain(|process| alive.contains(process));
        self.adopt_processes(&alive, &mut events);

        let mut seen = HashSet::default();
        for process in self.tasks.keys().filter(|task| task.is_leader()).map(|task| task.process).collect::<Vec<_>>() {
            for thread in numbered_entries(&format!("/proc/{process}/task")) {
                let id = TaskId { process, thread };
                // A leader that has ended stays, for the sake of its other threads.
                let Some(stat) = id.stat_even_if_ended() else { continue };
                if !self.tasks.contains_key(&id) {
                    events.push(self.add(id, process, &stat));
                }
                if let Some(task) = self.tasks.get_mut(&id) {
                    task.busy = task.account(&stat, self.stops_per_tick) || stat.state == 'R';
                }
                seen.insert(id);
            }
        }
        // In reverse, so that a process ends after its threads.
        let ended: Vec<_> = self.tasks.extract_if(.., |id, _| !seen.contains(id)).collect();
        events.extend(ended.into_iter().rev().map(|(id, task)| TaskEvent::Ended { task: id, parent: task.parent }));

        let cost = own_cpu_time().saturating_sub(started);
        self.next_search = Instant::now() + (cost * SEARCH_PAUSE_FACTOR).min(Duration::from_secs(1));
        events
    }

    /// Ends every task, as the recording ends.
    pub fn finish(self) -> impl Iterator<Item = TaskEvent> {
        self.tasks.into_iter().rev().map(|(id, task)| TaskEvent::Ended { task: id, parent: task.parent })
    }

    /// The threads that are running, and whose CPU time has paid for another stop.
    pub fn due(&mut self) -> Vec<TaskId> {
        let mut due = Vec::new();
        for (&id, task) in self.tasks.iter_mut().filter(|(_, task)| task.busy) {
            let Some(stat) = id.stat() else { continue };
            task.account(&stat, self.stops_per_tick);
            if stat.state == 'R' && task.credit > 0.0 {
                // On a loaded machine, it may not have moved since its last stop.
                task.stopped_at.take_if(|&mut progress| id.progress() != Some(progress));
                due.extend(task.stopped_at.is_none().then_some(id));
            }
        }
        due
    }

    /// Takes one stop from a thread's credit.
    pub fn charge(&mut self, id: TaskId) {
        if let Some(task) = self.tasks.get_mut(&id) {
            task.credit -= 1.0;
        }
    }

    /// Keeps a stopped thread from being due until it has run again.
    pub fn note_stop(&mut self, id: TaskId) {
        if let Some(task) = self.tasks.get_mut(&id) {
            task.stopped_at = id.progress();
        }
    }

    fn adopt_processes(&mut self, alive: &HashSet<Pid>, events: &mut Vec<TaskEvent>) {
        let unknown = alive.iter().filter(|&&process| !self.strangers.contains(&process) && !self.contains(process));
        for process in unknown.copied().collect::<Vec<_>>() {
            let id = TaskId::leader(process);
            let Some(stat) = id.stat_even_if_ended() else { continue };
            let parent = Pid::from_raw(stat.ppid);
            if parent == getpid() || self.contains(parent) {
                events.push(self.add(id, parent, &stat));
            } else if self.strangers.contains(&parent) || stat.ppid == 0 {
                self.strangers.insert(process);
            }
            // Otherwise its parent is new too, and the next search decides.
        }
    }

    fn add(&mut self, id: TaskId, parent: Pid, stat: &Stat) -> TaskEvent {
        // CPU time is reported in whole ticks. One is paid in advance, or a short-lived thread would get no stop.
        let task = Task {
            parent,
            cpu_ticks: stat.utime + stat.stime,
            credit: self.stops_per_tick,
            busy: true,
            stopped_at: None,
        };
        self.tasks.insert(id, task);
        TaskEvent::Started { task: id, parent, name: stat.comm.clone() }
    }
}

impl Task {
    /// Credits the CPU time since the last call, and returns whether there was any.
    fn account(&mut self, stat: &Stat, stops_per_tick: f64) -> bool {
        /// Credit that the recorder was too slow to use lapses, lest it be spent on a later phase of the program.
        const MAX_CREDIT_TICKS: f64 = 4.0;
        let now = stat.utime + stat.stime;
        let ticks = now.saturating_sub(std::mem::replace(&mut self.cpu_ticks, now));
        self.credit = (self.credit + ticks as f64 * stops_per_tick).min(MAX_CREDIT_TICKS * stops_per_tick);
        ticks > 0
    }
}

fn own_cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default()
}

/// The process or thread IDs that name the entries of a directory.
fn numbered_entries(directory: &str) -> impl Iterator<Item = Pid> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw)
}
