//! Every line of every `testdata/*/cases` and `testdata/*/cases-23` gives the file that llvm-profgen wrote for it.

use std::fs;

use crate::fixture::{DEMO, FIXTURES, OUTPUT, PROBES};
use crate::support::command::Invocation;
use crate::support::scratch::Scratch;
use crate::support::{in_repository, profile, read, read_text};

#[test]
fn every_case_matches_llvm_profgen_22() {
    check_cases("cases", "expected", "--llvm-compat");
}

#[test]
fn every_case_matches_llvm_profgen_23() {
    check_cases("cases-23", "expected-23", "--llvm-compat=23");
}

/// So the cases above would notice if the flag's value were ignored.
#[test]
fn the_two_releases_differ_and_the_default_has_the_order_of_22() {
    let profile = |flag: &str| {
        let scratch = Scratch::default();
        let flags = format!("--generate-merged-base-profiles --format text -o - {flag}");
        PROBES.profgen(scratch.path()).flags(&flags).run().succeeded().stdout
    };
    assert!(PROBES.read("expected-23/merged-bases.txt") != PROBES.read("expected/merged-bases.txt"));
    for flag in ["", "--llvm-compat", "--llvm-compat=22"] {
        assert_eq!(profile::difference(&PROBES.read("expected/merged-bases.txt"), &profile(flag)), None, "{flag}");
    }
}

fn check_cases(list: &str, expected_folder: &str, compat_flag: &str) {
    let scratch = Scratch::default();
    let folders = fs::read_dir(in_repository("testdata")).unwrap().map(|entry| entry.unwrap().path());
    let mut checked = 0;
    let mut failures = Vec::new();
    for folder in folders.filter(|folder| folder.join(list).exists()) {
        for case in read_text(folder.join(list)).lines() {
            let (expected, flags) = case.split_once(' ').expect("a file name, then flags");
            let invocation =
                Invocation::profgen(&folder).flags(flags).arg(compat_flag).flags("--perfscript perf.script");
            let outcome = invocation.arg("--output").arg(scratch.join(OUTPUT)).run().succeeded();
            let difference =
                profile::difference(&read(folder.join(expected_folder).join(expected)), &scratch.read(OUTPUT));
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

/// The traces are short, which is no fault here.
const ANY_DENSITY: &str = "--profile-density-threshold=0";

#[test]
fn unsymbolized_counters_give_the_profile_of_their_trace() {
    for fixture in FIXTURES {
        fixture
            .job()
            .flags(ANY_DENSITY)
            .input_at("--unsymbolized-profile", fixture.path("expected/flat.unsymbolized"))
            .gives("flat.txt")
            .did_not_warn();
    }
}

/// llvm-profgen writes these counters, but crashes on reading them.
#[test]
fn unsymbolized_probe_contexts_give_the_profile_of_their_trace() {
    PROBES
        .job()
        .flags(ANY_DENSITY)
        .input_at("--unsymbolized-profile", PROBES.path("expected/cs.unsymbolized"))
        .gives_same_profile()
        .did_not_warn();
}
