//! The two places where profgen departs from llvm-profgen unless `--llvm-compat` is given.
//!
//! The programs in `testdata/corrections/` have one instruction on each line, so each profile here is worked out from
//! the source and the made-up samples.

use crate::support::command::Invocation;
use crate::support::recording::{FAR_AWAY, Mapping, PAGE, Recording, Sample};
use crate::support::scratch::Scratch;
use crate::support::script::Script;
use crate::support::{UNREFINED, elf, in_repository, profile, read};

struct Example {
    name: &'static str,
    binary: Vec<u8>,
    trace: String,
}

impl Example {
    fn binary(name: &str) -> Vec<u8> {
        read(in_repository("testdata/corrections").join(name))
    }

    #[track_caller]
    fn assert_profile(&self, flags: &str, expected_lines: &[&str]) {
        let scratch = Scratch::default();
        scratch.write(self.name, &self.binary);
        scratch.write("trace", &self.trace);
        let invocation = Invocation::profgen(scratch.path()).flags("--perf trace --format text -o - --binary");
        let outcome = invocation.arg(self.name).flags(UNREFINED).flags(flags).run().succeeded();
        profile::assert_same((expected_lines.join("\n") + "\n").as_bytes(), &outcome.stdout, &outcome);
    }
}

/// Thirteen samples, each taken just after `inner` has returned to `outer`. Each holds the call and the return, and so
/// one run through the four instructions of `inner`. Ten stacks go on through `bare` to `_start`; three end at `outer`.
fn bare_frame() -> Example {
    const CALL_SIZE: u64 = 5;
    let name = "bare-frame";
    let binary = Example::binary(name);
    let [inner, outer, bare, start] = ["inner", "outer", "bare", "_start"].map(|name| elf::symbol(&binary, name).start);
    let (call, ret) = (outer + 2, inner + 3);
    let branches = [(ret, call + CALL_SIZE), (call, inner)];
    let through_bare = Sample::new(&[call + CALL_SIZE, bare + CALL_SIZE, start + CALL_SIZE], &branches);
    let ending_at_outer = Sample::new(&[call + CALL_SIZE], &branches);
    let recording = Recording {
        mappings: vec![Mapping::code("/bare-frame", inner / PAGE * PAGE, PAGE, 0)],
        samples: [vec![through_bare; 10], vec![ending_at_outer; 3]].concat(),
    };
    Example { name, binary, trace: Script::PLAIN.print(&recording.records()) }
}

/// All thirteen contexts begin at `outer`. The total counts instructions: 4 × 13.
#[test]
fn a_frame_without_debug_info_cuts_the_context() {
    let inner = ["[outer:3 @ inner]:52:13", " 1: 13", " 2: 13", " 3: 13", " 4: 13"];
    let outer = ["[outer]:0:0", " 3: 13 inner:13"];
    bare_frame().assert_profile("", &[&inner[..], &outer].concat());
}

/// Only the three short stacks keep their ranges. Of the other ten, all that is left is a head count with no context.
#[test]
fn a_frame_without_debug_info_erases_the_context_for_compatibility() {
    let inner = ["[outer:3 @ inner]:12:3", " 1: 3", " 2: 3", " 3: 3", " 4: 3"];
    let outer = ["[outer]:0:0", " 3: 3 inner:3"];
    bare_frame().assert_profile("--llvm-compat", &[&inner[..], &["[inner]:0:10"], &outer].concat());
}

/// One sample has three jumps back to the top of `sampled`, and so two runs through its first three instructions, of
/// 1, 1 and 6 bytes. A jump to a function's first instruction counts as a call. The other sample comes back from
/// an interrupt to the one-byte `ret` of `shared`.
fn discarded_code() -> Example {
    const ELSEWHERE: u64 = 0x1000;
    let name = "discarded-code";
    let binary = Example::binary(name);
    let [sampled, shared] = ["sampled", "shared"].map(|name| FAR_AWAY + elf::symbol(&binary, name).start);
    let recording = Recording {
        mappings: vec![Mapping::code("/discarded-code", FAR_AWAY, PAGE, 0)],
        samples: vec![
            Sample::new(&[sampled], &[(sampled + 2, sampled); 3]),
            Sample::new(&[ELSEWHERE], &[(shared + 1, ELSEWHERE), (ELSEWHERE, shared + 1)]),
        ],
    };
    Example { name, binary, trace: Script::PLAIN.without_call_stacks().print(&recording.records()) }
}

const SAMPLED_LOOP: [&str; 4] = ["sampled:16:3", " 1: 2", " 2: 2", " 3: 3 sampled:3"];
const SHARED: [&str; 3] = ["shared:1:0", " 1: 0", " 2: 1"];

#[test]
fn discarded_code_leaves_zero_fill_to_sampled_functions() {
    discarded_code().assert_profile("", &[&SAMPLED_LOOP[..], &[" 4: 0", " 5: 0"], &SHARED].concat());
}

/// The two discarded copies of `shared` open one zero range at address 0 and close two, so from there on llvm-profgen
/// fills the gaps between sampled functions in place of the functions.
#[test]
fn discarded_code_inverts_zero_fill_for_compatibility() {
    let neighbour = ["neighbour:0:0", " 1: 0", " 2: 0"];
    discarded_code().assert_profile("--llvm-compat", &[&SAMPLED_LOOP[..], &SHARED, &neighbour].concat());
}
