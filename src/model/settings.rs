//! What a run is asked to do: its mode, and a small struct for each stage.
//!
//! The command line and the library both resolve their input into [`Settings`], once. The defaults are llvm-profgen's.

use std::path::PathBuf;

use super::compat::Compat;
use super::recursion::ContextLimits;

/// The versions of LLVM's binary profile formats that are read and written.
pub const OLDEST_VERSION: u64 = 103;
pub const NEWEST_VERSION: u64 = 104;

#[derive(Clone, Default)]
pub struct Settings {
    pub mode: Mode,
    /// Whether several binaries make one profile.
    pub is_joint: bool,
    pub compat: Compat,
    pub open: OpenSettings,
    pub aggregate: AggregateSettings,
    pub offsets: OffsetSettings,
    pub generate: GenerateSettings,
    pub refine: RefineSettings,
    pub write: WriteSettings,
    pub diagnose: DiagnoseSettings,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    /// From samples to a profile.
    #[default]
    Generate,
    /// From samples to unsymbolized counters.
    Count,
    /// From a stored profile to a refined one.
    Refine,
}

#[derive(Clone)]
pub struct OpenSettings {
    pub debug_file: Option<PathBuf>,
    pub debug_directories: Vec<PathBuf>,
    pub dwarf_package: Option<PathBuf>,
    /// Whether a trace or a debug file may have another build ID than the binary.
    pub ignores_build_id: bool,
    pub is_kernel: bool,
    /// Whether the profile is keyed by lines even if the binary has pseudo probes.
    pub ignores_probes: bool,
    /// Whether, with probes, the functions that only the symbol table has are added.
    pub adds_functions_from_symbols: bool,
}

#[derive(Clone, Default)]
pub struct AggregateSettings {
    pub trace: TraceSettings,
    pub ignores_stacks: bool,
}

#[derive(Clone)]
pub struct TraceSettings {
    /// The events and processes whose samples are used. An empty list chooses all.
    pub events: Vec<String>,
    pub pids: Vec<u32>,
    /// Whether samples count by their instruction pointers, and need no branches.
    pub uses_only_ips: bool,
    /// Bytes that a worker reads at a time.
    pub chunk_size: u32,
}

/// What the addresses in unsymbolized counters are relative to.
#[derive(Clone, Copy, Default)]
pub enum OffsetSettings {
    #[default]
    FirstExecutableSegment,
    FirstLoadableSegment,
    Absolute,
}

/// These follow from the others: see [`Settings::symbolize`].
#[derive(Clone, Copy)]
pub struct SymbolizeSettings {
    /// Whether only unsymbolized counters are written, which need no more than the names in contexts.
    pub is_counting_only: bool,
    /// Whether the pre-inliner will ask for the sizes of functions.
    pub needs_sizes: bool,
    pub fills_all_functions: bool,
    pub context_limits: ContextLimits,
    pub compat: Compat,
}

#[derive(Clone)]
pub struct GenerateSettings {
    pub context_limits: ContextLimits,
    /// Whether a flat profile lists the unsampled functions too, with counts of 0.
    pub fills_all_functions: bool,
    /// Whether each total is made the sum of its body counts.
    pub totals_are_sums: bool,
    pub ignores_duplication_factors: bool,
    /// Whether, with probes, the frames that tail calls leave out are restored, and in how long a chain.
    pub restores_tail_calls: bool,
    pub longest_tail_call_chain: u32,
}

#[derive(Clone)]
pub struct RefineSettings {
    pub hot: Threshold,
    pub cold: Threshold,
    /// Absent if the pre-inliner is off.
    pub preinliner: Option<PreinlineSettings>,
    pub trims_cold: bool,
    /// Absent for the default, which is to merge cold contexts only without the pre-inliner.
    pub merges_cold: Option<bool>,
    /// Frames that a merged cold context keeps.
    pub cold_context_depth: u32,
    /// Whether contexts become inlinees of their callers.
    pub nests: bool,
    /// Whether each nested context is also added to its function's top-level profile.
    pub merges_into_base: bool,
    pub marks_all_preinlined: bool,
}

/// The count that tells hot or cold from the rest.
#[derive(Clone, Copy)]
pub struct Threshold {
    /// The share of all counts, in millionths, that the counts from the threshold up hold.
    pub cutoff: u32,
    /// The count itself, in place of the cutoff.
    pub count: Option<u64>,
}

