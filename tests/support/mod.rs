//! What the test suites share: running commands, reading and writing recordings, and comparing profiles.

#![allow(missing_docs, reason = "public only so that each suite may leave parts unused")]

pub mod command;
pub mod elf;
pub mod maze;
pub mod perf_data;
pub mod profile;
pub mod recording;
pub mod scratch;
pub mod script;

use std::path::{Path, PathBuf};

/// Makes profgen and llvm-profgen write contexts as they were counted, with no pre-inlining, merging or nesting.
pub const UNREFINED: &str = "--csspgo-preinliner=0 --csprof-merge-cold-context=0 --gen-cs-nested-profile=0";

pub fn in_repository(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn read(path: impl AsRef<Path>) -> Vec<u8> {
    let path = path.as_ref();
    std::fs::read(path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}

pub fn read_text(path: impl AsRef<Path>) -> String {
    String::from_utf8(read(path)).expect("the file is UTF-8")
}

/// One random generator per seed: `usual` of them, or as many as `PROFGEN_TEST_SEEDS` says if that is more.
pub fn seeds(usual: u64) -> impl Iterator<Item = fastrand::Rng> {
    let asked = std::env::var("PROFGEN_TEST_SEEDS").map_or(0, |count| count.parse().expect("a number of seeds"));
    (0..usual.max(asked)).map(|seed| {
        println!("seed {seed}"); // Shown only when the test fails.
        fastrand::Rng::with_seed(seed)
    })
}
