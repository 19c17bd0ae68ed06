//! Finds the program's processes and threads in `/proc`, and picks those that are due for a stop.
//!
//! The recorder is attached to a thread only while it samples it, so it gets no events from the kernel. In exchange,
//! the program's signals, forks and execs seldom pass through the recorder.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use foldhash::HashSet;
use nix::unistd::{Pid, getpid};
use procfs::process::{Io, Stat, Status};

use super::pace::{Pace, Usage, Weight};
use super::scheduler::{Cpu, own_cpu_time};
use super::system_call;
use super::task::{TaskId, all_processes, duration_of_ticks, newest_id, process_cpu_time};
use super::uncovered::{Coverage, UncoveredTime};

/// The search for new tasks waits this many times the CPU time that it last took. Its wall time would also count waits
/// for a processor or for an `exec`, and leave new tasks unseen for long.
const SEARCH_PAUSE_FACTOR: u32 = 20;
const MAX_SEARCH_PAUSE: Duration = Duration::from_secs(1);
/// Between searches, a tick looks at this many of the newest tasks of the whole system.
const MAX_NEW_IDS: i32 = 32;
/// A thread that has not run for this long is looked at only by searches.
const IDLE_AFTER: Duration = Duration::from_secs(1);
/// A thread with less CPU time than this may be one of many short-lived ones.
const YOUNG: Duration = Duration::from_millis(100);
/// Marks the threads that io_uring adds to a process. They never run its code.
const PF_IO_WORKER: u32 = 0x10;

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
    pace: Pace,
    cpu_time: Duration,
    /// When `cpu_time` was last seen to grow.
    last_ran: Instant,
    /// Where it last ran, if it may be due for a stop.
    candidate_on: Option<Cpu>,
}

/// The tasks of the recorded processes, and of the processes that those start.
pub(super) struct Tasks {
    tasks: BTreeMap<TaskId, Task>,
    /// One for each process in `tasks`.
    uncovered_times: BTreeMap<Pid, UncoveredTime>,
    /// Processes known not to be the program's.
    strangers: HashSet<Pid>,
    /// Running processes to record, until the first search adopts them.
    roots: Vec<Pid>,
    period: Duration,
    next_search: Instant,
    newest_id: Option<Pid>,
    coverage: Coverage,
}

impl Tasks {
    /// Of the processes that exist now, only `roots` will be recorded. `period` is the mean CPU time between two stops
    /// of a thread.
    pub fn new(roots: &[Pid], period: Duration) -> Self {
        Self {
            tasks: BTreeMap::new(),
            uncovered_times: BTreeMap::new(),
            strangers: all_processes().filter(|process| !roots.contains(process)).collect(),
            roots: roots.to_vec(),
            period,
            next_search: Instant::now(),
            newest_id: newest_id(),
            coverage: Coverage::default(),
        }
    }

    /// Looks for tasks that have started or ended. If the last search is too recent, this finds only new ones.
    pub fn search(&mut self) -> Vec<TaskEvent> {
        if Instant::now() < self.next_search {
            return self.adopt_newest();
        }
        let started = own_cpu_time();
        let events = self.search_now();
        let cost = own_cpu_time() - started;
        self.next_search = Instant::now() + (cost * SEARCH_PAUSE_FACTOR).min(MAX_SEARCH_PAUSE);
        events
    }

    /// Finds all tasks, and leaves the CPU time that they have used so far unsampled.
    pub fn start_afresh(&mut self) -> Vec<TaskEvent> {
        let events = self.search_now();
        self.coverage = Coverage::default();
        for (&id, task) in &mut self.tasks {
            if let Some(usage) = usage(id) {
                task.pace = Pace::new(self.period, usage);
            }
        }
        for uncovered_time in self.uncovered_times.values_mut() {
            uncovered_time.start_afresh();
        }
        events
    }

    /// Ends every task, as the recording ends.
    pub fn end_all(&mut self) -> Vec<TaskEvent> {
        self.end_unless(|_| false)
    }

    /// Complete once every task has ended.
    pub fn coverage(&self) -> Coverage {
        self.coverage
    }

