//! `cargo profgen` on a small workspace, with the real cargo, rustc and recorder. rustc's remarks say what it applied.

#![cfg(all(feature = "record", target_os = "linux", target_arch = "x86_64"))]

#[path = "../support/mod.rs"]
pub mod support;

mod project;

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use project::Project;
use support::command::Outcome;

const REMARKS: &str = "build.rustflags = ['--cfg=a', '-Cremark=sample-profile-impl']";
const TRAINING: &str = "target/profgen/training/release/app";
const OPTIMIZED: &str = "target/profgen/optimized/release/app";

/// The largest count in rustc's "Applied N samples" remarks about the hot library.
fn most_samples_applied(outcome: &Outcome) -> u64 {
    let count = |line: &str| line.split_once("Applied ")?.1.split_once(" samples")?.0.parse().ok();
    outcome.stderr.lines().filter(|line| line.contains("engine/src/lib.rs")).filter_map(count).max().unwrap_or(0)
}

#[track_caller]
fn applied(outcome: Outcome) -> Outcome {
    assert!(most_samples_applied(&outcome) >= 100, "{outcome}");
    outcome.succeeded()
}

/// The crates that cargo compiled last, after the build for profiling.
fn recompiled(outcome: &Outcome) -> Vec<&str> {
    let last_build = outcome.stderr.rsplit("\nfit ").next().unwrap();
    let mut crates: Vec<_> =
        last_build.split("Compiling ").skip(1).map(|rest| rest.split(' ').next().unwrap()).collect();
    crates.sort_unstable();
    crates
}

