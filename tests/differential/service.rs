//! The service of `tools/service`, at a two-thousandth of its size.

#[path = "../../tools/service/generator/mod.rs"]
pub mod generator;

use std::fs::File;

use bstr::ByteSlice;

use crate::comparison::{FLAT, RECORDED};
use crate::program::Program;
use crate::support::scratch::Scratch;
use generator::Service;
use generator::trace::Format;

#[test]
fn the_generated_service_gives_the_same_profile() {
    let program = Program { scratch: Scratch::default() };
    let service = Service::generate(*generator::SCALES.start(), 1, &program.scratch.join("program")).unwrap();
    for (format, name) in [(Format::Text, "perf.script"), (Format::PerfData, "perf.data")] {
        service.write_trace(format, File::create(program.scratch.join(name)).unwrap()).unwrap();
    }

    let profile = program.compare(&format!("{RECORDED} --format=text"));
    assert!(profile.find_iter("!CFGChecksum").count() > 1000, "the service was hardly sampled");
    program.compare(&format!("{RECORDED} {FLAT}"));

    let from_text = program.profgen(RECORDED);
    let from_perf_data = program.profgen("--binary program --perf perf.data");
    assert!(from_text.profile == from_perf_data.profile, "{}", from_perf_data.outcome);
}
