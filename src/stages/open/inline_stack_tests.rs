//! Checks the inline stacks of opened binaries against those that `addr2line` finds.

use std::collections::HashMap;
use std::path::Path;

use crate::base::address::{CodeAddress, CodeRange, coalesce};
use crate::binary::Binary;
use crate::formats::dwarf::locate::Locator;
use crate::formats::dwarf::{Detail, Naming};
use crate::model::profile::inline_paths::InlinePaths;
use crate::model::profile::names::Names;
use crate::model::settings::OpenSettings;
use crate::model::symbols::source_map::SourceRange;

const BINARIES: [&str; 6] = [
    "demo/demo",
    "demo/variants/zstd",
    "cxx/shapes",
    "non-pie/machine",
    "probes/machine",
    "shared-library/libkernels.so",
];

/// Each function with its line, from the inside out.
type Stack = Vec<(String, u32)>;

fn open(name: &str) -> Binary {
    let settings = OpenSettings { ignores_probes: true, ..OpenSettings::default() };
    super::open(&Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata").join(name), &settings, Default::default())
        .unwrap()
}

/// A random part of each function.
fn random_ranges(binary: &Binary, random: &mut fastrand::Rng) -> Vec<CodeRange> {
    let mut ranges = Vec::new();
    for function in binary.functions.by_address() {
        let whole = &function.range;
        if !whole.is_empty() {
            let first = random.u32(whole.start.0..whole.end.0);
            let last = random.u32(first..whole.end.0);
            ranges.push(CodeAddress(first)..CodeAddress(last).next());
        }
    }
    coalesce(&mut ranges);
    ranges
}

/// Its lines count from each function's first.
fn our_stack(source: &SourceRange, names: &Names, paths: &InlinePaths) -> Stack {
    let frames = std::iter::once((paths.name(source.path), source.location)).chain(paths.callers(source.path));
    frames.map(|(name, location)| (String::from_utf8_lossy(names.get(name)).into(), location.line)).collect()
}

/// Its lines count from the top of the file.
fn their_stack(locator: &Locator, address: CodeAddress) -> Stack {
    let mut stack = Stack::new();
    for frame in locator.frames(address).unwrap() {
        let frame = frame.unwrap();
        if let Some(function) = frame.function {
            let line = frame.location.and_then(|location| location.line).unwrap_or(0);
            stack.push((function.raw_name().unwrap().into_owned(), line));
        }
    }
    stack
}

#[test]
fn inline_stacks_agree_with_addr2line() {
    for name in BINARIES {
        let binary = open(name);
        let locator = Locator::new(&binary.debug_info).unwrap();
        // addr2line does not give a function's first line, but every frame of the function must imply the same one.
        let mut first_lines = HashMap::new();
        let mut deepest = 0;
        for seed in 0..20 {
            let wanted = random_ranges(&binary, &mut fastrand::Rng::with_seed(seed));
            let mut names = Names::default();
            let mut paths = InlinePaths::default();
            let map =
                binary.debug_info.source_map(&wanted, Detail::Lines(Naming::AsStated), &mut names, &mut paths).unwrap();
            for address in wanted.iter().flat_map(|range| range.start.0..range.end.0).map(CodeAddress) {
                let ours = map.at(address).map_or_else(Vec::new, |source| our_stack(source, &names, &paths));
                let theirs = their_stack(&locator, address);
                // Static functions of two files can share a name.
                let outermost = binary.functions.containing(address).map(|function| function.range.start);
                let case = || format!("{name}, seed {seed}, {address:x?}: {ours:?} and {theirs:?}");
                assert_eq!(ours.len(), theirs.len(), "{}", case());
                for ((function, offset), (their_function, line)) in ours.iter().zip(&theirs) {
                    assert_eq!(function, their_function, "{}", case());
                    let first = line.wrapping_sub(*offset) as u16;
                    assert_eq!(*first_lines.entry((outermost, function.clone())).or_insert(first), first, "{}", case());
                }
                deepest = deepest.max(ours.len());
            }
        }
        assert!(deepest > 1, "{name} should have inlined code");
    }
}
