//! The *refine* stage: pre-inlines, trims and nests a profile, in place.

mod call_order;
mod cold;
pub mod density;
mod nest;
mod preinline;

use foldhash::HashSet;

use crate::options::Options;
use crate::profile::names::{NameId, Names};
use crate::profile::summary::{CUTOFFS, ContextsByFunction, Percentile, Summary};
use crate::profile::tree::{NodeId, Tree, attribute};
use crate::profile::{Profile, Shape};
use crate::symbolize::sizes::Sizes;

/// Functions that every unit has a copy of under the same name, so that no profile of them can be matched.
const AMBIGUOUS_PREFIXES: [&[u8]; 2] = [b"__cxx_global_var_init", b"__tls_init"];

/// Counts that tell hot from cold. They are taken once, before anything is trimmed.
#[derive(Clone, Copy)]
struct Thresholds {
    hot: u64,
    cold: u64,
    /// The least count among the hottest tenth.
    peak: u64,
}

impl Thresholds {
    fn new(summary: &Summary, options: &Options) -> Self {
        let (percentiles, options) = (summary.percentiles(), &options.refine);
        let at = |cutoff: u32| match cutoff {
            0 => u64::MAX,
            _ => percentiles
                .get(CUTOFFS.partition_point(|&listed| listed < cutoff.into()))
                .map_or(0, |&Percentile { min_count, .. }| min_count),
        };
        Self {
            hot: options.profile_summary_hot_count.unwrap_or(at(options.profile_summary_cutoff_hot)),
            cold: options.profile_summary_cold_count.unwrap_or(at(options.profile_summary_cutoff_cold)),
            peak: at(100_000),
        }
    }
}

pub fn refine(mut profile: Profile, sizes: Option<Sizes>, options: &Options) -> Profile {
    if profile.shape == Shape::Contexts {
        refine_contexts(&mut profile, sizes, options);
    } else if options.refine.trim_cold_profile {
        let cold = Thresholds::new(&Summary::of(&profile, false), options).cold;
        let is_kept: HashSet<NodeId> =
            profile.top_level().into_iter().filter(|&node| profile.total(node) >= cold).collect();
        profile.tree.retain_children(Tree::ROOT, |_, node| is_kept.contains(&node));
    }
    let mark = if options.refine.mark_all_context_preinlined { attribute::SHOULD_BE_INLINED } else { 0 };
    profile.traits.is_preinlined |= mark != 0;
    let ambiguous = ambiguous_names(profile.names());
    if mark != 0 || !ambiguous.is_empty() {
        filter_and_mark(&mut profile.tree, Tree::ROOT, profile.shape, &ambiguous, mark);
    }
    profile
}

fn refine_contexts(profile: &mut Profile, sizes: Option<Sizes>, options: &Options) {
    let is_preinlining = options.preinline.csspgo_preinliner;
    let (contexts, calls) =
        rayon::join(|| ContextsByFunction::new(profile), || is_preinlining.then(|| call_order::call_weights(profile)));
    let thresholds = Thresholds::new(&Summary::of_functions(profile, &contexts), options);
    if let Some(calls) = calls {
        let names = profile.names().sorted_as_spelled();
        let order = call_order::top_down(&names, calls, thresholds.cold, options.preinline.sort_profiled_scc_member);
        drop(names);
        preinline::run(profile, order, contexts, sizes, thresholds, &options.preinline);
    } else {
        drop(contexts);
    }
    let options = &options.refine;
    if options.csprof_merge_cold_context.unwrap_or(!is_preinlining) {
        cold::merge(profile, thresholds.hot, options.csprof_max_cold_context_depth as usize, options.trim_cold_profile);
    } else if options.trim_cold_profile {
        cold::trim(profile, thresholds.hot, is_preinlining);
    }
    if options.gen_cs_nested_profile {
        nest::run(profile, options.generate_merged_base_profiles);
    }
}

fn ambiguous_names(names: &Names) -> HashSet<NameId> {
    let is_ambiguous =
        |&name: &NameId| AMBIGUOUS_PREFIXES.iter().any(|prefix| names.get(names.spelled(name)).starts_with(prefix));
    (0..names.len() as u32).map(NameId).filter(is_ambiguous).collect()
}

fn filter_and_mark(tree: &mut Tree, parent: NodeId, shape: Shape, ambiguous: &HashSet<NameId>, mark: u8) {
    tree.retain_children(parent, |tree, node| {
        let is_ambiguous = ambiguous.contains(&tree.name(node));
        if is_ambiguous {
            tree.set_value(node, None);
        }
        tree.add_attributes(node, mark);
        filter_and_mark(tree, node, shape, ambiguous, mark);
        // A context stands alone, so those of its callees stay.
        !is_ambiguous || shape == Shape::Contexts
    });
}
