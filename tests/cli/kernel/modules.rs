//! A module as a binary: its layout, its relocations, and the forms in which distributions ship it.

use crate::fixture::Fixture;
use crate::forms::containers::COMPRESSORS;

pub const LINES: Fixture = Fixture::in_module("module/lines");
pub const PROBES: Fixture = Fixture::in_module("module/probes");

/// The path that the trace has.
pub const INSTALLED: &str = "/lib/modules/6.12.0/kernel/ring-buffer.ko.xz";

#[test]
fn a_module_has_the_profile_of_its_linked_code() {
    for fixture in [LINES, PROBES] {
        fixture.job().gives("cs.txt");
        fixture.job().flags("--ignore-stack-samples").gives("flat.txt");
        fixture.corrected_job().flags("--ignore-stack-samples").gives("flat.txt");
    }
}

#[test]
fn a_module_can_be_compressed() {
    for (compress, extension) in COMPRESSORS.into_iter().zip(["gz", "zst", "xz"]) {
        let name = format!("ring-buffer.ko.{extension}");
        LINES.job().file(&name, compress(&LINES.binary())).binary_at(&name).gives("cs.txt");
    }
}

#[test]
fn a_module_is_known_by_the_name_that_it_states() {
    LINES.job().file("renamed", LINES.binary()).binary_at("renamed").gives("cs.txt");
    LINES.job().trace(LINES.script().replace(INSTALLED, "[ring_buffer]")).gives("cs.txt");
    LINES.job().trace(LINES.script().replace(INSTALLED, "[other]")).is_refused(&["never maps"]);
}

#[test]
fn a_module_can_have_a_debug_file() {
    let stripped = || LINES.job().file("lib/modules/6.12.0/ring-buffer.ko", LINES.read("strip-debug"));
    let job = || stripped().binary_at("lib/modules/6.12.0/ring-buffer.ko");
    job().is_refused(&["no debug info"]);
    job().file("debug", LINES.read("only-debug")).flags("--debug-binary debug").gives("cs.txt");
    let installed = job().file("debug/lib/modules/6.12.0/ring-buffer.ko.debug", LINES.read("only-debug"));
    installed.flags("--debug-file-directory debug").gives("cs.txt");
}

/// Since Linux 6.4 a module's recorded size can reach over its neighbour's text.
#[test]
fn a_module_ends_where_the_next_starts() {
    let below = "PERF_RECORD_MMAP -1/0: [0xffffffffc0201000(0x9000) @ 0]: x [other]\n";
    let script = LINES.script();
    let (mappings, samples) = script.split_once("\n\n").unwrap();
    for trace in [format!("{below}{script}"), format!("{mappings}\n{below}\n{samples}")] {
        LINES.job().trace(trace).gives("cs.txt");
    }
}
