//! Completions and the man page, which follow the definitions of the flags.

use crate::support::command::Invocation;
use crate::support::scratch::Scratch;

fn printed_by(arguments: &str) -> String {
    let scratch = Scratch::default();
    Invocation::profgen(scratch.path()).flags(arguments).run().succeeded().stdout_text().to_owned()
}

#[track_caller]
fn assert_names_every_flag(text: &str) {
    let help = printed_by("--help");
    let headings = help.lines().filter(|line| line.starts_with("      --") || line.starts_with("  -"));
    let flags: Vec<_> = headings.filter_map(|line| line.split_once("--")?.1.split([' ', '[', '=']).next()).collect();
    assert!(flags.contains(&"report"), "no flags were found in\n{help}");
    let missing: Vec<_> = flags.into_iter().filter(|flag| !text.contains(flag)).collect();
    assert!(missing.is_empty(), "{missing:?} are not in\n{text}");
}

#[test]
fn completions_name_every_flag() {
    for shell in ["bash", "zsh", "fish"] {
        assert_names_every_flag(&printed_by(&format!("completions {shell}")));
    }
}

#[test]
fn bash_completes_a_flag() {
    let scratch = Scratch::default();
    scratch.write("completions", printed_by("completions bash"));
    let script = "source ./completions; COMP_WORDS=(profgen --stats-); COMP_CWORD=1
        _profgen profgen --stats- profgen; echo ${COMPREPLY[@]}";
    let outcome = Invocation::new("bash", scratch.path()).arg("-c").arg(script).run().succeeded();
    assert_eq!(outcome.stdout_text(), "--stats-json\n");
}

#[test]
fn the_man_page_names_every_flag() {
    let page = printed_by("man");
    assert!(page.contains(".TH profgen 1"), "{page}");
    assert_names_every_flag(&page.replace(r"\-", "-"));
}

#[test]
fn a_command_has_a_man_page_of_its_own() {
    assert!(printed_by("man record").contains(r"max\-samples"));
}
