//! What real processors and `perf record` options do to a recording.

use std::collections::BTreeMap;

use crate::fixture::{DEMO, FIXTURES, Fixture, PRINTERS, PROBES};
use crate::support::perf_data::{EXCLUDE_CALLCHAIN_USER, PerfData};
use crate::support::recording::{KERNEL_TEXT, Recording, Sample};
use crate::support::script::Script;
use crate::support::{elf, seeds};

/// The count of each range, by its context's calls and then by its own addresses.
type Ranges = BTreeMap<(Vec<String>, String), u64>;

fn ranges(fixture: Fixture, recording: &Recording, flags: &str) -> Ranges {
    let job = fixture.corrected_job().flags("--skip-symbolization --compress-recursion=0 --infer-missing-frames=0");
    let job = job.flags(flags).script(&recording.records());
    job.run().succeeded();
    let mut ranges = Ranges::new();
    let mut context = Vec::new();
    for line in String::from_utf8(job.output()).unwrap().lines() {
        if let Some(calls) = line.strip_prefix('[') {
            context = calls.split([' ', '@', ']']).filter(|call| !call.is_empty()).map(String::from).collect();
        } else if let Some((range, count)) = line.trim().split_once(':').filter(|_| !line.contains("->")) {
            ranges.insert((context.clone(), range.to_owned()), count.parse().unwrap());
        }
    }
    ranges
}

#[test]
fn a_clean_recording_is_not_corrected() {
    for fixture in FIXTURES {
        let corrected = &fixture.corrected_job().account()["samples"]["corrected"];
        assert!(corrected.as_object().unwrap().values().all(|count| count == 0), "{corrected}");
    }
}

/// A forward branch cannot follow itself, so each of these repeats is the hardware's.
#[test]
fn a_repeated_newest_branch_is_dropped() {
    let mut repeats = 0;
    let recording = DEMO.recording().change_samples(|sample| {
        let newest = sample.branches[0];
        if newest.target > newest.source {
            sample.branches.insert(0, newest);
            repeats += 1;
        }
    });
    assert!(repeats > 20);
    let records = recording.records();
    DEMO.corrected_job().script(&records).gives_same_profile().did_not_warn().mentions(&["newest branch twice"]);
    DEMO.corrected_job().script(&records).flags("--ignore-stack-samples").gives("flat.txt");
    let compatible = DEMO.job().script(&records);
    compatible.run().succeeded();
    assert_ne!(compatible.output(), DEMO.read("expected/cs.txt"));
}

#[test]
fn a_loop_of_one_block_keeps_its_repeats() {
    let is_loop = |sample: &Sample| sample.branches.get(1) == Some(&sample.branches[0]);
    let fixture = FIXTURES.into_iter().find(|fixture| fixture.recording().samples.iter().any(is_loop)).unwrap();
    let recording = fixture.recording();
    assert_eq!(ranges(fixture, &recording, ""), ranges(fixture, &recording, "--llvm-compat"));
}

/// Skid is made by dropping a sample's newest entries. The truth is what the whole samples give, less what the dropped
/// entries do.
#[test]
fn skid_is_undone_and_reported() {
    for mut random in seeds(2) {
        let clean = PROBES.recording();
        let skids: Vec<usize> = clean.samples.iter().map(|_| random.usize(1..=4)).collect();
        let cut = |keep: fn(&mut Sample, usize)| {
            let mut skids = skids.iter();
            clean.clone().change_samples(|sample| keep(sample, *skids.next().unwrap()))
        };
        let late = cut(|sample, skid| _ = sample.branches.drain(..skid));
        let dropped = ranges(PROBES, &cut(|sample, skid| sample.branches.truncate(skid + 1)), "--llvm-compat");
        let mut truth = ranges(PROBES, &clean, "--llvm-compat");
        for (key, count) in dropped {
            *truth.get_mut(&key).unwrap() -= count;
        }

        // The shares of the counts that are in their true context, and in one that is not even the end of a true one.
        let shares = |found: Ranges| {
            let all: u64 = found.values().sum();
            let exact: u64 = found.iter().map(|(key, &count)| count.min(truth.get(key).copied().unwrap_or(0))).sum();
            let ran = |(context, range): &(Vec<String>, String)| {
                truth.keys().any(|(calls, ours)| ours == range && calls.ends_with(context))
            };
            let invented: u64 = found.iter().filter(|(key, _)| !ran(key)).map(|(_, count)| count).sum();
            (exact as f64 / all as f64, invented as f64 / all as f64)
        };
        let (exact, invented) = shares(ranges(PROBES, &late, ""));
        assert!(exact > 0.9 && invented < 0.01, "{exact} exact, {invented} invented");
        let (_, invented) = shares(ranges(PROBES, &late, "--llvm-compat"));
        assert!(invented > 0.05, "{invented} invented without the correction");
        PROBES.corrected_job().script(&late.records()).warns(&["skid", ":uppp"]);
    }
}

#[test]
fn a_sample_that_lands_in_the_kernel_keeps_the_programs_stack() {
    let recording = DEMO.recording().change_samples(|sample| {
        sample.frames.splice(..0, [KERNEL_TEXT + 0x10, KERNEL_TEXT + 0x900]);
    });
    DEMO.corrected_job().trace(PerfData::default().file(&recording.records())).gives_same_profile().did_not_warn();
}

#[test]
fn the_events_of_a_hybrid_processor_are_one() {
    let mut events = [2, 2, 3].into_iter().cycle();
    let recording = DEMO.recording().change_samples(|sample| sample.event = events.next().unwrap());
    let job =
        |flags| DEMO.job().flags(flags).trace(Script::with_fields("event,ip,brstack").print(&recording.records()));
    for flags in ["", "--event branches", "--event branches:u"] {
        job(flags).gives_same_profile().did_not_warn();
    }
    assert_eq!(job("--event cpu_core/branches/").account()["samples"]["dropped"]["not_selected"], 100);
}

/// perf prints each return address of such a stack less one.
#[test]
fn stacks_that_perf_unwound_by_dwarf() {
    for fixture in FIXTURES {
        let recording = fixture.recording().change_samples(|sample| {
            sample.frames[1..].iter_mut().for_each(|frame| *frame -= 1);
        });
        for frames_as_offsets in [false, true] {
            let script = Script { frames_as_offsets, ..Script::with_fields("ip,dso,brstack") };
            fixture.job().trace(script.print(&recording.records())).gives_same_profile();
        }
    }
}

#[test]
fn stacks_that_perf_has_yet_to_unwind() {
    let recording = DEMO.recording().change_samples(|sample| sample.frames = vec![KERNEL_TEXT]);
    let format = PerfData { attribute_flags: EXCLUDE_CALLCHAIN_USER, ..PerfData::default() };
    let job = DEMO.job().trace(format.file(&recording.records()));
    job.gives_profile_without_stacks().warned(&["--call-graph dwarf", "perf script"]);
}

/// Most entries of the text are the one sample's with the count, and they fit no instruction.
#[test]
fn a_repeat_count_weighs_in_the_check_of_the_build() {
    let inside = 0x40_0000_0000 + elf::symbol(&PRINTERS.binary(), "main").start + 2;
    let text = liblzma::decode_all(&PRINTERS.read("texts/6.12_cs_ip,brstack.xz")[..]).unwrap();
    let misfit = format!("100000\n {inside:x} {inside:#x}/{inside:#x}/P/-/-/0\n");
    PRINTERS.job().trace([text, misfit.into()].concat()).is_refused(&["does not fit"]);
}