#[test]
fn one_command_keeps_the_rustflags_and_applies_the_samples() {
    let project = Project::new(&format!("{REMARKS}\nbuild.rustc-wrapper = 'bin/wrapper'\nbuild.build-dir = 'shared'"));
    project.add_tool("wrapper", r#"echo "$*" >>"${0%/*}/log"; exec "$@""#);
    let outcome = applied(project.shell("cd app && cargo profgen run -- 1000000"));
    assert_eq!(outcome.stdout_text(), "525\n");
    outcome.mentions(&["relies on unstable flags", "-for-profiling", OPTIMIZED]);

    assert_eq!(project.output_of(OPTIMIZED), "flags a, build script a, bootstrap false");
    assert_eq!(project.output_of(&format!("{OPTIMIZED} 1000000")), "525");
    assert!(project.read(TRAINING).contains(".debug_info"));
    assert!(!project.read(OPTIMIZED).contains(".symtab"), "the user's `strip` was lost");
    assert!(project.read("target/CACHEDIR.TAG").starts_with("Signature: 8a477f597d28d172789f06886806bc55"));
    assert!(!project.join("target/release").exists() && !project.join("shared").exists());

    let log = project.read("bin/log");
    let with_profile = log.lines().filter(|line| line.contains("profile-sample-use="));
    let crates: Vec<_> =
        with_profile.map(|line| line.split("--crate-name ").nth(1).unwrap().split(' ').next()).collect();
    assert_eq!(crates, ["vendored", "engine", "app"].map(Some));
}

/// cargo takes the first of its four sources that has any, and only that one.
#[test]
fn rustflags_come_from_where_cargo_takes_them() {
    let for_targets = "target.x86_64-unknown-linux-gnu.rustflags = '--cfg b'\ntarget.'cfg(unix)'.rustflags = '--cfg c'";
    let project = Project::new(&format!("build.rustflags = '--cfg a'\n{for_targets}"));
    let encoded = r#"RUSTFLAGS='--cfg d' CARGO_ENCODED_RUSTFLAGS=$'--cfg\x1fe="x y"'"#;
    for (variables, flags) in [("", "bc"), ("RUSTFLAGS='--cfg d'", "d"), (encoded, "e")] {
        let printed = project.output_of(&format!("{variables} cargo profgen build && {TRAINING}"));
        assert_eq!(printed, format!("flags {flags}, build script -, bootstrap false"));
    }

    project.configure("");
    let options = r#"--target x86_64-unknown-linux-gnu --config 'build.rustflags="--cfg a"' --target-dir out"#;
    let program = "out/profgen/training/x86_64-unknown-linux-gnu/release/app";
    let printed = project.output_of(&format!("cargo profgen build {options} && {program}"));
    assert_eq!(printed, "flags a, build script -, bootstrap false");
}

#[test]
fn each_step_runs_alone_and_a_changed_profile_rebuilds() {
    let project = Project::new(REMARKS);
    project.shell("cargo profgen generate").refused(&["nothing has been recorded", "cargo profgen record"]);
    project.shell("cargo profgen optimize").refused(&["sample.prof", "no such profile"]);
    project.shell("cargo profgen build").succeeded().mentions(&[TRAINING]);
    project.shell("cargo profgen record run -o long.data -- 2000000").succeeded().mentions(&["wrote    long.data"]);
    project.shell("cargo profgen generate --perf long.data --sample-profile older.prof").succeeded();
    project.shell("cargo profgen record run 1000000 && cargo profgen generate").succeeded();

    let all = ["app", "engine", "vendored"];
    assert_eq!(recompiled(&applied(project.shell("cargo profgen optimize"))), all);
    assert_eq!(
        recompiled(&project.shell("touch target/profgen/sample.prof; cargo profgen optimize").succeeded()),
        [""; 0]
    );
    assert_eq!(recompiled(&applied(project.shell("cargo profgen optimize --sample-profile older.prof"))), all);

    // A new version number changes every symbol of the crate.
    project.set_engine_version("1.0.1");
    let as_it_is = project.shell("cargo profgen optimize --keep-symbols").succeeded();
    assert_eq!(most_samples_applied(&as_it_is), 0, "{as_it_is}");
    applied(project.shell("cargo profgen optimize")).mentions(&["by a new symbol"]);
    project.shell("cargo profgen generate").refused(&["record again"]);
}

#[test]
fn unit_tests_and_benchmarks_train_the_program() {
    let project = Project::new(REMARKS);
    let tested = applied(project.shell("cargo profgen test --workspace a_million -- --exact"));
    assert!(tested.stdout_text().contains("test a_million ... ok"), "{tested}");
    let benchmarked = applied(project.shell("cargo profgen bench --bench million"));
    assert_eq!(recompiled(&benchmarked), ["app", "engine", "vendored"]);
    benchmarked.mentions(&["deps/million-", OPTIMIZED]);
}

#[test]
fn its_own_tests_train_a_library() {
    let project = Project::new(REMARKS);
    applied(project.shell("cargo profgen test -p engine --lib --no-fail-fast --color never")).mentions(&["new symbol"]);
    let with_lto = project.shell("cargo profgen optimize -p engine --config profile.release.lto=true");
    with_lto.warned(&["were not checked", "with LTO"]);
    project.write("contexts.prof", "[main:1 @ work]:5:1\n 0: 5\n");
    project.shell("cargo profgen optimize -p engine --sample-profile contexts.prof").warned(&["unnested contexts"]);
    project.shell("cargo profgen record run -o target").refused(&["is a directory", "name a file"]);
}

#[test]
fn a_profile_of_other_code_is_not_used_in_silence() {
    let project = Project::new("");
    let foreign = "_ZN5other3hot17h0123456789abcdefE:500:1\n 0: 500\nluaV_execute:400:1\n 0: 400\n";
    project.write("foreign.prof", foreign);
    project.write("mostly.prof", &format!("{foreign}main:100:1\n 0: 100\n"));
    project.shell("cargo profgen optimize --sample-profile foreign.prof").refused(&["none of the profile's samples"]);
    project.write("c.prof", "longest:500:1\n 0: 500\nmain:100:1\n 0: 100\n");
    project.shell("cargo profgen optimize --sample-profile c.prof").refused(&["none of the profile's samples"]);
    project.shell("cargo profgen optimize --sample-profile mostly.prof").warned(&["only 10.0% of mostly.prof"]);
    project.shell("cargo profgen optimize --sample-profile Cargo.toml").refused(&["Cargo.toml"]);
    project.shell("cargo profgen build --profile dev").warned(&["does not optimize"]);
}

/// The script stands for a later rustc: it lists and takes only the newer names.
#[test]
fn the_flags_are_spelt_as_the_compiler_lists_them() {
    let project = Project::new(&format!("{REMARKS}\nbuild.rustc = 'bin/later-rustc'"));
    let script = r#"
        case "$*" in
            "-C help") echo "    -C profile-sample-use=val -- a file"; exit ;;
            "-Z help") echo "    -Z debuginfo-for-profiling=val -- discriminators"; exit ;;
            *-Zdebug-info-for-profiling*|*-Zprofile-sample-use*) echo "unknown option" >&2; exit 1 ;;
        esac
        if RUSTC_BOOTSTRAP=1 rustc -Z help | grep -q ' debug-info-for-profiling='; then
            set -- "${@/#-Zdebuginfo-for-profiling/-Zdebug-info-for-profiling}"
        fi
        if ! rustc -C help | grep -q ' profile-sample-use='; then
            set -- "${@/#-Cprofile-sample-use/-Zprofile-sample-use}"
        fi
        exec rustc "$@""#;
    project.add_tool("later-rustc", script);
    applied(project.shell("cargo profgen run 1000000")).mentions(&[": -Zdebuginfo-for-profiling\n"]);
}

