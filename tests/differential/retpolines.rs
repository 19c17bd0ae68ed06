//! Programs whose indirect calls and returns go through the thunks that compilers make.

use crate::comparison::{FLAT, RECORDED};
use crate::program::Program;
use crate::support::UNREFINED;

/// The count that follows the first ` NAME:` in a text profile, which is that of a call.
fn calls_of(name: &str, profile: &str) -> Option<f64> {
    let (_, rest) = profile.split_once(&format!(" {name}:"))?;
    rest.split_whitespace().next()?.parse().ok()
}

fn assert_calls_keep_their_targets(compiler: &str, thunk: &str) {
    let program = Program::recorded(&format!("{compiler} programs/indirect.c -o program; has {thunk} nm program"));
    let profile =
        |flags: &str| String::from_utf8(program.profgen(&format!("{RECORDED} --format=text {flags}")).profile).unwrap();

    let flat = profile(FLAT);
    let ratio = calls_of("often", &flat).expect(&flat) / calls_of("seldom", &flat).expect(&flat);
    assert!((2.5..3.5).contains(&ratio), "{flat}");

    let contexts = profile(UNREFINED);
    let of_callees = contexts.lines().filter(|line| line.contains("often]") || line.contains("seldom]"));
    let counted: Vec<_> = of_callees.filter(|heading| !heading.contains("]:0:")).collect();
    assert_eq!(counted.len(), 2, "{contexts}");
    assert!(
        counted.iter().all(|heading| heading.starts_with("[main:") && heading.contains("@ dispatch:1")),
        "{contexts}"
    );

    program.compare(&format!("{RECORDED} --format=text {FLAT}"));
}

#[test]
fn retpolines_of_clang() {
    assert_calls_keep_their_targets("$CLANG $LINES -mretpoline", "__llvm_retpoline_r11");
}

#[test]
fn retpolines_and_return_thunks_of_gcc() {
    let compiler = "gcc -O2 -g $FRAMES -fcf-protection=none -mindirect-branch=thunk -mfunction-return=thunk";
    assert_calls_keep_their_targets(compiler, "__x86_return_thunk");
}
