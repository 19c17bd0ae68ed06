//! `profgen check` and `profgen carry`, on the fixtures and on a small program whose profile is written out here.

use serde_json::{Value, json};

use crate::fixture::{DEMO, EARLIER_OUTPUT, FIXTURES, NON_PIE, PROBES};
use crate::support::command::{Invocation, Outcome};
use crate::support::scratch::Scratch;
use crate::support::{self, in_repository};

const SOURCE: &str = "\
volatile int sink;
void load(void) { sink = 1; }
void store(void) { sink = 2; }
static inline __attribute__((always_inline)) void mix(void) {
    sink += 3;
    sink *= sink + 5;
    sink = sink * 7 - sink;
}
void work(void) {
    load();
    sink -= 11;
    store();
    sink = sink + sink + 13;
    mix();
    load();
}
int main(void) {
    work();
}
";

/// It has 1,000 samples. `mix` exists only inlined.
const PROFILE: &str = "\
work:800:100
 1: 100 load:100
 2: 100
 3: 100 store:100
 4: 100
 6: 100 load:100
 5: mix:300
  1: 100
  2: 100
  3: 100
main:100:0
 1: 100 work:100
load:60:200
 0: 60
store:40:100
 0: 40
";

/// A folder with `old.prof`, the binary `old`, and `new`, whose source has each text replaced.
fn versions(edits: &[(&str, &str)]) -> Scratch {
    let scratch = Scratch::default();
    scratch.write("old.prof", PROFILE);
    let mut edited = SOURCE.to_owned();
    for (text, replacement) in edits {
        assert!(edited.contains(text));
        edited = edited.replace(text, replacement);
    }
    for (name, source) in [("old", SOURCE), ("new", &edited)] {
        scratch.write("app.c", source);
        Invocation::new("cc", scratch.path()).flags("-O0 -g app.c -o").arg(name).run().succeeded();
    }
    scratch
}

fn profgen(scratch: &Scratch, flags: &str) -> Outcome {
    Invocation::profgen(scratch.path()).flags(flags).run()
}

#[track_caller]
fn json_of(outcome: Outcome) -> Value {
    serde_json::from_slice(&outcome.succeeded().stdout).unwrap()
}

#[track_caller]
fn check(scratch: &Scratch) -> Value {
    json_of(profgen(scratch, "check old.prof --binary new --json"))
}

/// Gives the account and the profile.
#[track_caller]
fn carry(scratch: &Scratch) -> (Value, String) {
    let account =
        json_of(profgen(scratch, "carry old.prof --old-binary old --binary new -o new.prof --format=text --json"));
    (account, support::read_text(scratch.join("new.prof")))
}

const TWO_MORE_LINES: (&str, &str) = ("    store();\n", "    store();\n\n\n");

#[test]
fn the_recorded_binary_scores_100_with_every_kind_of_profile() {
    let scratch = Scratch::default();
    for fixture in FIXTURES {
        for flags in
            ["", "--format=text", "--ignore-stack-samples", "--use-md5", support::UNREFINED, "--use-dwarf-correlation"]
        {
            fixture.profgen(scratch.path()).flags("-o app.prof").flags(flags).run().succeeded();
            let command = Invocation::profgen(scratch.path()).flags("check app.prof --json --fail-under 100 --binary");
            let findings = json_of(command.arg(fixture.path(fixture.name)).run());
            assert!(findings["samples"].as_u64() > Some(1000));
            assert_eq!(findings["functions"], json!([]), "{} {flags}", fixture.name);
            assert_eq!(findings["assumed"], 0, "{} {flags}", fixture.name);
        }
    }
}

#[test]
fn carrying_to_the_same_binary_changes_nothing() {
    let scratch = Scratch::default();
    for fixture in FIXTURES {
        for flags in ["", "--ignore-stack-samples", support::UNREFINED, "--generate-merged-base-profiles"] {
            fixture.profgen(scratch.path()).flags("-o old.prof --format=text").flags(flags).run().succeeded();
            let binary = fixture.path(fixture.name);
            let command = Invocation::profgen(scratch.path()).flags("carry old.prof -o - --format=text");
            let outcome = command.arg("--old-binary").arg(&binary).arg("--binary").arg(&binary).run().succeeded();
            assert_eq!(outcome.stdout_text(), support::read_text(scratch.join("old.prof")), "{} {flags}", fixture.name);
        }
    }
}

