//! `--event` and `--pid`, and the reason that the account gives for each sample.

use serde_json::{Value, json};

use crate::fixture::DEMO;
use crate::support::perf_data::{Event, PerfData, field};
use crate::support::recording::{FAR_AWAY, OTHER_PID, PID, Record};
use crate::support::script::Script;

const THIRD_PID: i32 = 6262;

/// The demo's 300 samples; and from another process, 100 of another event, 20 of them without branches.
fn records() -> Vec<Record> {
    let [mut other, ..] =
        DEMO.recording().in_process(OTHER_PID, FAR_AWAY).change_samples(|sample| sample.event = 1).deal::<3>();
    other.samples[..20].iter_mut().for_each(|sample| sample.branches.clear());
    [DEMO.records(), other.records()].concat()
}

/// llvm-profgen drops 30 of the demo's samples by the prologue rule, and the first is in the loader.
fn account_of_the_demo_alone() -> Value {
    json!({
        "damaged": 0, "no_branches": 0, "not_selected": 100, "outside_binary": 1, "prologue_or_epilogue": 30,
        "no_call_stack": 0
    })
}

#[test]
fn a_sample_that_is_left_out_is_counted_as_that() {
    let format = PerfData { events: vec![Event::Branches, Event::Cycles], ..PerfData::default() };
    let data = format.adding_fields(field::IDENTIFIER).with_event_names().file(&records());
    let text = Script::with_fields("pid,event,ip,brstack").print(&records());
    for flags in [format!("--pid {PID}"), "--event branches".into(), format!("--pid {PID} --event branches")] {
        for trace in [data.clone(), text.clone().into()] {
            let job = DEMO.job().trace(trace).flags(&flags);
            job.gives_same_profile();
            let samples = &job.account()["samples"];
            assert_eq!([&samples["read"], &samples["used"]], [400, 269]);
            assert_eq!(samples["dropped"], account_of_the_demo_alone());
        }
    }
}

#[test]
fn pid_goes_by_addresses_where_the_text_has_no_ids() {
    let job = DEMO.job().script(&records()).flags(&format!("--pid {PID}"));
    job.gives_same_profile().warned(&["--pid chose them by their addresses"]);
    assert_eq!(job.account()["samples"]["dropped"], account_of_the_demo_alone());
}

#[test]
fn a_forked_child_is_another_process() {
    let [child, ..] = DEMO.recording().in_process(OTHER_PID, 0).deal::<3>();
    let records =
        [DEMO.records(), vec![Record::Fork { parent: PID, child: OTHER_PID }], child.sample_records()].concat();
    let text = Script { task_events: true, ..Script::with_fields("pid,ip,brstack") }.print(&records);
    DEMO.job().trace(text).flags(&format!("--pid {PID}")).gives_same_profile().did_not_warn();
}

#[test]
fn each_flag_can_be_given_twice() {
    let [first, second] = DEMO.recording().deal();
    let second = second.in_process(OTHER_PID, FAR_AWAY).change_samples(|sample| sample.event = 1);
    let third = DEMO.recording().in_process(THIRD_PID, FAR_AWAY / 2).change_samples(|sample| sample.event = 2);
    let text = Script::with_fields("pid,event,ip,brstack")
        .print(&[first.records(), second.records(), third.records()].concat());
    DEMO.job().trace(&text).flags(&format!("--pid {PID} --pid {OTHER_PID}")).gives_same_profile();
    DEMO.job()
        .trace(&text)
        .flags(&format!("--event cycles --event branches --pid {PID} --pid {OTHER_PID}"))
        .gives_same_profile();
    DEMO.job().trace(&text).flags("--event cycles --event absent").warns(&["of the event absent"]);
}