    /// The processors on which a thread may be due for a stop. Only threads that `can_stop` count.
    pub fn busy_cpus(&mut self, can_stop: impl Fn(TaskId) -> bool) -> BTreeSet<Cpu> {
        let mut cpus = BTreeSet::new();
        for (&id, task) in &mut self.tasks {
            task.candidate_on = None;
            if task.last_ran.elapsed() > IDLE_AFTER || !can_stop(id) {
                continue;
            }
            let Some(stat) = id.stat() else { continue };
            // A sleeper counts too. If it had to be seen running first, the start of its work would get no stops.
            if stat.state == 'R' || task.is_due(id) {
                task.candidate_on = cpu_of(&stat);
                cpus.extend(task.candidate_on);
            }
        }
        cpus
    }

    /// The threads that are due for a stop and are waiting for `cpu`, which the recorder has just taken.
    pub fn take_due(&mut self, cpu: Cpu) -> Vec<TaskId> {
        let mut due = Vec::new();
        for (&id, task) in &mut self.tasks {
            if task.candidate_on == Some(cpu)
                && task.is_due(id)
                && let Some(stat) = id.stat()
                && stat.state == 'R'
                && cpu_of(&stat) == Some(cpu)
            {
                let inherited = match self.uncovered_times.get_mut(&id.process) {
                    Some(uncovered_time) if !id.is_leader() && task.cpu_time < YOUNG => uncovered_time.take_share(),
                    _ => Duration::ZERO,
                };
                task.pace.begin_stop(usage_from(id, task.cpu_time, &stat), inherited);
                due.push(id);
            }
        }
        due
    }

    /// The weight of a stop that has found the thread in user mode.
    pub fn weigh_stop(&mut self, id: TaskId) -> Weight {
        self.tasks.get_mut(&id).map_or(Weight(1.0), |task| task.pace.weigh_stop())
    }

    /// Notes that the thread has been followed through the system call with the given number.
    pub fn note_followed_call(&mut self, id: TaskId, number: i64) {
        if let Some(task) = self.tasks.get_mut(&id) {
            task.pace.note_followed_call(system_call::reads_and_writes(number));
        }
    }

    /// Notes that the thread has made the last system call of its stretch.
    pub fn end_following(&mut self, id: TaskId) {
        if let Some(task) = self.tasks.get_mut(&id)
            && let Some(usage) = usage(id)
        {
            task.pace.end_following(usage);
        }
    }

    /// Takes the last reading of a process that has ended, before it is reaped.
    pub fn note_end(&mut self, process: Pid) {
        if let Some(uncovered_time) = self.uncovered_times.get_mut(&process)
            && let Some(time) = process_cpu_time(process)
        {
            uncovered_time.update(time, Duration::ZERO);
        }
    }

    fn search_now(&mut self) -> Vec<TaskEvent> {
        let mut events = self.adopt_processes();
        let mut seen = HashSet::default();
        for process in Vec::from_iter(self.uncovered_times.keys().copied()) {
            let process_time = process_cpu_time(process);
            let mut of_live_threads = Duration::ZERO;
            for id in TaskId::all_in(process) {
                seen.insert(id);
                events.extend(self.add_if_new(id, process));
                if let Some(task) = self.tasks.get_mut(&id) {
                    task.update_cpu_time(id);
                    of_live_threads += task.cpu_time;
                }
            }
            if let Some(time) = process_time
                && let Some(uncovered_time) = self.uncovered_times.get_mut(&process)
            {
                uncovered_time.update(time, of_live_threads);
            }
        }
        events.extend(self.end_unless(|id| seen.contains(&id)));
        events
    }

    /// Finds short-lived tasks in time, by trying the numbers that have been given out since the last call.
    fn adopt_newest(&mut self) -> Vec<TaskEvent> {
        let mut events = Vec::new();
        let previous = std::mem::replace(&mut self.newest_id, newest_id());
        let (Some(previous), Some(newest)) = (previous, self.newest_id) else { return events };
        let first = (previous.as_raw() + 1).max(newest.as_raw() - MAX_NEW_IDS);
        for thread in (first..=newest.as_raw()).map(Pid::from_raw) {
            let Some(status) = TaskId::leader(thread).read::<Status>("status") else { continue };
            let id = TaskId { process: Pid::from_raw(status.tgid), thread };
            let parent = if id.is_leader() { Pid::from_raw(status.ppid) } else { id.process };
            if self.contains(parent) {
                events.extend(self.add_if_new(id, parent));
            }
        }
        events
    }