#[test]
fn another_program_scores_close_to_0() {
    let command = Invocation::profgen(&in_repository("")).flags("check --json").arg(NON_PIE.path("expected/flat.txt"));
    let findings = json_of(command.arg("--binary").arg(DEMO.path(DEMO.name)).run());
    // Both have a `main`, and three of its counts fall on lines that have code in the other too.
    assert_eq!([&findings["applied"], &findings["samples"]], [149 + 160 + 151, 9869]);
    assert_eq!(findings["lost"]["moved-lines"], 151);
    assert_eq!(findings["lost"]["gone"], 9869 - 611);
}

/// Line 4 is blank now, and so is line 5, where `mix` was called. The count of line 6 lands on what was line 4.
#[test]
fn an_edited_function_is_named_and_fails_the_check() {
    let scratch = versions(&[TWO_MORE_LINES]);
    profgen(&scratch, "check old.prof --binary old --fail-under 99").succeeded();

    let findings = check(&scratch);
    assert_eq!(findings["score"], 60.0);
    assert_eq!(findings["lost"], json!({"moved-lines": 100, "moved-call-sites": 300}));
    let work = json!({
        "name": "work", "symbol": "work", "cause": "moved-call-sites", "lost": 400, "doubtful": 400, "new_symbol": null
    });
    assert_eq!(findings["functions"], json!([work]));

    profgen(&scratch, "check old.prof --binary new --fail-under 60").succeeded();
    let failed = profgen(&scratch, "check old.prof --binary new --fail-under 99").refused(&["99%", "profgen carry"]);
    assert_eq!(failed.status.code(), Some(3));
    assert!(
        failed.stdout_text().contains(" 40.0%     40.0%  moved call sites        work\n"),
        "{}",
        failed.stdout_text()
    );
}

#[test]
fn lines_are_realigned_by_the_calls_around_them() {
    let (account, profile) = carry(&versions(&[TWO_MORE_LINES]));
    let moved =
        PROFILE.replace(" 6: 100 load", " 8: 100 load").replace(" 4: 100", " 6: 100").replace(" 5: mix", " 7: mix");
    assert_eq!(profile, moved);
    assert_eq!([&account["applied_before"], &account["realigned"], &account["dropped"]], [600, 500, 0]);
}

#[test]
fn a_function_that_exists_only_inlined_is_checked_and_realigned() {
    let scratch = versions(&[("mix(void) {\n", "mix(void) {\n\n\n")]);
    let findings = check(&scratch);
    assert_eq!(findings["lost"], json!({"moved-lines": 200}));
    assert_eq!(findings["functions"][0]["name"], "mix");
    let (_, profile) = carry(&scratch);
    assert_eq!(profile, PROFILE.replace("  1: 100\n  2: 100\n  3: 100\n", "  3: 100\n  4: 100\n  5: 100\n"));
}

#[test]
fn a_removed_line_is_dropped_and_counted() {
    let (account, profile) = carry(&versions(&[("    sink = sink + sink + 13;\n", "")]));
    let work = "work:700:100\n 1: 100 load:100\n 2: 100\n 3: 100 store:100\n 5: 100 load:100\n 4: mix:300\n";
    assert!(profile.starts_with(work), "{profile}");
    assert_eq!([&account["carried"], &account["unmatched"]], [900, 100]);
}

#[test]
fn an_inlinee_whose_call_went_elsewhere_becomes_a_base_profile() {
    let (account, profile) =
        carry(&versions(&[("    mix();\n", "\n"), ("    work();\n", "    work();\n    mix();\n")]));
    assert!(profile.starts_with("work:500:100\n"), "{profile}");
    assert!(profile.contains("\nmix:300:100\n 1: 100\n 2: 100\n 3: 100\n"), "{profile}");
    assert_eq!([&account["carried"], &account["without_caller"]], [1000, 300]);
}

