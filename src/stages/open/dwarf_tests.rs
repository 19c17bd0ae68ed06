//! Second opinions: `addr2line` on inline stacks, and gimli's interpreter on line tables.

use std::path::Path;

use crate::base::address::{CodeAddress, CodeRange, coalesce};
use crate::binary::Binary;
use crate::formats::dwarf::files::Session;
use crate::formats::dwarf::line_program::for_each_row;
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
    super::open(&Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata").join(name), &settings).unwrap()
}

/// A random part of each function.
fn random_ranges(binary: &Binary, random: &mut fastrand::Rng) -> Vec<CodeRange> {
    let functions = binary.functions.by_address().iter().map(|function| &function.range);
    let mut part = |range: &CodeRange| {
        let start = random.u32(range.start.0..range.end.0);
        CodeAddress(start)..CodeAddress(random.u32(start..range.end.0)).next()
    };
    let mut ranges = functions.filter(|range| !range.is_empty()).map(&mut part).collect();
    coalesce(&mut ranges);
    ranges
}

/// Its lines count from each function's first.
fn our_stack(run: &SourceRange, names: &Names, paths: &InlinePaths) -> Stack {
    let frames = std::iter::once((paths.name(run.path), run.location)).chain(paths.callers(run.path));
    frames.map(|(name, location)| (String::from_utf8_lossy(names.get(name)).into(), location.line)).collect()
}

/// Its lines count from the top of the file.
fn their_stack(locator: &Locator, address: CodeAddress) -> Stack {
    let frames = locator.frames(address).unwrap().map(Result::unwrap);
    let named = frames.filter_map(|frame| {
        let line = frame.location.and_then(|location| location.line).unwrap_or(0);
        Some((frame.function?.raw_name().unwrap().into_owned(), line))
    });
    named.collect()
}

#[test]
fn inline_stacks_agree_with_addr2line() {
    for name in BINARIES {
        let binary = open(name);
        let locator = Locator::new(&binary.debug_info).unwrap();
        // addr2line does not give a function's first line, but every frame of the function must imply the same one.
        let mut first_lines = std::collections::HashMap::new();
        let mut deepest = 0;
        for seed in 0..20 {
            let wanted = random_ranges(&binary, &mut fastrand::Rng::with_seed(seed));
            let (mut names, mut paths) = (Names::default(), InlinePaths::default());
            let map =
                binary.debug_info.source_map(&wanted, Detail::Lines(Naming::AsStated), &mut names, &mut paths).unwrap();
            for address in wanted.iter().flat_map(|range| range.start.0..range.end.0).map(CodeAddress) {
                let ours = map.at(address).map_or_else(Vec::new, |run| our_stack(run, &names, &paths));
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

#[test]
fn line_rows_agree_with_gimli() {
    let mut discriminated = 0;
    for name in BINARIES {
        let info = open(name).debug_info;
        for &offset in &info.units {
            let program = Session::new(&info.files).visit(offset, |unit| Ok(unit.skeleton.line_program.clone()));
            let program = program.unwrap().unwrap().unwrap();
            let (mut ours, mut theirs) = (Vec::new(), Vec::new());
            for_each_row(program.header(), |row, is_end| {
                ours.push((row.address.0, row.file, u64::from(row.line), u64::from(row.discriminator), is_end));
            })
            .unwrap();
            let mut rows = program.rows();
            while let Some((_, row)) = rows.next_row().unwrap() {
                let line = row.line().map_or(0, u64::from);
                theirs.push((row.address(), row.file_index(), line, row.discriminator(), row.end_sequence()));
            }
            assert_eq!(ours, theirs, "{name}, unit at {offset:#x}");
            discriminated += ours.iter().filter(|&&(.., discriminator, _)| discriminator != 0).count();
        }
    }
    assert!(discriminated > 0);
}
