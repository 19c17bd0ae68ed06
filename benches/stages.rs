//! Times each stage in each mode, on a generated program with made-up samples.
//!
//! `cargo bench -- probe-cs` runs only the benchmarks whose name holds that text.

#[path = "../tests/support/mod.rs"]
pub mod support;

use profgen::Job;
use support::maze::{MODES, Maze};
use support::perf_data::PerfData;
use support::scratch::Scratch;
use support::script::Script;

const SAMPLES: usize = 50_000;
const RUNS: usize = 7;

fn main() {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let scratch = Scratch::default();
    let maze = Maze::build(&scratch);
    let records = maze.recording(SAMPLES).records();
    let traces = [
        ("text", scratch.write("perf.script", Script::PLAIN.print(&records))),
        ("perf.data", scratch.write("perf.data", PerfData::default().file(&records))),
    ];
    drop(records);

    println!("{:32} {:>10} {:>10} {:>10}", format!("milliseconds in {RUNS} runs"), "least", "median", "most");
    for (mode, flags) in MODES {
        for (form, trace) in &traces {
            let name = format!("{mode}/{form}");
            if name.contains(&filter) {
                let job = Job::new(&maze.binary).perf(trace).output(scratch.join("profile"));
                report(&name, &flags.iter().fold(job, Job::flag));
            }
        }
    }
}

fn report(name: &str, job: &Job) {
    let runs: [_; RUNS] = std::array::from_fn(|_| {
        let mut stages = Vec::new();
        job.run_observed(|stage| stages.push(stage.clone())).expect("a profile");
        stages
    });
    for (index, stage) in runs[0].iter().enumerate() {
        let mut times = runs.each_ref().map(|stages| stages[index].seconds() * 1000.0);
        times.sort_by(f64::total_cmp);
        let name = format!("{name}/{}", stage.name());
        println!("{name:32} {:10.2} {:10.2} {:10.2}", times[0], times[RUNS / 2], times[RUNS - 1]);
    }
}