#[test]
fn renamed_functions_are_named_and_followed() {
    let scratch = versions(&[("work", "toil"), ("mix", "stir")]);
    let function = &check(&scratch)["functions"][0];
    assert_eq!([&function["name"], &function["cause"], &function["new_symbol"]], ["work", "renamed", "toil"]);
    let (account, profile) = carry(&scratch);
    assert_eq!(profile, PROFILE.replace("work", "toil").replace("mix", "stir"));
    assert_eq!(account["renamed"], 800);
}

#[test]
fn a_function_is_followed_when_a_wrapper_takes_its_name() {
    let wrapper = "void work(void) { inner(); }\nint main";
    let (_, profile) = carry(&versions(&[("void work", "void inner"), ("int main", wrapper)]));
    assert!(profile.starts_with("inner:800:100\n 1: 100 load:100\n"), "{profile}");
    assert!(profile.contains("\nmain:100:0\n 1: 100\n"), "{profile}");
}

#[test]
fn another_function_in_the_same_place_is_no_rename() {
    let other = "void save(int value) {\n  while (value--)\n    sink++;\n}";
    let scratch = versions(&[("void store(void) { sink = 2; }", other), ("store()", "save(2)")]);
    let (account, profile) = carry(&scratch);
    assert!(!profile.contains("save") && !profile.contains("store"), "{profile}");
    assert_eq!([&account["carried"], &account["gone"]], [960, 40]);
    assert_eq!(check(&scratch)["lost"], json!({"gone": 40}));
}

#[test]
fn hashed_names_are_spelt_out_and_followed() {
    let scratch = versions(&[TWO_MORE_LINES, ("mix", "stir")]);
    profgen(&scratch, "merge old.prof --use-md5 -o old.prof").succeeded();
    assert!(check(&scratch)["functions"].as_array().unwrap().iter().any(|function| function["name"] == "work"));
    profgen(&scratch, "carry old.prof --old-binary old --binary new -o old.prof").succeeded();
    let findings = check(&scratch);
    assert_eq!([&findings["applied"], &findings["assumed"]], [1000, 0]);
    assert_eq!(findings["kind"]["md5"], true);
}

#[test]
fn a_changed_checksum_loses_the_function_with_its_inlinees() {
    let scratch = Scratch::default();
    let profile = support::read_text(PROBES.path("expected/flat.txt"));
    // The first checksum with one space before it ends the first function.
    scratch.write("old.prof", profile.replacen("\n !CFGChecksum: ", "\n !CFGChecksum: 1", 1));
    let heading: Vec<&str> = profile.lines().next().unwrap().split(':').collect();
    let command = Invocation::profgen(scratch.path()).flags("check old.prof --json --binary");
    let findings = json_of(command.arg(PROBES.path(PROBES.name)).run());
    assert_eq!(findings["functions"][0]["symbol"], heading[0]);
    assert_eq!(findings["lost"], json!({"checksum": heading[1].parse::<u64>().unwrap()}));
}

#[test]
fn the_wrong_inputs_are_refused_and_harm_nothing() {
    let scratch = versions(&[("work", "toil")]);
    scratch.write("new.prof", EARLIER_OUTPUT);
    scratch.write("empty.prof", "");
    scratch.write("probes.prof", PROBES.read("expected/flat.txt"));
    scratch.write("other", PROBES.binary());
    Invocation::new("cc", scratch.path()).flags("-s app.c -o stripped").run().succeeded();
    for (flags, key_words) in [
        ("check empty.prof --binary new", ["empty.prof", "no samples"]),
        ("check old.prof --binary stripped", ["no debug info", "--debug-binary"]),
        ("carry old.prof --old-binary stripped --binary new -o new.prof", ["no debug info", "--old-debug-binary"]),
        ("check probes.prof --binary new", ["no pseudo probes", "-fpseudo-probe-for-profiling"]),
        ("check old.prof --binary new --fail-under 101", ["--fail-under", "0 to 100"]),
        ("carry old.prof --old-binary new --binary old -o new.prof", ["not of this build", "swapped"]),
        ("carry old.prof --old-binary old --binary other -o new.prof", ["other", "samples"]),
        ("carry old.prof --old-binary old --binary new -o old", ["old", "replace"]),
    ] {
        profgen(&scratch, flags).refused(&key_words);
        assert_eq!(scratch.read("new.prof"), EARLIER_OUTPUT);
    }
}

