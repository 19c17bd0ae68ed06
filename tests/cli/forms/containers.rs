//! Compressed files, pipes, and several files in one run.

use std::io::Write;

use crate::fixture::{DEMO, FIXTURES};
use crate::support::perf_data::{PerfData, field, kind};
use crate::support::recording::{FAR_AWAY, PID};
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

pub type Compressor = fn(&[u8]) -> Vec<u8>;
pub const COMPRESSORS: [Compressor; 3] = [gzip, zstd, xz];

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

/// pzstd puts a skippable frame before each real one. `--long` can ask for more than the usual window of 128 MiB.
#[test]
fn every_form_that_zstd_writes() {
    let text = DEMO.read("perf.script");
    let skippable = b"\x50\x2a\x4d\x18\x04\0\0\0abcd";
    let parallel: Vec<u8> = text.chunks(100_000).flat_map(|part| [&skippable[..], &zstd(part)].concat()).collect();
    let mut long = zstd::Encoder::new(Vec::new(), 1).unwrap();
    long.window_log(28).unwrap();
    long.write_all(&text).unwrap();
    let lz4 = |part: &[u8]| {
        let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
        encoder.write_all(part).unwrap();
        encoder.finish().unwrap()
    };
    let options = liblzma::stream::LzmaOptions::new_preset(0).unwrap();
    let mut lzma =
        liblzma::write::XzEncoder::new_stream(Vec::new(), liblzma::stream::Stream::new_lzma_encoder(&options).unwrap());
    lzma.write_all(&text).unwrap();
    for trace in
        [parallel, long.finish().unwrap(), text.chunks(100_000).flat_map(lz4).collect(), lzma.finish().unwrap()]
    {
        DEMO.job().trace(trace).gives_same_profile().did_not_warn();
    }
}

#[test]
fn a_wrong_checksum_is_refused() {
    for name in ["perf.script", "perf.data"] {
        let mut trace = gzip(&DEMO.read(name));
        let checksum = trace.len() - 8;
        trace[checksum] ^= 1;
        DEMO.job().trace(trace).is_refused(&["damaged", "checksum"]);
    }
}

/// As from `cat a.data b.data c.data`. The recordings reuse one process id, and their samples have other fields.
#[test]
fn joined_recordings_are_read_whole() {
    let [first, second, third] = DEMO.recording().deal();
    let (first, third) = (first.records(), third.records());
    let second = second.in_process(PID, FAR_AWAY).records();
    let plain = PerfData::default().with_event_names();
    let wide = PerfData::default().adding_fields(field::IDENTIFIER | field::CPU);
    let mut killed = PerfData::default().file(&first);
    killed[48..56].fill(0);
    for parts in [
        [plain.file(&first), wide.file(&second), plain.clone().compressed_file(&third, kind::COMPRESSED)],
        [plain.pipe(&first), wide.pipe(&second), plain.pipe(&third)],
        [plain.pipe(&first), wide.file(&second), plain.pipe(&third)],
        [killed, wide.pipe(&second), plain.file(&third)],
    ] {
        for flags in ["", "--chunk-size 1000 --jobs 3"] {
            DEMO.job().trace(parts.concat()).flags(flags).gives_same_profile().mentions(&["300 read"]);
        }
    }
}

#[test]
fn what_cannot_be_read_after_a_recording_is_named() {
    let file = DEMO.read("perf.data");
    let place = format!("byte {}", file.len());
    DEMO.job().trace([&file[..], b"some text"].concat()).gives_same_profile().warned(&[&place]);
    let pipe = PerfData::default().pipe(&DEMO.records());
    let place = format!("byte {}", pipe.len());
    DEMO.job().trace_on_stdin([pipe, file].concat()).gives_same_profile().warned(&[&place, "file-mode"]);
}
