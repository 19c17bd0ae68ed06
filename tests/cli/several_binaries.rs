//! One pass over a trace for an executable and its library.

use crate::fixture::WITH_LIBRARY;
use crate::support::command::Invocation;
use crate::support::profile;
use crate::support::scratch::Scratch;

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
fn profiles_cannot_share_a_file() {
    let scratch = Scratch::default();
    with_both(&scratch).flags("--output profile").run().refused(&["--output-dir"]);
    with_both(&scratch).arg("--binary").arg(WITH_LIBRARY.path("machine")).run().refused(&["machine.prof"]);
    assert!(scratch.entries().is_empty());
}
