//! Traces that are cut, garbled or of no use.

use super::containers::gzip;
use crate::fixture::DEMO;
use crate::support::perf_data::{PerfData, field};
use crate::support::recording::Record;
use crate::support::script::Script;

const CUT: &str = "cut|truncated|ends";

/// How a message ends that points at the line of the first trace in which the text `before` ends.
fn line_after(before: &str) -> String {
    let line = 1 + before.matches('\n').count();
    format!("input-0, line {line}\n")
}

/// The demo's records, and one more sample for a test to damage.
fn with_spare_sample() -> Vec<Record> {
    let mut records = DEMO.records();
    records.push(records.last().unwrap().clone());
    records
}

#[test]
fn text_cut_inside_an_address_gives_its_whole_samples() {
    let text = Script::PLAIN.print(&with_spare_sample());
    let cut = text.rfind("/0x").unwrap() + 6;
    DEMO.job().trace(&text[..cut]).gives_same_profile().warned(&[&line_after(&text[..cut])]);
}

#[test]
fn text_cut_inside_a_call_stack_gives_its_whole_samples() {
    let text = Script::PLAIN.print(&with_spare_sample());
    let cut = text.rfind('\t').unwrap() + 12;
    DEMO.job().trace(&text[..cut]).gives_same_profile().warned(&[&line_after(&text[..cut])]);
}

#[test]
fn perf_data_cut_inside_a_record_gives_its_whole_samples() {
    let records = with_spare_sample();
    let format = PerfData::default();
    let last_record_len = format.encode(&records).last().unwrap().len();
    let missing = 101;
    let file = format.file(&records);
    let pipe = format.pipe(&records);
    // A file's header shows that it ends early. In a pipe, only the unfinished record does.
    for (trace, position) in [(&file, file.len() - missing), (&pipe, pipe.len() - last_record_len)] {
        let outcome = DEMO.job().trace(&trace[..trace.len() - missing]).gives_same_profile();
        outcome.warned(&[CUT, &format!("input-0, byte {position}:")]);
    }
}

#[test]
fn a_cut_gzip_stream() {
    let compressed = gzip(DEMO.script().as_bytes());
    DEMO.job().trace(&compressed[..compressed.len() * 3 / 4]).warns(&[CUT]);
}

#[test]
fn garbled_lines() {
    for (line_start, intact) in [("\n 0x", 12), ("\n\t", 14)] {
        let mut text = DEMO.script().into_bytes();
        let middle = text.len() / 2;
        let position = middle + DEMO.script()[middle..].find(line_start).unwrap() + intact;
        text.splice(position..position, *b"\0\xff\xfe garbled ");
        DEMO.job().trace(text).warns(&[&line_after(&DEMO.script()[..position])]);
    }
}

#[test]
fn an_empty_trace() {
    DEMO.job().trace("").is_refused(&["empty|no samples"]);
}

#[test]
fn mappings_but_no_samples() {
    let records = DEMO.recording().start_records();
    DEMO.job().script(&records).is_refused(&["no samples"]);
    DEMO.job().trace(PerfData::default().file(&records)).is_refused(&["no samples"]);
}

#[test]
fn recorded_without_branches() {
    DEMO.job().trace(PerfData::with_fields(field::CALLCHAIN).file(&DEMO.records())).is_refused(&["branch", " -b| -j"]);
}

#[test]
fn printed_without_branches() {
    let script = Script::with_fields("comm,tid,time,ip,sym,dso");
    DEMO.job().trace(script.print(&DEMO.records())).is_refused(&["brstack"]);
}

#[test]
fn a_line_without_end() {
    DEMO.job().trace(zstd::encode_all(&vec![b'7'; 80 << 20][..], 1).unwrap()).is_refused(&["long|limit"]);
}

#[test]
fn a_missing_trace() {
    DEMO.job().input_at("--perf", "absent.script").is_refused(&["absent.script", "no such file"]);
}

#[test]
fn a_folder_as_the_trace() {
    DEMO.job().file("traces/notes.txt", "").input_at("--perf", "traces").is_refused(&["traces", "directory|folder"]);
}
