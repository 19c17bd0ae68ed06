//! `--stats-json`, and `--report` as a file. `tests/python` looks at the page in a browser.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::fixture::{DEMO, Job, NON_PIE, WITH_LIBRARY};
use crate::support::recording::{OTHER_PID, PID, Sample};
use crate::support::scratch::Scratch;
use crate::support::script::Script;
use crate::support::{elf, in_repository, read_text};

fn statistics(job: Job) -> Value {
    serde_json::from_slice(&job.flags("--stats-json -").run().succeeded().stdout).unwrap()
}

/// The path of every value that is not a list or an object, as in `stages[].name`.
fn fields(path: &str, value: &Value) -> BTreeSet<String> {
    match value {
        Value::Object(members) => {
            members.iter().flat_map(|(key, value)| fields(&format!("{path}.{key}"), value)).collect()
        }
        Value::Array(items) => items.iter().flat_map(|item| fields(&format!("{path}[]"), item)).collect(),
        _ => [path.to_owned()].into(),
    }
}

#[test]
fn the_fields_are_the_documented_ones() {
    let page = read_text(in_repository("docs/report.md"));
    let rows = page.lines().filter_map(|line| line.strip_prefix("| `.")?.split_once('`'));
    let documented: BTreeSet<_> = rows.map(|(field, _)| format!(".{field}")).collect();
    assert_eq!(fields("", &statistics(WITH_LIBRARY.job().flags("--profile-density-threshold=1e9"))), documented);
}

/// Each cause has its own number of samples, so that one cannot pass for another.
#[test]
fn every_sample_is_used_or_dropped() {
    let recording = NON_PIE.recording();
    let is_ours = |address| recording.executable().contains(address);
    let touches_binary =
        |sample: &Sample| sample.branches.iter().any(|branch| is_ours(branch.source) || is_ours(branch.target));
    let in_libraries = || recording.samples.iter().filter(|sample| !is_ours(sample.frames[0]));
    // A sample that was taken in a library is in none of the binary's prologues.
    let good = in_libraries().find(|sample| touches_binary(sample)).unwrap();
    let outside = in_libraries().find(|sample| !touches_binary(sample)).unwrap();
    let main = elf::symbol(&NON_PIE.binary(), "main").start;

    let samples = [
        vec![Sample { branches: Vec::new(), ..good.clone() }; 2],
        vec![outside.clone(); 4],
        vec![Sample { frames: vec![main], ..good.clone() }; 5],
        vec![Sample { frames: Vec::new(), ..good.clone() }; 6],
        vec![good.clone(); 21],
    ];
    let other_process = recording.with_samples(vec![good.clone(); 3]).in_process(OTHER_PID, 0);
    let records = [other_process.records(), recording.with_samples(samples.concat()).records()].concat();
    let text = Script::with_fields("pid,ip,brstack").print(&records);
    let with_last_sample_cut = &text[..text.rfind("/0x").unwrap() + 6];

    let account = NON_PIE.job().trace(with_last_sample_cut).flags(&format!("--pid {PID} --allow-empty")).account();
    let dropped = json!({
        "damaged": 1,
        "no_branches": 2,
        "not_selected": 3,
        "outside_binary": 4,
        "prologue_or_epilogue": 5,
        "no_call_stack": 6,
    });
    assert_eq!(account["samples"]["dropped"], dropped);
    assert_eq!(account["samples"]["used"], 20);
    assert_eq!(account["samples"]["read"], 41);
}

/// The density is the one that llvm-profgen prints.
#[test]
fn a_gate_can_read_the_mode_the_density_and_the_warnings() {
    let profile = &statistics(DEMO.job().flags("--profile-density-threshold=200"))["profiles"][0];
    assert_eq!([&profile["context_sensitive"], &profile["probe_based"]], [true, false]);
    assert_eq!(format!("{:.1}", profile["density"].as_f64().unwrap()), "104.3");
    assert_eq!(profile["warnings"][0]["kind"], "low-density");
}

#[test]
fn the_stages_of_the_report_run_only_on_request() {
    let stages = |flags| -> Value {
        let statistics = statistics(DEMO.job().flags(flags));
        statistics["stages"].as_array().unwrap().iter().map(|stage| stage["name"].clone()).collect()
    };
    assert_eq!(stages(""), json!(["open", "aggregate", "symbolize", "generate", "refine", "write"]));
    let with_report = json!(["open", "aggregate", "symbolize", "report", "generate", "report", "refine", "write"]);
    assert_eq!(stages("--report report.html"), with_report);
}

#[test]
fn the_report_leaves_the_profile_as_it_is() {
    DEMO.job().flags("--report report.html").gives_same_profile().did_not_warn();
}

#[test]
fn a_failed_run_writes_neither_file() {
    DEMO.job().trace("").flags("--report report.html --stats-json stats.json").is_refused(&["input-0"]);
}

#[test]
fn the_report_cannot_replace_the_profile() {
    let scratch = Scratch::default();
    DEMO.profgen(scratch.path()).flags("--report demo.prof").run().refused(&["two outputs"]);
}
