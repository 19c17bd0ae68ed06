//! `profgen diff`.

use serde_json::json;

use super::{CONTEXTS, FLAT, Folder, PROBES, each};

#[test]
fn functions_that_grew_shrank_came_and_went() {
    let before = "a:50:1\n 1: 50\nb:40:1\n 1: 40\nc:10:1\n 1: 10\n";
    let after = "a:120:1\n 1: 120\nb:30:1\n 1: 10\n 2: 20\nd:50:1\n 1: 50\n";
    let expected = "\
before      1 (line-based, flat or nested): a total of 100
after       2 (line-based, flat or nested): a total of 200
similarity  55.0% by context, 55.0% by location, 65.0% by function

1 function grew: +10.00 points
 before    after   points  function
 50.00%   60.00%   +10.00  a

1 function shrank: -25.00 points
 before    after   points  function
 40.00%   15.00%   -25.00  b

1 function came: +25.00 points
 before    after   points  function
  0.00%   25.00%   +25.00  d

1 function went: -10.00 points
 before    after   points  function
 10.00%    0.00%   -10.00  c
";
    assert_eq!(Folder::with(&[("1", before), ("2", after)]).text("diff 1 2"), expected);
}

#[test]
fn a_profile_equals_itself_at_any_scale_and_as_hashes() {
    for text in [FLAT, CONTEXTS, PROBES] {
        let folder = Folder::with(&[("a", text)]);
        folder.run("merge -w 7,a --use-md5 -o b").succeeded();
        let difference = folder.json("diff a b");
        for measure in ["similarity", "similarity_by_context", "similarity_by_location", "similarity_by_function"] {
            assert_eq!(difference[measure], 100.0);
        }
        for list in ["grew", "shrank", "came", "went"] {
            assert_eq!(difference[list]["count"], 0);
        }
    }
}

#[test]
fn a_hash_gets_its_name_from_the_other_profile() {
    let folder = Folder::with(&[("a", FLAT), ("b", &FLAT.replace("walk:400", "walk:900"))]);
    folder.run("merge a --use-md5 -o hashes").succeeded();
    assert_eq!(each(&folder.json("diff hashes b")["grew"]["greatest"], "name"), json!(["walk"]));
}

#[test]
fn contexts_targets_and_checksums_all_matter() {
    let similarities = |before: &str, after: &str| {
        let difference = Folder::with(&[("a", before), ("b", after)]).json("diff a b");
        ["similarity", "similarity_by_location"].map(|measure| difference[measure].as_f64().unwrap().round())
    };
    assert_eq!(similarities("[f:1 @ g]:9:1\n 1: 9\n", "[f:2 @ g]:9:1\n 1: 9\n"), [0.0, 100.0]);
    assert_eq!(similarities("f:9:1\n 1: 9 g:3\n", "f:9:1\n 1: 9 h:3\n"), [75.0, 100.0]);
    assert_eq!(similarities(PROBES, &PROBES.replace(": 7", ": 8")), [33.0, 33.0]);
}

#[test]
fn different_kinds_are_compared_as_finely_as_both_allow() {
    let folder = Folder::with(&[("flat", FLAT), ("contexts", CONTEXTS), ("probes", PROBES), ("empty", "")]);
    // They share 100 of line 1 in `main`, and 300 of line 1 in `walk`.
    let difference = folder.json("diff flat contexts");
    assert_eq!((&difference["similarity"], &difference["similarity_by_context"]), (&json!(40.0), &json!(null)));
    let difference = folder.json("diff flat probes");
    assert_eq!((&difference["similarity"], &difference["similarity_by_location"]), (&json!(30.0), &json!(null)));
    assert_eq!(folder.json("diff flat empty")["similarity"], 0.0);
    assert_eq!(folder.json("diff empty empty")["similarity"], 100.0);
}

#[test]
fn a_small_difference_is_not_rounded_away() {
    let folder = Folder::with(&[("a", "f:100000:1\n 1: 100000\n"), ("b", "f:100001:1\n 1: 100000\n 2: 1\n")]);
    assert!(folder.text("diff a b").contains("99.9% by context"));
}