#[derive(Clone)]
pub struct PreinlineSettings {
    /// Whether a size is that of the machine code, rather than the number of body entries.
    pub measures_code: bool,
    /// Whether exactly what the profiled binary inlined is inlined.
    pub replays: bool,
    /// The factor on the size limit for what the profiled binary inlined.
    pub previous_inlining_factor: u32,
    pub hot_size_limit: i32,
    pub cold_size_limit: i32,
    /// A function's budget is its size times this, within the two bounds.
    pub growth_limit: u32,
    pub least_budget: u32,
    pub greatest_budget: u32,
    /// Whether mutually recursive functions are ordered by the weight of their calls.
    pub sorts_cycles: bool,
}

/// One of LLVM's sample profile formats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// The extensible binary format, which holds every kind of profile.
    Extbinary,
    /// Text, for people to read.
    Text,
    /// The old binary format, for line-based, nested profiles only.
    Binary,
}

#[derive(Clone)]
pub struct WriteSettings {
    pub format: Format,
    /// The rest apply to the extensible format only.
    pub version: u64,
    pub uses_md5: bool,
    pub lists_symbols: bool,
    pub has_vtables: bool,
    /// Whether the summary of an unnested profile sums each function's contexts.
    pub summary_merges_contexts: bool,
}

#[derive(Clone)]
pub struct DiagnoseSettings {
    pub allows_empty: bool,
    /// A lower density gets a warning.
    pub least_density: f64,
    /// The share of all counts, in millionths, that the density covers.
    pub density_cutoff: u32,
}

impl Settings {
    pub fn symbolize(&self) -> SymbolizeSettings {
        SymbolizeSettings {
            is_counting_only: self.mode == Mode::Count,
            needs_sizes: self.refine.preinliner.as_ref().is_some_and(|preinliner| preinliner.measures_code),
            fills_all_functions: self.generate.fills_all_functions,
            context_limits: self.generate.context_limits,
            compat: self.compat,
        }
    }
}

impl Default for OpenSettings {
    fn default() -> Self {
        Self {
            debug_file: None,
            debug_directories: Vec::new(),
            dwarf_package: None,
            ignores_build_id: false,
            is_kernel: false,
            ignores_probes: false,
            adds_functions_from_symbols: true,
        }
    }
}

impl Default for TraceSettings {
    fn default() -> Self {
        // With a worker's counters, a chunk fits in a core's second-level cache.
        Self { events: Vec::new(), pids: Vec::new(), uses_only_ips: false, chunk_size: 112 << 10 }
    }
}

impl Default for GenerateSettings {
    fn default() -> Self {
        Self {
            context_limits: ContextLimits::new(None, None, None),
            fills_all_functions: false,
            totals_are_sums: false,
            ignores_duplication_factors: false,
            restores_tail_calls: true,
            longest_tail_call_chain: u32::MAX - 1,
        }
    }
}

impl Default for RefineSettings {
    fn default() -> Self {
        Self {
            hot: Threshold { cutoff: 990_000, count: None },
            cold: Threshold { cutoff: 999_999, count: None },
            preinliner: Some(PreinlineSettings::default()),
            trims_cold: false,
            merges_cold: None,
            cold_context_depth: 1,
            nests: true,
            merges_into_base: false,
            marks_all_preinlined: false,
        }
    }
}

impl Default for PreinlineSettings {
    fn default() -> Self {
        Self {
            measures_code: true,
            replays: false,
            previous_inlining_factor: 100,
            hot_size_limit: 1500,
            cold_size_limit: 0,
            growth_limit: 12,
            least_budget: 100,
            greatest_budget: 50_000,
            sorts_cycles: true,
        }
    }
}

impl Default for WriteSettings {
    fn default() -> Self {
        Self {
            format: Format::Extbinary,
            version: OLDEST_VERSION,
            uses_md5: false,
            lists_symbols: false,
            has_vtables: false,
            summary_merges_contexts: true,
        }
    }
}

impl Default for DiagnoseSettings {
    fn default() -> Self {
        Self { allows_empty: false, least_density: 50.0, density_cutoff: 990_000 }
    }
}
