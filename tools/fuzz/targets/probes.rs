//! The two pseudo-probe sections of a binary. An input is the length of `.pseudo_probe` in two bytes, least
//! significant first, then that section, then `.pseudo_probe_desc`.
#![no_main]

#[path = "../../../tests/support/elf.rs"]
pub mod elf;

use std::sync::LazyLock;

profgen_fuzz::target!(["--binary INPUT --unsymbolized-profile probes/expected/cs.unsymbolized"], with_sections);

static BINARY: LazyLock<Vec<u8>> =
    LazyLock::new(|| std::fs::read(format!("{}/probes/machine", profgen_fuzz::TESTDATA)).expect("the test binary"));

fn with_sections(input: &[u8]) -> Vec<u8> {
    let (len, sections) = input.split_first_chunk().unwrap_or((&[0; 2], &[]));
    let (records, descriptors) = sections.split_at(sections.len().min(u16::from_le_bytes(*len).into()));
    elf::with_section(&elf::with_section(&BINARY, ".pseudo_probe", records), ".pseudo_probe_desc", descriptors)
}
