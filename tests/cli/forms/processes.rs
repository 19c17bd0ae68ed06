//! Several processes in one recording, each with an address space of its own.

use crate::fixture::{FIXTURES, Fixture, PIE_FIXTURES};
use crate::support::perf_data::{BRANCH_HW_INDEX, Event, PerfData, field};
use crate::support::recording::{FAR_AWAY, KERNEL_TEXT, Mapping, OTHER_PID, PAGE, PID, Record, Sample, interleave};
use crate::support::script::Script;

/// Checks perf.data and text that shows process IDs, in whole and in small chunks.
#[track_caller]
fn assert_same_profile(fixture: Fixture, records: &[Record], flags: &str) {
    let text = Script { task_events: true, ..Script::with_fields("pid,ip,brstack") }.print(records);
    for trace in [PerfData::default().file(records), text.into()] {
        let job = fixture.job().trace(trace).flags(flags);
        job.gives_same_profile();
        job.flags("--jobs 4 --chunk-size 3000").gives_same_profile();
    }
}

/// The fixture's samples shared between two processes, the second loaded `shift` higher.
fn two_processes(fixture: Fixture, shift: u64) -> [Vec<Record>; 2] {
    let [first, second] = fixture.recording().deal();
    [first.records(), second.in_process(OTHER_PID, shift).records()]
}

#[test]
fn concurrent_processes_at_different_addresses() {
    for fixture in PIE_FIXTURES {
        let [first, second] = two_processes(fixture, FAR_AWAY);
        assert_same_profile(fixture, &interleave(&first, &second), "");
        // No addresses overlap, so the text needs no process IDs.
        fixture.job().script(&interleave(&first, &second)).gives_same_profile();
    }
}

#[test]
fn concurrent_processes_a_page_apart() {
    for fixture in PIE_FIXTURES {
        let [first, second] = two_processes(fixture, PAGE);
        assert_same_profile(fixture, &interleave(&first, &second), "");
    }
}

#[test]
fn one_run_after_another_without_process_ids() {
    for fixture in PIE_FIXTURES {
        fixture.job().script(&two_processes(fixture, FAR_AWAY).concat()).gives_same_profile();
    }
}

#[test]
fn a_forked_child_has_the_mappings_of_its_parent() {
    for fixture in FIXTURES {
        let [parent, child] = fixture.recording().deal();
        let samples = interleave(&parent.sample_records(), &child.in_process(OTHER_PID, 0).sample_records());
        let fork = Record::Fork { parent: PID, child: OTHER_PID };
        assert_same_profile(fixture, &[parent.start_records(), vec![fork], samples].concat(), "");
    }
}

#[test]
fn exec_replaces_the_mappings() {
    for fixture in FIXTURES {
        assert_same_profile(fixture, &[fixture.records(), fixture.other_program().records()].concat(), "");
    }
    // Here no new mapping covers the old addresses, so only the exec says that the binary has left them. A binary at a
    // fixed address cannot show this, since every new program is assumed to have it there.
    for fixture in PIE_FIXTURES {
        let exec_and_mappings_elsewhere = fixture.other_program().in_process(PID, FAR_AWAY).start_records();
        let samples_at_old_addresses = fixture.recording().sample_records();
        let records = [fixture.records(), exec_and_mappings_elsewhere, samples_at_old_addresses].concat();
        assert_same_profile(fixture, &records, "");
    }
}

#[test]
fn another_program_runs_at_the_same_addresses() {
    for fixture in FIXTURES {
        let other = fixture.other_program().in_process(OTHER_PID, 0);
        assert_same_profile(fixture, &interleave(&fixture.records(), &other.records()), "");
    }
}

#[test]
fn pid_picks_one_process() {
    for fixture in PIE_FIXTURES {
        let [unwanted, _] = fixture.recording().in_process(OTHER_PID, FAR_AWAY).deal();
        assert_same_profile(fixture, &interleave(&fixture.records(), &unwanted.records()), &format!("--pid {PID}"));
    }
}

/// As from `perf record -a`: the kernel, samples without branches, another program, and a dummy event.
#[test]
fn system_wide_recording() {
    let idle = |branches: &[_]| Record::Sample(Sample { pid: 0, tid: 0, ..Sample::new(&[KERNEL_TEXT + 64], branches) });
    let kernel_samples = vec![idle(&[]), idle(&[(KERNEL_TEXT + 99, KERNEL_TEXT + 64); 32])];
    let kernel_mapping = [Record::Mapping(Mapping::kernel(KERNEL_TEXT))];
    let format = PerfData {
        events: vec![Event::Branches, Event::Dummy],
        branch_options: BRANCH_HW_INDEX,
        ..PerfData::default().adding_fields(field::IDENTIFIER | field::CPU)
    };
    for fixture in FIXTURES {
        let other = fixture.other_program().in_process(OTHER_PID, FAR_AWAY);
        let programs = interleave(&fixture.records(), &other.records());
        let records = [&kernel_mapping[..], &kernel_samples, &programs, &kernel_samples].concat();
        fixture.job().trace(format.file(&records)).gives_same_profile();
        fixture.job().script(&records).gives_same_profile();
    }
}
