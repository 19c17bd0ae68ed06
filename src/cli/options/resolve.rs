//! Turns parsed flags into the settings and inputs of a run. This is the one place that knows both.

use std::path::PathBuf;

use super::Options;
use crate::io::input::Source;
use crate::model::recursion::ContextLimits;
use crate::model::settings::{
    AggregateSettings, DiagnoseSettings, GenerateSettings, Mode, OffsetSettings, OpenSettings, PreinlineSettings,
    RefineSettings, Settings, Threshold, TraceSettings, WriteSettings,
};
use crate::pipeline::{CountSources, Inputs};
use crate::stages::aggregate::SampleSources;

impl Options {
    pub fn inputs(&self) -> Inputs {
        let sources = |paths: &[PathBuf]| paths.iter().cloned().map(Source::Path).collect();
        let counts = match &self.input.llvm_sample_profile {
            Some(path) => CountSources::Profile(Source::Path(path.clone())),
            None => CountSources::Samples(SampleSources {
                traces: sources(&self.input.perf),
                shards: sources(&self.input.unsymbolized_profile),
                data_accesses: self.input.data_access_perftrace.clone().map(Source::Path),
            }),
        };
        let (module_directories, binaries) = self.input.binary.iter().cloned().partition(|path| path.is_dir());
        Inputs { binaries, module_directories, counts }
    }

    /// A directory stands for the modules in it.
    pub(super) fn has_several_binaries(&self) -> bool {
        self.input.binary.len() > 1 || self.input.binary.iter().any(|path| path.is_dir())
    }

    pub fn is_joint(&self) -> bool {
        self.output.output.is_some() && self.has_several_binaries()
    }

    pub fn settings(&self) -> Settings {
        Settings {
            mode: self.mode(),
            is_joint: self.is_joint(),
            compat: self.generate.compat,
            open: self.open_settings(),
            aggregate: self.aggregate_settings(),
            offsets: self.offset_settings(),
            generate: self.generate_settings(),
            refine: self.refine_settings(),
            write: self.write_settings(),
            diagnose: DiagnoseSettings {
                allows_empty: self.output.allow_empty,
                least_density: self.run.profile_density_threshold,
                density_cutoff: self.run.profile_density_cutoff_hot,
            },
        }
    }

    fn mode(&self) -> Mode {
        if self.input.llvm_sample_profile.is_some() {
            Mode::Refine
        } else if self.output.skip_symbolization {
            Mode::Count
        } else {
            Mode::Generate
        }
    }

    fn open_settings(&self) -> OpenSettings {
        let flags = &self.binary;
        OpenSettings {
            debug_file: flags.debug_binary.clone(),
            debug_directories: flags.debug_file_directory.clone(),
            dwarf_package: flags.dwp.clone(),
            ignores_build_id: flags.ignore_build_id,
            is_kernel: flags.kernel,
            ignores_probes: flags.use_dwarf_correlation,
            adds_functions_from_symbols: flags.load_function_from_symbol,
        }
    }

    fn aggregate_settings(&self) -> AggregateSettings {
        let trace = TraceSettings {
            events: self.trace.event.clone(),
            pids: self.trace.pid.clone(),
            uses_only_ips: self.trace.basic_events,
            chunk_size: self.trace.chunk_size,
        };
        AggregateSettings { trace, ignores_stacks: self.generate.ignore_stack_samples }
    }

    fn offset_settings(&self) -> OffsetSettings {
        if !self.unsymbolized.use_offset {
            OffsetSettings::Absolute
        } else if self.unsymbolized.use_first_loadable_segment_as_base {
            OffsetSettings::FirstLoadableSegment
        } else {
            OffsetSettings::FirstExecutableSegment
        }
    }

    fn generate_settings(&self) -> GenerateSettings {
        let flags = &self.generate;
        // LLVM spells "no limit" as -1.
        let limit = |value: i32| usize::try_from(value).ok();
        GenerateSettings {
            context_limits: ContextLimits::new(
                limit(flags.compress_recursion),
                limit(flags.csprof_max_context_depth),
                limit(flags.csprof_max_unsymbolized_context_depth),
            ),
            fills_all_functions: flags.fill_zero_for_all_funcs,
            totals_are_sums: flags.update_total_samples,
            ignores_duplication_factors: flags.enable_fs_discriminator,
            restores_tail_calls: flags.infer_missing_frames,
            longest_tail_call_chain: flags.max_search_depth,
        }
    }

    fn refine_settings(&self) -> RefineSettings {
        let flags = &self.refine;
        RefineSettings {
            hot: Threshold { cutoff: flags.profile_summary_cutoff_hot, count: flags.profile_summary_hot_count },
            cold: Threshold { cutoff: flags.profile_summary_cutoff_cold, count: flags.profile_summary_cold_count },
            preinliner: self.preinline.csspgo_preinliner.then(|| self.preinline_settings()),
            trims_cold: flags.trim_cold_profile,
            merges_cold: flags.csprof_merge_cold_context,
            cold_context_depth: flags.csprof_max_cold_context_depth,
            nests: flags.gen_cs_nested_profile,
            merges_into_base: flags.generate_merged_base_profiles,
            marks_all_preinlined: flags.mark_all_context_preinlined,
        }
    }

    fn preinline_settings(&self) -> PreinlineSettings {
        let flags = &self.preinline;
        PreinlineSettings {
            measures_code: flags.use_context_cost_for_preinliner,
            replays: flags.csspgo_replay_preinline,
            previous_inlining_factor: flags.csspgo_preinliner_multiplier_for_previous_inlining,
            hot_size_limit: flags.sample_profile_hot_inline_threshold,
            cold_size_limit: flags.sample_profile_cold_inline_threshold,
            growth_limit: flags.sample_profile_inline_growth_limit,
            least_budget: flags.sample_profile_inline_limit_min,
            greatest_budget: flags.sample_profile_inline_limit_max,
            sorts_cycles: flags.sort_profiled_scc_member,
        }
    }

    fn write_settings(&self) -> WriteSettings {
        let flags = &self.output;
        WriteSettings {
            format: flags.format,
            version: flags.sample_profile_format_version,
            uses_md5: flags.use_md5,
            lists_symbols: flags.populate_profile_symbol_list,
            has_vtables: flags.extbinary_write_vtable_type_prof,
            summary_merges_contexts: flags.profile_summary_contextless,
        }
    }
}
