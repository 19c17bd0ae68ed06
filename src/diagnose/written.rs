//! What the binary and the finished profile add to the account.

use foldhash::HashSet;

use super::warning::Warning;
use super::{Printable, ProfileAccount, counted, percent, thousands};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::{add, sum};
use crate::binary::Binary;
use crate::formats::dwarf::UnreadableUnit;
use crate::model::profile::Profile;
use crate::model::profile::density::density;
use crate::model::profile::tree::Tree;
use crate::model::settings::{Mode, Settings};
use crate::model::symbols::Symbols;
use crate::model::symbols::sampled::RangeCount;

/// With fewer runs of addresses than this, a binary may well have no discriminator among them.
const RUNS_WITH_A_DISCRIMINATOR: usize = 30;

impl ProfileAccount {
    pub fn note_debug_info(&mut self, binary: &Binary) {
        let unreadable = binary.debug_info.unreadable_units();
        let describe =
            |unit: &UnreadableUnit| format!("{}, .debug_info+{:#x}: {}", unit.file.display(), unit.offset, unit.cause);
        if let Some(first) = unreadable.first() {
            let message = format!(
                "{} of debug info cannot be read, so some functions may have no profile; the first: {}",
                counted(unreadable.len() as u64, "unit"),
                describe(first)
            );
            let fix = "copy the file again, or build those objects with DWARF 2 to 5";
            let warning = Warning::new("unreadable-debug-info", message, fix);
            self.warnings.push(warning.with_details(unreadable.iter().map(describe)));
        }

        let missing = &binary.debug_info.missing_dwo_files;
        let paths = || missing.iter().map(|path| Printable(path.as_os_str().as_encoded_bytes()));
        if let Some(first) = paths().next() {
            let message = format!(
                "{} missing or of another build, so some functions have no profile; the first: {first}",
                counted(missing.len() as u64, ".dwo file")
            );
            let fix = "put them back, or pack them with llvm-dwp and pass --dwp";
            self.warnings.push(Warning::new("missing-dwo", message, fix).with_details(paths()));
        }
    }

    pub fn note_symbols(&mut self, binary: &Binary, symbols: &Symbols) {
        self.note_debug_info(binary);
        let address = |address| format!("{:#x}", binary.layout.elf_address(address).0);
        let undecodable = binary.code.undecodable();
        if let Some(&first) = undecodable.first() {
            let message = format!(
                "the sampled code has {} of bytes that are no known instruction, the first at {}; \
                 counts near them may be wrong",
                counted(undecodable.len() as u64, "run"),
                address(first)
            );
            let warning = Warning::new(
                "unknown-instructions",
                message,
                "none is needed if they are data in hand-written assembly",
            );
            self.warnings.push(warning.with_details(undecodable.into_iter().map(address)));
        }
        if self.unsymbolized {
            return;
        }

        let ranges = &symbols.sampled.ranges;
        let is_known = |start| binary.functions.containing(start).is_some() || symbols.source_map.at(start).is_some();
        let unknown = || ranges.iter().filter(|range| !is_known(range.start));
        let (lost, all) = (sum(unknown().map(|range| range.count)), sum(ranges.iter().map(|range| range.count)));
        if lost > all / 4 && binary.debug_info.missing_dwo_files.is_empty() {
            let message = format!(
                "{} of the sampled code in the binary has no debug info for its functions, and so no profile",
                percent(lost, all)
            );
            let warning = Warning::new(
                "no-debug-info",
                message,
                "build all of it with -g, and with clang also -fdebug-info-for-profiling (rustc: -C debuginfo=limited)",
            );
            self.warnings.push(warning.with_details(unknown().map(|range| address(range.start))));
        }

        self.note_missing_first_lines(binary, symbols, all);

        let runs = symbols.source_map.ranges();
        if runs.len() >= RUNS_WITH_A_DISCRIMINATOR && runs.iter().all(|run| run.location.discriminator == 0) {
            let message = format!(
                "none of the {} sampled source locations has a discriminator, so blocks on one line share a count",
                thousands(runs.len() as u64)
            );
            let fix = "build with -fdebug-info-for-profiling (rustc: -Zdebug-info-for-profiling)";
            self.warnings.push(Warning::new("no-discriminators", message, fix));
        }
    }

