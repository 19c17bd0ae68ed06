//! `profgen merge`. The differential tests compare it with llvm-profdata.

use serde_json::json;

use super::{CONTEXTS, FLAT, Folder, PROBES, each};
use crate::fixture::DEMO;
use crate::support::profile;

const AS_TEXT: &str = "--format text -o -";

/// The position of the byte that has the flag for flow-sensitive discriminators, and the flag.
const FS_FLAG: (usize, u8) = (30, 4);

#[test]
fn counts_are_weighted_and_added() {
    let a = "f:10:1\n 1: 4 g:2\n 2: h:6\n  1: 6\n";
    let b = "g:1:1\n 1: 1\nf:5:2\n 1: 2 h:1 g:1\n 1: vtables v:3 \n 2: h:3\n  2: 3\n";
    let folder = Folder::with(&[("a", a), ("b", b)]);
    let sum = "f:25:7\n 1: 10 g:5 h:3\n 1: vtables v:9 \n 2: h:15\n  1: 6\n  2: 9\ng:3:3\n 1: 3\n";
    assert_eq!(folder.text(&format!("merge a -w 3,b {AS_TEXT}")), sum);

    // The output may be one of the inputs, and the binary format keeps all of it.
    folder.run("merge -w 3,b a -o a").succeeded().did_not_warn();
    assert_eq!(folder.text(&format!("merge a {AS_TEXT}")), sum);
}

#[test]
fn a_fraction_leaves_no_executed_line_at_zero() {
    let folder = Folder::with(&[("a", "f:101:0\n 1: 100\n 2: 1\n 3: 0\n")]);
    assert_eq!(folder.text(&format!("merge -w 0.1,a {AS_TEXT}")), "f:10:0\n 1: 10\n 2: 1\n 3: 0\n");
    for weight in ["0", "nan", "inf", "x", ""] {
        folder.run(&format!("merge -w {weight},a -o sum")).refused(&["above 0"]);
    }
}

#[test]
fn totals_are_made_equal_before_weights_apply() {
    let short = "f:10:1\n 1: 10\n";
    let folder = Folder::with(&[("short", short), ("long", "g:250:5\n 1: 250\n")]);
    let equal = "f:250:25\n 1: 250\ng:250:5\n 1: 250\n";
    assert_eq!(folder.text(&format!("merge short long --equal-totals {AS_TEXT}")), equal);
    let piped = folder.command(&format!("merge - long --equal-totals {AS_TEXT}")).stdin(short).run();
    assert_eq!(piped.stdout_text(), equal);

    let account = folder.json("merge long -w 2,short --equal-totals -o sum");
    assert_eq!(each(&account["inputs"], "weight"), json!([1.0, 50.0]));
    assert_eq!(account["total"], 750);
}

#[test]
fn another_version_of_a_function_is_left_out_and_named() {
    let folder = Folder::with(&[("old", &PROBES.replace(": 7", ": 8")), ("new", PROBES)]);
    let outcome = folder.run(&format!("merge new old {AS_TEXT}")).warned(&["66.7% of old", "another version", "step"]);
    assert_eq!(outcome.stdout_text(), PROBES.replace("30:1", "60:2").replace("1: 10", "1: 20"));
    let account = folder.json("merge new old -o sum");
    assert_eq!(account["inputs"][1]["conflicts"], json!([{"name": "step", "symbol": "step", "samples": 20}]));
}

#[test]
fn a_context_under_a_conflict_is_still_added() {
    let text =
        |checksum| format!("[f]:5:1\n 1: 5\n !CFGChecksum: {checksum}\n[f:1 @ g]:2:1\n 1: 2\n !CFGChecksum: 9\n");
    let folder = Folder::with(&[("a", &text(1)), ("b", &text(2))]);
    assert_eq!(folder.text(&format!("merge a b {AS_TEXT}")), text(1).replace("2:1\n 1: 2", "4:2\n 1: 4"));
}

