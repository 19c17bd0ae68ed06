//! What the user is told when there is no recording.

use std::fs;
use std::process::{Command, Stdio};

use crate::sandbox::{PROFGEN, Sandbox, succeed, text};

/// Expects the command to fail with all of `phrases` and to spare an earlier recording. Returns its standard output.
fn assert_fails(sandbox: &Sandbox, command: &mut Command, phrases: &[&str]) -> String {
    fs::write(sandbox.path("perf.data"), "earlier").unwrap();
    let output = command.output().unwrap();
    let message = text(&output.stderr);
    assert!(matches!(output.status.code(), Some(1 | 2)), "{}: {message}", output.status);
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "{message}");
    assert_eq!(fs::read(sandbox.path("perf.data")).unwrap(), b"earlier");
    text(&output.stdout).to_owned()
}

#[test]
fn forbidden_ptrace_is_explained_before_the_program_runs() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&["./scenarios", "without_ptrace", PROFGEN, "record", "echo", "ran"]);
    assert_eq!(assert_fails(&sandbox, &mut command, &["forbids ptrace", "SYS_PTRACE", "ptrace_scope"]), "");
}

#[test]
fn forbidden_attaching_is_explained() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.command(&["./scenarios", "answer"]).stdin(Stdio::piped()).spawn().unwrap();
    let process = server.id().to_string();
    let mut command = sandbox.command(&["./scenarios", "without_ptrace", PROFGEN, "record", "--pid", &process]);
    assert_fails(&sandbox, &mut command, &["cannot attach to process", "SYS_PTRACE", "ptrace_scope=0"]);
    assert!(server.wait().unwrap().success());
}

#[test]
fn bad_arguments_are_refused_before_the_program_runs() {
    let sandbox = Sandbox::new();
    succeed(&mut sandbox.command(&["mkfifo", "pipe"]));
    for (arguments, phrase) in [
        ("./missing", "cannot run ./missing"),
        ("-o missing/perf.data echo ran", "cannot write missing/perf.data"),
        ("-o pipe echo ran", "not a regular file"),
        ("-o - echo ran", "not a regular file"),
        ("-o scenarios ./scenarios work 1", "the command uses that file"),
        ("--frequency 0 echo ran", "--frequency"),
        ("--max-samples 0 echo ran", "--max-samples"),
        ("--duration 0 echo ran", "more than 0 seconds"),
        ("--delay soon echo ran", "a number of seconds"),
        ("--delay 1e30 echo ran", "a number of seconds"),
        ("--pid 2000000000", "no process 2000000000"),
        ("--pid 2000000000 echo ran", "cannot be used with"),
        ("--quiet", "<COMMAND>"),
    ] {
        assert_eq!(assert_fails(&sandbox, &mut sandbox.recorder(arguments), &[phrase]), "");
    }
}

#[test]
fn the_program_finishes_when_the_file_cannot_grow() {
    let sandbox = Sandbox::new();
    let script = "prlimit --pid $PPID --fsize=65536 && exec ./scenarios work 4";
    let mut command = sandbox.recorder("--frequency 5000 sh -c");
    assert_eq!(assert_fails(&sandbox, command.arg(script), &["cannot write perf.data", "too large"]), "done\n");
}

#[test]
fn an_empty_recording_is_valid_and_comes_with_advice() {
    let sandbox = Sandbox::new();
    // An idle program can still be caught starting up.
    let empty = (0..20).any(|_| {
        let output = succeed(&mut sandbox.recorder("--frequency 1 true"));
        let empty = sandbox.trace().samples.is_empty();
        assert_eq!(text(&output.stderr).contains("no samples\n  fix: give the program more work"), empty);
        let contents = succeed(&mut sandbox.command(&[PROFGEN, "inspect", "--json", "perf.data"]));
        assert!(text(&contents.stdout).contains(r#""cut": null"#), "{}", text(&contents.stdout));
        empty
    });
    assert!(empty);
}

#[test]
fn a_link_to_a_new_file_stays_a_link() {
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink("new.data", sandbox.path("perf.data")).unwrap();
    succeed(&mut sandbox.recorder("true"));
    assert!(sandbox.path("perf.data").is_symlink());
    assert!(fs::read(sandbox.path("new.data")).unwrap().starts_with(b"PERFILE2"));
}
