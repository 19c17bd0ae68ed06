//! Whether the compiler uses a profile, by its own remarks: with profgen's corrections, and without them.

use std::collections::BTreeMap;

use crate::comparison::{FLAT, RECORDED};
use crate::program::Program;

/// The greatest count that the compiler applied to each line of one file.
struct Applied {
    source: String,
    by_line: BTreeMap<usize, u64>,
}

impl Applied {
    /// The count of the first line that has `text` in it.
    #[track_caller]
    fn at(&self, text: &str) -> u64 {
        let index = self.source.lines().position(|line| line.contains(text)).expect("a line with that text");
        self.by_line.get(&(index + 1)).copied().unwrap_or(0)
    }
}

impl Program {
    /// Makes a profile with `flags`, and compiles `file` with it.
    fn applied(&self, flags: &str, compiler: &str, file: &str) -> Applied {
        self.profgen(&format!("{RECORDED} {flags}"));
        let use_profile = match compiler.contains("rustc") {
            true => "-Zprofile-sample-use=profgen.prof -Cremark=sample-profile-impl --emit=obj",
            false => "-fprofile-sample-use=profgen.prof -Rpass-analysis=sample-profile -c",
        };
        let remarks = self.shell(&format!("{compiler} {use_profile} {file} -o second.o")).stderr;
        let mut by_line = BTreeMap::new();
        for remark in remarks.lines() {
            let Some((_, place)) = remark.split_once(&format!("{file}:")) else { continue };
            let Some((_, applied)) = remark.split_once("Applied ") else { continue };
            let line: usize = place.split(':').next().unwrap().parse().unwrap();
            let count: u64 = applied.split(' ').next().unwrap().parse().unwrap();
            let greatest = by_line.entry(line).or_default();
            *greatest = count.max(*greatest);
        }
        Applied { source: String::from_utf8(self.scratch.read(file)).unwrap(), by_line }
    }
}

/// Samples cut runs short at their ends, so counts that are equal in truth differ a little.
#[track_caller]
fn assert_close(found: u64, expected: u64) {
    assert!(expected > 100 && found.abs_diff(expected) < expected / 5, "{found} should be close to {expected}");
}

/// `main` adds each value that `odd_members` yields, and `odd_members` tests each one that `orbit` yields.
#[test]
fn the_body_of_a_coroutine_gets_its_samples() {
    const FILE: &str = "programs/coroutines.cpp";
    for optimization in ["-O2", "-O2 -flto=thin"] {
        let compiler = format!("$CLANGXX $LINES -std=c++20 {optimization}");
        let program = Program::recorded(&format!(r"{compiler} {FILE} -o program; has '\.resume' nm program"));
        for mode in [FLAT, ""] {
            let applied = program.applied(mode, &compiler, FILE);
            assert_close(applied.at("co_yield members.value()"), applied.at("total += odd.value()"));
            assert_close(applied.at("n != 1"), applied.at("if (members.value() % 2)"));

            let uncorrected = program.applied(&format!("{mode} --llvm-compat"), &compiler, FILE);
            assert_eq!(uncorrected.at("if (members.value() % 2)"), 0);
        }
    }
}

const CLONES: &str = "programs/clones.c";

#[test]
fn a_region_that_was_split_off_gets_its_samples() {
    let compiler = "$CLANG $LINES -mllvm -hot-cold-split";
    let program = Program::recorded_at_length(&format!("{compiler} {CLONES} -o program; has split.cold.1 nm program"));
    for mode in [FLAT, ""] {
        let applied = program.applied(mode, compiler, CLONES);
        assert_close(3 * applied.at("a third of the calls"), applied.at("every call"));
        assert_eq!(program.applied(&format!("{mode} --llvm-compat"), compiler, CLONES).at("a third of the calls"), 0);
    }
}

/// Of the arguments, three in four pass the test, and their loops take four turns on average. A round has two calls.
#[test]
fn the_rest_of_a_partly_inlined_function_gets_its_samples() {
    let compiler = "$CLANG $LINES -fno-unroll-loops -mllvm -enable-partial-inlining";
    let program =
        Program::recorded_at_length(&format!("{compiler} {CLONES} -o program; has partial.1.extracted nm program"));
    let applied = program.applied(FLAT, compiler, CLONES);
    let rounds = applied.at("apply(twice");
    assert!(applied.at("outlined loop") > 4 * rounds, "{:?}", applied.by_line);
    assert_eq!(program.applied(&format!("{FLAT} --llvm-compat"), compiler, CLONES).at("outlined loop"), 0);
}

/// Each round calls `split` once and `apply` twice.
#[test]
fn calls_of_a_specialized_copy_are_calls_of_the_function() {
    let program = Program::recorded_at_length(&format!(
        "$CLANG $LINES -mllvm -force-specialization {CLONES} -o program; has apply.specialized.2 nm program"
    ));
    let head_count = |flags: &str, function: &str| -> u64 {
        let text = String::from_utf8(program.profgen(&format!("{RECORDED} {FLAT} --format=text {flags}")).profile);
        let heading = text.unwrap().lines().find(|line| line.starts_with(function)).unwrap().to_owned();
        heading.rsplit(':').next().unwrap().parse().unwrap()
    };
    assert_close(head_count("", "apply:"), 2 * head_count("", "split:"));
    assert_eq!(head_count("--llvm-compat", "apply:"), 0);
}

#[test]
fn hashed_names_of_static_functions_are_found() {
    let compiler = "$CLANG $LINES -funique-internal-linkage-names";
    let program = Program::recorded(&format!("{compiler} {CLONES} -o program; has apply.*__uniq nm program"));
    let applied = |flags: &str| program.applied(&format!("{FLAT} {flags}"), compiler, CLONES);
    assert!(applied("").at("sink += operation") > 0);
    assert_eq!(applied("--use-md5").by_line, applied("").by_line);
    assert_eq!(applied("--use-md5 --llvm-compat").at("sink += operation"), 0);
}

#[test]
fn line_tables_alone_are_reported_and_the_advice_works() {
    const FILE: &str = "programs/words.rs";
    let rustc =
        |info| format!("RUSTC_BOOTSTRAP=1 rustc --edition 2024 -O -Zdebug-info-for-profiling -Cdebuginfo={info}");

    let program = Program::recorded(&format!("{} {FILE} -o program", rustc("line-tables-only")));
    program.profgen(&format!("{RECORDED} {FLAT}")).outcome.warned(&["line tables only", "debuginfo=limited"]);
    assert!(program.applied(FLAT, &rustc("line-tables-only"), FILE).by_line.is_empty());

    let program = Program::recorded(&format!("{} {FILE} -o program", rustc("limited")));
    assert!(!program.profgen(&format!("{RECORDED} {FLAT}")).outcome.stderr.contains("line tables only"));
    assert!(program.applied(FLAT, &rustc("limited"), FILE).by_line.values().any(|&count| count > 0));

    let warnings = |flags| Program::machine(flags).profgen(&format!("{RECORDED} {FLAT}")).outcome;
    warnings("-gline-tables-only").warned(&["line tables only"]);
    assert!(!warnings("-gline-tables-only -fdebug-info-for-profiling").stderr.contains("line tables only"));
}
