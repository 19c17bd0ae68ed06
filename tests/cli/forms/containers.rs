//! Compressed files, pipes, and several files in one run.

use std::io::Write;

use crate::fixture::{DEMO, FIXTURES};
use crate::support::perf_data::PerfData;
use crate::support::script::Script;

pub fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

fn zstd(content: &[u8]) -> Vec<u8> {
    zstd::encode_all(content, 1).unwrap()
}

fn xz(content: &[u8]) -> Vec<u8> {
    liblzma::encode_all(content, 0).unwrap()
}

type Compressor = fn(&[u8]) -> Vec<u8>;
const COMPRESSORS: [Compressor; 3] = [gzip, zstd, xz];

#[test]
fn compressed_text_and_perf_data() {
    for compress in COMPRESSORS {
        DEMO.job().trace(compress(&DEMO.read("perf.script"))).gives_same_profile();
        DEMO.job().trace(compress(&DEMO.read("perf.data"))).gives_same_profile();
    }
}

/// As from `cat a.gz b.gz c.gz`.
#[test]
fn concatenated_compressed_files() {
    let parts = DEMO.recording().deal::<3>().map(|part| Script::PLAIN.print(&part.records()));
    for compress in COMPRESSORS {
        DEMO.job().trace(parts.each_ref().map(|part| compress(part.as_bytes())).concat()).gives_same_profile();
    }
}

#[test]
fn standard_input() {
    let pipe_mode = PerfData::default().pipe(&DEMO.records());
    for trace in [DEMO.read("perf.script"), gzip(&DEMO.read("perf.script")), DEMO.read("perf.data"), pipe_mode] {
        DEMO.job().trace_on_stdin(trace).gives_same_profile();
    }
}

#[test]
fn perf_data_text_and_standard_input_in_one_run() {
    for fixture in FIXTURES {
        let [first, second, third] = fixture.recording().deal().map(|part| part.records());
        let job = fixture.job().trace(PerfData::default().file(&first)).script(&second);
        job.trace_on_stdin(Script::PLAIN.print(&third)).gives_same_profile();
    }
}
