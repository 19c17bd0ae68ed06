//! Counters add: shards of parts of a trace give the profile of the whole.

use crate::fixture::{DEMO, Fixture, Job, NON_PIE, PROBES};
use crate::support::recording::Recording;

const FLAT: &str = "--ignore-stack-samples";

/// The modes whose shards lose nothing, each with its flags and the stem of its expected files.
const EXACT_MODES: [(Fixture, &str, &str); 4] =
    [(DEMO, FLAT, "flat"), (NON_PIE, FLAT, "flat"), (PROBES, FLAT, "flat"), (PROBES, "", "cs")];

impl Job {
    fn shards(self, shards: impl IntoIterator<Item = Vec<u8>>) -> Self {
        shards.into_iter().fold(self, |job, shard| job.input("--unsymbolized-profile", shard))
    }

    fn into_shard(self) -> Vec<u8> {
        let job = self.flags("--skip-symbolization");
        job.run().succeeded();
        job.output()
    }
}

fn shard_of(fixture: Fixture, flags: &str, part: &Recording) -> Vec<u8> {
    fixture.job().flags(flags).script(&part.records()).into_shard()
}

fn three_shards(fixture: Fixture, flags: &str) -> [Vec<u8>; 3] {
    fixture.recording().deal().map(|part| shard_of(fixture, flags, &part))
}

#[test]
fn shards_merge_into_the_single_runs_profile() {
    for (fixture, flags, stem) in EXACT_MODES {
        fixture.job().shards(three_shards(fixture, flags)).gives(&format!("{stem}.txt"));
    }
}

#[test]
fn shards_mix_with_traces() {
    for (fixture, flags, stem) in EXACT_MODES {
        let [counted, raw] = fixture.recording().deal();
        let job = fixture.job().flags(flags).shards([shard_of(fixture, flags, &counted)]);
        job.script(&raw.records()).gives(&format!("{stem}.txt"));
    }
}

#[test]
fn shards_merge_as_a_tree_into_the_single_runs_shard() {
    for (fixture, flags, stem) in EXACT_MODES {
        let [first, second, third] = three_shards(fixture, flags);
        let merged = fixture.job().shards([first, second]).into_shard();
        fixture.job().shards([third, merged]).flags("--skip-symbolization").gives(&format!("{stem}.unsymbolized"));
    }
}

/// The format loses something of line-based contexts, but merging loses nothing more.
#[test]
fn shards_of_line_based_contexts_merge_into_the_single_runs_shard() {
    for fixture in [DEMO, NON_PIE] {
        fixture.job().shards(three_shards(fixture, "")).flags("--skip-symbolization").gives("cs.unsymbolized");
    }
}

#[test]
fn a_flat_shard_makes_the_profile_flat_with_a_warning() {
    let [first, second] = PROBES.recording().deal();
    let job = PROBES.job().shards([shard_of(PROBES, FLAT, &first), shard_of(PROBES, "", &second)]);
    job.warns(&["input-0", "flat"]);
}

#[test]
fn a_shard_of_another_binary_is_refused() {
    DEMO.job().shards([PROBES.read("expected/flat.unsymbolized")]).is_refused(&["input-0", "same binary"]);
}
