//! `profgen inspect`, which describes a recording without any binary.

use crate::fixture::{DEMO, WITH_LIBRARY};
use crate::support::command::{Invocation, Outcome};
use crate::support::perf_data::{PerfData, field, kind};
use crate::support::scratch::Scratch;
use crate::support::script::{DEFAULT_FIELDS, Script, to_hex};

fn inspect(flags: &str, traces: &[&[u8]]) -> Outcome {
    let scratch = Scratch::default();
    let paths = traces.iter().enumerate().map(|(index, trace)| scratch.write(&format!("input-{index}"), trace));
    paths.fold(Invocation::profgen(scratch.path()).arg("inspect").flags(flags), Invocation::arg).run()
}

fn sample_count(traces: &[&[u8]]) -> usize {
    let report: serde_json::Value = serde_json::from_slice(&inspect("--json", traces).succeeded().stdout).unwrap();
    report["samples"].as_u64().expect("a number of samples") as usize
}

#[test]
fn json_counts_the_samples_of_every_form() {
    let recording = DEMO.recording();
    let records = recording.records();
    let traces = [
        ("text", DEMO.script().into()),
        ("default fields", Script::with_fields(DEFAULT_FIELDS).print(&records).into()),
        ("no call stacks", Script::PLAIN.without_call_stacks().print(&records).into()),
        ("perf.data", DEMO.read("perf.data")),
        ("pipe mode", PerfData::default().pipe(&records)),
        ("compressed", PerfData::default().compressed_file(&records, kind::COMPRESSED)),
        ("no branch stacks", PerfData::with_fields(field::CALLCHAIN).file(&records)),
    ];
    for (form, trace) in traces {
        assert_eq!(sample_count(&[&trace]), recording.samples.len(), "{form}");
    }
}

#[test]
fn json_is_one_object_for_several_traces() {
    let traces = [DEMO.read("perf.script"), DEMO.read("perf.data")];
    assert_eq!(sample_count(&[&traces[0], &traces[1]]), 2 * DEMO.recording().samples.len());
}

#[test]
fn the_report_names_events_files_and_build_ids() {
    let (recording, build_id) = (WITH_LIBRARY.recording(), WITH_LIBRARY.build_id());
    let executable = &recording.executable().path;
    let trace = PerfData::default().with_event_names().with_build_id(executable, &build_id).file(&recording.records());
    let outcome = inspect("", &[&trace]).succeeded();
    for fact in ["branches:u", executable, "libkernels.so", &to_hex(&build_id)] {
        assert!(outcome.stdout_text().contains(fact), "no {fact} in\n{}", outcome.stdout_text());
    }
}

#[test]
fn a_missing_trace_is_refused() {
    inspect("absent.data", &[]).refused(&["absent.data"]);
}
