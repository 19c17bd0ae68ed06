//! Finished profiles as input: whole ones give what their twins do, and damaged ones do not pass in silence.

use bstr::ByteSlice;

use crate::fixture::{DEMO, Fixture, Job, PROBES};
use crate::support::command::Invocation;
use crate::support::scratch::Scratch;
use crate::support::{UNREFINED, profile};

fn reading(fixture: Fixture, stored: impl AsRef<[u8]>) -> Job {
    fixture.job().flags("--profile-density-threshold=0").input("--llvm-sample-profile", stored)
}

/// Runs profgen on the probes' binary, with no flag but these.
fn written(scratch: &Scratch, flags: &str) -> Vec<u8> {
    let invocation = Invocation::profgen(scratch.path()).arg("--binary").arg(PROBES.path(PROBES.name));
    invocation.flags("-o -").flags(flags).run().succeeded().stdout
}

#[test]
fn hashes_are_preinlined_like_their_names() {
    let scratch = Scratch::default();
    scratch.write("trace", PROBES.script());
    for mode in ["", "--use-dwarf-correlation", "--llvm-compat=23"] {
        scratch.write("names", written(&scratch, &format!("{mode} --perf trace {UNREFINED}")));
        scratch.write("hashes", written(&scratch, &format!("{mode} --perf trace {UNREFINED} --use-md5")));
        for tuning in [
            "--sample-profile-hot-inline-threshold=1",
            "--sample-profile-inline-limit-max=100 --generate-merged-base-profiles",
            "--use-context-cost-for-preinliner=0",
        ] {
            // As text, the hashes of both are in one order.
            let preinlined = |stored: &str| {
                let flags = format!("{mode} {tuning} --llvm-sample-profile {stored} --use-md5");
                scratch.write("preinlined", written(&scratch, &flags));
                written(&scratch, "--llvm-sample-profile preinlined --format text")
            };
            assert_eq!(profile::difference(&preinlined("names"), &preinlined("hashes")), None, "{mode} {tuning}");
        }
    }
}

#[test]
fn hashes_keep_the_flag_for_unique_suffixes() {
    let scratch = Scratch::default();
    scratch.write("trace", PROBES.script());
    let hashes = written(&scratch, "--perf trace --use-md5");
    assert!(profile::has_unique_suffixes(&hashes));
    scratch.write("hashes", hashes);
    assert!(profile::has_unique_suffixes(&written(&scratch, "--llvm-sample-profile hashes")));
    assert!(!profile::has_unique_suffixes(&written(&scratch, "--perf trace --use-md5 --llvm-compat")));
}

#[test]
fn version_104_is_read() {
    reading(DEMO, DEMO.read("expected-23/version-104.extbinary")).gives("flat.txt").did_not_warn();
}

#[test]
fn a_later_version_is_refused() {
    let mut stored = DEMO.read("expected/flat.extbinary");
    stored[9] = 105;
    reading(DEMO, stored).is_refused(&["version 105", "llvm-profdata"]);
}

#[test]
fn whole_profiles_draw_no_warning() {
    for name in ["cs.txt", "cs.binary", "cs.extbinary", "contexts.extbinary", "flat.binary", "md5.extbinary"] {
        reading(DEMO, DEMO.read(&format!("expected/{name}"))).run().succeeded().did_not_warn();
    }
    for flags in ["--generate-merged-base-profiles", "--generate-merged-base-profiles --csspgo-preinliner=0"] {
        let scratch = Scratch::default();
        let stored = DEMO.profgen(scratch.path()).flags("-o -").flags(flags).run().succeeded().stdout;
        reading(DEMO, stored).run().succeeded().did_not_warn();
    }
}

#[test]
fn no_cut_of_a_binary_profile_passes() {
    // Only the plain format has places where it could end, so it is cut at every byte.
    for (name, step) in [("expected/flat.binary", 1), ("expected/flat.extbinary", 17)] {
        let whole = DEMO.read(name);
        for len in (0..whole.len()).step_by(step) {
            reading(DEMO, &whole[..len]).run().ended_in_order().mentions(&["error|may be cut short"]);
        }
    }
}

#[test]
fn text_that_is_cut_inside_a_number_is_reported() {
    reading(DEMO, "main:120:1\n 1: 12").warns(&["input-0", "cut short", "line end"]);
}

#[test]
fn probe_text_that_is_cut_between_lines_is_reported() {
    let whole = PROBES.read("expected/flat.txt");
    let last_checksum = whole.rfind(" !CFGChecksum").unwrap();
    reading(PROBES, &whole[..last_checksum]).warns(&["input-0", "cut short", "checksum"]);
}

#[test]
fn a_changed_count_contradicts_the_summary() {
    let scratch = Scratch::default();
    scratch.write("text", "main:7:1\n 1: 99\n");
    let stored = written(&scratch, "--llvm-sample-profile text");
    let mut changed = stored.clone();
    changed[stored.rfind_byte(99).unwrap()] = 98;
    reading(DEMO, changed).warns(&["damaged", "add up to 98", "says 99"]);
}
