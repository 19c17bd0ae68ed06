//! The profile depends on the samples alone: not on their order, their files, or how the work is divided.

use fastrand::Rng;

use crate::fixture::{DEMO, FIXTURES, Job};
use crate::support::perf_data::PerfData;
use crate::support::recording::Recording;
use crate::support::script::Script;
use crate::support::seeds;

/// Checks that whatever `arrange` does to a job leaves its profile unchanged, flat and with contexts.
fn assert_invariant(arrange: impl Fn(Job, Recording, &mut Rng) -> Job) {
    for mut random in seeds(6) {
        for fixture in FIXTURES {
            arrange(fixture.job(), fixture.recording(), &mut random).gives_same_profile();
            arrange(fixture.job(), fixture.recording(), &mut random).flags("--ignore-stack-samples").gives("flat.txt");
        }
    }
}

fn in_any_format(recording: &Recording, random: &mut Rng) -> Vec<u8> {
    let records = recording.records();
    match random.u8(..4) {
        0 => PerfData::default().file(&records),
        1 => Script::with_fields("comm,pid,tid,time,event,ip,sym,brstack").print(&records).into(),
        _ => Script::PLAIN.print(&records).into(),
    }
}

#[test]
fn any_split_into_files() {
    assert_invariant(|mut job, mut recording, random| {
        for _ in 0..random.u8(1..=4) {
            let tail = recording.samples.split_off(random.usize(..=recording.samples.len()));
            if !tail.is_empty() {
                job = job.trace(in_any_format(&recording.with_samples(tail), random));
            }
        }
        if recording.samples.is_empty() { job } else { job.trace(in_any_format(&recording, random)) }
    });
}

#[test]
fn any_sample_order() {
    assert_invariant(|job, mut recording, random| {
        random.shuffle(&mut recording.samples);
        job.trace(in_any_format(&recording, random))
    });
}

#[test]
fn any_number_of_jobs_and_any_chunk_size() {
    assert_invariant(|job, recording, random| {
        // Every magnitude is as likely: below a line, below a sample, and above the whole trace.
        let magnitude = 1 << random.u8(..20);
        let flags = format!("--jobs {} --chunk-size {}", random.u8(1..=9), random.u32(magnitude..2 * magnitude));
        job.trace(in_any_format(&recording, random)).flags(&flags)
    });
}

#[test]
fn chunks_of_one_byte() {
    DEMO.job().flags("--jobs 3 --chunk-size 1").gives_same_profile();
    DEMO.job().trace(PerfData::default().file(&DEMO.records())).flags("--chunk-size 1").gives_same_profile();
}
