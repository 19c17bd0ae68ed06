//! Traces with the flaws that skid, interrupts and broken frame chains cause on real hardware.
//!
//! No flaw here makes a return land at an address that follows no call. llvm-profgen's result would then depend on the
//! order of a hash table.

use fastrand::Rng;

use crate::comparison::{MODES, RECORDED};
use crate::program::Program;
use crate::support::recording::{Branch, KERNEL_TEXT, Sample};
use crate::support::{UNREFINED, seeds};

fn disturb(sample: &mut Sample, random: &mut Rng) {
    let (entry, frame) = (random.usize(..sample.branches.len()), random.usize(..sample.frames.len()));
    let branch = sample.branches[entry];
    let outside = KERNEL_TEXT + random.u64(..0x1000);
    match random.u8(..10) {
        0 if sample.branches.len() > 1 => _ = sample.branches.remove(entry),
        1 => sample.branches.insert(entry, branch),
        2 => sample.branches[entry].source = outside,
        3 => sample.branches[entry].target = outside,
        // An interrupt: into the kernel and back, with the kernel's own branches filtered out.
        4 => {
            let interrupt = [Branch::taken(outside, branch.target), Branch::taken(branch.target, outside)];
            sample.branches.splice(entry..entry, interrupt);
        }
        // Skid: the stack is taken a few branches after the last entry.
        5 => _ = sample.branches.drain(..entry.min(3)),
        6 => sample.frames[frame] += random.u64(1..8),
        7 => sample.frames[frame] = outside,
        8 if sample.frames.len() > 1 => _ = sample.frames.remove(frame),
        _ => sample.frames.truncate(frame + 1),
    }
}

fn compare_disturbed(program: &Program) {
    let clean = program.recording();
    for mut random in seeds(4) {
        let disturbed = clean.clone().change_samples(|sample| {
            for _ in 0..random.u8(..4) {
                disturb(sample, &mut random);
            }
        });
        program.replace_trace(&disturbed.records());
        for mode in MODES {
            // From the earliest stage to the last, so that a failure names the stage that went wrong.
            for stage in ["--skip-symbolization", UNREFINED, ""] {
                program.compare(&format!("{RECORDED} --format=text {mode} {stage}"));
            }
        }
    }
}

#[test]
fn c_with_tail_calls() {
    compare_disturbed(&Program::machine("$PROBES"));
}

#[test]
fn cxx_with_deep_inlining() {
    compare_disturbed(&Program::recorded("$CLANGXX $PROBES programs/containers.cpp -o program"));
}
