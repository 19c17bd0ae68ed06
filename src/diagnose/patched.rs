//! The account of single branches and ranges, for a binary whose code does not run as its file has it.
//!
//! Nearly every sample of a kernel is used in part, so the account of samples would not show what is lost there.

use std::fmt;

use serde::Serialize;

use super::display::write_counts;
use super::thousands;
use crate::base::sum;
use crate::model::facts::statistics::Statistics;

#[derive(Serialize, Debug)]
pub struct PatchedCode {
    pub branches: Branches,
    pub ranges: Ranges,
}

/// Those that have an end in the binary. `used` and `misfit` add up to `read`, and the rest are parts of `used`.
#[derive(Serialize, Debug)]
pub struct Branches {
    pub read: u64,
    pub used: u64,
    pub misfit: u64,
    pub at_patch_sites: u64,
    pub in_thunks: u64,
    pub of_interrupts: u64,
}

/// Those that have an end in the binary. The rest add up to `read`.
#[derive(Serialize, Debug)]
pub struct Ranges {
    pub read: u64,
    pub used: u64,
    pub misfit: u64,
    pub impossible: u64,
    pub cut_off: u64,
}

impl PatchedCode {
    /// Gives nothing unless ranges were restored.
    pub fn of(statistics: &Statistics) -> Option<Self> {
        let restored = &statistics.restored;
        if restored.used_ranges == 0 {
            return None;
        }
        let branches = Branches {
            read: statistics.branches(),
            used: statistics.fitting,
            misfit: statistics.misfits.count,
            at_patch_sites: restored.at_sites,
            in_thunks: restored.in_thunks,
            of_interrupts: restored.of_interrupts,
        };
        let used = restored.used_ranges;
        let misfit = restored.ranges_at_misfits;
        let impossible = statistics.impossible_ranges.count;
        let cut_off = restored.ranges_cut_off;
        let read = sum([used, misfit, impossible, cut_off]);
        Some(Self { branches, ranges: Ranges { read, used, misfit, impossible, cut_off } })
    }
}

impl fmt::Display for PatchedCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { branches, ranges } = self;
        write_share(f, "branches", branches.read, branches.used)?;
        write_counts(f, "dropped", [(branches.misfit, "that fit no instruction")].into_iter())?;
        let mended = [
            (branches.at_patch_sites, "at patch sites"),
            (branches.in_thunks, "in thunks"),
            (branches.of_interrupts, "into or out of interrupts and system calls"),
        ];
        write_counts(f, "mended", mended.into_iter())?;

        write_share(f, "ranges", ranges.read, ranges.used)?;
        let dropped = [
            (ranges.misfit, "with an end inside an instruction"),
            (ranges.impossible, "backwards or through a branch"),
            (ranges.cut_off, "with one end outside the binary"),
        ];
        write_counts(f, "dropped", dropped.into_iter())
    }
}

/// The share has two decimals, since a thousandth can be one hot function's whole count.
fn write_share(f: &mut fmt::Formatter<'_>, label: &str, read: u64, used: u64) -> fmt::Result {
    let share = 100.0 * used as f64 / read.max(1) as f64;
    writeln!(f, "{label:<8} {} read, {} used ({share:.2}%)", thousands(read), thousands(used))
}