#[test]
fn a_joint_profile_is_checked_against_all_its_binaries() {
    let scratch = versions(&[("work", "toil")]);
    scratch.write("joint.prof", PROFILE.replace("work", "toil") + "work:5:1\n 1: 5\n");
    let findings = json_of(profgen(&scratch, "check joint.prof --binary old --binary new --json"));
    assert_eq!([&findings["samples"], &findings["applied"]], [1005, 1005]);
    profgen(&scratch, "check joint.prof --binary old --binary new --debug-binary old").refused(&["only one", "fix"]);
}

#[test]
fn a_function_without_any_matched_count_is_left_out_and_not_made_cold() {
    let rewritten = "mix(void) {\n\n\n\n\n\n\n if (sink) load();\n";
    let body = "mix(void) {\n    sink += 3;\n    sink *= sink + 5;\n    sink = sink * 7 - sink;\n";
    let (account, profile) = carry(&versions(&[(body, rewritten)]));
    assert!(!profile.contains("mix"), "{profile}");
    assert_eq!([&account["carried"], &account["unmatched"]], [700, 300]);
}

/// Had `store` ended in a tail call of `load`, its frame would be missing like this.
#[test]
fn a_frame_that_a_tail_call_hid_is_no_moved_call() {
    let scratch = versions(&[]);
    scratch.write("old.prof", "work:30:10\n 2: 10\n 3: load:20\n  0: 20\n  !Attributes: 2\n");
    let findings = check(&scratch);
    assert_eq!([&findings["applied"], &findings["doubtful"]], [30, 0]);
}

/// The lines have one column and no calls, as those of macros do.
#[test]
fn lines_are_realigned_by_their_instructions() {
    let scratch = Scratch::default();
    scratch.write("old.prof", "main:100:1\n 1: 10\n 2: 20\n 3: 30\n 4: 40\n");
    for (name, constants) in [("old", &[11, 12, 13, 14][..]), ("new", &[10, 11, 12, 13, 14])] {
        let lines: String = constants.iter().map(|constant| format!("ADD({constant});\n")).collect();
        scratch.write("app.c", format!("#define ADD(n) sink += n\nvolatile int sink;\nint main(void) {{\n{lines}}}\n"));
        Invocation::new("cc", scratch.path()).flags("-O0 -g app.c -o").arg(name).run().succeeded();
    }
    assert_eq!(carry(&scratch).1, "main:100:1\n 2: 10\n 3: 20\n 4: 30\n 5: 40\n");
}

/// A call stack can put a count at a line that a small function does not have.
#[test]
fn a_stray_count_does_not_cost_a_function_the_rest() {
    let scratch = versions(&[]);
    scratch.write("old.prof", "mix:101:1\n 1: 100\n 40: 1\n");
    let (account, profile) = carry(&scratch);
    assert_eq!(account["not_in_old_binary"], 0);
    assert!(profile.contains("\n 1: 100\n"), "{profile}");
}

/// The lines 1, 2 and 3 are now 2, 3 and 4.
#[test]
fn a_shift_by_one_line_is_seen() {
    let findings = check(&versions(&[("mix(void) {\n", "mix(void) {\n// A comment.\n")]));
    assert_eq!(findings["lost"], json!({"moved-lines": 100}));
    assert_eq!(findings["doubtful"], 200);
}

#[test]
fn an_inlinee_is_lost_with_a_deleted_call() {
    let scratch = versions(&[("    mix();\n", "    sink = 9;\n"), ("    work();\n", "    work();\n    mix();\n")]);
    assert_eq!(check(&scratch)["lost"], json!({"moved-call-sites": 300}));
    let (account, profile) = carry(&scratch);
    assert!(!profile.contains(" 5: mix"), "{profile}");
    assert_eq!(account["without_caller"], 300);

    // So little of an inlinee may have been optimized away.
    scratch.write("old.prof", PROFILE.replace("  2: 100\n  3: 100\n", ""));
    let findings = check(&scratch);
    assert_eq!([&findings["applied"], &findings["assumed"]], [800, 100]);
}

