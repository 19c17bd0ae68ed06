//! Input past each limit is refused by name, in little memory. Input that is just within it is read.

use std::io::Write;

use crate::fixture::{DEMO, Fixture, Job, PROBES};
use crate::support::elf;
use crate::support::perf_data::PerfData;

const MIB: usize = 1 << 20;
const STACK_FRAMES: usize = 8192;
const INLINE_DEPTH: usize = 1024;
const CONTEXT_DEPTH: usize = 16_384;

fn job(fixture: Fixture) -> Job {
    fixture.job().flags("--jobs 2").in_address_space(512 * MIB)
}

fn set_word(bytes: &mut [u8], offset: usize, value: u64) {
    bytes[offset..][..8].copy_from_slice(&value.to_le_bytes());
}

#[test]
fn a_line_of_a_gibibyte() {
    let endless = zstd::encode_all(&vec![b'7'; MIB][..], 1).unwrap().repeat(1024);
    for flag in ["--perf", "--unsymbolized-profile", "--llvm-sample-profile"] {
        job(DEMO).input(flag, &endless).is_refused(&["limit of 4 MiB"]);
    }
}

#[test]
fn frames_in_a_call_stack() {
    let with_frames = |count| {
        let mut recording = DEMO.recording();
        let frames = &mut recording.samples.last_mut().unwrap().frames;
        frames.resize(count, frames[1]);
        job(DEMO).script(&recording.records())
    };
    with_frames(STACK_FRAMES).run().succeeded();
    with_frames(STACK_FRAMES + 1).is_refused(&["frames", "limit of 8192"]);
}

#[test]
fn frames_in_a_context() {
    let context = |frames: usize| format!("[{}main]", "main:1 @ ".repeat(frames - 1));
    let profile = |frames| format!("{}:10:1\n 1: 10\n", context(frames));
    job(DEMO).input("--llvm-sample-profile", profile(CONTEXT_DEPTH)).run().succeeded();
    job(DEMO).input("--llvm-sample-profile", profile(CONTEXT_DEPTH + 1)).is_refused(&["limit of 16384"]);
    let counters = format!("{}\n0\n0\n", context(CONTEXT_DEPTH + 1));
    job(DEMO).input("--unsymbolized-profile", counters).is_refused(&["limit of 16384"]);
}

#[test]
fn levels_of_a_nested_profile() {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    for depth in 0..=CONTEXT_DEPTH + 1 {
        let line = if depth == 0 { "main:1:1\n".into() } else { " ".repeat(depth) + "1: main:1\n" };
        encoder.write_all(line.as_bytes()).unwrap();
    }
    job(DEMO).input("--llvm-sample-profile", encoder.finish().unwrap()).is_refused(&["nest", "limit of 16384"]);
}

#[test]
fn levels_of_inlined_probes() {
    let with_levels = |levels| {
        // A GUID, no probes, and the number of inlinees; each inlinee follows the index of its call.
        let (caller, innermost) = ([&[7; 8][..], &[0, 1, 1]].concat(), [&[7; 8][..], &[0, 0]].concat());
        let records = [caller.repeat(levels), innermost].concat();
        job(PROBES).flags("--allow-empty").binary(elf::with_section(&PROBES.binary(), ".pseudo_probe", &records))
    };
    with_levels(INLINE_DEPTH).run().succeeded();
    with_levels(INLINE_DEPTH + 1).is_refused(&[".pseudo_probe", "limit of 1024"]);
}

#[test]
fn inflated_size_of_a_debug_section() {
    const CH_SIZE: usize = 8;
    let claiming = |size| {
        let mut binary = DEMO.read("variants/zlib");
        let header = elf::sections(&binary, ".debug_info")[0].start;
        set_word(&mut binary, header + CH_SIZE, size);
        job(DEMO).binary(binary)
    };
    claiming((64 << 30) + 1).is_refused(&[".debug_info", "limit of 64 GiB"]);
    // A false claim within the limit must not be allocated.
    claiming(64 << 30).run().ended_in_order();
}

#[test]
fn inflated_size_of_a_profile_section() {
    const MAGIC_AND_VERSION: usize = 10;
    let claiming = |size_as_leb128: [u8; 5]| {
        // A table of one section: its kind, the flag for compression, its offset and its size.
        let table = [1, 32, 1, MAGIC_AND_VERSION as u64 + 40, 6].map(u64::to_le_bytes).concat();
        let start = &DEMO.read("expected/cs.extbinary")[..MAGIC_AND_VERSION];
        job(DEMO).input("--llvm-sample-profile", [start, &table, &size_as_leb128, &[0]].concat())
    };
    claiming([0x81, 0x80, 0x80, 0x80, 0x20]).is_refused(&["limit of 8 GiB"]);
    claiming([0x80, 0x80, 0x80, 0x80, 0x20]).is_refused(&["section"]);
}

#[test]
fn size_of_the_events_in_a_perf_data_header() {
    const EVENTS_SIZE: usize = 32;
    let mut trace = PerfData::default().file(&DEMO.records());
    set_word(&mut trace, EVENTS_SIZE, 64 * MIB as u64 + 1);
    trace.resize(65 * MIB, 0);
    job(DEMO).trace(zstd::encode_all(&trace[..], 1).unwrap()).is_refused(&["header", "events"]);
}

#[test]
fn worker_threads() {
    DEMO.job().flags("--jobs 1025").is_refused(&["--jobs", "1024"]);
    DEMO.job().flags("--jobs 1024").in_address_space(512 * MIB).is_refused(&["threads", "--jobs"]);
}