#[test]
fn kinds_that_cannot_be_mixed_are_refused() {
    let folder = Folder::with(&[("flat", FLAT), ("contexts", CONTEXTS), ("probes", PROBES), ("sum", "earlier")]);
    folder.run("merge flat probes -o sum").refused(&["probes: it is probe-based", "flat, which is line-based", "fix"]);
    folder.run("merge contexts flat -o sum").refused(&["flat or nested", "unnested contexts", "fix"]);
    folder.run("merge probes --format binary -o sum").refused(&["cannot hold"]);
    folder.run("merge flat --format text --use-md5 -o sum").refused(&["--use-md5"]);
    folder.run("merge flat --json -o -").refused(&["stdout"]);
    assert_eq!(folder.0.read("sum"), b"earlier");
}

#[test]
fn flow_sensitive_discriminators_are_kept_and_kept_apart() {
    let folder = Folder::with(&[("text", FLAT)]);
    folder.run("merge text -o ordinary").succeeded();
    let mut bytes = folder.0.read("ordinary");
    let (position, flag) = FS_FLAG;
    bytes[position] |= flag;
    folder.0.write("sensitive", bytes);

    folder.run("merge text sensitive ordinary -o sum").refused(&["ordinary discriminators", "sensitive, which"]);
    // Text cannot say which it has.
    folder.run("merge text sensitive text -o sum").succeeded().did_not_warn();
    assert_eq!(folder.json("show sum")["kind"]["fs_discriminators"], true);
    folder.run(&format!("merge sensitive {AS_TEXT}")).warned(&["loses", "flow-sensitive"]);
}

#[test]
fn names_and_hashes_add_up_in_either_order() {
    let folder = Folder::with(&[("names", &FLAT.replace("walk", "walk.__uniq.1"))]);
    folder.run("merge names --use-md5 -o hashes").succeeded();
    let doubled = folder.text(&format!("merge -w 2,hashes {AS_TEXT}"));
    for inputs in ["names hashes", "hashes names"] {
        folder.run(&format!("merge {inputs} -o sum")).succeeded().did_not_warn();
        assert!(profile::has_unique_suffixes(&folder.0.read("sum")));
        assert_eq!(folder.run(&format!("merge sum {AS_TEXT}")).warned(&["MD5"]).stdout_text(), doubled);
    }
}

#[test]
fn the_list_of_symbols_is_kept() {
    let folder = Folder::with(&[("text", FLAT)]);
    DEMO.profgen(folder.0.path()).flags("--populate-profile-symbol-list -o listed").run().succeeded();
    folder.run("merge text listed listed -o sum").succeeded();
    let listed = folder.json("show listed")["listed_symbols"].clone();
    assert!(listed.as_u64().unwrap() > 1);
    assert_eq!(folder.json("show sum")["listed_symbols"], listed);
}

#[test]
fn what_may_surprise_gets_a_warning() {
    let preinlined = "f:9:1\n 1: g:9\n  1: 9\n  !Attributes: 2\n";
    let folder = Folder::with(&[("flat", FLAT), ("preinlined", preinlined), ("empty", ""), ("probes", PROBES)]);
    folder.run("merge flat preinlined -o sum").warned(&["pre-inlined", "flat is not"]);
    folder.run("merge -w 18446744073709551615,flat -o sum").warned(&["64 bits"]);
    assert_eq!(folder.run(&format!("merge empty probes {AS_TEXT}")).warned(&["empty is empty"]).stdout_text(), PROBES);
    folder.run("merge empty -o sum").refused(&["every input is empty"]);
}

#[test]
fn many_lines_of_virtual_tables_are_read_in_linear_time() {
    let lines: String = (0..150_000).map(|line| format!(" {line}: 1\n {line}: vtables v:1 \n")).collect();
    let text = format!("f:150000:1\n{lines}");
    assert!(Folder::with(&[("a", &text)]).text(&format!("merge a {AS_TEXT}")) == text);
}
