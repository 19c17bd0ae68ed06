//! The perf.data of different perf versions and `perf record` options, and what it shares with text: events, and
//! branch entries that were not taken.

use crate::fixture::{DEMO, FIXTURES};
use crate::support::perf_data::{
    BRANCH_COUNTERS, BRANCH_HW_INDEX, Event, PerfData, READ_GROUP, feature, field, finished_round, framed, kind,
};
use crate::support::recording::{Branch, EVENT_NAMES, Fate, Record, interleave};
use crate::support::script::Script;

#[track_caller]
fn assert_same_profile(write: impl Fn(&[Record]) -> Vec<u8>) {
    for fixture in FIXTURES {
        fixture.job().trace(write(&fixture.records())).gives_same_profile();
    }
}

#[test]
fn pipe_mode() {
    assert_same_profile(|records| PerfData::default().pipe(records));
}

#[test]
fn both_kinds_of_compressed_record() {
    for record_kind in [kind::COMPRESSED, kind::COMPRESSED2] {
        assert_same_profile(|records| PerfData::default().compressed_file(records, record_kind));
    }
}

#[test]
fn recorded_without_call_stacks() {
    for fixture in FIXTURES {
        let trace = PerfData::with_fields(field::BRANCH_STACK).file(&fixture.records());
        fixture.job().trace(trace).gives_profile_without_stacks();
    }
}

#[test]
fn every_other_sample_field_is_stepped_over() {
    use field::{ADDR, CPU, DATA_SRC, ID, IDENTIFIER, RAW, READ, STREAM_ID, WEIGHT};
    let fields = [IDENTIFIER, ADDR, ID, STREAM_ID, CPU, READ, RAW, WEIGHT, DATA_SRC];
    let all = PerfData::default().adding_fields(fields.iter().sum());
    let together = [
        PerfData { read_options: READ_GROUP, ..all.clone() },
        PerfData { branch_options: BRANCH_HW_INDEX | BRANCH_COUNTERS, ..all },
    ];
    for format in fields.map(|field| PerfData::default().adding_fields(field)).into_iter().chain(together) {
        DEMO.job().trace(format.file(&DEMO.records())).gives_same_profile();
    }
}

/// Each CPU has a buffer of its own, so a mapping can follow, in the file, samples that are later in time. `between`
/// lies among those samples. With small chunks, they are many blocks ahead of the mapping.
#[track_caller]
fn assert_samples_wait_for_their_mappings(between: &[u8]) {
    let format = PerfData::default();
    for fixture in FIXTURES {
        let encoded = format.encode(&fixture.records());
        let records = |range: std::ops::Range<usize>| encoded[range].concat();
        let mappings_and_first_samples = records(0..50);
        let data = [
            records(50..100),
            between.to_vec(),
            records(100..150),
            mappings_and_first_samples,
            finished_round(),
            records(150..encoded.len()),
        ];
        let job = fixture.job().trace(format.file_around(&data.concat()));
        job.gives_same_profile();
        job.flags("--jobs 4 --chunk-size 3000").gives_same_profile();
    }
}

#[test]
fn records_out_of_order_within_a_round() {
    assert_samples_wait_for_their_mappings(&[]);
}

#[test]
fn a_mapping_one_round_after_its_samples() {
    assert_samples_wait_for_their_mappings(&finished_round());
}

/// A killed recorder leaves the data size at 0, and announces optional sections that it never wrote.
#[test]
fn killed_recorder() {
    let (data_size, feature_bits) = (48..56, 72..80);
    let mut file = DEMO.read("perf.data");
    file[data_size].fill(0);
    file[feature_bits].copy_from_slice(&0xd671_7ffc_u64.to_le_bytes());
    DEMO.job().trace(file).gives_same_profile();
}

#[test]
fn longer_attributes_unknown_records_and_unknown_sections_of_a_later_perf() {
    let format = PerfData { attribute_size: 200, ..PerfData::default() }.with_feature(60, vec![0xff; 24]);
    let mut encoded = format.encode(&DEMO.records());
    encoded.insert(20, framed(55, 0, &[0xff; 40]));
    encoded.insert(40, framed(120, 0, &[0xff; 8]));
    DEMO.job().trace(format.file_around(&encoded.concat())).gives_same_profile();
}

#[test]
fn bad_optional_sections() {
    for feature in [feature::BUILD_ID, feature::EVENT_DESC] {
        let format = PerfData::default().with_feature(feature, vec![0xff; 20]);
        DEMO.job().trace(format.file(&DEMO.records())).gives_same_profile();
    }
}

#[test]
fn entries_that_were_not_taken_do_not_count() {
    for fate in [Fate::NotTaken, Fate::WrongPath] {
        for fixture in FIXTURES {
            let recording = fixture.recording().change_samples(|sample| {
                let with_decoy = |&branch: &Branch| [Branch { source: branch.target, fate, ..branch }, branch];
                sample.branches = sample.branches.iter().flat_map(with_decoy).collect();
            });
            fixture.job().trace(PerfData::default().file(&recording.records())).gives_same_profile();
            fixture.job().script(&recording.records()).gives_same_profile();
        }
    }
}

/// The records as perf.data, with each way of telling events apart, and as text.
fn traces_of_two_events(records: &[Record]) -> [Vec<u8>; 3] {
    let format = PerfData { events: vec![Event::Branches, Event::Cycles], ..PerfData::default() };
    let file = |id_field| format.clone().adding_fields(id_field).with_event_names().file(records);
    [file(field::IDENTIFIER), file(field::ID), Script::with_fields("event,ip,brstack").print(records).into()]
}

#[test]
fn event_picks_one_of_several() {
    for (wanted, unwanted) in [(0, 1), (1, 0)] {
        let whole = DEMO.recording().change_samples(|sample| sample.event = wanted);
        let [part, _] = DEMO.recording().change_samples(|sample| sample.event = unwanted).deal();
        let records = [whole.start_records(), interleave(&whole.sample_records(), &part.sample_records())].concat();
        for trace in traces_of_two_events(&records) {
            DEMO.job().trace(trace).flags("--event").flags(EVENT_NAMES[wanted]).gives_same_profile().did_not_warn();
        }
    }
}

#[test]
fn several_events_are_summed_with_a_warning() {
    let mut events = (0..2).cycle();
    let recording = DEMO.recording().change_samples(|sample| sample.event = events.next().unwrap());
    for trace in traces_of_two_events(&recording.records()) {
        DEMO.job().trace(trace).gives_same_profile().warned(&["--event", EVENT_NAMES[0], EVENT_NAMES[1]]);
    }
}

#[test]
fn an_unknown_event_is_refused_with_the_choices() {
    for trace in traces_of_two_events(&DEMO.records()) {
        DEMO.job().trace(trace).flags("--event cache-misses").is_refused(&["cache-misses", EVENT_NAMES[0]]);
    }
}
