//! Counters add: shards of parts of a trace give the profile of the whole.

use crate::fixture::{DEMO, Fixture, Job, NON_PIE, PROBES};
use crate::support::elf;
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
    job.gives("flat.txt").warned(&["input-0", "the profile is flat"]);
}

#[test]
fn a_shard_of_another_binary_is_refused() {
    DEMO.job().shards([PROBES.read("expected/flat.unsymbolized")]).is_refused(&["input-0", "same binary"]);
}

/// The demo's flat shard with one more range, which ends inside an instruction, and holds this share of all counts.
fn with_misplaced_range(percent: u64) -> Vec<u8> {
    let shard = String::from_utf8(DEMO.read("expected/flat.unsymbolized")).unwrap();
    let counts: u64 = shard.lines().filter_map(|line| line.split_once(':')?.1.parse::<u64>().ok()).sum();
    // A branch is at least two bytes long, unless it is a return. The first one here is a call.
    let source = shard
        .lines()
        .filter_map(|line| line.split_once("->"))
        .map(|(source, _)| source)
        .find(|source| source.len() < 8);
    let source = u64::from_str_radix(source.unwrap(), 16).unwrap();
    format!("{shard}1\n{source:x}-{:x}:{}\n0\n", source + 1, counts * percent / (100 - percent)).into_bytes()
}

#[test]
fn one_line_that_holds_most_counts_and_misses_the_code_is_refused() {
    DEMO.job().shards([with_misplaced_range(60)]).is_refused(&["input-0", "not at instructions", "same binary"]);
}

#[test]
fn a_few_counts_that_miss_the_code_are_left_out_with_a_warning() {
    DEMO.job().shards([with_misplaced_range(1)]).gives("flat.txt").warned(&["input-0", "another build", "left out"]);
}

/// In the next build, addresses can be those of instructions by chance. But a function's first is no branch.
#[test]
fn branches_from_plain_instructions_are_reported() {
    let main = elf::symbol(&DEMO.binary(), "main").start;
    let shard = format!("1\n{main:x}-{main:x}:100\n1\n{main:x}->{main:x}:100\n");
    DEMO.job().flags("--use-offset=0").shards([shard.into_bytes()]).warns(&["input-0", "another build", "50"]);
}

#[test]
fn callers_that_are_no_calls_are_reported() {
    let main = elf::symbol(&PROBES.binary(), "main").start;
    let shard = format!("[{main:#x}]\n1\n{main:x}-{main:x}:100\n0\n");
    PROBES.job().flags("--use-offset=0 --allow-empty").shards([shard.into_bytes()]).run().warned(&["another build"]);
}

#[test]
fn an_empty_shard_is_reported() {
    let job = DEMO.job().shards([DEMO.read("expected/flat.unsymbolized"), Vec::new()]);
    job.gives("flat.txt").warned(&["input-1 is empty"]);
}

#[test]
fn a_shard_that_is_cut_in_its_last_line_is_reported() {
    let whole = DEMO.read("expected/flat.unsymbolized");
    DEMO.job().shards([whole[..whole.len() - 1].to_vec()]).gives("flat.txt").warned(&["input-0", "cut short"]);
}

#[test]
fn a_shard_without_counts_is_whole() {
    let job = DEMO.job().shards([DEMO.read("expected/flat.unsymbolized"), b"0\n0\n".to_vec()]);
    job.gives("flat.txt").did_not_warn();
}

#[test]
fn a_shard_without_counts_gives_zeros_only_on_request() {
    let job = || DEMO.job().shards([b"0\n0\n".to_vec()]);
    job().is_refused(&["no counts"]);
    let outcome = job().flags("--fill-zero-for-all-funcs").gives("zeros.txt").warned(&["every count is 0"]);
    assert!(!outcome.stderr.contains("empty"), "{outcome}");
}
