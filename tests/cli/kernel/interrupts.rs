//! Interrupts, exceptions and system calls, which enter and leave in the middle of a range.
//!
//! Hardware gives as an interrupt's source the instruction that has not run yet, which is where the code goes on.

use super::{File, MODULE, VMLINUX, assert_nothing_dropped, counts_of};

const HANDLER: &str =
    "asm_sysvec_timer, asm_sysvec_timer > allocated+64, allocated+99 > asm_sysvec_timer+5, asm_sysvec_timer+5";

/// A module sees no gate, so it tells an interrupt only at an instruction that is no branch.
const PLACES: [(File, u32); 6] = [(VMLINUX, 0), (VMLINUX, 1), (VMLINUX, 6), (VMLINUX, 7), (MODULE, 0), (MODULE, 6)];

/// `static_call` calls `leaf`, and is interrupted before its instruction at `offset`.
fn interrupted_at(offset: u32) -> String {
    let interrupt = format!("static_call+{offset} > {HANDLER} > static_call+{offset},");
    let (before, after) = if offset <= 1 { (interrupt.as_str(), "") } else { ("", interrupt.as_str()) };
    format!(
        "caller > static_call, {before} static_call+1 > leaf, leaf+1 > static_call+6, {after} static_call+7 > caller+2"
    )
}

#[test]
fn an_interrupt_changes_no_count() {
    for (file, offset) in PLACES {
        let outcome = file.flat(&interrupted_at(offset), "");
        assert_eq!(counts_of("static_call", &outcome), "1 | 1: 1 | 2: 1 leaf:1 | 3: 1 | 4: 1", "{outcome}");
        assert_nothing_dropped(&outcome);
    }
}

#[test]
fn llvm_compat_takes_the_way_back_for_a_call() {
    let branches = format!("caller > leaf, leaf > {HANDLER} > leaf, leaf+1 > caller+2");
    assert_eq!(counts_of("leaf", &VMLINUX.flat(&branches, "")), "1 | 1: 1 | 2: 1");
    assert_eq!(counts_of("leaf", &VMLINUX.flat(&branches, "--llvm-compat")), "2 | 1: 2 | 2: 1");
}

#[test]
fn an_interrupt_changes_no_context() {
    for (file, offset) in PLACES {
        let contexts = file.contexts(&interrupted_at(offset), &["caller+3"]);
        assert_eq!(contexts, ["caller:1 @ static_call", "caller:1 @ static_call:2 @ leaf"], "{} {offset}", file.0);
    }
}

/// The interrupted instruction follows a call, and so looks like a return address.
#[test]
fn a_handler_is_not_called_by_the_interrupted_code() {
    let branches = "static_call+6 > asm_sysvec_timer, asm_sysvec_timer > retpoline, retpoline+1 > allocated";
    let frames = ["allocated", "retpoline+7", "asm_sysvec_timer+5", "static_call+6", "caller+2"];
    assert_eq!(VMLINUX.contexts(branches, &frames), ["retpoline"]);
}

/// `sysret` is not recorded, since its target is not in the kernel.
#[test]
fn a_system_call_runs_to_its_end() {
    let system_call = "user > entry_SYSCALL_64, entry_SYSCALL_64 > leaf, leaf+1 > entry_SYSCALL_64+5";
    let outcome = VMLINUX.flat(&format!("{system_call}, {system_call}"), "");
    assert_eq!(counts_of("leaf", &outcome), "2 | 1: 2 | 2: 2");
    assert_nothing_dropped(&outcome);
    // Three of the five ranges are in assembly.
    assert!(!outcome.stderr.contains("with -g"), "{outcome}");
}
