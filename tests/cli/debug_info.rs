//! A unit of debug info that cannot be read costs only itself.

use crate::fixture::{DEMO, Job, NON_PIE};
use crate::support::elf;
use crate::support::script::Script;

/// The demo with more bytes after its one unit.
fn with_more_debug_info(bytes: &[u8]) -> Job {
    let binary = DEMO.binary();
    let units = &binary[elf::sections(&binary, ".debug_info")[0].clone()];
    DEMO.job().binary(elf::with_section(&binary, ".debug_info", &[units, bytes].concat()))
}

#[test]
fn a_unit_without_sampled_code_costs_nothing() {
    let version_6 = [9, 0, 0, 0, 6, 0, 1, 8, 0, 0, 0, 0, 0];
    let unknown_abbreviation = [9, 0, 0, 0, 5, 0, 1, 8, 0, 0, 0, 0, 0x7f];
    let past_the_end = [99, 0, 0, 0, 5, 0];
    let reserved_length = [0xf0, 0xff, 0xff, 0xff];
    for unit in [&version_6[..], &unknown_abbreviation, &past_the_end, &reserved_length] {
        with_more_debug_info(unit).gives_same_profile().warned(&["1 unit of debug info", ".debug_info+0x"]);
    }
}

#[test]
fn padding_is_no_unit() {
    with_more_debug_info(&[0; 8]).gives_same_profile().did_not_warn();
}

/// A program can have a million. If this one were opened, its unknown abbreviation would draw a warning.
#[test]
fn a_type_unit_is_never_opened() {
    let header = [21, 0, 0, 0, 5, 0, 2, 8, 0, 0, 0, 0];
    let signature_and_type_offset = [1, 2, 3, 4, 5, 6, 7, 8, 24, 0, 0, 0];
    let unit = [&header[..], &signature_and_type_offset, &[0x7f]].concat();
    with_more_debug_info(&unit).gives_same_profile().did_not_warn();
}

/// The first unit is that of `machine.c`, which has `main`. The second is that of `kernels.c`.
#[test]
fn the_units_after_a_damaged_one_keep_their_counts() {
    let whole = String::from_utf8(NON_PIE.read("expected/no-stacks.txt")).unwrap();
    for section in [".debug_info", ".debug_line"] {
        let mut binary = NON_PIE.binary();
        let version = elf::sections(&binary, section)[0].start + 4;
        binary[version] = 9;
        let job = NON_PIE.job().binary(binary).trace(Script::PLAIN.without_call_stacks().print(&NON_PIE.records()));
        job.warns(&["1 unit of debug info", ".debug_info+0x0:"]);

        let rest = String::from_utf8(job.output()).unwrap();
        let headings: Vec<_> = rest.lines().filter(|line| !line.starts_with(' ')).collect();
        assert!(whole.contains("main:") && !rest.contains("main:"), "{rest}");
        let unchanged = headings.iter().filter(|heading| whole.lines().any(|line| line == **heading));
        // Each of the two files has a static function `finish`.
        assert!(headings.len() > 3 && unchanged.count() >= headings.len() - 1, "{rest}");
    }
}

#[test]
fn an_empty_profile_names_the_unit() {
    let mut binary = DEMO.binary();
    let version = elf::sections(&binary, ".debug_info")[0].start + 4;
    binary[version] = 9;
    DEMO.job().binary(binary).is_refused(&["would be empty", "unit of debug info"]);
}

/// Every byte inflates as it should, so only the checksum at the section's end can tell.
#[test]
fn a_compressed_section_with_a_wrong_checksum_is_refused() {
    for section in [".debug_info", ".debug_line", ".debug_abbrev"] {
        let mut binary = DEMO.read("variants/zlib");
        let last = elf::sections(&binary, section)[0].end - 1;
        binary[last] ^= 1;
        DEMO.job().binary(binary).is_refused(&["compressed section is damaged"]);
    }
}
