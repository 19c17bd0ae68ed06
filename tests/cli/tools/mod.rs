//! The commands on finished profiles. What is expected was worked out by hand from the small profiles here.

mod diff;
mod merge;
mod show;
mod stale;

use serde_json::Value;

use crate::support::command::Invocation;
use crate::support::command::Outcome;
use crate::support::scratch::Scratch;

/// A total of 1,000: `main` has 300 of its own and 200 in `Map::find`, which also has 100 where it is not inlined.
const FLAT: &str = "\
main:500:1
 1: 100
 2: 200 walk:20 _ZN3Map4findEi:10
 3: _ZN3Map4findEi:200
  1: 200
walk:400:20
 1: 300
 2.1: 100 walk:5
_ZN3Map4findEi:100:10
 1: 60
 4: 40
";

/// Also a total of 1,000.
const CONTEXTS: &str = "\
[main:1 @ walk]:500:5
 1: 500 walk:2
[main:1 @ walk:1 @ walk]:300:2
 1: 300 walk:1
[main]:100:1
 1: 100 walk:5
[main:1 @ walk:1 @ walk:1 @ walk]:100:1
 1: 100
";

const PROBES: &str = "\
main:30:1
 1: 10
 2: step:20
  1: 20
  !CFGChecksum: 7
 !CFGChecksum: 5
";

/// A folder of profiles, in which commands are run.
struct Folder(Scratch);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let scratch = Scratch::default();
        for (name, text) in files {
            scratch.write(name, text);
        }
        Self(scratch)
    }

    fn command(&self, words: &str) -> Invocation {
        Invocation::profgen(self.0.path()).flags(words)
    }

    fn run(&self, words: &str) -> Outcome {
        self.command(words).run()
    }

    #[track_caller]
    fn text(&self, words: &str) -> String {
        self.run(words).succeeded().stdout_text().to_owned()
    }

    #[track_caller]
    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{words} --json"))).unwrap()
    }
}

/// One field of each object in a list.
fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[test]
fn names_cannot_drive_a_terminal() {
    let folder = Folder::with(&[("a", "f\x1b[2J:9:1\n 1: 9 g\x1b[2J:1\n"), ("b", FLAT)]);
    for command in ["show a", "show a -f f", "diff a b"] {
        let text = folder.text(command);
        assert!(text.contains(r"\u{1b}[2J") && !text.contains('\x1b'), "{text}");
    }
}

#[test]
fn damage_is_named_by_every_command() {
    let folder = Folder::with(&[("whole", FLAT), ("cut", FLAT.trim_end()), ("other", "int main() {}\n")]);
    for command in ["show", "diff whole", "merge -o sum whole"] {
        folder.run(&format!("{command} cut")).warned(&["cut", "no line end"]);
        assert_eq!(folder.json(&format!("{command} cut"))["warnings"][0]["kind"], "damaged-profile");
        folder.run(&format!("{command} other")).refused(&["other", "line 1", "fix"]);
        folder.run(&format!("{command} absent")).refused(&["absent", "fix"]);
    }
    folder.run("diff - -").refused(&["only once"]);
    folder.run("merge - - -o sum").refused(&["only once"]);
}

#[test]
fn the_deepest_context_fits_the_stack() {
    let deep = format!("[{}g]:9:1\n 1: 9\n", "f:1 @ ".repeat(16_383));
    let folder = Folder::with(&[("deep", &deep)]);
    assert_eq!(
        folder.text("merge -w 1,deep -w 1,deep --format text -o -"),
        deep.replace('9', "18").replace(":1\n", ":2\n")
    );
    assert_eq!(folder.json("show deep -f f --report page")["function"]["total"], 9);
    assert_eq!(folder.json("diff deep deep")["similarity"], 100.0);
}

#[test]
fn a_file_that_is_no_sample_profile_is_called_what_it_is() {
    let folder = Folder::with(&[]);
    for (start, what) in [
        (&b"\x7fELF\x02\x01\x01\0\0\0"[..], "an ELF binary"),
        (b"PERFILE2h\0\0\0", "a perf recording"),
        (b"\xfflprofi\x81\x0c\0", "instrumented"),
        (b"\x81rforpl\xff\x0a\0", "instrumented"),
    ] {
        folder.0.write("file", start);
        folder.run("show file").refused(&[what, "not a sample profile", "fix"]);
    }
    folder.run("merge -w 3, -o sum").refused(&["a weight, a comma and a path"]);
}

#[test]
fn an_empty_profile_is_warned_of() {
    let folder = Folder::with(&[("empty", "")]);
    for command in ["show empty", "diff empty empty"] {
        folder.run(command).warned(&["empty has no samples"]);
    }
}

#[test]
fn a_negative_offset_is_explained() {
    let folder = Folder::with(&[("a", "f:9:1\n 65516: 9\ng:9:1\n 1: 9\n")]);
    assert!(folder.text("show a -f f").contains("negative"));
    assert!(!folder.text("show a -f g").contains("negative"));
}

#[test]
fn no_function_goes_with_a_share_of_0() {
    let rest = "[main]:999999:1\n 1: 999999\n";
    let folder = Folder::with(&[("a", &format!("{rest}[caller:1 @ tiny]:1:1\n 1: 1\n")), ("b", rest)]);
    assert_eq!(each(&folder.json("diff a b")["went"]["greatest"], "name"), serde_json::json!(["tiny"]));
    assert!(folder.text("diff a b").contains(" <0.01%    0.00%"));
}