/// The script stands for perf, first on a machine without branch records and then on one from AMD.
#[test]
fn perf_is_used_only_where_it_has_branch_records() {
    let project = Project::new(REMARKS);
    project.add_tool("perf", "echo 'no branch stack sampling' >&2; exit 255");
    project.shell("cargo profgen record run --sampler perf").refused(&["no branch stack sampling"]);
    project.shell("cargo profgen record run --period 5000").warned(&["in software", "--period has no effect"]);

    let script = r#"
        [[ "$*" == "record -N -j any,u -e cpu/event=0xc4/u -c 100003 -o "* ]] || exit 129
        echo "${12##*/}" >>perf.log
        exec profgen record --no-stacks "${@:9}""#;
    project.add_tool("perf", script);
    applied(project.shell("cargo profgen run 1000000")).mentions(&["perf's branch records"]);
    assert_eq!(project.read("perf.log"), "true\ncargo\n");
}

#[test]
fn a_failure_ends_the_loop_and_keeps_the_earlier_recording() {
    let project = Project::new("");
    project.write("target/profgen/perf.data", "earlier");
    project.shell("cargo profgen run fail").refused(&["the workload failed", "perf.data.failed"]);
    project.write("engine/src/lib.rs", "mistake");
    project.shell("cargo profgen run").refused(&["engine/src/lib.rs", "`cargo build` failed"]);
    assert_eq!(project.read("target/profgen/perf.data"), "earlier");
    assert!(!project.join(OPTIMIZED).exists());
}

#[test]
fn ctrl_c_ends_a_server_and_the_loop_goes_on() {
    let project = Project::new("");
    // A shell that runs the tests in the background has them ignore the signal.
    let mut command = project.invocation("exec env --default-signal=INT cargo profgen run -q serve").command();
    let mut job = command.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
    let mut answers = BufReader::new(job.stdout.take().unwrap()).lines();
    assert_eq!(answers.next().unwrap().unwrap(), "525");
    project.shell(&format!("kill -INT -- -{}", job.id())).succeeded();
    assert!(job.wait().unwrap().success());
    assert_eq!(project.output_of(&format!("{OPTIMIZED} 1000000")), "525");
}
