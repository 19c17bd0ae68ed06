//! `--basic-events`, against profiles that are worked out from the sources in `testdata/corrections/`.

use crate::fixture::{DEMO, Fixture, PROBES};
use crate::support::elf;
use crate::support::perf_data::{PerfData, field};
use crate::support::recording::{FAR_AWAY, Mapping, PAGE, Record, Recording, Sample};
use crate::support::script::{DEFAULT_FIELDS, Script};

const LOOP: Fixture = Fixture::in_corrections("discarded-code");
const CALLS: Fixture = Fixture::in_corrections("bare-frame");

/// Each pair is an address, and its number of samples.
fn records(mapping: Mapping, counts: &[(u64, usize)]) -> Vec<Record> {
    let samples = counts.iter().flat_map(|&(address, count)| vec![Sample::new(&[address], &[]); count]).collect();
    Recording { mappings: vec![mapping], samples }.records()
}

/// As perf.data, and as text with and without call stacks.
fn traces(records: &[Record]) -> [Vec<u8>; 5] {
    let fields = Script::with_fields(DEFAULT_FIELDS.strip_suffix(",brstack").unwrap());
    [
        PerfData::with_fields(0).file(records),
        PerfData::with_fields(field::CALLCHAIN).file(records),
        Script::with_fields("ip").without_call_stacks().print(records).into(),
        fields.without_call_stacks().print(records).into(),
        Script { frames_as_offsets: true, ..fields }.print(records).into(),
    ]
}

#[track_caller]
fn assert_profile(fixture: Fixture, records: &[Record], expected_lines: &[&str]) {
    for trace in traces(records) {
        let job =
            fixture.corrected_job().trace(trace).flags("--basic-events --profile-density-threshold=0 --chunk-size 300");
        job.run().succeeded().did_not_warn().mentions(&["lowest", "-fsample-profile-use-profi"]);
        assert_eq!(String::from_utf8(job.output()).unwrap(), expected_lines.join("\n") + "\n");
    }
}

/// The loop has 3 instructions of 8 bytes, and 30 samples: 30 × 64 / 3 = 640. The block after it has 2 of a byte each,
/// and 1 sample: 32. The loop starts the function, so its count is no head count.
#[test]
fn a_sample_counts_for_its_block_by_the_blocks_length() {
    let start = FAR_AWAY + elf::symbol(&LOOP.binary(), "sampled").start;
    let records = records(
        Mapping::code("/discarded-code", FAR_AWAY, PAGE, 0),
        &[(start + 1, 20), (start + 2, 10), (start + 9, 1)],
    );
    assert_profile(LOOP, &records, &["sampled:5184:0", " 1: 640", " 2: 640", " 3: 640", " 4: 32", " 5: 32"]);
}

/// `outer` is one block of 5 instructions and 13 bytes, with 5 samples: 64. It calls `inner`, and itself by a jump.
/// `inner` has 4 instructions of a byte each, and 8 samples: 128, of which only half are known to be calls by `outer`.
#[test]
fn a_direct_call_has_the_count_of_its_block() {
    let [inner, outer] = ["inner", "outer"].map(|name| elf::symbol(&CALLS.binary(), name).start);
    let mapping = Mapping::code("/bare-frame", inner / PAGE * PAGE, PAGE, 0);
    let outer_lines = ["outer:832:64", " 1: 64", " 2: 64", " 3: 64 inner:64", " 4: 64", " 5: 64 outer:64"];
    let inner_lines = ["inner:512:128", " 1: 128", " 2: 128", " 3: 128", " 4: 128"];
    assert_profile(CALLS, &records(mapping, &[(inner + 3, 8), (outer, 5)]), &[&outer_lines[..], &inner_lines].concat());
}

fn without_branches(fixture: Fixture) -> Recording {
    fixture.recording().change_samples(|sample| sample.branches.clear())
}

#[test]
fn probes_get_a_flat_profile() {
    let job =
        PROBES.corrected_job().trace(PerfData::with_fields(field::CALLCHAIN).file(&without_branches(PROBES).records()));
    let job = job.flags("--basic-events");
    job.run().succeeded().mentions(&["flat, probe-based"]);
    assert!(String::from_utf8(job.output()).unwrap().contains("!CFGChecksum"));
}

#[test]
fn without_the_flag_the_error_names_both_ways_out() {
    let trace = PerfData::with_fields(0).file(&without_branches(DEMO).records());
    DEMO.job().trace(trace).is_refused(&["profgen record", "--basic-events"]);
}

#[test]
fn branch_records_are_not_left_unused_without_a_word() {
    DEMO.corrected_job().flags("--basic-events").warns(&["branch records", "unused"]);
}

#[test]
fn another_build_is_refused() {
    let trace = PerfData::with_fields(0).file(&without_branches(DEMO).shift_code(1).records());
    DEMO.corrected_job().trace(trace).flags("--basic-events").is_refused(&["does not fit"]);
}

#[test]
fn offsets_without_their_files_are_refused() {
    let text = Script { frames_as_offsets: true, ..Script::with_fields("ip") }.print(&without_branches(DEMO).records());
    DEMO.corrected_job().trace(text).flags("--basic-events").is_refused(&["offsets", "perf script -G"]);
}

/// perf 6.1 prints offsets, and one into a large library can be an address of a binary that is not position-independent.
#[test]
fn a_librarys_offset_is_not_taken_for_an_address_of_the_binary() {
    let inner = elf::symbol(&CALLS.binary(), "inner").start;
    let mapping = Script::PLAIN.print(&records(Mapping::code("/bare-frame", inner / PAGE * PAGE, PAGE, 0), &[]));
    let text = format!("{mapping}\n\t{inner:16x} (/usr/lib/large.so)\n\n");
    CALLS.corrected_job().trace(text).flags("--basic-events").is_refused(&["no sample in"]);
}
