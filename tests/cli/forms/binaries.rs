//! Stripped, split and compressed binaries, and files that are no use as one.

use bstr::ByteSlice;

use crate::fixture::{DEMO, FIXTURES, Fixture, Job};

fn with_variant(fixture: Fixture, variant: &str) -> Job {
    fixture.job().binary(fixture.read(&format!("variants/{variant}")))
}

fn with_debug_binary(job: Job, content: Vec<u8>) -> Job {
    job.file("symbols", content).flags("--debug-binary symbols")
}

fn with_header_field(offset: usize, value: u8) -> Job {
    let mut binary = DEMO.binary();
    binary[offset] = value;
    DEMO.job().binary(binary)
}

#[test]
fn a_stripped_binary_with_its_debug_file() {
    for fixture in FIXTURES {
        for variant in ["strip-debug", "strip-all", "strip-all-gnu"] {
            with_debug_binary(with_variant(fixture, variant), fixture.read("variants/only-debug")).gives_same_profile();
        }
    }
}

#[test]
fn a_stripped_binary_with_the_unstripped_one() {
    for fixture in FIXTURES {
        with_debug_binary(with_variant(fixture, "strip-all-gnu"), fixture.binary()).gives_same_profile();
    }
}

#[test]
fn a_debug_link_is_followed() {
    for fixture in FIXTURES {
        for place in ["only-debug", ".debug/only-debug"] {
            with_variant(fixture, "debuglink").file(place, fixture.read("variants/only-debug")).gives_same_profile();
        }
    }
}

#[test]
fn compressed_debug_sections() {
    for fixture in FIXTURES {
        with_variant(fixture, "zlib").gives_same_profile();
        with_variant(fixture, "zstd").gives_same_profile();
    }
}

#[test]
fn no_debug_info() {
    for variant in ["strip-debug", "strip-all", "debuglink"] {
        with_variant(DEMO, variant).is_refused(&["debug info", "--debug-binary"]);
    }
}

#[test]
fn a_debug_file_as_the_binary() {
    with_variant(DEMO, "only-debug").is_refused(&["code", "--debug-binary"]);
}

#[test]
fn a_debug_file_of_another_build() {
    let stale = DEMO.read("variants/only-debug").replace(DEMO.build_id(), DEMO.wrong_build_id());
    with_debug_binary(with_variant(DEMO, "strip-debug"), stale).is_refused(&["build ID"]);
}

#[test]
fn another_architecture() {
    let (class, machine) = (4, 18);
    let (class_32, aarch64) = (1, 183);
    with_header_field(class, class_32).is_refused(&["x86-64"]);
    with_header_field(machine, aarch64).is_refused(&["x86-64"]);
}

#[test]
fn a_wrapper_script_as_the_binary() {
    DEMO.job().binary("#!/bin/sh\nexec \"$0.real\" \"$@\"\n").is_refused(&["ELF"]);
}

#[test]
fn a_truncated_binary() {
    let binary = DEMO.binary();
    DEMO.job().binary(&binary[..binary.len() / 2]).is_refused(&["truncated|cut"]);
}

#[test]
fn a_missing_binary() {
    DEMO.job().binary_at("absent/demo").is_refused(&["absent/demo", "no such file"]);
}

#[test]
fn binary_and_trace_swapped() {
    DEMO.job().binary_at(DEMO.path("perf.script")).trace(DEMO.binary()).is_refused(&["ELF"]);
}
