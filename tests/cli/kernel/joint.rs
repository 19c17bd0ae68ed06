//! One profile of the kernel and its modules, which are named or found in directories.
//!
//! The expected ones are llvm-profdata's sums of llvm-profgen's profiles. Both binaries have a function `scale`.

use bstr::ByteSlice;

use super::modules::{INSTALLED, LINES, PROBES};
use crate::fixture::{Fixture, Job};
use crate::support::command::Invocation;
use crate::support::perf_data::PerfData;
use crate::support::scratch::Scratch;
use crate::support::{UNREFINED, elf, profile};

const KERNEL_START: &str = "0xffffffff83000000";
const MODULE_START: &str = "0xffffffffc0203000";

fn with_kernel(fixture: Fixture) -> Job {
    fixture.job().file("vmlinux", fixture.read("vmlinux")).flags("--kernel --binary vmlinux")
}

fn with_directory() -> Job {
    with_kernel(LINES).flags("--ignore-stack-samples").binary_at("modules")
}

/// The same code, with another build ID.
fn other_build() -> Vec<u8> {
    LINES.binary().replace(LINES.build_id(), LINES.wrong_build_id())
}

fn trace_with_build_id(path: &str, id: &[u8]) -> Vec<u8> {
    PerfData::default().with_build_id(path, id).file(&LINES.records())
}

#[test]
fn a_joint_profile_is_the_sum_of_its_parts() {
    with_kernel(LINES).flags("--ignore-stack-samples").gives("joint-flat.txt");
    with_kernel(LINES).flags(UNREFINED).gives("joint-contexts.txt");
}

/// llvm-profgen pre-inlined the sum, with the sizes of one program that holds both binaries.
#[test]
fn a_joint_profile_is_refined_as_a_whole() {
    with_kernel(LINES).gives("joint-cs.txt");
}

#[test]
fn the_order_of_the_binaries_does_not_matter() {
    let kernel_first = with_kernel(LINES);
    kernel_first.run().succeeded();
    let module_first =
        LINES.job().file("ring.ko", LINES.binary()).flags("--binary ring.ko").binary_at(LINES.path("vmlinux"));
    let outcome = module_first.run().succeeded();
    profile::assert_same(&kernel_first.output(), &module_first.output(), &outcome);
}

#[test]
fn each_binary_has_its_account() {
    let outcome = with_kernel(LINES).flags("--ignore-stack-samples --stats-json -").run().succeeded();
    let statistics: serde_json::Value = serde_json::from_slice(&outcome.stdout).unwrap();
    let accounts = statistics["profiles"].as_array().unwrap();
    assert_eq!(accounts.len(), 2);
    for (account, name) in accounts.iter().zip(["vmlinux", "ring-buffer.ko"]) {
        assert!(account["binary"].as_str().unwrap().ends_with(name));
        assert_eq!(account["joint"], true);
        assert_eq!(account["functions"], 6);
    }
    assert_eq!(outcome.stderr.matches("wrote ").count(), 1, "{outcome}");
}

#[test]
fn only_the_sampled_modules_of_a_directory_are_opened() {
    let idle = "PERF_RECORD_MMAP -1/0: [0xffffffffc0300000(0x4000) @ 0]: x [idle]\n";
    let job = with_directory()
        .file("modules/kernel/lib/ring_buffer.ko", LINES.binary())
        .file("modules/kernel/idle.ko", "not ELF")
        .file("modules/kernel/unloaded.ko.xz", "not ELF")
        .trace(format!("{idle}{}", LINES.script()));
    let outcome = job.gives("joint-flat.txt");
    assert!(!outcome.stderr.contains("leaves out"), "{outcome}");
}

#[test]
fn the_modules_of_a_directory_can_have_a_profile_each() {
    let scratch = Scratch::default();
    scratch.write("modules/ring-buffer.ko", LINES.binary());
    scratch.write("modules/unloaded.ko", "not ELF");
    let invocation = Invocation::profgen(scratch.path()).arg("--perf").arg(LINES.path("perf.script"));
    let outcome = invocation.flags("--binary modules --llvm-compat --format text").run().succeeded();
    assert_eq!(scratch.entries(), ["modules", "ring-buffer.ko.prof"]);
    profile::assert_same(&LINES.read("expected/cs.txt"), &scratch.read("ring-buffer.ko.prof"), &outcome);
}

#[test]
fn the_build_id_or_the_path_chooses_among_files_of_one_name() {
    let with_two = |right: &str, wrong: &str| {
        with_directory()
            .file(&format!("modules/{right}/ring-buffer.ko"), LINES.binary())
            .file(&format!("modules/{wrong}/ring-buffer.ko"), PROBES.binary())
    };
    with_two("updates", "kernel").trace(trace_with_build_id(INSTALLED, &LINES.build_id())).gives("joint-flat.txt");
    with_two("kernel", "extra").gives("joint-flat.txt");
    with_two("updates", "extra").warns(&["leaves out 1 sampled module", "could both be"]);
}

#[test]
fn a_module_of_another_build_is_left_out_of_a_directory_and_refused_by_name() {
    let trace = || trace_with_build_id(INSTALLED, &LINES.build_id());
    let job = with_directory().file("modules/ring-buffer.ko", other_build()).trace(trace()).trace(trace());
    job.warns(&["leaves out 1 sampled module", "build ID"]);
    assert!(!job.output().contains_str("ring_read"));
    with_kernel(LINES).binary(other_build()).trace(trace()).is_refused(&["build ID"]);
}

