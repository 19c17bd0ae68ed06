//! The account at the end of a run, and the warnings about recordings that are usable but poor.

use crate::fixture::{DEMO, NON_PIE, PROBES, WITH_LIBRARY};
use crate::support::elf;

#[test]
fn a_healthy_run_gives_an_account_and_no_warning() {
    let samples = DEMO.recording().samples.len().to_string();
    DEMO.job().gives_same_profile().did_not_warn().mentions(&[&samples, "samples", "functions", "density", "RSS"]);
}

#[test]
fn the_account_names_the_files_that_hold_the_other_samples() {
    WITH_LIBRARY.job().gives("executable-cs.txt").mentions(&["libkernels.so"]);
}

#[test]
fn quiet_silences_the_account() {
    assert_eq!(DEMO.job().flags("--quiet").gives_same_profile().stderr, "");
}

#[test]
fn time_lists_the_stages() {
    DEMO.job().flags("--time").gives_same_profile().mentions(&["aggregate", "symbolize", "generate", "write", "peak"]);
}

/// The figure is the one that llvm-profgen prints.
#[test]
fn show_density_prints_the_density() {
    let outcome = DEMO.job().flags("--show-density").gives_same_profile();
    assert!(outcome.stdout_text().contains("104.3"), "{}", outcome.stdout_text());
}

#[test]
fn show_mmap_events_prints_every_mapping() {
    let outcome = DEMO.job().flags("--show-mmap-events").gives_same_profile();
    for mapping in DEMO.recording().mappings {
        assert!(outcome.stdout_text().contains(&mapping.path), "no {} in\n{}", mapping.path, outcome.stdout_text());
    }
}

#[test]
fn too_few_samples() {
    let [tenth, ..] = DEMO.recording().deal::<10>();
    DEMO.job().script(&tenth.records()).warns(&["more samples|longer"]);
}

#[test]
fn most_samples_in_a_library() {
    let mut recording = WITH_LIBRARY.recording();
    let executable = recording.executable().clone();
    let mut kept_in_executable = 0..5;
    recording.samples.retain(|sample| !executable.contains(sample.frames[0]) || kept_in_executable.next().is_some());
    let job = WITH_LIBRARY.job().script(&recording.records()).flags("--profile-density-threshold=0");
    job.warns(&["libkernels.so"]);
}

/// Without frame pointers, the kernel's walk yields whatever the stack holds.
#[test]
fn call_stacks_without_frame_pointers() {
    let recording = PROBES.recording().change_samples(|sample| {
        sample.frames.truncate(1);
        sample.frames.push(0x7ffd_0000_1234);
    });
    PROBES.job().script(&recording.records()).warns(&["frame pointer|frame-pointer"]);
}

/// `profgen record` knows the newest calls without frame pointers, and nothing further out.
#[test]
fn call_stacks_that_never_reach_a_library() {
    let recording = DEMO.recording();
    let executable = recording.executable().clone();
    let recording = recording.change_samples(|sample| {
        let leaf = sample.frames[0];
        sample.frames.retain(|&frame| frame == leaf || executable.contains(frame));
    });
    DEMO.job().script(&recording.records()).warns(&["frame pointers", "thread's start"]);
}

/// GCC writes discriminators unasked, so its binaries lack nothing that clang's flag would add. The advice follows the
/// line table and not the compiler: the same binary gets it once its discriminators are gone.
#[test]
fn a_gcc_binary_is_told_of_clangs_flag_only_if_it_lacks_discriminators() {
    const FLAG: &str = "-fdebug-info-for-profiling";
    let outcome = NON_PIE.corrected_job().run().succeeded();
    assert!(!outcome.stderr.contains(FLAG), "{outcome}");
    NON_PIE.corrected_job().binary(without_discriminators(NON_PIE.binary())).warns(&["discriminator", FLAG]);
}

/// Sets to 0 the operand of each `DW_LNE_set_discriminator` that has one byte.
fn without_discriminators(mut binary: Vec<u8>) -> Vec<u8> {
    const SET_DISCRIMINATOR: [u8; 3] = [0, 2, 4];
    for section in elf::sections(&binary, ".debug_line") {
        for operand in section.skip(SET_DISCRIMINATOR.len()) {
            if binary[..operand].ends_with(&SET_DISCRIMINATOR) {
                binary[operand] = 0;
            }
        }
    }
    binary
}
