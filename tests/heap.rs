//! Holds each stage to a heap budget, and checks that nothing outlives its stage or its run.
//!
//! `cargo test --test heap -- --nocapture` prints the figures.

pub mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use profgen::{Format, Job};
use support::command::Invocation;
use support::maze::{MODES, Maze};
use support::perf_data::{PerfData, finished_round};
use support::recording::Record;
use support::scratch::Scratch;
use support::script::Script;

const KIB: usize = 1 << 10;
const SAMPLES: usize = 10_000;
/// The samples that perf takes from its buffers at a time.
const ROUND: usize = 500;
const STAGES: [&str; 6] = ["open", "aggregate", "symbolize", "generate", "refine", "write"];

/// For each of [`MODES`] and each stage: the most KiB at its peak, and when it returns.
/// Each is at most about a third above the measured figure.
const BUDGETS: [[(usize, usize); STAGES.len()]; MODES.len()] = [
    [(550, 290), (11_500, 4600), (5700, 5200), (9700, 4500), (6000, 5100), (5300, 64)],
    [(550, 290), (3100, 310), (900, 820), (950, 350), (350, 350), (550, 64)],
    [(550, 290), (11_500, 4600), (5500, 5100), (10_000, 5200), (7200, 6000), (6300, 64)],
    [(550, 290), (3100, 310), (1400, 800), (1000, 380), (380, 380), (580, 64)],
];

/// What the test harness and the thread pool may hold at any moment.
const NOISE: usize = 64 * KIB;

struct CountingAllocator {
    live: AtomicUsize,
    peak: AtomicUsize,
}

#[global_allocator]
static HEAP: CountingAllocator = CountingAllocator { live: AtomicUsize::new(0), peak: AtomicUsize::new(0) };

impl CountingAllocator {
    /// Counts a block that was `old` bytes long and is now `new`, unless the allocation failed.
    fn resized(&self, block: *mut u8, old: usize, new: usize) -> *mut u8 {
        if !block.is_null() {
            let change = new.wrapping_sub(old);
            self.peak.fetch_max(self.live.fetch_add(change, Relaxed).wrapping_add(change), Relaxed);
        }
        block
    }

    /// The use since the last call.
    fn take_usage(&self) -> Usage {
        let left = self.live.load(Relaxed);
        Usage { peak: self.peak.swap(left, Relaxed), left }
    }
}

#[allow(unsafe_code)]
// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        self.resized(unsafe { System.alloc(layout) }, 0, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        self.resized(unsafe { System.realloc(block, layout, size) }, layout.size(), size)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(self.resized(block, layout.size(), 0), layout) }
    }
}

#[derive(Clone, Copy, Debug)]
struct Usage {
    peak: usize,
    left: usize,
}

/// Each stage's use of the heap, above the level before the run.
fn usage(job: &Job) -> [Usage; STAGES.len()] {
    let mut stages = Vec::with_capacity(STAGES.len());
    let level = HEAP.take_usage().left;
    let outcome = job.run_observed(|stage| {
        assert_eq!(stage.name(), STAGES[stages.len()]);
        let Usage { peak, left } = HEAP.take_usage();
        stages.push(Usage { peak: peak.saturating_sub(level), left: left.saturating_sub(level) });
    });
    let outcome = outcome.unwrap();
    assert_eq!(outcome.samples_used(), outcome.samples_read(), "{outcome}");
    stages.try_into().expect("every stage")
}

fn in_rounds(records: &[Record]) -> Vec<u8> {
    let as_round = |records: &[Vec<u8>]| [records.concat(), finished_round()].concat();
    PerfData::default().encode(records).chunks(ROUND).flat_map(as_round).collect()
}

struct Workload {
    maze: Maze,
    trace: PathBuf,
    scratch: Scratch,
    /// The heap is the whole process's, so tests take turns. Dropped last.
    _turn: MutexGuard<'static, ()>,
}

impl Workload {
    fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let scratch = Scratch::default();
        let maze = Maze::build(&scratch);
        let trace =
            scratch.write("trace", PerfData::default().file_around(&in_rounds(&maze.recording(SAMPLES).records())));
        let workload = Self { maze, trace, scratch, _turn: turn };
        // The instruction decoder builds its tables once per process.
        workload.job(&["--ignore-stack-samples"]).run().unwrap();
        workload
    }

    /// Each worker has buffers of its own, so their number must not follow the machine.
    fn job_without_trace(&self, flags: &[&str]) -> Job {
        let job = Job::new(&self.maze.binary).output(self.scratch.join("profile")).flag("--jobs=2");
        flags.iter().fold(job, Job::flag)
    }

    fn job(&self, flags: &[&str]) -> Job {
        self.job_without_trace(flags).perf(&self.trace)
    }
}

