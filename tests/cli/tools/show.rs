//! `profgen show`.

use serde_json::json;

use super::{CONTEXTS, FLAT, Folder, each};

#[test]
fn the_summary_and_the_hottest_functions() {
    let expected = "\
profile  a (text)
kind     line-based, flat or nested
holds    a total of 1,000 in 4 contexts, 3 functions with samples
summary  3 top-level functions, 7 counts that add up to 1,000; the largest is 300
hot      7 counts of 40 or more, for 99% of that sum

  self   total  contexts  function
 40.0%   40.0%         1  walk
 30.0%   50.0%         1  main
and 1 more; --top lists them
";
    let folder = Folder::with(&[("a", FLAT)]);
    assert_eq!(folder.text("show a --top 2"), expected);
    assert_eq!(each(&folder.json("show a --by-total")["hottest"], "name"), json!(["main", "walk", "Map::find(int)"]));
}

#[test]
fn every_format_shows_the_same() {
    let folder = Folder::with(&[("text", FLAT)]);
    let expected = folder.json("show text");
    for format in ["binary", "extbinary"] {
        folder.run(&format!("merge text --format {format} -o stored")).succeeded();
        let shown = folder.json("show stored");
        assert_eq!(shown["format"], format);
        assert_eq!((&shown["summary"], &shown["hottest"]), (&expected["summary"], &expected["hottest"]));
    }
}

#[test]
fn the_summary_is_the_one_in_the_file() {
    let folder = Folder::with(&[("text", "f:9:1\n 1: 9\n")]);
    folder.run("merge text --format binary -o stored").succeeded();
    // The largest count follows the magic number, the version and the sum.
    let mut bytes = folder.0.read("stored");
    assert_eq!(std::mem::replace(&mut bytes[11], 77), 9);
    folder.0.write("stored", bytes);
    assert_eq!(folder.json("show stored")["summary"]["max_count"], 77);
}

#[test]
fn a_function_is_summed_over_its_copies() {
    let expected = "\
function Map::find(int)
symbol   _ZN3Map4findEi
self     300 (30.0%) in 2 contexts
total    300 (30.0%)

  offset          count  calls
       1            260
       4             40

   total          calls  caller
   20.0%             10  main

The profile has no callee of it.
";
    assert_eq!(Folder::with(&[("a", FLAT)]).text("show a --function Map::find"), expected);
}

#[test]
fn a_recursion_counts_once() {
    let walk = &Folder::with(&[("a", CONTEXTS)]).json("show a -f walk")["function"];
    assert_eq!((&walk["self"], &walk["total"], &walk["contexts"]), (&json!(900), &json!(900), &json!(3)));
    let callers = &walk["callers"]["hottest"];
    assert_eq!(each(callers, "name"), json!(["main", "walk"]));
    assert_eq!((each(callers, "total"), each(callers, "calls")), (json!([900, 400]), json!([5, 3])));
    assert_eq!(each(&walk["lines"][0]["callees"], "total"), json!([400]));
}

#[test]
fn an_inlinee_that_is_also_in_its_base_profile_counts_once() {
    let text = "f:30:1\n 1: 10\n 2: g:20\n  1: 20\n  !Attributes: 6\ng:25:1\n 1: 25\n";
    let shown = Folder::with(&[("a", text)]).json("show a -f g");
    assert_eq!((&shown["total"], &shown["function"]["lines"][0]["count"]), (&json!(35), &json!(25)));
    assert_eq!(each(&shown["function"]["callers"]["hottest"], "total"), json!([20]));
}

#[test]
fn a_function_is_found_by_any_name_that_only_it_has() {
    let text =
        "_Z3getv:9:1\n 1: 9\n_Z3geti:8:1\n 1: 8\n_Z6getAllv:7:1\n 1: 7\n_Z3putv:6:1\n 1: 6\n_Z6putAllv:5:1\n 1: 5\n";
    let folder = Folder::with(&[("a", text)]);
    for (wanted, symbol) in [("_Z3geti", "_Z3geti"), ("get()", "_Z3getv"), ("put", "_Z3putv"), ("etA", "_Z6getAllv")] {
        assert_eq!(folder.json(&format!("show a -f {wanted}"))["function"]["symbol"], symbol);
    }
    folder.run("show a -f get").refused(&["fits 2 functions", "_Z3getv, _Z3geti"]);
    folder.run("show a -f set").refused(&["no function", "fix"]);

    folder.run("merge a --use-md5 -o hashes").succeeded();
    assert_eq!(folder.json("show hashes -f _Z3geti")["function"]["self"], 8);
    folder.run("show hashes -f get").refused(&["MD5", "whole symbol"]);
}

#[test]
fn the_page_harms_neither_the_profile_nor_stdout() {
    let folder = Folder::with(&[("a", FLAT)]);
    folder.run("show a --report ./a").refused(&["would replace this input"]);
    folder.run("show a --report -").refused(&["stdout"]);
    assert_eq!(folder.0.read("a"), FLAT.as_bytes());
}
