//! What the samples say.

use std::collections::HashMap;

use crate::sandbox::{PROFGEN, Sandbox, succeed, text, wait_until};

/// The taken branches of `known_flow.s` by label, each with the return addresses on the stack after it.
#[derive(Default)]
struct Model {
    branches: Vec<(&'static str, &'static str, Vec<&'static str>)>,
    stack: Vec<&'static str>,
}

impl Model {
    /// The state repeats after 1,024 rounds. The extra ones cover samples that straddle that point.
    fn new() -> Self {
        let mut model = Self { stack: vec!["after_run"], ..Self::default() };
        let mut state = 0;
        for _ in 0..1024 + 32 {
            state = (state * 5 + 3) % 1024;
            model.round(state);
        }
        model
    }

    fn round(&mut self, state: u32) {
        if state & 32 == 0 {
            self.jump("skip_recursion", "after_recursion");
        } else {
            let depth = state >> 8;
            self.call("call_recursion", "recursion", "after_recursion");
            (0..depth).for_each(|_| self.call("call_self", "recursion", "after_self"));
            self.jump("skip_self", "after_self");
            (0..=depth).for_each(|_| self.leave("leave_recursion"));
        }
        if state > 20 * 20 {
            self.jump("skip_fill", "after_fill");
        }
        if state & 64 == 0 {
            self.call("call_indirect", "leaf", "after_indirect");
        } else {
            self.call("call_indirect", "tail_call", "after_indirect");
            self.jump("tail_call", "leaf");
        }
        if state < 64 {
            (1..200).for_each(|_| self.jump("repeat_leaf", "leaf_loop"));
        } else {
            self.jump("skip_loop", "leave_leaf");
        }
        self.leave("leave_leaf");
        self.jump("repeat", "round");
    }

    fn jump(&mut self, from: &'static str, to: &'static str) {
        self.branches.push((from, to, self.stack.clone()));
    }

    fn call(&mut self, from: &'static str, to: &'static str, return_address: &'static str) {
        self.stack.insert(0, return_address);
        self.jump(from, to);
    }

    fn leave(&mut self, from: &'static str) {
        let to = self.stack.remove(0);
        self.jump(from, to);
    }
}

#[test]
fn branches_are_real_and_consecutive_and_stacks_exact() {
    let sandbox = Sandbox::new();
    sandbox.compile("known_flow.s", "known_flow", &["-no-pie"]);
    let symbols = sandbox.symbols("known_flow");
    let address = |label: &str| symbols[label].start;
    let model = Model::new();
    let mut stack_after: HashMap<Vec<(u64, u64)>, Vec<u64>> = HashMap::new();
    for window in model.branches.windows(32) {
        let branches = window.iter().map(|(from, to, _)| (address(from), address(to))).collect();
        stack_after.insert(branches, window[31].2.iter().map(|label| address(label)).collect());
    }

    let trace = sandbox.record("--frequency 5000 ./known_flow");
    let (flow, exit) = (address("round")..address("end_of_flow"), address("finished")..address("recursion"));
    let mut checked = 0;
    for sample in &trace.samples {
        // A sample at either end of a stretch is shorter, and does not tell one state from another.
        let is_full = sample.branches.len() == 32;
        // The model leaves out the way into the loop and out of it.
        if is_full && sample.branches.iter().all(|(from, _)| flow.contains(from) && !exit.contains(from)) {
            let stack = stack_after.get(&sample.branches).unwrap_or_else(|| panic!("not real: {:x?}", sample.branches));
            let in_program = sample.callers.iter().take_while(|&&caller| caller < flow.end);
            assert_eq!(*stack, in_program.copied().collect::<Vec<_>>());
            assert_eq!(sample.ip, sample.branches[31].1);
            checked += 1;
        }
    }
    assert!(checked >= 100 && checked >= trace.samples.len() * 9 / 10, "{checked} of {}", trace.samples.len());
}

#[test]
fn samples_follow_branch_counts_rather_than_time() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record("--frequency 5000 ./scenarios unequal_loops");
    let symbols = sandbox.symbols("scenarios");
    let [short, long] = ["short_loop", "long_loop"].map(|name| trace.samples_in(&symbols[name]).len());
    assert!(short > 0 && long < 4 * short && short < 4 * long, "{short} and {long} samples");
}

#[test]
fn long_rep_loops_are_not_branches() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record("./scenarios long_rep_loops");
    let samples = trace.samples_in(&sandbox.symbols("scenarios")["long_rep_loops"]);
    assert!(!samples.is_empty());
    assert!(samples.iter().flat_map(|sample| &sample.branches).all(|(from, to)| from != to));
}

#[test]
fn sampling_ends_at_the_limit_and_the_program_finishes() {
    let sandbox = Sandbox::new();
    let output = succeed(&mut sandbox.recorder("--max-samples 10 ./scenarios work 2"));
    assert_eq!(text(&output.stdout), "done\n");
    assert!(text(&output.stderr).starts_with("wrote 10 samples"));
    assert_eq!(sandbox.trace().samples.len(), 10);
}

#[test]
fn samples_without_stacks_give_a_flat_profile_and_lose_no_prologue() {
    let sandbox = Sandbox::new();
    sandbox.compile("known_counts.c", "known_counts", &["-g", "-no-pie", "-pthread"]);
    let trace = sandbox.record("--no-stacks ./known_counts after nothing");
    assert!(trace.samples.iter().all(|sample| sample.callers.is_empty()));

    let words = [PROFGEN, "--binary", "known_counts", "--perf", "perf.data", "--format", "text", "-o", "profile"];
    let output = succeed(&mut sandbox.command(&words));
    let summary = text(&output.stderr);
    assert!(summary.contains("flat") && !summary.contains("prologue"), "{summary}");
    assert!(std::fs::read_to_string(sandbox.path("profile")).unwrap().contains("step_7:"));
}

#[test]
fn delay_and_duration_choose_a_part_of_the_run() {
    let sandbox = Sandbox::new();
    let symbols = sandbox.symbols("scenarios");
    let trace = sandbox.record("--delay 3600 ./scenarios work 1");
    assert!(trace.samples.is_empty());
    std::fs::remove_file(sandbox.path("perf.data")).unwrap();

    // The file is complete while the program still runs.
    let (mut recorder, output) = sandbox.serve("--quiet --delay 0.01 --duration 1");
    wait_until(|| sandbox.path("perf.data").exists());
    assert!(!sandbox.trace().samples_in(&symbols["work_a"]).is_empty());
    assert!(recorder.try_wait().unwrap().is_none());
    assert!(recorder.wait().unwrap().success());
    assert_eq!(std::io::read_to_string(output).unwrap(), "done\n");
}

#[test]
fn frequency_counts_cpu_time_only() {
    let sandbox = Sandbox::new();
    let mut recorder = sandbox.recorder("--frequency 50 sh -c");
    let output = succeed(recorder.arg("sleep 1; exec ./scenarios work 3"));
    let stops: u32 = text(&output.stderr).split(' ').nth(4).unwrap().parse().unwrap();
    // The work takes 0.6 s of CPU time.
    assert!((10..=36).contains(&stops), "{stops} stops");
}

#[test]
fn long_recordings_have_rounds() {
    let sandbox = Sandbox::new();
    // A loaded machine takes fewer samples in the same CPU time.
    let mut traces = (2..7).map(|size| sandbox.record(&format!("--frequency 5000 ./scenarios work {}", 1 << size)));
    let trace = traces.find(|trace| trace.samples.len() > 1000).unwrap();
    assert!(trace.rounds >= trace.samples.len() / 1000);
}
