//! Each kind of patch site and of thunk, in the kernel's image and in a module.

use super::{FILES, MODULE, VMLINUX, assert_nothing_dropped, counts_of, flat_text, run};
use crate::support::command::Invocation;
use crate::support::elf;
use crate::support::scratch::Scratch;

const RUNS_THROUGH: &str = "1 | 1: 1 | 2: 1 | 3: 1 | 4: 1";
const CALLS_LEAF: &str = "1 | 1: 1 | 2: 1 leaf:1 | 3: 1 | 4: 1";
const SKIPS_LINE_3: &str = "1 | 1: 1 | 2: 1 | 3: 0 | 4: 1";

const RETPOLINE: &str = "__x86_indirect_thunk_r11, __x86_indirect_thunk_r11 > __x86_indirect_thunk_r11+6, \
                         __x86_indirect_thunk_r11+10";
const RETURN_THUNK: &str = "srso_return_thunk, srso_return_thunk > srso_safe_ret, srso_safe_ret+5";

/// `caller` calls `function`, which makes `branches`. The last of those returns.
#[track_caller]
fn assert_counts(function: &str, branches: &str, expected: &str) {
    for file in FILES {
        let outcome = file.flat(&format!("caller > {function}, {branches} > caller+2"), "");
        assert_eq!(counts_of(function, &outcome), expected, "{outcome}");
        assert_nothing_dropped(&outcome);
    }
}

#[test]
fn a_static_call_can_be_patched_out() {
    assert_counts("static_call", "static_call+7", RUNS_THROUGH);
}

#[test]
fn a_static_call_has_its_real_target() {
    assert_counts("static_call", "static_call+1 > leaf, leaf+1 > static_call+6, static_call+7", CALLS_LEAF);
    let through_trampoline = "static_call+1 > __SCT__hook, __SCT__hook > leaf, leaf+1 > static_call+6, static_call+7";
    assert_counts("static_call", through_trampoline, CALLS_LEAF);
}

#[test]
fn a_static_key_can_jump_or_not() {
    for function in ["key_with_jump", "key_with_nop"] {
        assert_counts(function, &format!("{function}+4"), RUNS_THROUGH);
        assert_counts(function, &format!("{function}+1 > {function}+4, {function}+4"), SKIPS_LINE_3);
    }
}

#[test]
fn the_call_of_the_tracer_is_a_no_op() {
    assert_counts("traced", "traced+7", RUNS_THROUGH);
}

#[test]
fn a_paravirt_call_can_be_shortened_or_patched_out() {
    assert_counts("paravirt", "paravirt+1 > leaf, leaf+1 > paravirt+6, paravirt+8", CALLS_LEAF);
    assert_counts("paravirt", "paravirt+8", RUNS_THROUGH);
}

#[test]
fn an_alternative_can_gain_a_call_or_lose_a_jump() {
    assert_counts("gains_call", "gains_call+4 > leaf, leaf+1 > gains_call+9, gains_call+12", CALLS_LEAF);
    assert_counts("loses_jump", "loses_jump+7", RUNS_THROUGH);
}

#[test]
fn a_site_counts_once_however_it_branches_within_itself() {
    assert_counts(
        "gains_call",
        "gains_call+6 > gains_call+3, gains_call+6 > gains_call+3, gains_call+12",
        RUNS_THROUGH,
    );
    let calls_and_jumps = "gains_call+1 > leaf, leaf+1 > gains_call+6, gains_call+6 > gains_call+11, gains_call+12";
    assert_counts("gains_call", calls_and_jumps, CALLS_LEAF);
}

/// The loop that refills the return predictor is as long as a sample.
#[test]
fn a_sample_can_lie_wholly_in_a_site() {
    assert_nothing_dropped(&VMLINUX.flat("gains_call+6 > gains_call+3, gains_call+6 > gains_call+3", "--allow-empty"));
}

#[test]
fn a_sample_can_start_in_a_site() {
    let outcome = VMLINUX.flat("gains_call+6 > gains_call+3, gains_call+12 > caller+2", "");
    assert_eq!(counts_of("gains_call", &outcome), "0 | 1: 0 | 2: 0 | 3: 1 | 4: 1");
}

#[test]
fn a_call_through_a_retpoline_has_its_real_target() {
    let rest = "leaf, leaf+1 > retpoline+7, retpoline+8";
    assert_counts("retpoline", &format!("retpoline+1 > {RETPOLINE} > {rest}"), CALLS_LEAF);
    assert_counts("retpoline", &format!("retpoline+1 > {RETPOLINE} > {RETURN_THUNK} > {rest}"), CALLS_LEAF);
    assert_counts("retpoline", &format!("retpoline+1 > allocated, allocated > {rest}"), CALLS_LEAF);
}

#[test]
fn a_retpoline_can_be_patched_out() {
    assert_counts("retpoline", "retpoline+1 > leaf, leaf+1 > retpoline+4, retpoline+8", CALLS_LEAF);
    assert_counts("retpoline", "retpoline+4 > leaf, leaf+1 > retpoline+7, retpoline+8", CALLS_LEAF);
}

#[test]
fn a_call_can_enter_through_the_padding() {
    let rest = "leaf+1 > retpoline+7, retpoline+8";
    assert_counts("retpoline", &format!("retpoline+1 > __pfx_leaf+7, {rest}"), CALLS_LEAF);
    assert_counts("retpoline", &format!("retpoline+1 > __pfx_leaf, __pfx_leaf+11 > leaf, {rest}"), CALLS_LEAF);
}