#[test]
fn each_stage_keeps_to_its_budget() {
    let workload = Workload::new();
    let mut excesses = Vec::new();
    for ((mode, flags), budgets) in MODES.into_iter().zip(BUDGETS) {
        for ((stage, used), (most_peak, most_left)) in STAGES.into_iter().zip(usage(&workload.job(flags))).zip(budgets)
        {
            let (peak, left) = (used.peak / KIB, used.left / KIB);
            let line =
                format!("{mode:10} {stage:9} peak {peak:5} of {most_peak:5} KiB, left {left:5} of {most_left:5}");
            println!("{line}");
            excesses.extend((peak > most_peak || left > most_left).then_some(line));
        }
    }
    assert!(excesses.is_empty(), "over budget:\n{}", excesses.join("\n"));
}

#[test]
fn the_trace_buffers_are_gone_after_aggregating() {
    const BUFFER: usize = 16 << 20;
    let workload = Workload::new();
    let [_, aggregate, ..] = usage(&workload.job(&["--ignore-stack-samples", &format!("--chunk-size={BUFFER}")]));
    assert!(aggregate.peak > BUFFER && aggregate.left < BUFFER / 8, "{aggregate:?}");
}

/// With contexts of one frame, the counters are as many as ever and the profile is as small as a flat one.
#[test]
fn the_counters_are_gone_after_generating() {
    let workload = Workload::new();
    for flags in [&[][..], &["--use-dwarf-correlation"]] {
        let [open, aggregate, _, generate, ..] = usage(&workload.job(flags).flag("--csprof-max-context-depth=1"));
        let counters = aggregate.left - open.left;
        assert!(generate.left < counters / 2, "{counters} bytes of counters, and then {generate:?}");
    }
}

#[test]
fn everything_is_gone_after_writing() {
    let workload = Workload::new();
    for (mode, flags) in MODES {
        let [.., refine, write] = usage(&workload.job(flags).format(Format::Text));
        assert!(refine.left > NOISE && write.left < NOISE, "{mode}: {refine:?}, and then {write:?}");
    }
}

#[test]
fn ten_copies_of_a_trace_do_not_raise_the_peak() {
    let workload = Workload::new();
    let recording = workload.maze.recording(SAMPLES / 2);
    let (start, samples) = (recording.start_records(), recording.sample_records());
    let as_text = |records: &[_]| Script::PLAIN.print(records).into_bytes();
    let forms = [
        ("text", as_text(&start), as_text(&samples)),
        ("perf.data", PerfData::default().pipe(&start), in_rounds(&samples)),
    ];
    for (form, start, samples) in forms {
        let [one, ten] = [1, 10].map(|copies| {
            let trace = workload.scratch.write("copies", [&start[..], &samples.repeat(copies)].concat());
            usage(&workload.job_without_trace(&[]).perf(trace)).iter().map(|stage| stage.peak).max().unwrap()
        });
        println!("{form}: {one} bytes for one copy, {ten} for ten");
        assert!(ten * 100 <= one * 115, "{form}: the peak rose from {one} bytes to {ten}");
    }
}

#[test]
fn a_failed_run_leaves_nothing_behind() {
    let workload = Workload::new();
    let scratch = &workload.scratch;
    let failures = [
        ("no such file", workload.job(&[]).perf(scratch.join("absent"))),
        ("limit", workload.job(&[]).perf(scratch.write("endless-line", "7".repeat(8 << 20)))),
        ("cannot hold", workload.job(&[]).format(Format::Binary)),
    ];
    for (cause, job) in failures {
        let level = HEAP.take_usage().left;
        let error = job.run().unwrap_err().to_string().to_lowercase();
        let Usage { peak, left } = HEAP.take_usage();
        assert!(error.contains(cause), "{error}");
        assert!(peak > level + 10 * NOISE, "`{cause}` came before any work");
        assert!(left < level + NOISE, "`{cause}` left {} bytes", left - level);
    }

    workload.job(&[]).run().unwrap();
    let fresh =
        Invocation::profgen(scratch.path()).flags("--binary maze --perf trace --output fresh").run().succeeded();
    support::profile::assert_same(&scratch.read("fresh"), &scratch.read("profile"), &fresh);
}
