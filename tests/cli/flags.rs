//! The command line: LLVM's spellings, and the flags that are refused.

use crate::fixture::{DEMO, PROBES};
use crate::support::command::{Invocation, Outcome};
use crate::support::profile;
use crate::support::scratch::Scratch;

/// Runs in the demo's folder, so that a whole command line fits in a string.
fn in_demo_folder(flags: &str) -> Outcome {
    Invocation::profgen(&DEMO.path("")).flags(flags).run()
}

#[test]
fn inputs_and_outputs_take_llvm_spellings() {
    for flags in [
        "--binary=demo --perfscript=perf.script --format=text --output=-",
        "-binary=demo -perfscript=perf.script -format=text -output=-",
        "-binary demo -perfscript perf.script -format text -output -",
        "--binary demo --ps perf.script --format text -o -",
        "--binary demo -ps=perf.script --format text -o=-",
        "--binary demo --perfdata perf.data --format text --o=-",
        "--binary demo -pd perf.data --format text --o -",
    ] {
        let outcome = in_demo_folder(flags).succeeded();
        profile::assert_same(&DEMO.read("expected/cs.txt"), &outcome.stdout, &outcome);
    }
    DEMO.job().input_at("--up", DEMO.path("expected/flat.unsymbolized")).gives("flat.txt");
}

#[test]
fn booleans_take_llvm_spellings() {
    for dashes in ["-", "--"] {
        for (value, expected) in
            [("", "flat.txt"), ("=1", "flat.txt"), ("=true", "flat.txt"), ("=0", "cs.txt"), ("=false", "cs.txt")]
        {
            DEMO.job().flags(&format!("{dashes}ignore-stack-samples{value}")).gives(expected);
        }
    }
}

#[test]
fn negative_numbers_are_values() {
    DEMO.job().flags("--compress-recursion -1 -csprof-max-context-depth=-1").gives_same_profile();
    PROBES.job().flags("-csprof-max-unsymbolized-context-depth -1").gives_same_profile();
}

#[test]
fn flags_for_messages_leave_the_profile_alone() {
    let flags = "--show-detailed-warning --show-density --show-mmap-events --profile-density-threshold=10 \
                 --profile-density-cutoff-hot=900000 --time";
    DEMO.job().flags(flags).gives_same_profile();
}

#[test]
fn disassembly_listings_are_refused_with_an_alternative() {
    for flag in [
        "--show-disassembly-only",
        "--show-source-locations",
        "--show-canonical-fname",
        "--show-pseudo-probe",
        "--disassemble-functions=main",
    ] {
        DEMO.job().flags(flag).is_refused(&["objdump|llvm-profgen"]);
    }
}

#[test]
fn the_flags_of_llvm_profgen_23_have_their_meaning_or_are_refused() {
    DEMO.job().flags("-time-profgen").gives_same_profile().mentions(&["symbolize"]);
    assert!(!DEMO.job().flags("--time-profgen=0").gives_same_profile().stderr.contains("symbolize"));
    DEMO.job().flags("--target-triple=x86_64-unknown-linux-gnu").gives_same_profile();
    DEMO.job().flags("--target-triple=armv8m.main-none-eabi").is_refused(&["target-triple", "x86-64"]);
    DEMO.job().flags("--etm trace").is_refused(&["--etm", "Arm"]);
    DEMO.job().flags("--etm-trace-id=16").is_refused(&["--etm-trace-id", "Arm"]);
    DEMO.job().flags("--sample-profile-format-version=105").is_refused(&["103", "104"]);
    in_demo_folder("--binary demo --perf perf.script -o - --llvm-compat=21").refused(&["22, 23"]);
}

#[test]
fn the_gcc_format_is_refused_with_an_alternative() {
    in_demo_folder("--binary demo --perf perf.script -o - --format=gcc").refused(&["gcc", "create_gcov|autofdo"]);
}

#[test]
fn the_binary_format_is_refused_where_it_would_lose_information() {
    let scratch = Scratch::default();
    PROBES.profgen(scratch.path()).flags("--format binary").run().refused(&["probe", "extbinary"]);
    DEMO.profgen(scratch.path()).flags("--format binary --gen-cs-nested-profile=0").run().refused(&["extbinary"]);
    assert!(scratch.entries().is_empty());
}

#[test]
fn bad_values_are_refused_by_name() {
    for (flag, value) in [
        ("compress-recursion", "-2"),
        ("profile-summary-cutoff-hot", "1000000"),
        ("trim-cold-profile", "perhaps"),
        ("jobs", "many"),
        ("no-such-flag", "1"),
    ] {
        DEMO.job().flags(&format!("--{flag}={value}")).is_refused(&[flag]);
    }
}

#[test]
fn a_binary_and_one_kind_of_input_are_required() {
    in_demo_folder("--perf perf.script -o -").refused(&["--binary"]);
    in_demo_folder("--binary demo -o -").refused(&["--perf"]);
    in_demo_folder("--binary demo -o - --perf perf.script --llvm-sample-profile expected/flat.txt")
        .refused(&["--llvm-sample-profile"]);
}

#[test]
fn a_file_without_a_flag_is_explained() {
    in_demo_folder("--binary demo perf.data").refused(&["perf.data", "--perf before"]);
    in_demo_folder("demo perf.data").refused(&["demo", "--binary before"]);
}

#[test]
fn features_that_are_switched_off_are_accepted() {
    DEMO.job().flags("-dwp= -debug-binary= -show-disassembly-only=0").gives_same_profile();
}

#[test]
fn messages_on_stdout_spoil_no_output() {
    in_demo_folder("--binary demo --perf perf.data --show-density -o -").refused(&["stdout"]);
    DEMO.job().flags("--show-density --stats-json -").is_refused(&["stdout"]);
}

#[test]
fn short_help_fits_a_screen_and_long_help_has_the_rest() {
    let short = in_demo_folder("-h").succeeded();
    let lines: Vec<&str> = short.stdout_text().lines().collect();
    assert!(lines.len() <= 24 && lines.iter().all(|line| line.len() <= 80), "{}", short.stdout_text());
    for command in ["record", "inspect", "show", "diff", "check", "carry", "merge", "completions", "man"] {
        assert!(lines.iter().any(|line| line.starts_with(&format!("  {command} "))), "{command} is not listed");
    }
    assert!(short.stdout_text().contains("profgen --binary"), "no example in\n{}", short.stdout_text());
    assert!(in_demo_folder("--help").succeeded().stdout_text().contains("--csspgo-preinliner"));
}

#[test]
fn a_flag_given_twice_is_never_passed_over() {
    let flags = "--binary demo -o - --llvm-sample-profile expected/flat.txt --llvm-sample-profile expected/cs.txt";
    in_demo_folder(flags).refused(&["--llvm-sample-profile", "more than once"]);
    DEMO.job().flags("-o other.prof").is_refused(&["--output", "more than once"]);
    DEMO.job().flags("--jobs 1 --jobs 1 --llvm-compat").gives_same_profile().did_not_warn();
    let job = DEMO.job().flags("--ignore-stack-samples --ignore-stack-samples=0");
    job.gives_same_profile().warned(&["--ignore-stack-samples", "only the last"]);
}
