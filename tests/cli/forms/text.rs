//! The text of different perf versions and `perf script` options.

use std::collections::BTreeMap;

use crate::fixture::NON_PIE;
use crate::fixture::{DEMO, FIXTURES};
use crate::support::recording::{Branch, PID, Record};
use crate::support::script::{DEFAULT_FIELDS, Script};

const LEADING_FIELDS: &str = "comm,pid,tid,cpu,time,period,event,ip,brstack";

#[track_caller]
fn assert_same_profile(script: Script) {
    for fixture in FIXTURES {
        fixture.job().trace(script.print(&fixture.records())).gives_same_profile();
    }
}

#[track_caller]
fn assert_same_profile_after(edit: impl Fn(String) -> String) {
    for fixture in FIXTURES {
        fixture.job().trace(edit(fixture.script())).gives_same_profile();
    }
}

#[test]
fn any_selection_of_fields() {
    for fields in ["pid,ip,brstack", "ip,sym,brstack", "ip,sym,dso,brstack", LEADING_FIELDS, DEFAULT_FIELDS] {
        assert_same_profile(Script::with_fields(fields));
    }
}

#[test]
fn any_selection_of_fields_without_call_stacks() {
    for fields in ["brstack", "ip,brstack", "pid,ip,brstack", LEADING_FIELDS, DEFAULT_FIELDS] {
        for fixture in FIXTURES {
            let script = Script::with_fields(fields).without_call_stacks();
            fixture.job().trace(script.print(&fixture.records())).gives_profile_without_stacks();
        }
    }
}

#[test]
fn frames_as_file_offsets_with_their_files() {
    for fields in ["ip,dso,brstack", DEFAULT_FIELDS] {
        assert_same_profile(Script { frames_as_offsets: true, ..Script::with_fields(fields) });
    }
}

/// An offset in a library can pass for one in the binary, so the result is a guess.
#[test]
fn frames_as_bare_file_offsets() {
    for fixture in FIXTURES {
        let script = Script { frames_as_offsets: true, ..Script::PLAIN };
        fixture.job().trace(script.print(&fixture.records())).warns(&["offset", "perf.data"]);
    }
}

/// The default fields show thread IDs, which no mapping line has.
#[test]
fn threads_with_spaces_and_digits_in_their_names() {
    let mut threads = (PID..PID + 4).cycle();
    let recording = DEMO.recording().change_samples(|sample| sample.tid = threads.next().unwrap());
    let script = Script { comm: "db worker 12", ..Script::with_fields(DEFAULT_FIELDS) };
    DEMO.job().trace(script.print(&recording.records())).gives_same_profile();
}

#[test]
fn branch_entries_of_every_perf_version() {
    for branch_flags in [
        "P/-/-",
        "M/-/-/14",
        "P/-/-/3/COND",
        "P/-/-/3/COND/-",
        "P/-/-/0/COND/NON_SPEC_CORRECT_PATH",
        "P/-/-/0/COND/SPEC_CORRECT_PATH",
        "-/-/-/0//-/-",
    ] {
        assert_same_profile(Script { branch_flags, ..Script::PLAIN });
    }
}

#[test]
fn unused_branch_slots_printed_as_zeros() {
    let recording = DEMO.recording().change_samples(|sample| sample.branches.extend([Branch::taken(0, 0); 2]));
    DEMO.job().script(&recording.records()).gives_same_profile();
}

#[test]
fn task_events() {
    let records = [DEMO.records(), vec![Record::Exit { pid: PID }]].concat();
    DEMO.job().trace(Script { task_events: true, ..Script::PLAIN }.print(&records)).gives_same_profile();
}

#[test]
fn header_comments() {
    let header = "# ========\n# cmdline : /usr/bin/perf record -g -b ./demo 0x10/0x20\n# nrcpus online : 8\n#\n";
    assert_same_profile_after(|text| format!("{header}{text}"));
}

#[test]
fn crlf_line_ends() {
    assert_same_profile_after(|text| text.replace('\n', "\r\n"));
}

#[test]
fn no_blank_lines() {
    assert_same_profile_after(|text| text.replace("\n\n", "\n"));
}

#[test]
fn no_final_newline() {
    assert_same_profile_after(|text| text.trim_end().into());
}

/// As from `perf script 2>&1`.
#[test]
fn messages_of_perf_mixed_in() {
    let before = "Failed to open /tmp/perf-4242.map, continuing without symbols\n";
    let after = "Warning:\nProcessed 2006 events and lost 1 chunks!\n\nCheck IO/CPU overload!\n\n";
    assert_same_profile_after(|text| format!("{before}{text}{after}"));
}

/// llvm-profgen's aggregated text has a count on the line before each distinct sample.
#[test]
fn repeat_counts() {
    let recording = DEMO.recording();
    let mut counts = BTreeMap::new();
    for sample in &recording.samples {
        *counts.entry(sample).or_insert(0) += 1;
    }
    assert!(counts.len() < recording.samples.len(), "the demo's trace has repeated samples");
    let mut text = Script::PLAIN.print(&recording.start_records());
    for (sample, count) in counts {
        text += &format!("{count}{}", Script::PLAIN.print(&[Record::Sample(sample.clone())]));
    }
    DEMO.job().trace(text).gives_same_profile();
}

fn without_mappings(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.contains("PERF_RECORD"))
}

#[test]
fn offsets_are_recognized_without_mmap_events() {
    let text = Script { frames_as_offsets: true, ..Script::with_fields("ip,dso,brstack") }.print(&NON_PIE.records());
    let text: String = without_mappings(&text).map(|line| format!("{line}\n")).collect();
    NON_PIE.job().trace(text).gives_same_profile().warned(&["file offsets"]);
}

#[test]
fn a_pid_that_lost_its_trailing_space_is_no_repeat_count() {
    let text = Script::with_fields("pid,ip,dso,brstack").print(&NON_PIE.recording().in_process(123_456, 0).records());
    let text: String = without_mappings(&text).map(|line| format!("{}\n", line.trim_end())).collect();
    assert!(text.contains("123456\n\t"));
    NON_PIE.job().trace(text).gives_same_profile();
}
