//! One pass over a trace for an executable and its libraries, which gives a profile for each or a joint one.

use crate::fixture::WITH_LIBRARY;
use crate::support::command::Invocation;
use crate::support::perf_data::PerfData;
use crate::support::recording::{Mapping, PAGE, Recording};
use crate::support::scratch::Scratch;
use crate::support::{UNREFINED, profile};

fn with_both(scratch: &Scratch) -> Invocation {
    WITH_LIBRARY.profgen(scratch.path()).arg("--binary").arg(WITH_LIBRARY.path("libkernels.so"))
}

#[test]
fn each_profile_equals_that_of_a_run_of_its_own() {
    for (flags, mode) in [("", "cs"), ("--ignore-stack-samples", "flat")] {
        let scratch = Scratch::default();
        let invocation = with_both(&scratch).flags("--llvm-compat --format text --output-dir new/folder");
        let outcome = invocation.flags(flags).run().succeeded();
        for (name, role) in [("machine", "executable"), ("libkernels.so", "library")] {
            let expected = WITH_LIBRARY.read(&format!("expected/{role}-{mode}.txt"));
            profile::assert_same(&expected, &scratch.read(&format!("new/folder/{name}.prof")), &outcome);
        }
    }
}

#[test]
fn separate_profiles_cannot_share_a_file() {
    let scratch = Scratch::default();
    with_both(&scratch).flags("--skip-symbolization --output profile").run().refused(&["--output-dir"]);
    with_both(&scratch).arg("--binary").arg(WITH_LIBRARY.path("machine")).run().refused(&["machine.prof"]);
    assert!(scratch.entries().is_empty());
}

/// Both binaries have a function `finish`, whose counts are added here.
#[test]
fn a_joint_profile_has_the_functions_of_both() {
    let scratch = Scratch::default();
    let outcome =
        with_both(&scratch).flags("--llvm-compat --ignore-stack-samples --format text -o -").run().succeeded();
    let parts = ["executable", "library"].map(|role| WITH_LIBRARY.read(&format!("expected/{role}-flat.txt")));
    let mut expected = profile::functions(&parts.concat());
    expected.retain(|function| !function.starts_with("finish:"));
    expected.push("finish:11282:147\n 0: 147\n 1.1: 412\n 2: 412\n 3: 149\n 65502: 36\n 65519: 98\n".into());
    expected.sort();
    assert_eq!(profile::functions(&outcome.stdout), expected);
}

#[test]
fn a_file_that_is_named_twice_counts_once() {
    let scratch = Scratch::default();
    std::os::unix::fs::symlink(WITH_LIBRARY.path("libkernels.so"), scratch.join("libkernels.so.1")).unwrap();
    scratch.write("copy/libkernels.so", WITH_LIBRARY.read("libkernels.so"));
    let joint = |flags| with_both(&scratch).flags("--format text -o -").flags(flags).run();
    let once = joint("").succeeded();
    assert_eq!(joint("--binary libkernels.so.1").succeeded().stdout_text(), once.stdout_text());
    joint("--binary copy/libkernels.so").refused(&["would count twice"]);
}

/// A worker has unwinders for 64 binaries at a time, and gives a busy one larger caches in the middle of the trace.
#[test]
fn many_libraries_add_up() {
    const LIBRARIES: usize = 70;
    let scratch = Scratch::default();
    let recording = WITH_LIBRARY.recording();
    let library = recording.mappings.iter().find(|mapping| mapping.path.ends_with("libkernels.so")).unwrap();
    let in_library = recording.samples.iter().filter(|sample| library.contains(sample.frames[0]));
    let samples: Vec<_> = in_library.take(4).cloned().collect();
    // Each library in turn, then mostly six of them, and then each again.
    let turns = (0..LIBRARIES).chain((0..1800).map(|turn| turn % 6)).chain(0..LIBRARIES);

    let distance = |index: usize| (index as u64) << 24;
    let mut many = Recording { mappings: Vec::new(), samples: Vec::new() };
    let mut invocation = Invocation::profgen(scratch.path());
    for index in 0..LIBRARIES {
        let name = format!("lib{index}.so");
        scratch.write(&name, WITH_LIBRARY.read("libkernels.so"));
        let start = library.start + distance(index);
        many.mappings.push(Mapping { path: format!("/lib/{name}"), start, ..library.clone() });
        invocation = invocation.arg("--binary").arg(name);
    }
    let mut one = Recording { mappings: many.mappings[..1].to_vec(), samples: Vec::new() };
    for index in turns {
        for mut sample in samples.iter().cloned() {
            sample.addresses_mut().filter(|address| !library.contains(**address)).for_each(|address| *address = PAGE);
            one.samples.push(sample.clone());
            sample.addresses_mut().for_each(|address| *address += distance(index));
            many.samples.push(sample);
        }
    }

    let profile_of = |invocation: Invocation, recording: Recording| {
        let trace = PerfData::default().file(&recording.records());
        invocation.flags("--perf - --jobs 1 --format text -o -").flags(UNREFINED).stdin(trace).run().succeeded()
    };
    let expected = profile_of(Invocation::profgen(scratch.path()).flags("--binary lib0.so"), one);
    let outcome = profile_of(invocation, many);
    profile::assert_same(&expected.stdout, &outcome.stdout, &outcome);
}