#[test]
fn another_kernel_is_refused_beside_its_modules() {
    let mut id = elf::build_id(&LINES.read("vmlinux"));
    id[0] ^= 1;
    with_kernel(LINES).trace(trace_with_build_id("[kernel.kallsyms]", &id)).is_refused(&["build ID"]);
}

#[test]
fn a_module_without_debug_info_is_left_out_of_a_directory() {
    let job = with_directory().file("modules/ring-buffer.ko", LINES.read("strip-debug"));
    job.warns(&["leaves out 1 sampled module", "no debug info"]);
}

#[test]
fn a_directory_needs_modules_and_a_profile_needs_samples() {
    with_directory().file("modules/README", "").is_refused(&["no kernel modules"]);
    let unloaded = LINES.job().file("modules/unloaded.ko", "").binary_at("modules");
    unloaded.is_refused(&["no samples in any module"]);
}

#[test]
fn a_binary_without_samples_draws_a_warning() {
    let idle = LINES.binary().replace("name=ring_buffer", "name=ring_backup");
    let job = with_kernel(LINES).file("idle.ko", idle).flags("--binary idle.ko --ignore-stack-samples");
    job.gives("joint-flat.txt").warned(&["idle.ko", "adds no counts"]);
}

#[test]
fn lines_and_probes_cannot_share_a_profile() {
    let job = || with_kernel(LINES).binary(PROBES.binary());
    job().is_refused(&["pseudo probes", "--use-dwarf-correlation"]);
    job().flags("--use-dwarf-correlation").run().succeeded();
}

/// A second module has the same functions, and ran half as long. Only its `ring_sum` has another checksum.
#[test]
fn of_two_versions_of_a_function_the_hotter_stays() {
    const CHECKSUM: u64 = 107_105_011_060;
    let backup = PROBES.binary().replace("name=ring_buffer", "name=ring_backup");
    let backup = backup.replace(CHECKSUM.to_le_bytes(), (CHECKSUM + 1).to_le_bytes());
    let job = PROBES
        .job()
        .file("backup.ko", backup)
        .flags("--binary backup.ko --ignore-stack-samples")
        .trace(PROBES.script().replace(INSTALLED, "[ring_backup]"))
        .trace(PROBES.script())
        .trace(PROBES.script());
    let outcome = job.run().warned(&["1 function left out, with 1,865 counts", "ring_sum in backup.ko"]);
    assert!(!outcome.stderr.contains("trace has no branch"), "every trace counts for the profile\n{outcome}");

    // One trace gives `ring_sum` 1,865 and 120, and `scale` 310 and 118.
    let functions = profile::functions(&job.output());
    let ring_sum = functions.iter().find(|function| function.starts_with("ring_sum:3730:240\n")).unwrap();
    assert!(ring_sum.ends_with(&format!("!CFGChecksum: {CHECKSUM}\n")));
    assert!(functions.iter().any(|function| function.starts_with("_ZL5scale") && function.contains(":930:354\n")));
}

/// The trace, as perf prints it where it is shown zeros for these addresses.
fn hiding(addresses: &[&str]) -> String {
    let hide = |script: String, address: &&str| {
        script.replace(&format!("[{address}("), "[0(").replace(&format!("@ {address}]"), "@ 0]")
    };
    addresses.iter().fold(LINES.script(), hide)
}

#[test]
fn a_directory_that_adds_nothing_draws_a_warning() {
    let without_module = with_directory().file("modules/other.ko", "");
    without_module.warns(&["lack 1 sampled module", INSTALLED]);
    let hidden = with_directory().file("modules/ring-buffer.ko", LINES.binary()).trace(hiding(&[MODULE_START]));
    hidden.warns(&["that the trace does not map", "kptr_restrict"]);
}

#[test]
fn hidden_addresses_are_blamed_on_kptr_restrict() {
    let alone = LINES.job().file("modules/ring-buffer.ko", LINES.binary()).binary_at("modules");
    alone.trace(hiding(&[MODULE_START])).is_refused(&["no samples in any module", "kptr_restrict"]);
    let second_hidden = with_kernel(LINES).trace(LINES.script()).trace(hiding(&[KERNEL_START, MODULE_START]));
    second_hidden.warns(&["a trace does not say where the kernel was loaded", "kptr_restrict"]);
}

#[test]
fn a_damaged_file_does_not_hide_the_module() {
    let damaged = || with_directory().file("modules/kernel/ring-buffer.ko", "not ELF");
    damaged().file("modules/updates/ring-buffer.ko", LINES.binary()).gives("joint-flat.txt");
    let with_other = damaged().file("modules/updates/ring-buffer.ko", other_build());
    with_other.trace(trace_with_build_id(INSTALLED, &LINES.build_id())).warns(&["leaves out", "not an ELF binary"]);
}

#[test]
fn a_copy_of_a_module_is_the_module() {
    let job = with_kernel(LINES).file("copy.ko", LINES.binary()).flags("--binary copy.ko --ignore-stack-samples");
    let outcome = job.gives("joint-flat.txt");
    assert!(!outcome.stderr.contains("adds no counts"), "{outcome}");
}

#[test]
fn one_of_several_stripped_binaries_gets_a_fix_that_is_allowed() {
    with_kernel(LINES).binary(LINES.read("strip-debug")).is_refused(&["no debug info", "--debug-file-directory"]);
    with_directory().file("modules/ring-buffer.ko", LINES.read("strip-debug")).warns(&["--debug-file-directory"]);
}

#[test]
fn a_boot_image_is_told_from_vmlinux() {
    LINES.job().binary([&[0; 0x202][..], b"HdrS"].concat()).is_refused(&["boot image", "pass vmlinux"]);
}