    fn adopt_processes(&mut self) -> Vec<TaskEvent> {
        let alive: BTreeSet<Pid> = all_processes().collect();
        self.strangers.retain(|process| alive.contains(process));
        let mut events = Vec::new();
        for process in alive {
            if self.strangers.contains(&process) || self.contains(process) {
                continue;
            }
            let id = TaskId::leader(process);
            // A leader that has ended is added too, for the sake of its other threads.
            let Some(stat) = id.read::<Stat>("stat") else { continue };
            let parent = Pid::from_raw(stat.ppid);
            if parent == getpid() || self.contains(parent) || self.roots.contains(&process) {
                events.push(self.add(id, parent, stat));
            } else if self.strangers.contains(&parent) || stat.ppid == 0 {
                self.strangers.insert(process);
            }
            // Otherwise its parent is new too, and the next search decides.
        }
        self.roots.clear();
        events
    }

    fn contains(&self, process: Pid) -> bool {
        self.tasks.contains_key(&TaskId::leader(process))
    }

    fn add_if_new(&mut self, id: TaskId, parent: Pid) -> Option<TaskEvent> {
        if self.tasks.contains_key(&id) {
            return None;
        }
        let stat = id.stat().filter(|stat| stat.flags & PF_IO_WORKER == 0)?;
        Some(self.add(id, parent, stat))
    }

    fn add(&mut self, id: TaskId, parent: Pid, stat: Stat) -> TaskEvent {
        self.uncovered_times.entry(id.process).or_default();
        let task = Task {
            parent,
            pace: Pace::new(self.period, Usage::default()),
            cpu_time: Duration::ZERO,
            last_ran: Instant::now(),
            candidate_on: None,
        };
        self.tasks.insert(id, task);
        TaskEvent::Started { task: id, parent, name: stat.comm }
    }

    fn end_unless(&mut self, is_alive: impl Fn(TaskId) -> bool) -> Vec<TaskEvent> {
        let mut ended: Vec<_> = self.tasks.extract_if(.., |&id, _| !is_alive(id)).collect();
        // A process ends after its threads.
        ended.sort_by_key(|(id, _)| id.is_leader());
        let mut events = Vec::new();
        for (id, task) in ended {
            if let Some(uncovered_time) = self.uncovered_times.get_mut(&id.process) {
                uncovered_time.note_covered(task.pace.covered());
            }
            if id.is_leader()
                && let Some(uncovered_time) = self.uncovered_times.remove(&id.process)
            {
                uncovered_time.close(&mut self.coverage);
            }
            events.push(TaskEvent::Ended { task: id, parent: task.parent });
        }
        events
    }
}

impl Task {
    fn update_cpu_time(&mut self, id: TaskId) {
        if let Some(cpu_time) = id.cpu_time()
            && cpu_time != self.cpu_time
        {
            self.cpu_time = cpu_time;
            self.last_ran = Instant::now();
        }
    }

    fn is_due(&mut self, id: TaskId) -> bool {
        self.update_cpu_time(id);
        self.pace.is_due(self.cpu_time)
    }
}

fn usage(id: TaskId) -> Option<Usage> {
    Some(usage_from(id, id.cpu_time()?, &id.stat()?))
}

fn usage_from(id: TaskId, cpu_time: Duration, stat: &Stat) -> Usage {
    let reads_and_writes = id.read::<Io>("io").map_or(0, |io| io.syscr + io.syscw);
    Usage { cpu_time, kernel_time: duration_of_ticks(stat.stime), reads_and_writes }
}

fn cpu_of(stat: &Stat) -> Option<Cpu> {
    stat.processor.map(|number| Cpu(number as usize))
}
