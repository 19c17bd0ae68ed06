//! Warnings about how the binary was built, as far as that harms the sampled code's profile.

use super::display::elf_address;
use super::warning::Warning;
use super::{Printable, ProfileAccount, counted, exceeds_percent, percent, thousands};
use crate::base::{add, sum};
use crate::binary::Binary;
use crate::formats::dwarf::UnreadableUnit;
use crate::model::symbols::Symbols;

/// With fewer source ranges than this, a binary may well have no discriminator among them.
const RANGES_WITH_A_DISCRIMINATOR: usize = 30;

impl ProfileAccount {
    pub fn note_debug_info(&mut self, binary: &Binary) {
        self.warnings.extend(debug_info_warnings(binary));
    }

    pub fn note_symbols(&mut self, binary: &Binary, symbols: &Symbols) {
        self.note_debug_info(binary);
        self.warnings.extend(unknown_instructions(binary));
        self.warnings.extend(unreadable_patch_tables(binary));
        if self.unsymbolized {
            return;
        }
        let all_counts = sum(symbols.sampled.ranges.iter().map(|range| range.count));
        // Kbuild gives all C files the same flags. What has no functions in the kernel's debug info is assembly.
        if binary.debug_info.missing_dwo_files.is_empty() && !binary.is_kernel {
            self.warnings.extend(no_debug_info(binary, symbols, all_counts));
        }
        self.warnings.extend(line_tables_only(binary, symbols, all_counts));
        self.warnings.extend(no_discriminators(symbols));
    }
}

/// About the debug info that could not be read.
pub fn debug_info_warnings(binary: &Binary) -> impl Iterator<Item = Warning> {
    [unreadable_units(binary), missing_dwo_files(binary)].into_iter().flatten()
}

fn unreadable_units(binary: &Binary) -> Option<Warning> {
    let units = binary.debug_info.unreadable_units();
    let describe =
        |unit: &UnreadableUnit| format!("{}, .debug_info+{:#x}: {}", unit.file.display(), unit.offset, unit.cause);
    let message = format!(
        "{} of debug info cannot be read, so some functions may have no profile; the first: {}",
        counted(units.len() as u64, "unit"),
        describe(units.first()?)
    );
    let fix = "copy the file again, or build those objects with DWARF 2 to 5";
    Some(Warning::new("unreadable-debug-info", message, fix).with_details(units.iter().map(describe)))
}

fn missing_dwo_files(binary: &Binary) -> Option<Warning> {
    let missing = &binary.debug_info.missing_dwo_files;
    let paths = || missing.iter().map(|path| Printable(path.as_os_str().as_encoded_bytes()));
    let message = format!(
        "{} missing or of another build, so some functions have no profile; the first: {}",
        counted(missing.len() as u64, ".dwo file"),
        paths().next()?
    );
    let fix = "put them back, or pack them with llvm-dwp and pass --dwp";
    Some(Warning::new("missing-dwo", message, fix).with_details(paths()))
}

fn unknown_instructions(binary: &Binary) -> Option<Warning> {
    let places = binary.code.undecodable();
    let message = format!(
        "the sampled code has bytes that are no known instruction in {}, the first at {}; counts near them may be \
         wrong",
        counted(places.len() as u64, "place"),
        elf_address(binary, *places.first()?)
    );
    let fix = "none is needed if they are data in hand-written assembly";
    let addresses = places.iter().map(|&address| elf_address(binary, address));
    Some(Warning::new("unknown-instructions", message, fix).with_details(addresses))
}

fn unreadable_patch_tables(binary: &Binary) -> Option<Warning> {
    let tables = &binary.kernel_notes.unreadable_tables;
    if tables.is_empty() {
        return None;
    }
    let message = format!(
        "{} cannot be read, so counts are lost where the kernel has rewritten those places: {}",
        counted(tables.len() as u64, "patch table"),
        tables.join(", ")
    );
    let fix = "pass the file as Kbuild made it; the layouts of Linux 6.1 to 7.2 are known";
    Some(Warning::new("unreadable-patch-table", message, fix).with_details(tables))
}

fn no_debug_info(binary: &Binary, symbols: &Symbols, all_counts: u64) -> Option<Warning> {
    let is_known = |start| binary.functions.containing(start).is_some() || symbols.source_map.at(start).is_some();
    let unknown = || symbols.sampled.ranges.iter().filter(|range| !is_known(range.start));
    let lost = sum(unknown().map(|range| range.count));
    if !exceeds_percent(lost, 25, all_counts) {
        return None;
    }
    let message = format!(
        "{} of the sampled code in the binary has no debug info for its functions, and so no profile",
        percent(lost, all_counts)
    );
    let fix = "build all of it with -g, and with clang also -fdebug-info-for-profiling (rustc: -C debuginfo=limited)";
    let addresses = unknown().map(|range| elf_address(binary, range.start));
    Some(Warning::new("no-debug-info", message, fix).with_details(addresses))
}

/// A profile counts lines from the first of their function, and has linkage names. Line tables alone give neither.
fn line_tables_only(binary: &Binary, symbols: &Symbols, all_counts: u64) -> Option<Warning> {
    let mut lost = 0;
    for range in &symbols.sampled.ranges {
        let function = binary.functions.function_at(range.start);
        if function.is_some_and(|function| symbols.without_first_line.binary_search(&function).is_ok()) {
            add(&mut lost, range.count);
        }
    }
    if !exceeds_percent(lost, 5, all_counts) {
        return None;
    }
    let message = format!(
        "{} of the sampled code has line tables only, without the linkage names and first lines of its functions, \
         so the compiler will not use its profile",
        percent(lost, all_counts)
    );
    let fix = "rustc: build with -C debuginfo=limited (cargo: debug = \"limited\"); \
               clang: add -fdebug-info-for-profiling";
    Some(Warning::new("line-tables-only", message, fix))
}

fn no_discriminators(symbols: &Symbols) -> Option<Warning> {
    let ranges = symbols.source_map.ranges();
    if ranges.len() < RANGES_WITH_A_DISCRIMINATOR || ranges.iter().any(|range| range.location.discriminator != 0) {
        return None;
    }
    let message = format!(
        "none of the {} sampled source locations has a discriminator, so blocks on one line share a count",
        thousands(ranges.len() as u64)
    );
    let fix = "build with -fdebug-info-for-profiling (for Rust, `cargo profgen build` does)";
    Some(Warning::new("no-discriminators", message, fix))
}