/// The kernel's function runs for longer than a thunk does before it calls back.
#[test]
fn a_callback_into_a_module_is_not_the_target_of_its_call() {
    let outcome =
        MODULE.flat("caller > retpoline, retpoline+1 > allocated, allocated+9 > leaf, leaf+1 > allocated+14", "");
    assert_eq!(counts_of("retpoline", &outcome), "1 | 1: 1 | 2: 1 | 3: 0 | 4: 0");
}

#[test]
fn every_form_of_return_gives_its_context() {
    let call = format!("caller > retpoline, retpoline+1 > {RETPOLINE} > leaf");
    for file in FILES {
        for way in ["", "__x86_return_thunk, __x86_return_thunk >", &format!("{RETURN_THUNK} >")] {
            let branches = format!("{call}, leaf+1 > {way} retpoline+7, retpoline+8 > {way} caller+2");
            let contexts = file.contexts(&branches, &["caller+3"]);
            assert_eq!(contexts, ["caller:1 @ retpoline", "caller:1 @ retpoline:2 @ leaf"], "{} {way}", file.0);
        }
        let contexts = file.contexts("caller > static_tail_call, static_tail_call+1 > caller+2", &["caller+3"]);
        assert_eq!(contexts, ["caller:1 @ static_tail_call"]);
    }
}

#[test]
fn a_frame_can_return_into_a_site() {
    for file in FILES {
        let frames = ["allocated", "retpoline+4", "paravirt+6", "caller+2"];
        let contexts = file.contexts("paravirt+1 > retpoline, retpoline+1 > allocated", &frames);
        assert_eq!(contexts, ["caller:1 @ paravirt:2 @ retpoline"]);
    }
}

#[test]
fn llvm_compat_takes_the_code_as_the_file_has_it() {
    let outcome = VMLINUX.flat("caller > static_call, static_call+7 > caller+2", "--llvm-compat");
    assert_eq!(counts_of("static_call", &outcome), "1");
    assert!(!outcome.mentions(&["drop --llvm-compat"]).stderr.contains("very build"));

    let branches = format!("caller > retpoline, retpoline+1 > {RETPOLINE} > leaf");
    assert_eq!(counts_of("retpoline", &VMLINUX.flat(&branches, "--llvm-compat")), "1 | 1: 1 | 2: 1 | 3: 0 | 4: 0");
}

#[test]
fn a_table_of_unknown_layout_is_named_and_the_others_are_used() {
    let binary = elf::with_section(&VMLINUX.read(), ".altinstructions", &[0x55; 28]);
    let trace = flat_text(&VMLINUX.recording("caller > traced, traced+7 > caller+2", &[]));
    let outcome = run("vmlinux", &binary, trace, "").warned(&["1 patch table cannot be read", ".altinstructions"]);
    assert_eq!(counts_of("traced", &outcome), RUNS_THROUGH);
}

#[test]
fn the_account_names_what_it_drops() {
    let branches =
        "caller > leaf, leaf+1 > caller+1, caller+4 > leaf, traced+7 > caller+2, allocated > leaf, leaf+1 > caller+2";
    VMLINUX.flat(branches, "").mentions(&[
        "branches 6 read, 5 used (83.33%)\ndropped  1 that fit no instruction",
        "ranges   5 read, 2 used (40.00%)\ndropped  1 with an end inside an instruction, 1 backwards or through a \
         branch, 1 with one end outside the binary",
    ]);
}

#[test]
fn the_statistics_have_the_account() {
    let branches = format!(
        "user > entry_SYSCALL_64, entry_SYSCALL_64 > retpoline, retpoline+1 > {RETPOLINE} > leaf, leaf+1 > caller+1, \
         caller+4 > leaf"
    );
    let scratch = Scratch::default();
    scratch.write("vmlinux", VMLINUX.read());
    let invocation = Invocation::profgen(scratch.path()).flags("--binary vmlinux --perf - --stats-json -");
    let outcome = invocation.stdin(flat_text(&VMLINUX.recording(&branches, &[]))).run().succeeded();
    let statistics: serde_json::Value = serde_json::from_slice(&outcome.stdout).unwrap();
    let expected = serde_json::json!({
        "branches": { "read": 7, "used": 6, "misfit": 1, "at_patch_sites": 1, "in_thunks": 2, "of_interrupts": 1 },
        "ranges": { "read": 6, "used": 5, "misfit": 1, "impossible": 0, "cut_off": 0 },
    });
    assert_eq!(statistics["profiles"][0]["patched_code"], expected);
}

/// Counts that were stored without the corrections have thunks, and addresses inside sites.
#[test]
fn stored_counts_are_read_however_they_were_made() {
    let branches = format!(
        "caller > retpoline, retpoline+1 > {RETPOLINE} > traced, traced+7 > retpoline+7, retpoline+8 > caller+2"
    );
    for (flags, expected) in [("", "1 | 1: 1 | 2: 1 traced:1 | 3: 1 | 4: 1"), ("--llvm-compat", RUNS_THROUGH)] {
        let scratch = Scratch::default();
        scratch.write("vmlinux", VMLINUX.read());
        let trace = flat_text(&VMLINUX.recording(&branches, &[]));
        let profgen = || Invocation::profgen(scratch.path()).flags("--binary vmlinux");
        profgen().flags("--perf - --skip-symbolization -o shard").flags(flags).stdin(trace).run().succeeded();
        let outcome = profgen().flags("--unsymbolized-profile shard --format text -o -").run().succeeded();
        assert_eq!(counts_of("retpoline", &outcome), expected);
        assert!(!outcome.stderr.contains("another build"), "{outcome}");
    }
}
