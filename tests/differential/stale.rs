//! `profgen check` and `profgen carry` on what clang and rustc build, beside what clang then applies.

use serde_json::Value;

use crate::comparison::{FLAT, RECORDED};
use crate::program::Program;
use crate::support::UNREFINED;
use crate::support::command::PROFGEN;

impl Program {
    #[track_caller]
    fn check(&self, profile: &str, binary: &str) -> Value {
        let command = self.invocation(PROFGEN).arg("check").arg(profile);
        serde_json::from_slice(&command.flags("--json --binary").arg(binary).run().succeeded().stdout).unwrap()
    }

    #[track_caller]
    fn score(&self, profile: &str, binary: &str) -> f64 {
        self.check(profile, binary)["score"].as_f64().unwrap()
    }

    /// Carries `profgen.prof` from `program` over to `binary`, as `carried.prof`.
    #[track_caller]
    fn carry(&self, binary: &str) {
        let command = self.invocation(PROFGEN);
        command.flags("carry profgen.prof --old-binary program -o carried.prof --binary").arg(binary).run().succeeded();
    }

    /// For each marked line of `app.c`, the greatest count that clang applies. It builds `rebuilt` on the way.
    #[track_caller]
    fn applied_at_marks(&self, compiler: &str, profile: &str) -> [u64; 4] {
        let flags = "-mllvm -salvage-stale-profile=false -Rpass-analysis=sample-profile";
        let remarks = self.shell(&format!("{compiler} {flags} -fprofile-sample-use={profile} app.c -o rebuilt")).stderr;
        let source = String::from_utf8(self.scratch.read("app.c")).unwrap();
        ["// a fifth", "// every call", "// a third", "// the loop"].map(|mark| {
            let line = 1 + source.lines().position(|line| line.contains(mark)).unwrap();
            let on_line = remarks.lines().filter(|remark| remark.starts_with(&format!("app.c:{line}:")));
            let counts = on_line.filter_map(|remark| remark.split_once("Applied ")?.1.split(' ').next()?.parse().ok());
            counts.max().unwrap_or(0)
        })
    }
}

fn an_edited_function_is_named_and_gets_its_counts_back(kind: &str, causes: &[&str]) {
    let compiler = format!("$CLANG {kind} -funique-internal-linkage-names");
    let write_old = "grep -v '// new' programs/edited.c > app.c";
    let write_new = "cp programs/edited.c app.c";
    let program =
        Program::recorded(&format!("{write_new}; {compiler} app.c -o new; {write_old}; {compiler} app.c -o program"));
    for mode in [FLAT, "--use-md5", UNREFINED] {
        program.profgen(&format!("{RECORDED} {mode}"));
        program.shell(write_old);
        let fresh = program.applied_at_marks(&compiler, "profgen.prof");
        assert!(fresh.iter().all(|&count| count > 0), "{mode}: {fresh:?}");
        assert!(program.score("profgen.prof", "program") >= 99.0);
        assert!(program.score("profgen.prof", "rebuilt") >= 99.0);

        program.shell(write_new);
        assert_ne!(program.applied_at_marks(&compiler, "profgen.prof"), fresh, "{mode}");
        for binary in ["new", "rebuilt"] {
            let findings = program.check("profgen.prof", binary);
            assert!(findings["score"].as_f64().unwrap() < 90.0, "{mode}: {findings}");
            let [function] = &findings["functions"].as_array().unwrap()[..] else { panic!("{mode}: {findings}") };
            assert!(function["name"].as_str().unwrap().starts_with("weigh"), "{mode}: {findings}");
            assert!(causes.contains(&function["cause"].as_str().unwrap()), "{mode}: {findings}");
        }
        // `rebuilt` was built with the stale profile.
        for binary in ["rebuilt", "new"] {
            program.carry(binary);
            assert_eq!(program.applied_at_marks(&compiler, "carried.prof"), fresh, "{mode}, to {binary}");
        }
    }
}

#[test]
fn edited_lines() {
    an_edited_function_is_named_and_gets_its_counts_back("$LINES", &["moved-lines", "moved-call-sites"]);
}

#[test]
fn edited_probes() {
    an_edited_function_is_named_and_gets_its_counts_back("$PROBES", &["checksum"]);
}

/// The source stays the same, so all of the profile can be carried.
#[track_caller]
fn assert_names_are_followed(program: &Program, cause: &str) {
    let findings = program.check("profgen.prof", "new");
    assert!(findings["score"].as_f64().unwrap() < 70.0, "{findings}");
    assert_eq!(findings["functions"][0]["cause"], cause);
    program.carry("new");
    let carried = program.check("carried.prof", "new");
    assert_eq!(carried["applied"], findings["samples"], "{carried}");
    assert_eq!(carried["assumed"], 0);
}

#[test]
fn suffixes_change_with_the_path_of_the_source() {
    for kind in ["$LINES", "$PROBES"] {
        let compiler = format!("$CLANGXX {kind} -funique-internal-linkage-names");
        let source = "programs/containers.cpp";
        let program = Program::recorded(&format!("{compiler} {source} -o program; {compiler} ./{source} -o new"));
        program.profgen(RECORDED);
        assert_names_are_followed(&program, "unique-suffix");
        program.shell(&format!("{compiler} -fprofile-sample-use=profgen.prof {source} -o rebuilt"));
        assert!(program.score("profgen.prof", "rebuilt") >= 99.0);
    }
}

/// Only the extensible format tells clang that the profile has no suffixes. In C, the flag mangles the names too.
#[test]
fn new_suffixes_matter_only_to_a_text_profile() {
    let with_suffixes = "$CLANG $LINES -x c++ -funique-internal-linkage-names";
    let program = Program::recorded("cp programs/edited.c app.c; $CLANG $LINES -x c++ app.c -o program");
    for (format, applies) in [("--format=extbinary", true), ("--format=text", false)] {
        program.profgen(&format!("{RECORDED} {FLAT} {format}"));
        assert_eq!(program.applied_at_marks(with_suffixes, "profgen.prof") != [0; 4], applies, "{format}");
        assert_eq!(program.score("profgen.prof", "rebuilt") >= 99.0, applies, "{format}");
    }
}

#[test]
fn rust_hashes_change_with_the_metadata_of_the_crate() {
    for mangling in ["legacy", "v0"] {
        let rustc = format!(
            "RUSTC_BOOTSTRAP=1 rustc --edition 2024 -O -Zdebug-info-for-profiling -Cdebuginfo=limited \
             -Zunstable-options -Csymbol-mangling-version={mangling} programs/words.rs"
        );
        let program = Program::recorded(&format!("{rustc} -o program; {rustc} -Cmetadata=other -o new"));
        program.profgen(&format!("{RECORDED} {FLAT}"));
        assert_names_are_followed(&program, "rust-hash");
    }
}

#[test]
fn static_c_functions_are_followed_when_they_gain_or_lose_suffixes() {
    for (old, new) in [("", "-funique-internal-linkage-names"), ("-funique-internal-linkage-names", "")] {
        let compiler = "$CLANG $LINES programs/edited.c";
        let program = Program::recorded(&format!("{compiler} {old} -o program; {compiler} {new} -o new"));
        program.profgen(&format!("{RECORDED} {FLAT}"));
        assert_names_are_followed(&program, "unique-suffix");
    }
}
