//! Where the profile goes, and what is left when it cannot get there.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use crate::fixture::{DEMO, EARLIER_OUTPUT, OUTPUT};
use crate::support::command::{Invocation, Outcome, PROFGEN};
use crate::support::profile;
use crate::support::scratch::Scratch;

fn folder_with_earlier_output() -> Scratch {
    let scratch = Scratch::default();
    scratch.write(OUTPUT, EARLIER_OUTPUT);
    scratch
}

#[track_caller]
fn assert_only_earlier_output(scratch: &Scratch) {
    assert_eq!(scratch.entries(), [OUTPUT]);
    assert_eq!(scratch.read(OUTPUT), EARLIER_OUTPUT);
}

/// The first command of the README.
#[test]
fn the_default_is_extbinary_named_after_the_binary() {
    let scratch = Scratch::default();
    let outcome = DEMO.profgen(scratch.path()).run().succeeded().did_not_warn().mentions(&["demo.prof"]);
    assert_eq!(scratch.entries(), ["demo.prof"]);
    profile::assert_same(&DEMO.read("expected/cs.extbinary"), &scratch.read("demo.prof"), &outcome);
}

#[test]
fn every_format_can_go_to_a_pipe() {
    let scratch = Scratch::default();
    for (format, expected) in [("text", "cs.txt"), ("binary", "cs.binary"), ("extbinary", "cs.extbinary")] {
        let outcome = DEMO.profgen(scratch.path()).flags("-o - --format").arg(format).run().succeeded();
        profile::assert_same(&DEMO.read(&format!("expected/{expected}")), &outcome.stdout, &outcome);
    }
    assert!(scratch.entries().is_empty());
}

#[test]
fn an_empty_profile_is_written_only_on_request() {
    let mut recording = DEMO.recording();
    let executable = recording.executable().clone();
    recording.samples.retain(|sample| sample.branches.iter().all(|branch| !executable.contains(branch.target)));
    assert!(!recording.samples.is_empty(), "the demo's trace begins in the loader");

    let job = DEMO.job().script(&recording.records());
    job.is_refused(&["--allow-empty"]);
    let job = job.flags("--allow-empty");
    job.run().succeeded();
    assert_eq!(job.output(), b"");
}

#[test]
fn no_output_replaces_another_or_an_input() {
    let scratch = folder_with_earlier_output();
    DEMO.profgen(scratch.path()).flags("-o new --report ./new").run().refused(&["two outputs"]);
    let flags = format!("--unsymbolized-profile {OUTPUT} --report {OUTPUT}");
    DEMO.profgen(scratch.path()).flags(&flags).run().refused(&["replace this input"]);
    assert_only_earlier_output(&scratch);
}

#[test]
fn a_missing_folder_is_named() {
    let scratch = Scratch::default();
    DEMO.profgen(scratch.path()).flags("-o absent/").run().refused(&["directory"]);
    DEMO.profgen(scratch.path()).flags("-o absent/demo.prof").run().refused(&["absent"]);
}

#[test]
fn a_full_device_is_an_error() {
    let scratch = Scratch::default();
    let full = File::options().write(true).open("/dev/full").unwrap();
    DEMO.profgen(scratch.path()).flags("-o -").run_with_stdout(full).refused(&["no space"]);
}

