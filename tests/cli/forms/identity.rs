//! A sample counts for the binary that it ran in, where names, shapes or builds are shared and no build ID helps.

use std::path::Path;

use crate::fixture::{DEMO, WITH_LIBRARY};
use crate::support::command::Invocation;
use crate::support::profile;
use crate::support::recording::{FAR_AWAY, OTHER_PID, Recording, interleave};
use crate::support::scratch::Scratch;
use crate::support::script::Script;

fn at_path(recording: Recording, path: &Path) -> Recording {
    recording.change_executable(|mapping| mapping.path = path.to_str().unwrap().into())
}

/// The demo's samples, shared between processes that mapped it by two paths.
fn two_paths(first: &Path, second: &Path) -> String {
    let [ours, theirs] = DEMO.recording().deal();
    let theirs = at_path(theirs, second).in_process(OTHER_PID, FAR_AWAY);
    Script::PLAIN.print(&interleave(&at_path(ours, first).records(), &theirs.records()))
}

#[test]
fn other_code_under_the_same_name_is_left_out() {
    let other = DEMO.recording().shift_code(0x35).in_process(OTHER_PID, FAR_AWAY);
    let records = [DEMO.records(), at_path(other, Path::new("/elsewhere/demo")).records()].concat();
    DEMO.job().script(&records).gives_same_profile().warned(&["another build", "/elsewhere/demo"]);
}

/// The other file's branches fit perfectly, as they do if only constants differ.
#[test]
fn another_file_of_the_same_name_is_left_out_if_this_machine_has_it() {
    let scratch = Scratch::default();
    let ours = scratch.write("x/demo", DEMO.binary());
    let theirs = scratch.write("y/demo", WITH_LIBRARY.binary());
    let other = at_path(DEMO.recording(), &theirs).in_process(OTHER_PID, FAR_AWAY);
    let records = [at_path(DEMO.recording(), &ours).records(), other.records()].concat();
    DEMO.job().binary_at(ours).script(&records).gives_same_profile().warned(&["another build", "y/demo"]);
}

#[test]
fn copies_in_several_folders_all_count_with_a_warning_since_nothing_shows_them_to_be_copies() {
    let trace = two_paths(Path::new("/container/1/demo"), Path::new("/container/2/demo"));
    DEMO.job().trace(trace).gives_same_profile().warned(&["/container/2/demo", "may be another program"]);
}

#[test]
fn a_copy_under_another_name_counts_if_this_machine_has_it() {
    let scratch = Scratch::default();
    let trace = two_paths(&DEMO.path("demo"), &scratch.write("worker", DEMO.binary()));
    DEMO.job().trace(trace).gives_same_profile().did_not_warn();
    DEMO.job().trace(two_paths(&DEMO.path("demo"), Path::new("/absent/worker"))).warns(&["/absent/worker", "left out"]);
}

#[test]
fn two_names_of_one_build_each_get_their_own_samples() {
    let scratch = Scratch::default();
    let [server, worker] = ["server", "worker"].map(|name| scratch.write(name, DEMO.binary()));
    let [few, ..] = DEMO.recording().deal::<3>();
    let with_id =
        |recording: Recording| recording.change_executable(|mapping| mapping.build_id = Some(DEMO.build_id()));
    let few = with_id(at_path(few, &server)).in_process(OTHER_PID, FAR_AWAY);
    scratch.write(
        "trace",
        Script::PLAIN.print(&[few.records(), with_id(at_path(DEMO.recording(), &worker)).records()].concat()),
    );
    let flags = "--binary server --binary worker --perf trace --format text";
    let outcome = Invocation::profgen(scratch.path()).flags(flags).run().succeeded();
    profile::assert_same(&DEMO.read("expected/cs.txt"), &scratch.read("worker.prof"), &outcome);
    assert_ne!(scratch.read("server.prof"), scratch.read("worker.prof"));
}

#[test]
fn two_renamed_binaries_of_one_shape_are_told_apart_by_their_branches() {
    let recording = WITH_LIBRARY.recording();
    let library = recording.mappings.iter().find(|mapping| mapping.path.ends_with("libkernels.so")).unwrap();
    let executable = recording.executable();
    assert_eq!((library.size, library.file_offset), (executable.size, executable.file_offset));

    let scratch = Scratch::default();
    scratch.write("first", WITH_LIBRARY.binary());
    scratch.write("second", WITH_LIBRARY.read("libkernels.so"));
    let invocation = Invocation::profgen(scratch.path()).flags("--binary first --binary second --llvm-compat");
    let outcome = invocation.flags("--format text --perf").arg(WITH_LIBRARY.path("perf.script")).run().succeeded();
    for (name, expected) in [("first.prof", "expected/executable-cs.txt"), ("second.prof", "expected/library-cs.txt")] {
        profile::assert_same(&WITH_LIBRARY.read(expected), &scratch.read(name), &outcome);
    }
}

#[test]
fn a_path_in_a_trace_cannot_drive_the_terminal() {
    let recording = DEMO.recording().change_executable(|mapping| {
        mapping.path = "/\x1b[2J/demo".into();
        mapping.build_id = Some(DEMO.wrong_build_id());
    });
    let outcome =
        DEMO.job().script(&recording.records()).flags("--show-mmap-events").run().refused(&[r"/\u{1b}[2J/demo"]);
    assert!(!outcome.stderr.contains('\x1b') && !outcome.stdout.contains(&0x1b), "{outcome}");
}
