//! Damaged input of every kind gives a profile or an error, and never a panic or a hang.

use fastrand::Rng;

use crate::fixture::{DEMO, Fixture, NON_PIE, PROBES};
use crate::support::perf_data::{PerfData, kind};
use crate::support::recording::Record;
use crate::support::script::{DEFAULT_FIELDS, Script};
use crate::support::{elf, seeds};

const SEEDS: u64 = 40;

/// Overwrites a few places, with the values that most often upset a parser.
fn corrupt(bytes: &mut [u8], random: &mut Rng) {
    for _ in 0..random.u8(1..=4) {
        // Headers are small but decide the most, so they get a share of their own.
        let reach = if random.u8(..3) == 0 { bytes.len().min(256) } else { bytes.len() };
        let start = random.usize(..reach);
        let end = bytes.len().min(start + random.usize(1..=10));
        match random.u8(..4) {
            0 => bytes[start] ^= 1 << random.u8(..8),
            1 => bytes[start] = random.choice(*b" \n\t/:@[]()-09f").unwrap(),
            2 => bytes[start..end].fill(random.choice([0, 0x7f, 0x80, 0xff, b'9']).unwrap()),
            _ => random.fill(&mut bytes[start..end]),
        }
    }
}

/// Corrupts a copy, and sometimes also cuts it, or drops or repeats a stretch.
fn mutated(original: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    corrupt(&mut bytes, random);
    let start = random.usize(..bytes.len());
    let end = bytes.len().min(start + random.usize(..200));
    match random.u8(..6) {
        0 => bytes[..start].to_vec(),
        1 => [&bytes[..start], &bytes[end..]].concat(),
        2 => [&bytes[..end], &bytes[start..]].concat(),
        _ => bytes,
    }
}

fn survives_mutated_input(fixture: Fixture, flag: &str, originals: &[Vec<u8>]) {
    for original in originals {
        // Mutations of an input that is refused anyway would reach nothing.
        fixture.job().input(flag, original).run().succeeded();
        for mut random in seeds(SEEDS) {
            fixture.job().input(flag, mutated(original, &mut random)).run().ended_in_order();
        }
    }
}

fn survives_mutated_sections(fixture: Fixture, original: &[u8], prefix: &str) {
    let sections = elf::sections(original, prefix);
    for mut random in seeds(2 * SEEDS) {
        let mut binary = original.to_vec();
        corrupt(&mut binary[random.choice(&sections).expect("a section").clone()], &mut random);
        let flags = if random.bool() { "--ignore-stack-samples" } else { "" };
        fixture.job().binary(binary).flags(flags).run().ended_in_order();
    }
}

/// Few enough samples that mutations often hit the other records.
fn short_trace(fixture: Fixture) -> Vec<Record> {
    let recording = fixture.recording();
    recording.with_samples(recording.samples.iter().rev().take(6).cloned()).records()
}

fn expected_files<const N: usize>(fixture: Fixture, names: [&str; N]) -> [Vec<u8>; N] {
    names.map(|name| fixture.read(&format!("expected/{name}")))
}

#[test]
fn script_text() {
    let scripts = [Script::PLAIN, Script::with_fields(DEFAULT_FIELDS), Script::PLAIN.without_call_stacks()];
    survives_mutated_input(DEMO, "--perf", &scripts.map(|script| script.print(&short_trace(DEMO)).into()));
}

#[test]
fn perf_data() {
    let records = short_trace(PROBES);
    let format = PerfData::default().with_event_names().with_build_id("/testdata/probes/machine", &PROBES.build_id());
    let files = [format.file(&records), format.pipe(&records), format.compressed_file(&records, kind::COMPRESSED)];
    survives_mutated_input(PROBES, "--perf", &files);
}

#[test]
fn unsymbolized_profiles() {
    for fixture in [DEMO, PROBES] {
        let files = expected_files(fixture, ["flat.unsymbolized", "cs.unsymbolized"]);
        survives_mutated_input(fixture, "--unsymbolized-profile", &files);
    }
}

#[test]
fn sample_profiles() {
    let files = expected_files(DEMO, ["cs.txt", "contexts.txt", "flat.binary", "cs.extbinary", "contexts.extbinary"]);
    survives_mutated_input(DEMO, "--llvm-sample-profile", &files);
}

#[test]
fn probe_sections() {
    survives_mutated_sections(PROBES, &PROBES.binary(), ".pseudo_probe");
}

#[test]
fn dwarf() {
    survives_mutated_sections(DEMO, &DEMO.binary(), ".debug_");
    survives_mutated_sections(NON_PIE, &NON_PIE.binary(), ".debug_");
    survives_mutated_sections(DEMO, &DEMO.read("variants/zlib"), ".debug_");
}

#[test]
fn symbols_and_code() {
    survives_mutated_sections(PROBES, &PROBES.binary(), ".symtab");
    survives_mutated_sections(DEMO, &DEMO.binary(), ".text");
}
