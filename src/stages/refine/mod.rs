//! The *refine* stage takes a profile with every context that was sampled, and gives one that is small enough for the
//! compiler to load. It changes the tree in place.
//!
//! A profile of contexts goes through these passes, each if the settings ask for it:
//!
//! 1. [`preinline`] keeps the contexts that the compiler is likely to inline, and merges the others into the base
//!    profiles of their functions. [`call_order`] gives it the order of the functions.
//! 2. [`cold`] merges or drops the contexts with few counts.
//! 3. [`nest`] makes each remaining context an inlinee of its caller.
//!
//! A nested profile can only have its cold functions dropped. Last, either kind loses the functions whose names are
//! ambiguous.

mod addends;
mod call_graph;
mod call_order;
mod child_tables;
mod cold;
mod merge;
mod nest;
mod preinline;
mod promote;
mod recursive;

use foldhash::HashSet;

use crate::model::profile::by_function::ContextsByFunction;
use crate::model::profile::names::{NameId, Names};
use crate::model::profile::summary::{CUTOFFS, Percentile, Summary};
use crate::model::profile::tree::{NodeId, Tree, attribute};
use crate::model::profile::{Profile, Structure};
use crate::model::settings::RefineSettings;
use crate::model::symbols::sizes::Sizes;

/// Functions that every unit has a copy of under the same name, so that no profile of them can be matched.
const AMBIGUOUS_PREFIXES: [&[u8]; 2] = [b"__cxx_global_var_init", b"__tls_init"];

/// The hottest tenth of all counts, in millionths.
const PEAK_CUTOFF: u32 = 100_000;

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
        Self {
            hot: settings.hot.count.unwrap_or(min_count_at(&percentiles, settings.hot.cutoff)),
            cold: settings.cold.count.unwrap_or(min_count_at(&percentiles, settings.cold.cutoff)),
            peak: min_count_at(&percentiles, PEAK_CUTOFF),
        }
    }
}

/// The least of the greatest counts that together reach `cutoff`, which is rounded up to one that the summary has.
fn min_count_at(percentiles: &[Percentile], cutoff: u32) -> u64 {
    if cutoff == 0 {
        return u64::MAX;
    }
    let index = CUTOFFS.partition_point(|&listed| listed < u64::from(cutoff));
    percentiles.get(index).map_or(0, |percentile| percentile.min_count)
}

/// `sizes` has the code size of each function, if the pre-inliner is to use those.
pub fn refine(mut profile: Profile, sizes: Option<Sizes>, settings: &RefineSettings) -> Profile {
    if profile.structure == Structure::Contexts {
        refine_contexts(&mut profile, sizes, settings);
    } else if settings.trims_cold {
        let thresholds = Thresholds::new(&Summary::of(&profile, false), settings);
        cold::trim_functions(&mut profile, thresholds.cold);
    }

    let ambiguous = ambiguous_names(profile.names());
    if !ambiguous.is_empty() {
        remove_functions(&mut profile.tree, Tree::ROOT, profile.structure, &ambiguous);
    }
    if settings.marks_all_preinlined {
        mark_preinlined(&mut profile.tree, Tree::ROOT);
        profile.traits.is_preinlined = true;
    }
    profile
}

fn refine_contexts(profile: &mut Profile, sizes: Option<Sizes>, settings: &RefineSettings) {
    let is_preinlining = settings.preinliner.is_some();
    let list_contexts = || ContextsByFunction::new(profile);
    let weigh_calls = || is_preinlining.then(|| call_graph::call_weights(profile));
    let (contexts, call_weights) = rayon::join(list_contexts, weigh_calls);
    let thresholds = Thresholds::new(&Summary::of_functions(profile, &contexts), settings);

    if let Some(preinliner) = &settings.preinliner
        && let Some(call_weights) = call_weights
    {
        let tree = profile.tree.share();
        let top_down = || call_order::top_down(&tree.names, call_weights, thresholds.cold, preinliner.sorts_cycles);
        let (order, ()) = rayon::join(top_down, || recursive::mark(tree));
        preinline::preinline(profile, order, contexts, sizes, thresholds, preinliner);
    } else {
        // The lists are large, and the passes below make new nodes.
        drop(contexts);
    }

    // Here a context counts as cold unless it is hot, as in llvm-profgen.
    if settings.merges_cold.unwrap_or(!is_preinlining) {
        cold::merge_contexts(profile, thresholds.hot, settings.cold_context_depth as usize, settings.trims_cold);
    } else if settings.trims_cold {
        // What the pre-inliner kept below the base profiles is meant to be inlined, so it stays.
        let only_bases = is_preinlining;
        cold::trim_contexts(profile, thresholds.hot, only_bases);
    }

    if settings.nests {
        nest::nest(profile, settings.merges_into_base);
    }
}

fn ambiguous_names(names: &Names) -> HashSet<NameId> {
    let is_ambiguous = |&name: &NameId| {
        let text = names.get(names.spelled(name));
        AMBIGUOUS_PREFIXES.iter().any(|prefix| text.starts_with(prefix))
    };
    names.ids().filter(is_ambiguous).collect()
}

/// Removes the samples of the functions in `unwanted` from all nodes under `parent`.
fn remove_functions(tree: &mut Tree, parent: NodeId, structure: Structure, unwanted: &HashSet<NameId>) {
    tree.retain_children(parent, |tree, node| {
        if unwanted.contains(&tree.name(node)) {
            tree.set_value(node, None);
            // Inlinees go with their caller. A context stands alone, so those of its callees stay.
            if structure == Structure::Nested {
                return false;
            }
        }
        remove_functions(tree, node, structure, unwanted);
        true
    });
}

/// Tells the compiler to inline every node under `parent`.
fn mark_preinlined(tree: &mut Tree, parent: NodeId) {
    let mut children = tree.first_child(parent);
    while let Some(child) = tree.next(&mut children) {
        tree.add_attributes(child, attribute::SHOULD_BE_INLINED);
        mark_preinlined(tree, child);
    }
}