    /// A profile counts lines from the first of their function, and has linkage names. Line tables alone give neither.
    fn note_missing_first_lines(&mut self, binary: &Binary, symbols: &Symbols, all_counts: u64) {
        let mut lost = 0;
        for &RangeCount { start, count, .. } in &symbols.sampled.ranges {
            let function = binary.functions.function_at(start);
            if function.is_some_and(|function| symbols.without_first_line.binary_search(&function).is_ok()) {
                add(&mut lost, count);
            }
        }
        if lost > all_counts / 20 {
            let message = format!(
                "{} of the sampled code has line tables only, without the linkage names and first lines of its \
                 functions, so the compiler will not use its profile",
                percent(lost, all_counts)
            );
            let fix = "rustc: build with -C debuginfo=limited (cargo: debug = \"limited\"); \
                       clang: add -fdebug-info-for-profiling";
            self.warnings.push(Warning::new("line-tables-only", message, fix));
        }
    }

    /// Fails if the profile is empty, unless that is allowed.
    pub fn note_profile(&mut self, profile: &Profile, settings: &Settings) -> Result<()> {
        let top_level = profile.top_level();
        self.functions = top_level.iter().map(|&node| profile.tree.name(node)).collect::<HashSet<_>>().len() as u64;
        profile
            .tree
            .for_each_under(Tree::ROOT, &mut |node| self.contexts += u64::from(profile.samples(node).is_some()));
        let has_counts = top_level
            .iter()
            .filter_map(|&node| profile.samples(node))
            .any(|samples| samples.total != 0 || samples.head != 0);
        let is_zero_filled = settings.generate.fills_all_functions
            && settings.mode != Mode::Refine
            && !self.context_sensitive
            && !top_level.is_empty();
        if !has_counts && !is_zero_filled && !settings.diagnose.allows_empty {
            return Err(self.empty_profile(settings).of_kind(ErrorKind::Empty));
        }

        let (density, wanted) = (density(profile, settings.diagnose.density_cutoff), settings.diagnose.least_density);
        self.density = Some(density);
        if !has_counts && is_zero_filled {
            let message = "every count is 0, so the compiler will take all functions for cold";
            self.warnings.push(Warning::new("all-zero", message, "none is needed if the binary did not run"));
        } else if !has_counts {
            self.warnings.push(Warning::new(
                "empty-profile",
                "the profile is empty",
                "run without --allow-empty to see the cause",
            ));
        } else if density < wanted && density > 0.0 {
            let message =
                format!("too few samples: the profile's density is {density:.1}, and {wanted} is recommended");
            let factor = (wanted / density).max(1.1);
            let fix = format_args!("record {factor:.1}x more samples, for longer or more often");
            self.warnings.push(Warning::new("low-density", message, fix));
        }
        Ok(())
    }

    fn empty_profile(&self, settings: &Settings) -> Error {
        let causes = ["damaged-profile", "misfit-shard", "unreadable-debug-info", "missing-dwo", "no-debug-info"];
        let cause = self.warnings.iter().find(|warning| causes.contains(&warning.kind));
        let (cause, fix) = match cause {
            Some(warning) => (warning.message.as_str(), warning.fix.as_str()),
            None if settings.refine.trims_cold => ("--trim-cold-profile left nothing", "lower the threshold"),
            None if settings.mode == Mode::Refine => ("the input has no counts", "pass another"),
            None if self.probe_based => (
                "none of the sampled code has pseudo probes",
                "build it with -fpseudo-probe-for-profiling, or pass --use-dwarf-correlation",
            ),
            None => (
                "no sampled range has debug info in all its frames",
                "build everything with -g, or pass --ignore-stack-samples",
            ),
        };
        let error = Error::new(format_args!("the profile would be empty: {cause}")).in_file(self.binary.as_ref());
        error.fix(format_args!("{fix}; --allow-empty writes it anyway"))
    }
}
