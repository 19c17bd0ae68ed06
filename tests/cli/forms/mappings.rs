//! Finding the binary among the mappings: by build ID, then by name, then by the shape of its segment.

use crate::fixture::{DEMO, FIXTURES, Fixture, Job, NON_PIE, PIE_FIXTURES};
use crate::support::perf_data::PerfData;
use crate::support::recording::{Mapping, PAGE, Recording};
use crate::support::scratch::Scratch;
use crate::support::script::Script;

/// A job for the recording as perf.data, and one for it as text.
fn jobs(fixture: Fixture, recording: &Recording) -> [Job; 2] {
    let records = recording.records();
    [fixture.job().trace(PerfData::default().file(&records)), fixture.job().script(&records)]
}

#[track_caller]
fn assert_same_profile_after(change: impl Fn(Recording) -> Recording) {
    for fixture in FIXTURES {
        for job in jobs(fixture, &change(fixture.recording())) {
            job.gives_same_profile();
        }
    }
}

/// A job for each place where perf stores a build ID: mapping records, their text, and the header's table.
fn jobs_with_build_id(fixture: Fixture, id: &[u8]) -> [Job; 3] {
    let recording = fixture.recording();
    let table = PerfData::default().with_build_id(&recording.executable().path, id).file(&recording.records());
    let [data, text] = jobs(fixture, &recording.change_executable(|mapping| mapping.build_id = Some(id.to_vec())));
    [data, text, fixture.job().trace(table)]
}

/// The recording with a mapping that is longer than the binary's segment, so that only its name can identify it.
fn known_only_by_name(recording: Recording) -> Recording {
    recording.change_executable(|mapping| mapping.size += PAGE)
}

fn without_mappings(fixture: Fixture) -> Job {
    fixture.job().script(&fixture.recording().sample_records())
}

#[test]
fn old_mapping_records() {
    assert_same_profile_after(|recording| recording.change_executable(|mapping| mapping.is_version_1 = true));
}

/// As from `perf record -d`.
#[test]
fn a_data_mapping_of_the_binary() {
    assert_same_profile_after(|mut recording| {
        let code = recording.executable().clone();
        let (start, file_offset) = (code.start + code.size, code.file_offset + code.size - PAGE);
        recording.mappings.push(Mapping { is_data: true, ..Mapping::code(&code.path, start, PAGE, file_offset) });
        recording
    });
}

/// Programs that put their text on huge pages copy it to anonymous memory, which they then move over the original.
#[test]
fn text_remapped_to_anonymous_huge_pages() {
    for path in ["//anon", "/anon_hugepage (deleted)"] {
        assert_same_profile_after(|mut recording| {
            let code = recording.executable().clone();
            recording.mappings.push(Mapping::code(path, code.start, code.size, code.start));
            recording
        });
    }
}

#[test]
fn recorded_in_another_folder() {
    assert_same_profile_after(|recording| recording.change_executable(|mapping| mapping.path.insert_str(0, "/app")));
}

#[test]
fn deleted_while_running() {
    assert_same_profile_after(|recording| {
        known_only_by_name(recording).change_executable(|mapping| mapping.path += " (deleted)")
    });
}

#[test]
fn spaces_and_brackets_in_the_path() {
    let path = "My App (x86-64)/demo beta";
    let recording = DEMO.recording().change_executable(|mapping| mapping.path = format!("/opt/{path}"));
    for fields in ["ip,brstack", "ip,dso,brstack"] {
        let trace = Script::with_fields(fields).print(&recording.records());
        DEMO.job().file(path, DEMO.binary()).binary_at(path).trace(trace).gives_same_profile();
    }
}

#[test]
fn a_link_under_another_name() {
    let scratch = Scratch::default();
    std::os::unix::fs::symlink(DEMO.path(DEMO.name), scratch.join("current")).unwrap();
    let job = || DEMO.job().script(&known_only_by_name(DEMO.recording()).records());
    job().binary_at(scratch.join("current")).gives_same_profile();
    // A copy of that name does not lead to the recorded one.
    job().file("current", DEMO.binary()).binary_at("current").is_refused(&["/testdata/demo/demo"]);
}

#[test]
fn a_renamed_copy_is_found_by_the_shape_of_its_segment() {
    for fixture in FIXTURES {
        fixture.job().file("service-v2", fixture.binary()).binary_at("service-v2").gives_same_profile();
    }
}

#[test]
fn a_renamed_copy_is_found_by_its_build_id() {
    for fixture in FIXTURES {
        for job in jobs_with_build_id(fixture, &fixture.build_id()) {
            job.gives_same_profile();
            job.file("service-v2", fixture.binary()).binary_at("service-v2").gives_same_profile();
        }
    }
}

#[test]
fn another_build_id_is_refused_unless_ignored() {
    for job in jobs_with_build_id(DEMO, &DEMO.wrong_build_id()) {
        job.is_refused(&["build ID", "--ignore-build-id"]);
        job.flags("--ignore-build-id").gives_same_profile();
    }
}

#[test]
fn a_binary_at_a_fixed_address_needs_no_mapping_lines() {
    without_mappings(NON_PIE).gives_same_profile();
}

#[test]
fn a_position_independent_binary_needs_mapping_lines() {
    for fixture in PIE_FIXTURES {
        without_mappings(fixture).is_refused(&["--show-mmap-events"]);
    }
}

#[test]
fn a_trace_of_another_program_is_refused() {
    for fixture in FIXTURES {
        for job in jobs(fixture, &fixture.other_program()) {
            job.is_refused(&["/usr/bin/other"]);
        }
    }
}

/// The name is the same and no build ID is recorded, but the code has moved.
#[test]
fn a_trace_of_another_build_is_refused() {
    for fixture in FIXTURES {
        for job in jobs(fixture, &fixture.recording().shift_code(0x30)) {
            job.is_refused(&["branches", "build"]);
        }
    }
}
