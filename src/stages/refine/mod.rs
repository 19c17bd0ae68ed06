//! The *refine* stage: pre-inlines, trims and nests a profile, in place.

mod call_order;
mod cold;
mod nest;
mod preinline;

use foldhash::HashSet;

use crate::model::profile::names::{NameId, Names};
use crate::model::profile::summary::{CUTOFFS, ContextsByFunction, Percentile, Summary};
use crate::model::profile::tree::{NodeId, Tree, attribute};
use crate::model::profile::{Profile, Structure};
use crate::model::settings::RefineSettings;
use crate::model::symbols::sizes::Sizes;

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
    fn new(summary: &Summary, settings: &RefineSettings) -> Self {
        let percentiles = summary.percentiles();
        let at = |cutoff: u32| match cutoff {
            0 => u64::MAX,
            _ => percentiles
                .get(CUTOFFS.partition_point(|&listed| listed < cutoff.into()))
                .map_or(0, |&Percentile { min_count, .. }| min_count),
        };
        Self {
            hot: settings.hot.count.unwrap_or(at(settings.hot.cutoff)),
            cold: settings.cold.count.unwrap_or(at(settings.cold.cutoff)),
            peak: at(100_000),
        }
    }
}

pub fn refine(mut profile: Profile, sizes: Option<Sizes>, settings: &RefineSettings) -> Profile {
    if profile.structure == Structure::Contexts {
        refine_contexts(&mut profile, sizes, settings);
    } else if settings.trims_cold {
        let cold = Thresholds::new(&Summary::of(&profile, false), settings).cold;
        let is_kept: HashSet<NodeId> =
            profile.top_level().into_iter().filter(|&node| profile.total(node) >= cold).collect();
        profile.tree.retain_children(Tree::ROOT, |_, node| is_kept.contains(&node));
    }
    let mark = if settings.marks_all_preinlined { attribute::SHOULD_BE_INLINED } else { 0 };
    profile.traits.is_preinlined |= mark != 0;
    let ambiguous = ambiguous_names(profile.names());
    if mark != 0 || !ambiguous.is_empty() {
        filter_and_mark(&mut profile.tree, Tree::ROOT, profile.structure, &ambiguous, mark);
    }
    profile
}

fn refine_contexts(profile: &mut Profile, sizes: Option<Sizes>, settings: &RefineSettings) {
    let is_preinlining = settings.preinliner.is_some();
    let (contexts, calls) =
        rayon::join(|| ContextsByFunction::new(profile), || is_preinlining.then(|| call_order::call_weights(profile)));
    let thresholds = Thresholds::new(&Summary::of_functions(profile, &contexts), settings);
    if let Some((calls, preinliner)) = calls.zip(settings.preinliner.as_ref()) {
        let names = profile.names().sorted_as_spelled();
        let order = call_order::top_down(&names, calls, thresholds.cold, preinliner.sorts_cycles);
        drop(names);
        preinline::run(profile, order, contexts, sizes, thresholds, preinliner);
    } else {
        drop(contexts);
    }
    if settings.merges_cold.unwrap_or(!is_preinlining) {
        cold::merge(profile, thresholds.hot, settings.cold_context_depth as usize, settings.trims_cold);
    } else if settings.trims_cold {
        cold::trim(profile, thresholds.hot, is_preinlining);
    }
    if settings.nests {
        nest::run(profile, settings.merges_into_base);
    }
}

fn ambiguous_names(names: &Names) -> HashSet<NameId> {
    let is_ambiguous =
        |&name: &NameId| AMBIGUOUS_PREFIXES.iter().any(|prefix| names.get(names.spelled(name)).starts_with(prefix));
    (0..names.len() as u32).map(NameId).filter(is_ambiguous).collect()
}

fn filter_and_mark(tree: &mut Tree, parent: NodeId, structure: Structure, ambiguous: &HashSet<NameId>, mark: u8) {
    tree.retain_children(parent, |tree, node| {
        let is_ambiguous = ambiguous.contains(&tree.name(node));
        if is_ambiguous {
            tree.set_value(node, None);
        }
        tree.add_attributes(node, mark);
        filter_and_mark(tree, node, structure, ambiguous, mark);
        // A context stands alone, so those of its callees stay.
        !is_ambiguous || structure == Structure::Contexts
    });
}
