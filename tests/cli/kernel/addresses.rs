//! Where KASLR has put the kernel, as perf's versions and settings say it, or hide it.

use bstr::ByteSlice;

use super::{MODULE, SLIDE, VMLINUX, counts_of, flat_text, run};
use crate::support::command::Outcome;
use crate::support::elf;
use crate::support::perf_data::PerfData;
use crate::support::recording::{KERNEL_TEXT, Recording};
use crate::support::script::{Script, to_hex};

const TEXT: u64 = KERNEL_TEXT + SLIDE;

fn recording() -> Recording {
    VMLINUX.recording("caller > leaf, leaf+1 > caller+2", &["caller+3"])
}

fn with_mapping(line: &str) -> Outcome {
    let text = flat_text(&recording());
    let samples = text.lines().last().unwrap();
    run("vmlinux", &VMLINUX.read(), format!("{line}\n{samples}\n"), "")
}

#[test]
fn every_form_of_the_mapping_gives_the_slide() {
    let id = to_hex(&elf::build_id(&VMLINUX.read()));
    let stext = VMLINUX.address("_stext");
    let lines = [
        format!("MMAP -1/0: [{TEXT:#x}(0x1000) @ {TEXT:#x}]: x [kernel.kallsyms]_text"),
        format!("MMAP2 -1/0: [{TEXT:#x}(0x1000) @ {TEXT:#x} <{id}>]: ---p [kernel.kallsyms]_text"),
        format!("MMAP2 -1/0: [{TEXT:#x}(0x1000) @ {TEXT:#x} 00:00 0 0]: ---p [kernel.kallsyms]_text"),
        format!("MMAP -1/0: [{stext:#x}(0x1000) @ {stext:#x}]: x [kernel.kallsyms]_stext"),
        format!("MMAP -1/0: [0(0xffffffffc0000000) @ {TEXT:#x}]: x [kernel.kallsyms]_text"),
    ];
    for line in lines {
        let outcome = with_mapping(&format!("PERF_RECORD_{line}")).succeeded();
        assert_eq!(counts_of("leaf", &outcome), "1 | 1: 1 | 2: 1", "{line}");
    }
}

#[test]
fn perf_data_gives_the_slide_and_the_build() {
    let binary = VMLINUX.read();
    let file = |id: &[u8]| PerfData::default().with_build_id("[kernel.kallsyms]", id).file(&recording().records());
    let outcome = run("vmlinux", &binary, file(&elf::build_id(&binary)), "--ignore-stack-samples").succeeded();
    assert_eq!(counts_of("leaf", &outcome), "1 | 1: 1 | 2: 1");
    run("vmlinux", &binary, file(&[7; 20]), "").refused(&["build ID"]);
}

#[test]
fn a_hidden_address_is_blamed_on_kptr_restrict() {
    let zeros = "PERF_RECORD_MMAP -1/0: [0(0xffffffffffffffff) @ 0]: x [kernel.kallsyms]_text";
    let only_a_program = "PERF_RECORD_MMAP2 7/7: [0x401000(0x1000) @ 0 fe:00 1 0]: r-xp /bin/true";
    for line in [zeros, only_a_program, ""] {
        with_mapping(line).refused(&["where the kernel was loaded", "sysctl kernel.kptr_restrict=0"]);
    }
}

#[test]
fn a_hidden_module_is_blamed_on_kptr_restrict() {
    let mut recording = MODULE.recording("caller > leaf, leaf+1 > caller+2", &[]);
    recording.mappings.remove(0);
    recording.mappings[0].start = 0;
    run(MODULE.0, &MODULE.read(), flat_text(&recording), "").refused(&["sysctl kernel.kptr_restrict=0"]);
}

/// A slide that is smaller than the kernel leaves the samples in its code.
#[test]
fn a_small_hidden_slide_is_blamed_on_kptr_restrict() {
    let recording =
        recording().change_samples(|sample| sample.addresses_mut().for_each(|address| *address -= SLIDE - 7));
    let text = Script::PLAIN.without_call_stacks().print(&recording.sample_records());
    run("vmlinux", &VMLINUX.read(), text, "").refused(&["sysctl kernel.kptr_restrict=0"]);
}

#[test]
fn another_kernel_is_refused() {
    let trace = flat_text(&recording().shift_code(7));
    run("vmlinux", &VMLINUX.read(), trace, "").refused(&["does not fit", "very build"]);
}

/// One sample fits, and two lie a megabyte further on.
fn with_samples_past_the_code(mapped_len: u64) -> Outcome {
    let sample_of = |recording: &Recording| flat_text(recording).lines().last().unwrap().to_owned();
    let far = recording().change_samples(|sample| sample.addresses_mut().for_each(|address| *address += 1 << 20));
    let mapping = format!("PERF_RECORD_MMAP -1/0: [{TEXT:#x}({mapped_len:#x}) @ {TEXT:#x}]: x [kernel.kallsyms]_text");
    with_mapping(&format!("{mapping}\n{0}\n{0}", sample_of(&far)))
}

#[test]
fn a_smaller_kernel_is_refused_unless_the_mapping_may_hold_modules() {
    with_samples_past_the_code(2 << 20).refused(&["does not fit", "2 of the 3 samples"]);
    let outcome = with_samples_past_the_code(u64::MAX - TEXT).succeeded();
    assert_eq!(counts_of("leaf", &outcome), "1 | 1: 1 | 2: 1");
}

#[test]
fn a_larger_kernel_is_refused() {
    // The fixture has no `_etext`, so another symbol takes that name.
    let binary = VMLINUX.read().replace("_stext\0", "_etext\0");
    let text_len = VMLINUX.address("_stext") - TEXT;
    let with_len = |len: u64| {
        let mut recording = recording();
        recording.mappings[0].size = len;
        run("vmlinux", &binary, flat_text(&recording), "")
    };
    with_len(text_len - 1).refused(&["does not fit", "code alone"]);
    with_len(text_len).succeeded();
}
