//! Instructions whose length is easy to get wrong. Flat totals count bytes and context-sensitive totals count
//! instructions, so a wrong boundary changes the profile.

use crate::comparison::RECORDED;
use crate::program::Program;
use crate::support::elf;
use crate::support::recording::{FAR_AWAY, Mapping, PAGE, Recording, Sample};

/// QEMU cannot run all of these, so the trace is made up: it enters the function and leaves by its final `ret`.
fn compare_one_run_through(function: &str) {
    let program = Program::build("$CLANG $LINES -nostdlib -static programs/encodings.c -o program");
    let code = elf::symbol(&program.scratch.read("program"), function);
    let recording = Recording {
        mappings: vec![Mapping::code("/program", code.start / PAGE * PAGE, PAGE, 0)],
        samples: vec![Sample::new(&[FAR_AWAY], &[(code.end - 1, FAR_AWAY), (FAR_AWAY, code.start)]); 5],
    };
    program.replace_trace(&recording.records());
    program.compare_modes(RECORDED);
}

#[test]
fn prefixes_that_llvm_decodes_as_instructions() {
    compare_one_run_through("prefixes");
}

#[test]
fn apx() {
    compare_one_run_through("apx");
}

#[test]
fn vector_extensions() {
    compare_one_run_through("vectors");
}
