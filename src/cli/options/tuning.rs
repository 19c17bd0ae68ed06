//! The options that shape the profile. Names and defaults are llvm-profgen 22's.

use clap::{Args, value_parser};

use crate::model::compat::Compat;
use crate::model::settings::{GenerateSettings, PreinlineSettings, RefineSettings};

#[derive(Args, Clone)]
#[command(next_help_heading = "Generating")]
pub struct GenerateOptions {
    /// Write a flat profile despite call stacks
    #[arg(long, hide_short_help = true)]
    pub ignore_stack_samples: bool,

    /// Write the profile of this release of llvm-profgen, 22 or 23, faults included; alone, the flag means 22
    #[arg(long = "llvm-compat", value_name = "RELEASE", value_parser = release, hide_short_help = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "off", default_missing_value = "22")]
    pub compat: Compat,

    /// List the lines of unsampled functions too, with counts of 0 (flat)
    #[arg(long, hide_short_help = true)]
    pub fill_zero_for_all_funcs: bool,

    /// Make each total the sum of its body counts
    #[arg(long, hide_short_help = true)]
    pub update_total_samples: bool,

    /// Ignore the duplication factors in discriminators
    #[arg(long, hide_short_help = true)]
    pub enable_fs_discriminator: bool,

    /// The longest block of frames whose repetition is collapsed; -1 is any, 0 is none
    #[arg(long, value_name = "N", default_value_t = -1, hide_short_help = true)]
    #[arg(value_parser = value_parser!(i32).range(-1..))]
    pub compress_recursion: i32,

    /// Callers kept in a context; -1 is all
    #[arg(long, value_name = "N", default_value_t = -1, hide_short_help = true)]
    pub csprof_max_context_depth: i32,

    /// Call addresses kept in a stack, with probes; -1 is all
    #[arg(long, value_name = "N", default_value_t = -1, hide_short_help = true)]
    pub csprof_max_unsymbolized_context_depth: i32,

    /// With probes, restore the frames that tail calls leave out
    #[arg(long, default_value_t = true, hide_short_help = true)]
    pub infer_missing_frames: bool,

    /// The longest chain of tail calls that is restored
    #[arg(long, value_name = "N", hide_short_help = true)]
    #[arg(default_value_t = GenerateSettings::default().longest_tail_call_chain)]
    pub max_search_depth: u32,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Trimming and nesting")]
pub struct RefineOptions {
    /// The share of all counts, in millionths, that the hot counts hold
    #[arg(long, value_name = "N", hide_short_help = true)]
    #[arg(default_value_t = RefineSettings::default().hot.cutoff)]
    #[arg(value_parser = value_parser!(u32).range(..1_000_000))]
    pub profile_summary_cutoff_hot: u32,

    /// The share of all counts, in millionths, that those above the cold ones hold
    #[arg(long, value_name = "N", hide_short_help = true)]
    #[arg(default_value_t = RefineSettings::default().cold.cutoff)]
    #[arg(value_parser = value_parser!(u32).range(..1_000_000))]
    pub profile_summary_cutoff_cold: u32,

    /// Fix the hot threshold, below which contexts are merged or trimmed
    #[arg(long, value_name = "N", hide_short_help = true)]
    pub profile_summary_hot_count: Option<u64>,

    /// Fix the cold threshold, which governs flat trimming and the pre-inliner
    #[arg(long, value_name = "N", hide_short_help = true)]
    pub profile_summary_cold_count: Option<u64>,

    /// Drop cold profiles
    #[arg(long, hide_short_help = true)]
    pub trim_cold_profile: bool,

    /// Merge cold contexts [default: only without the pre-inliner]
    #[arg(long, hide_short_help = true)]
    pub csprof_merge_cold_context: Option<bool>,

    /// Frames that a merged cold context keeps
    #[arg(long, value_name = "N", hide_short_help = true)]
    #[arg(default_value_t = RefineSettings::default().cold_context_depth)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub csprof_max_cold_context_depth: u32,

    /// Write contexts as inlinees of their callers, not in brackets
    #[arg(long, default_value_t = true, hide_short_help = true)]
    pub gen_cs_nested_profile: bool,

    /// Also add each nested context to its function's top-level profile
    #[arg(long, hide_short_help = true)]
    pub generate_merged_base_profiles: bool,

    /// Mark every context as one to inline
    #[arg(long, hide_short_help = true)]
    pub mark_all_context_preinlined: bool,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "The pre-inliner")]
pub struct PreinlineOptions {
    /// Keep only the contexts that the compiler is likely to inline
    #[arg(long, default_value_t = true, hide_short_help = true)]
    pub csspgo_preinliner: bool,

    /// Measure sizes in bytes of machine code, not in body entries
    #[arg(long, default_value_t = true, hide_short_help = true)]
    pub use_context_cost_for_preinliner: bool,

    /// Inline exactly what the profiled binary inlined
    #[arg(long, hide_short_help = true)]
    pub csspgo_replay_preinline: bool,

    /// The factor on the size limit for what the profiled binary inlined
    #[arg(long, value_name = "N", hide_short_help = true)]
    #[arg(default_value_t = PreinlineSettings::default().previous_inlining_factor)]
    pub csspgo_preinliner_multiplier_for_previous_inlining: u32,

    /// Sets the size limit of the hottest calls
    #[arg(long, value_name = "N", hide_short_help = true)]
    #[arg(default_value_t = PreinlineSettings::default().hot_size_limit)]
    pub sample_profile_hot_inline_threshold: i32,

    /// The size limit of cold calls
    #[arg(long, value_name = "N", hide_short_help = true)]
    #[arg(default_value_t = PreinlineSettings::default().cold_size_limit)]
    pub sample_profile_cold_inline_threshold: i32,

    /// A function's budget, as a multiple of its size
    #[arg(long, value_name = "N", hide_short_help = true)]
    #[arg(default_value_t = PreinlineSettings::default().growth_limit)]
    pub sample_profile_inline_growth_limit: u32,

    /// The greatest budget
    #[arg(long, value_name = "N", hide_short_help = true)]
    #[arg(default_value_t = PreinlineSettings::default().greatest_budget)]
    pub sample_profile_inline_limit_max: u32,

    /// The least budget, which wins over the greatest
    #[arg(long, value_name = "N", hide_short_help = true)]
    #[arg(default_value_t = PreinlineSettings::default().least_budget)]
    pub sample_profile_inline_limit_min: u32,

    /// Order mutually recursive functions by the weight of their calls
    #[arg(long, default_value_t = true, hide_short_help = true)]
    pub sort_profiled_scc_member: bool,
}

fn release(name: &str) -> Result<Compat, &'static str> {
    match name {
        "off" => Ok(Compat::OFF),
        "22" => Ok(Compat::LLVM_22),
        "23" => Ok(Compat::LLVM_23),
        _ => Err("expected 22, 23 or off"),
    }
}
