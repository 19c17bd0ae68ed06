//! Compares `profgen merge` and `profgen show` with a live `llvm-profdata-22`, on the profiles in `testdata/`.

use std::path::PathBuf;

use crate::support::command::{Invocation, Outcome};
use crate::support::scratch::Scratch;
use crate::support::{in_repository, profile};

/// Each can be added to the others of its row. They overlap in part, and differ in format and in attributes.
///
/// llvm-profdata forgets that the sum is pre-inlined when it reads text that is not, so no such text is added last.
const GROUPS: [&[&str]; 4] = [
    &["probes/expected/cs.extbinary", "probes/expected/merged-bases.txt", "probes/expected/no-tail-calls.txt"],
    &["probes/expected/contexts.extbinary", "probes/expected/contexts.txt"],
    &["probes/expected/flat.extbinary", "probes/expected/flat.txt", "probes/expected/cs.extbinary"],
    &["non-pie/expected/flat.binary", "probes/expected/line-flat.txt", "demo/expected/flat.txt"],
];

fn path(name: &str) -> PathBuf {
    in_repository("testdata").join(name)
}

fn profdata(scratch: &Scratch, words: &str) -> Invocation {
    Invocation::new("llvm-profdata-22", scratch.path()).flags(words)
}

/// `inputs` is spelt the same for both tools.
#[track_caller]
fn merge_with_both(scratch: &Scratch, inputs: &[String], format: &str, flags: &str) -> Outcome {
    let theirs = profdata(scratch, &format!("merge --sample --{format} {flags} -o theirs"));
    let ours = Invocation::profgen(scratch.path()).flags(&format!("merge --format={format} {flags} -o ours"));
    inputs.iter().fold(theirs, Invocation::arg).run().succeeded();
    inputs.iter().fold(ours, Invocation::arg).run().succeeded()
}

#[track_caller]
fn compare(scratch: &Scratch, inputs: &[String], format: &str, flags: &str) {
    let outcome = merge_with_both(scratch, inputs, format, flags);
    profile::assert_same(&scratch.read("theirs"), &scratch.read("ours"), &outcome);
}

/// The second input has no weight, so it is the first to be added.
fn weighted(group: &[&str]) -> Vec<String> {
    let mut inputs = Vec::new();
    for (name, prefix) in group.iter().zip(["--weighted-input=3,", "", "--weighted-input=1000000007,"]) {
        inputs.push(format!("{prefix}{}", path(name).display()));
    }
    inputs
}

#[test]
fn weighted_sums_are_equal() {
    let scratch = Scratch::default();
    for group in GROUPS {
        for format in ["text", "extbinary"] {
            compare(&scratch, &weighted(group), format, "");
        }
    }
    compare(&scratch, &weighted(GROUPS[3]), "binary", "");
}

/// llvm-profdata loses that flag when it hashes the names, and the compiler then finds no static function.
#[test]
fn hashed_names_differ_only_in_the_flag_for_unique_suffixes() {
    // The low half of the second section header's flags is common to all sections. The name table's own follow.
    const NAME_TABLE_FLAGS: usize = 62;
    const UNIQUE_SUFFIXES: u8 = 4;
    let scratch = Scratch::default();
    let outcome = merge_with_both(&scratch, &weighted(GROUPS[3]), "extbinary", "--use-md5");
    let mut expected = scratch.read("theirs");
    expected[NAME_TABLE_FLAGS] |= UNIQUE_SUFFIXES;
    profile::assert_same(&expected, &scratch.read("ours"), &outcome);
}

#[test]
fn conflicts_and_overflows_end_the_same() {
    let scratch = Scratch::default();
    for name in ["probes/expected/cs.txt", "probes/expected/contexts.txt"] {
        // Every third function, inlined or not, becomes another version.
        let mut edited = String::new();
        let text = std::fs::read_to_string(path(name)).unwrap();
        for (index, piece) in text.split_inclusive("!CFGChecksum: ").enumerate() {
            edited += piece;
            if index % 3 == 0 && piece.ends_with(": ") {
                edited += "1";
            }
        }
        scratch.write("edited", edited);
        compare(&scratch, &[path(name).display().to_string(), "--weighted-input=2,edited".into()], "text", "");
        compare(&scratch, &["edited".into(), format!("--weighted-input={},edited", 1u64 << 60)], "text", "");
    }
}

#[test]
fn hashes_and_lists_of_symbols_are_merged_alike() {
    let scratch = Scratch::default();
    for (name, symbols, input) in [("a", "zeta\nalpha\n", GROUPS[3][0]), ("b", "alpha\nbeta\n", GROUPS[3][1])] {
        scratch.write("symbols", symbols);
        let write = profdata(&scratch, "merge --sample --extbinary --prof-sym-list=symbols").arg(path(input));
        write.clone().flags(&format!("--compress-all-sections -o {name}")).run().succeeded();
        write.flags(&format!("--use-md5 -o {name}.md5")).run().succeeded();
    }
    compare(&scratch, &["a".into(), "b".into()], "extbinary", "");
    compare(&scratch, &["a.md5".into(), "b.md5".into()], "extbinary", "--use-md5");
    compare(&scratch, &["a.md5".into(), "b.md5".into()], "text", "");
}

#[test]
fn show_gives_the_same_summary() {
    let scratch = Scratch::default();
    for name in GROUPS.concat() {
        let theirs = profdata(&scratch, "show --sample --detailed-summary --function=none").arg(path(name));
        let theirs = theirs.run().succeeded();
        let ours = Invocation::profgen(scratch.path()).flags("show --json").arg(path(name)).run().succeeded();
        let summary = &serde_json::from_slice::<serde_json::Value>(&ours.stdout).unwrap()["summary"];
        for (label, field) in [
            ("Total functions", "num_functions"),
            ("Maximum function count", "max_function_count"),
            ("Total number of blocks", "num_counts"),
            ("Total count", "total_count"),
        ] {
            let line = format!("{label}: {}\n", summary[field]);
            assert!(theirs.stdout_text().contains(&line), "{name}: no {line} in\n{}", theirs.stdout_text());
        }
    }
}
