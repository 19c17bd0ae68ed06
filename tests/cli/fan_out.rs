//! A dispatcher has many callers, and calls another function for each. Its counts grow long enough for additions to them
//! to be postponed, and each pass must still end with all of them.

use std::collections::BTreeSet;

use crate::fixture::{DEMO, Job, PROBES};

const CALLERS: usize = 1000;

fn lines_with<'a>(output: &'a [u8], word: &str) -> Vec<&'a str> {
    str::from_utf8(output).unwrap().lines().filter(|line| line.contains(word)).map(str::trim).collect()
}

#[track_caller]
fn assert_has_every_call(job: Job) {
    job.run().succeeded();
    let mut calls: Vec<_> = (0..CALLERS).map(|index| format!("target{index:03}:1")).collect();
    calls.insert(0, format!("1: {CALLERS}"));
    assert_eq!(lines_with(&job.output(), "target"), [calls.join(" ")]);
}

fn dispatcher_under(between: &str) -> Job {
    let mut profile = String::new();
    for index in 0..CALLERS {
        if !between.is_empty() {
            profile += &format!("[caller{index}:1 @ {between}]:1:0\n 1: 1\n");
        }
        let frame = if between.is_empty() { String::new() } else { format!("{between}:2 @ ") };
        profile += &format!("[caller{index}:1 @ {frame}dispatch]:1:0\n 1: 1 target{index:03}:1\n");
    }
    DEMO.job().input("--llvm-sample-profile", profile)
}

#[test]
fn in_promotion_in_merging_cold_contexts_and_in_nesting() {
    for flags in [
        "--csspgo-preinliner=1",
        "--csspgo-preinliner=0 --csprof-merge-cold-context=1 --profile-summary-hot-count=100",
        "--csspgo-preinliner=0 --csprof-merge-cold-context=0",
    ] {
        for between in ["", "wrapper"] {
            assert_has_every_call(dispatcher_under(between).flags(flags).flags("--generate-merged-base-profiles=0"));
        }
    }
}

/// Each stack has a branch of its own, and all are cut down to their innermost call.
#[test]
fn in_a_tally() {
    let recording = PROBES.recording();
    let code = &recording.mappings[0];
    let taken = recording.samples.iter().flat_map(|sample| &sample.branches);
    let ends = taken.flat_map(|branch| [branch.source, branch.target]);
    let offsets: BTreeSet<u64> = ends.filter_map(|end| end.checked_sub(code.start)).collect();
    let instructions: Vec<u64> = offsets.into_iter().take(32).collect();

    let innermost = instructions[0];
    let mut shard = String::new();
    let mut branches = Vec::new();
    for source in &instructions {
        for target in &instructions {
            let branch = format!("{source:x}->{target:x}:1");
            shard += &format!("[{source:#x} @ {target:#x} @ {innermost:#x}]\n  0\n  1\n  {branch}\n");
            branches.push(branch);
        }
    }
    let job = PROBES.job().input("--unsymbolized-profile", shard);
    let job = job.flags("--skip-symbolization --csprof-max-context-depth=1");
    job.run().succeeded();
    let output = job.output();
    assert_eq!(lines_with(&output, "["), [format!("[{innermost:#x}]")]);
    assert_eq!(lines_with(&output, "->"), branches);
}
