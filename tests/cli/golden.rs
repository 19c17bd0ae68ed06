//! Every line of every `testdata/*/cases` gives the file that llvm-profgen wrote for it.

use std::fs;

use crate::fixture::{DEMO, FIXTURES, OUTPUT, PROBES};
use crate::support::command::Invocation;
use crate::support::scratch::Scratch;
use crate::support::{in_repository, profile, read, read_text};

#[test]
fn every_case_matches_llvm_profgen() {
    let scratch = Scratch::default();
    let folders = fs::read_dir(in_repository("testdata")).unwrap().map(|entry| entry.unwrap().path());
    let mut checked = 0;
    let mut failures = Vec::new();
    for folder in folders.filter(|folder| folder.join("cases").exists()) {
        for case in read_text(folder.join("cases")).lines() {
            let (expected, flags) = case.split_once(' ').expect("a file name, then flags");
            let invocation = Invocation::profgen(&folder).flags(flags).flags("--llvm-compat --perfscript perf.script");
            let outcome = invocation.arg("--output").arg(scratch.join(OUTPUT)).run().succeeded();
            let difference = profile::difference(&read(folder.join("expected").join(expected)), &scratch.read(OUTPUT));
            failures.extend(difference.map(|difference| format!("{expected}: {difference}\n{outcome}")));
            checked += 1;
        }
    }
    assert!(checked > 0, "found no case");
    assert!(failures.is_empty(), "{} of {checked} cases differ\n\n{}", failures.len(), failures.join("\n\n"));
}

#[test]
fn ordinary_programs_need_no_compatibility_flag() {
    for fixture in FIXTURES {
        let scratch = Scratch::default();
        let outcome = fixture.profgen(scratch.path()).flags("--format text -o -").run().succeeded();
        profile::assert_same(&fixture.read("expected/cs.txt"), &outcome.stdout, &outcome);
    }
}

#[test]
fn the_demo_perf_data_gives_the_profile_of_its_script() {
    DEMO.job().input_at("--perf", DEMO.path("perf.data")).gives_same_profile().did_not_warn();
}

#[test]
fn unsymbolized_counters_give_the_profile_of_their_trace() {
    for fixture in FIXTURES {
        fixture.job().input_at("--unsymbolized-profile", fixture.path("expected/flat.unsymbolized")).gives("flat.txt");
    }
}

/// llvm-profgen writes these counters, but crashes on reading them.
#[test]
fn unsymbolized_probe_contexts_give_the_profile_of_their_trace() {
    PROBES.job().input_at("--unsymbolized-profile", PROBES.path("expected/cs.unsymbolized")).gives_same_profile();
}
