//! Under each limit that `ulimit` sets, a run gives the right profile, or status 1 with the limit's name and a fix.

use std::io::Write;

use crate::fixture::{DEMO, EARLIER_OUTPUT, Job, PROBES};
use crate::support::command::Invocation;
use crate::support::perf_data::PerfData;
use crate::support::scratch::Scratch;

/// Checks both ways that a run may end, and says whether it succeeded.
#[track_caller]
fn fits(job: &Job, expected: &[u8], limit: &str) -> bool {
    let outcome = job.run();
    if outcome.status.success() {
        assert!(job.output() == expected, "the profile should be the same\n{outcome}");
        return true;
    }
    assert!(outcome.status.code() == Some(1) && job.output() == EARLIER_OUTPUT, "{outcome}");
    outcome.refused(&[limit, "fix:"]);
    false
}

/// Finds by bisection the least value of a limit that is enough. So it tries those at which the run fails last.
#[track_caller]
fn narrow_down(job: impl Fn() -> Job, limit: &str, mut too_low: usize, mut enough: usize) {
    let unlimited = job();
    unlimited.run().succeeded();
    let expected = unlimited.output();
    let fits_in = |value: usize| fits(&job().after(&format!("{limit} {value}")), &expected, limit);
    assert!(!fits_in(too_low) && fits_in(enough));
    while enough - too_low > 1 + enough / 1000 {
        let middle = too_low.midpoint(enough);
        if fits_in(middle) {
            enough = middle;
        } else {
            too_low = middle;
        }
    }
}

#[test]
fn memory() {
    // Two threads' stacks alone take 32 MiB.
    for limit in ["ulimit -v", "ulimit -d"] {
        narrow_down(|| PROBES.job().flags("--jobs 2"), limit, 32 << 10, 256 << 10);
    }
}

#[test]
fn memory_for_one_large_buffer() {
    let job = DEMO.job().flags("--jobs 2 --chunk-size 67108864").after("ulimit -d 65536");
    job.is_refused(&["out of memory", "`ulimit -d`) is 64 MiB", "--jobs"]);
}

#[test]
fn memory_for_a_decoder_is_no_damage() {
    let with_window_of_a_gibibyte = |bytes: &[u8]| {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        encoder.write_all(bytes).unwrap();
        let mut frame = encoder.finish().unwrap();
        // The magic and the header's descriptor come first. Then comes the exponent above 10, in five bits.
        frame[5] = (30 - 10) << 3;
        frame
    };
    let job = || DEMO.job().flags("--jobs 2").trace(with_window_of_a_gibibyte(DEMO.script().as_bytes()));
    job().gives_same_profile();
    job().after("ulimit -v 500000").is_refused(&["out of memory", "ulimit -v"]);
}

#[test]
fn memory_for_compressed_records_is_no_damage() {
    const PERF_RECORD_COMPRESSED: u32 = 81;
    const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
    let mut trace = PerfData::default().compressed_file(&DEMO.records(), PERF_RECORD_COMPRESSED);
    let frame = trace.windows(ZSTD_MAGIC.len()).position(|bytes| bytes == ZSTD_MAGIC).unwrap();
    // A window of 128 MiB, as the highest level has.
    trace[frame + 5] = (27 - 10) << 3;
    let job = || DEMO.job().flags("--jobs 2").trace(&trace);
    job().gives_same_profile();
    job().after("ulimit -d 100000").is_refused(&["out of memory", "ulimit -d"]);
}

#[test]
fn many_cores_start_only_the_threads_that_fit() {
    DEMO.job().after("export RAYON_NUM_THREADS=128 && ulimit -v 500000").gives_same_profile();
}

#[test]
fn open_files() {
    narrow_down(|| DEMO.job().binary(DEMO.read("variants/zlib")), "ulimit -n", 5, 64);
    let with_debug_file =
        || DEMO.job().binary(DEMO.read("variants/debuglink")).file("only-debug", DEMO.read("variants/only-debug"));
    narrow_down(with_debug_file, "ulimit -n", 5, 64);
}

/// Each unit's `.dwo` file is opened, and its sections are inflated, only when it is read.
#[test]
fn a_split_unit_that_lacks_resources_is_not_taken_for_missing() {
    let scratch = Scratch::default();
    // A section is compressed only if that makes it smaller.
    let variables: String = (0..200).map(|index| format!("int variable{index};\n")).collect();
    scratch.write("a.c", variables + "int main(void) { return 0; }");
    Invocation::new("cc", scratch.path()).flags("-g -gsplit-dwarf -c a.c").run().succeeded();
    Invocation::new("objcopy", scratch.path()).flags("--compress-debug-sections a.dwo").run().succeeded();
    Invocation::new("cc", scratch.path()).flags("a.o -o demo").run().succeeded();
    let job = || DEMO.job().binary_at(scratch.join("demo")).input("--llvm-sample-profile", "main:1:1\n 0: 1\n");
    job().run().succeeded();
    job().after("export TMPDIR=absent").is_refused(&["temporary file", "TMPDIR"]);
}

#[test]
fn size_of_a_file() {
    narrow_down(|| DEMO.job(), "ulimit -f", 0, 1000);
    narrow_down(|| DEMO.job().binary(DEMO.read("variants/zlib")), "ulimit -f", 0, 1000);
    let piped = DEMO.job().trace_on_stdin(PerfData::default().file(&DEMO.records()));
    piped.after("ulimit -f 20").is_refused(&["temporary file", "ulimit -f"]);
}

#[test]
fn processor_time() {
    // It inflates to many gigabytes, so the run ends by the limit on any machine.
    let endless = zstd::encode_all(DEMO.script().repeat(50).as_bytes(), 1).unwrap().repeat(2000);
    for setup in ["ulimit -t 1", "ulimit -S -t 1"] {
        DEMO.job().trace(&endless).after(setup).is_refused(&["processor time", "`ulimit -t`) is 1 s"]);
    }
}

#[test]
fn the_deepest_context_needs_little_of_the_main_stack() {
    let context = format!("[{}main]:10:1\n 1: 10\n", "main:1 @ ".repeat(16_383));
    let job = DEMO.job().flags("--report report.html").input("--llvm-sample-profile", context);
    job.after("ulimit -s 512").run().succeeded();
}
