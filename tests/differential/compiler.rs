//! The point of it all: clang makes the same code from either tool's profile.

use crate::program::Program;

#[test]
fn clang_builds_the_same_demo_from_either_profile() {
    let program = Program::build("");
    let flags = "--binary demo/demo --perfscript demo/perf.script";
    program.llvm_profgen(flags);
    program.profgen(flags);
    let object_file = |flags: &str| program.shell(&format!("clang-22 -O2 {flags} -c demo/demo.c -o -")).stdout;

    let theirs = object_file("-fprofile-sample-use=llvm.prof");
    assert!(theirs != object_file(""), "the profile should change the code");
    assert!(theirs == object_file("-fprofile-sample-use=profgen.prof"), "the object files differ");
}