#[test]
fn the_counts_of_exchanged_calls_are_not_carried() {
    let scratch = Scratch::default();
    let around = "    sink += 3;\n    sink *= sink + 5;\n    sink = sink * 7 - sink;\n";
    for (name, first, second) in [("old", "load", "store"), ("new", "store", "load")] {
        let main = format!("int main(void) {{\n{around}if (sink)\n{first}();\nelse\n{second}();\n{around}}}\n");
        scratch.write("app.c", format!("volatile int sink;\nvoid load(void) {{}}\nvoid store(void) {{}}\n{main}"));
        Invocation::new("cc", scratch.path()).flags("-O0 -g app.c -o").arg(name).run().succeeded();
    }
    scratch.write("old.prof", "main:200:100\n 4: 100\n 5: 90 load:90\n 7: 10 store:10\n");
    let (account, profile) = carry(&scratch);
    assert_eq!(profile, "main:100:100\n 4: 100\n");
    assert_eq!([&account["unmatched"], &account["dropped_calls"]], [100, 100]);
    assert_eq!(account["warnings"][0]["kind"], "rearranged-calls");
}

/// Line 1 has the call that ran, and line 6 one that the profile does not know.
#[test]
fn an_inlinee_without_counts_is_no_moved_call() {
    let scratch = versions(&[]);
    let profile = "work:30:10\n 2: 10\n 1: load:20\n  0: 20\n  !Attributes: 2\n 4.4: load:0\n  !Attributes: 2\n";
    scratch.write("old.prof", profile);
    assert_eq!(check(&scratch)["functions"], json!([]));
    assert_eq!(carry(&scratch).0["unchanged"], 30);
}

#[test]
fn of_two_functions_with_one_name_the_profiles_is_scored() {
    let profile = support::read_text(PROBES.path("expected/flat.txt"));
    let checksum = profile.lines().find_map(|line| line.strip_prefix(" !CFGChecksum: ")).unwrap();
    let checksum: u64 = checksum.parse().unwrap();
    let mut other = PROBES.binary();
    let places: Vec<usize> = bstr::ByteSlice::find_iter(&other[..], &checksum.to_le_bytes()).collect();
    for place in places {
        other[place + 7] ^= 1;
    }
    let scratch = Scratch::default();
    scratch.write("app.prof", profile);
    scratch.write("same", PROBES.binary());
    scratch.write("other", other);
    let score = |binaries| json_of(profgen(&scratch, &format!("check app.prof --json {binaries}")))["score"].as_f64();
    assert!(score("--binary other") < Some(100.0));
    assert_eq!(score("--binary same --binary other"), Some(100.0));
    assert_eq!(score("--binary other --binary same"), Some(100.0));
}

#[test]
fn debug_info_that_describes_no_function_is_refused() {
    let scratch = versions(&[]);
    scratch.write("data.c", "int data = 1;\n");
    for flags in ["-c -g data.c", "app.c data.o -o new"] {
        Invocation::new("cc", scratch.path()).flags(flags).run().succeeded();
    }
    for command in ["check old.prof --binary new", "carry old.prof --old-binary old --binary new -o new.prof"] {
        profgen(&scratch, command).refused(&["line tables only", "-g", "-fdebug-info-for-profiling"]);
    }
}

#[test]
fn a_small_function_with_the_same_lines_is_no_rename() {
    let scratch = versions(&[("void store(void) { sink = 2; }", "void wait(void) { sink--; }"), ("store()", "wait()")]);
    assert_eq!(check(&scratch)["lost"], json!({"gone": 40}));
}

#[test]
fn a_total_below_that_of_the_inlinees_is_carried_as_it_is() {
    let scratch = versions(&[]);
    let profile = "work:290:1\n 5: mix:300\n  1: 100\n";
    scratch.write("old.prof", profile);
    assert_eq!(carry(&scratch).1, profile);
}