/// A limit on file size stands in for a disk that fills up halfway through the profile.
#[test]
fn a_failed_write_leaves_the_earlier_profile_whole() {
    let scratch = folder_with_earlier_output();
    let limited = Invocation::new("sh", scratch.path()).arg("-c").arg(r#"trap '' XFSZ; ulimit -f 1; exec "$0" "$@""#);
    let invocation = limited.arg(PROFGEN).arg("--binary").arg(DEMO.path("demo")).arg("--perf");
    invocation
        .arg(DEMO.path("perf.script"))
        .flags("--format text -o")
        .arg(OUTPUT)
        .run()
        .refused(&[OUTPUT, "too large"]);
    assert_only_earlier_output(&scratch);
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let scratch = Scratch::default();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let outcome = DEMO.profgen(scratch.path()).flags("--quiet --format text -o -").run_with_stdout(writer);
    assert_eq!(outcome.stderr, "", "{outcome}");
    assert!(scratch.entries().is_empty());
}

#[test]
fn ctrl_c_leaves_the_earlier_profile_whole() {
    let scratch = folder_with_earlier_output();
    // A shell starts background jobs with the signal ignored, and the tests may be one.
    let invocation = Invocation::new("env", scratch.path()).arg("--default-signal=INT").arg(PROFGEN);
    let invocation = invocation.arg("--binary").arg(DEMO.path("demo"));
    let mut child = invocation.flags("--perf - -o").arg(OUTPUT).command().stdin(Stdio::piped()).spawn().unwrap();
    // The trace is larger than a pipe, so this write returns only once profgen is reading. It then waits for more.
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(DEMO.script().as_bytes()).unwrap();
    Invocation::new("sh", scratch.path()).arg("-c").arg(format!("kill -INT {}", child.id())).run().succeeded();
    drop(stdin);

    let status = child.wait().unwrap();
    assert!(status.signal() == Some(libc::SIGINT) || status.code() == Some(128 + libc::SIGINT), "{status}");
    assert_only_earlier_output(&scratch);
}

/// Runs a shell line in which `profgen` stands for the command with the demo's binary and trace.
fn in_shell(scratch: &Scratch, line: &str) -> Outcome {
    let script = format!(r#"b=$1 t=$2; profgen() {{ "$0" -q --binary "$b" --perf "$t" --format text "$@"; }}; {line}"#);
    let shell = Invocation::new("sh", scratch.path()).arg("-c").arg(script);
    shell.arg(PROFGEN).arg(DEMO.path("demo")).arg(DEMO.path("perf.script")).run()
}

#[test]
fn a_link_to_a_new_file_stays_a_link() {
    let scratch = Scratch::default();
    in_shell(&scratch, "umask 022; mkdir store; ln -s store/v2 middle; ln -s middle current; profgen -o current")
        .succeeded();
    assert!(scratch.join("current").is_symlink() && scratch.join("middle").is_symlink());
    assert_eq!(scratch.read("store/v2"), DEMO.read("expected/cs.txt"));
    assert_eq!(scratch.join("store/v2").metadata().unwrap().mode() & 0o777, 0o644);
}

#[test]
fn a_descriptor_is_written_at_its_position() {
    let expected = [b"before\n", &DEMO.read("expected/cs.txt")[..], b"after\n"].concat();
    for line in [
        "echo before >log; profgen -o /dev/stdout >>log; echo after >>log",
        "{ echo before >&3; profgen -o /dev/fd/3; echo after >&3; } 3>log",
        "exec 3>>log; echo before >&3; profgen -o /proc/$$/fd/3; echo after >&3",
        "mkfifo pipe; { echo before; cat pipe; echo after; } >log & profgen -o pipe; wait",
    ] {
        let scratch = Scratch::default();
        in_shell(&scratch, line).succeeded();
        assert_eq!(scratch.read("log"), expected, "{line}");
    }
}

#[test]
fn two_outputs_never_share_a_file() {
    for line in [
        "profgen --output-dir new --report ./new/../new/demo.prof",
        "ln -s target link; profgen -o link --report target",
        "profgen -o - --stats-json /dev/stdout",
        "profgen -o - --report page >page",
    ] {
        in_shell(&Scratch::default(), line).refused(&["two outputs"]);
    }
    in_shell(&Scratch::default(), "profgen -o /dev/null --report /dev/null").succeeded();
    in_shell(&Scratch::default(), "profgen -o - --stats-json /dev/stdout >/dev/null").succeeded();
    in_shell(&Scratch::default(), "profgen -o - --stats-json - >/dev/null").refused(&["two outputs"]);
    in_shell(&Scratch::default(), "profgen -o out --report /dev/fd/3 3>&-").refused(&["/dev/fd/3"]);
}

#[test]
fn a_failure_of_one_output_leaves_the_others_as_they_were() {
    for flags in ["--stats-json -", "--show-density"] {
        let scratch = folder_with_earlier_output();
        in_shell(&scratch, &format!("profgen -o {OUTPUT} {flags} >/dev/full")).refused(&["no space"]);
        assert_only_earlier_output(&scratch);
    }
}

/// The report's folder goes while the trace is being read, so the last rename fails after the others were made.
#[test]
fn a_failed_rename_takes_back_the_earlier_ones() {
    let scratch = folder_with_earlier_output();
    std::fs::create_dir(scratch.join("pages")).unwrap();
    let invocation = Invocation::profgen(scratch.path()).arg("--binary").arg(DEMO.path("demo"));
    let invocation = invocation.flags("--perf - --stats-json new.json --report pages/page -o").arg(OUTPUT);
    let mut child = invocation.command().stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(DEMO.script().as_bytes()).unwrap();
    std::fs::remove_dir_all(scratch.join("pages")).unwrap();
    drop(stdin);
    assert_eq!(child.wait().unwrap().code(), Some(1));
    assert_only_earlier_output(&scratch);
}
