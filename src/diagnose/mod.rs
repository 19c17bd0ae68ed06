//! The account of a run: where every sample went, what was written, and what the user should know.
//!
//! These structures are the JSON of `--stats-json`, so a field is never removed or given another meaning.

mod advice;
pub mod binary;
mod display;
pub mod errors;
pub mod inputs;
pub mod names;
mod patched;
mod profile;
pub mod several;
pub mod stages;
pub mod stored;
pub mod warning;

pub use display::{counted, percent, thousands};
use patched::PatchedCode;
use serde::Serialize;
use stages::Stage;
use warning::Warning;

pub use crate::base::text::Printable;

#[derive(Serialize, Debug)]
pub struct Account {
    pub profgen_version: &'static str,
    pub profiles: Vec<ProfileAccount>,
    pub stages: Vec<Stage>,
    pub seconds: f64,
    pub peak_rss_bytes: Option<u64>,
}

#[derive(Serialize, Debug, Default)]
pub struct ProfileAccount {
    pub binary: String,
    pub output: String,
    /// Whether all binaries share the output. Its `functions`, `contexts` and `density` are then those of the whole.
    pub joint: bool,
    pub context_sensitive: bool,
    pub probe_based: bool,
    pub unsymbolized: bool,
    /// Whether the counts were estimated from instruction pointers alone.
    pub basic_events: bool,
    pub samples: SampleAccount,
    /// Present for a kernel or a module, and for a program that has thunks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patched_code: Option<PatchedCode>,
    /// Where the samples outside the binary were taken, the greatest first.
    pub other_files: Vec<FileShare>,
    pub functions: u64,
    /// Profiles and inlinees together.
    pub contexts: u64,
    pub density: Option<f64>,
    pub warnings: Vec<Warning>,
}

#[derive(Serialize, Debug, Default)]
pub struct SampleAccount {
    pub read: u64,
    pub used: u64,
    /// Samples taken while the program was in the binary. Others can still have branches there.
    pub in_binary: u64,
    pub dropped: Dropped,
    pub corrected: Corrected,
}

/// Samples that were used, after a flaw of the hardware was undone.
#[derive(Serialize, Debug, Default)]
pub struct Corrected {
    pub repeated_branch: u64,
    pub stack_repaired: u64,
    pub stack_shortened: u64,
}

/// With `used`, these add up to `read`.
#[derive(Serialize, Debug, Default)]
pub struct Dropped {
    pub damaged: u64,
    pub no_branches: u64,
    pub not_selected: u64,
    pub outside_binary: u64,
    pub prologue_or_epilogue: u64,
    pub no_call_stack: u64,
}

#[derive(Serialize, Debug)]
pub struct FileShare {
    pub path: String,
    pub samples: u64,
}

impl Dropped {
    /// Each cause that occurred, in words.
    pub fn causes(&self, is_basic: bool) -> impl Iterator<Item = (u64, &'static str)> {
        let causes = [
            (self.damaged, "damaged"),
            (self.no_branches, "without branch records"),
            (self.not_selected, "of other events or processes"),
            (self.outside_binary, if is_basic { "outside the binary" } else { "with no branch in the binary" }),
            (self.prologue_or_epilogue, "in a prologue or epilogue"),
            (self.no_call_stack, "without a call stack"),
        ];
        causes.into_iter().filter(|&(count, _)| count != 0)
    }
}

/// Whether `part` is more than `limit` percent of `whole`.
fn exceeds_percent(part: u64, limit: u8, whole: u64) -> bool {
    u128::from(part) * 100 > u128::from(whole) * u128::from(limit)
}
