//! The *generate* stage: it takes counters and symbols, and gives a profile tree.
//!
//! A counter says how often a step (a range of code, and the branch that ends it) was executed under a call stack.
//! It is all addresses. A profile says how often a line or a probe was executed in a function. The way from one to the
//! other depends on the kind of profile:
//!
//! |                        | lines             | probes               |
//! | ---------------------- | ----------------- | -------------------- |
//! | flat                   | [`flat`]          | [`flat`]             |
//! | context-sensitive      | [`line_contexts`] | [`probe_contexts`]   |
//! | the same, unsymbolized | [`line_contexts`] | [`address_contexts`] |
//!
//! A flat profile ignores the stacks, and is made in one pass. Read [`flat`] first.
//!
//! # Context-sensitive profiles
//!
//! The tree has a node for each *context*: a function, and the frames through which it was called. Those frames come
//! from the call stack and then from the inline stack of the counted code. Say that `main` calls `f` at its line 3,
//! and that `g` is inlined into `f` at its line 2:
//!
//! ```text
//! counter           under the stack [0x110], the range 0x200-0x230 was executed 7 times
//!
//! 1. expand         0x200-0x210 has the inline stack [f]           the step becomes items
//!                   0x214-0x230 has the inline stack [f:2, g]
//!
//! 2. place          [main:3, f]        gets 0x200-0x210, 7 times   each node gathers a tally of items
//!                   [main:3, f:2, g]   gets 0x214-0x230, 7 times
//!
//! 3. finish         [main:3, f]        line 1: 7                    each tally becomes a node's `Samples`
//!                   [main:3, f:2, g]   line 1: 7, line 2: 7
//! ```
//!
//! [`tally`] does the first two, and [`finish`] the third. An unsymbolized profile stops before the third. Neither
//! module knows about lines or probes, which come in through a trait for each phase:
//!
//! | Phase  | Trait                  | Answers                                                 |
//! | ------ | ---------------------- | ------------------------------------------------------- |
//! | expand | [`tally::Correlation`] | Which items does a step count?                          |
//! | place  | [`tally::Placement`]   | Which context do a call stack and an inline stack make? |
//! | finish | [`finish::Finisher`]   | Which samples does a tally make?                        |
//!
//! There can be tens of millions of contexts, but few distinct ranges, calls and tallies. So answers are worked out
//! once, and then found again by an id. All three phases run on all threads.

mod address_contexts;
mod callers;
mod contexts;
mod finish;
mod flat;
mod item_table;
mod line_contexts;
mod probe_contexts;
mod tally;

use address_contexts::AddressPlacement;
use flat::FlatBuilder;
use item_table::ItemTable;
use line_contexts::{LineCorrelation, LineFinisher, LineItem, LinePlacement};
use probe_contexts::{ProbeCorrelation, ProbeFinisher, ProbePlacement, TailCalls};
use tally::Tallied;

use crate::base::error::{ErrorKind, InFile, Result};
use crate::base::id::IdVec;
use crate::base::memory;
use crate::binary::Binary;
use crate::formats::dwarf::discriminator::Discriminators;
use crate::formats::probes::ProbeReader;
use crate::model::compat::Compat;
use crate::model::counts::Counts;
use crate::model::profile::names::Names;
use crate::model::profile::tree::Tree;
use crate::model::profile::{Profile, Structure, Traits};
use crate::model::recursion::ContextLimits;
use crate::model::settings::{GenerateSettings, OffsetSettings};
use crate::model::symbols::Symbols;
use crate::model::symbols::sampled::SampledCode;
use crate::model::symbols::sampled_probes::SampledProbes;
use crate::model::tallies::{ItemId, Tallies};
use crate::model::unsymbolized::{Base, Unsymbolized};

pub fn generate(
    binary: Binary,
    counts: Counts,
    names: Names,
    mut symbols: Symbols,
    settings: &GenerateSettings,
    compat: Compat,
) -> Result<Profile> {
    let traits = Traits {
        is_probe_based: binary.probes.is_some(),
        has_fs_discriminators: binary.has_fs_discriminators,
        is_preinlined: false,
    };
    if !counts.has_contexts {
        let profile = Profile::new(Structure::Nested, traits, Tree::new(names));
        return flat_profile(profile, binary, counts, symbols, settings);
    }
    if let Some(probes) = symbols.sampled_probes.take() {
        return probe_profile(binary, counts, names, symbols, probes, settings, traits);
    }
    let correlation = LineCorrelation::new(&binary, &symbols, settings);
    let (tallied, items) = tally_lines(counts, names, &correlation, settings, compat)?;
    Ok(finish::finish(tallied, &LineFinisher { correlation, items }, traits))
}

/// Sorts the counters into contexts, and leaves them as ranges and branches.
pub fn unsymbolized(
    binary: Binary,
    counts: Counts,
    mut names: Names,
    symbols: Symbols,
    settings: &GenerateSettings,
    compat: Compat,
    offsets: OffsetSettings,
) -> Result<Unsymbolized> {
    let base = Base::new(&binary.layout, offsets);
    if !counts.has_contexts {
        let SampledCode { ranges, branches, .. } = symbols.sampled;
        return Ok(Unsymbolized::Flat { base, ranges, branches });
    }
    let is_line_based = binary.probes.is_none();
    let (Tallied { tree, store }, items) = if is_line_based {
        let correlation = LineCorrelation::new(&binary, &symbols, settings);
        let (tallied, items) = tally_lines(counts, names, &correlation, settings, compat)?;
        (tallied, items.into_iter().map(|item| item.counted).collect())
    } else {
        let (table, items) = ItemTable::new(&symbols.sampled, false, |key| vec![((), key.counted)]);
        let functions = address_contexts::name_calls(&symbols.sampled.calls, base, &mut names);
        // The placement applies the limits itself, to whole stacks of addresses.
        let placement = AddressPlacement::new(&functions, settings.context_limits);
        (tally::tally(counts, &table, placement, names, ContextLimits::NONE)?, items)
    };
    let tallies = Box::new(Tallies { store, items });
    Ok(Unsymbolized::Contexts { base, has_locations: is_line_based, tree: Box::new(tree), tallies })
}

fn flat_profile(
    empty: Profile,
    binary: Binary,
    counts: Counts,
    mut symbols: Symbols,
    settings: &GenerateSettings,
) -> Result<Profile> {
    // The spans and the branches have all counts, summed over the stacks.
    let vtable_loads = { counts }.vtable_loads;
    symbols.sampled.ranges = Vec::new();
    let discriminators = discriminators(&binary, settings);
    let Binary { path, layout, code, probes, .. } = { binary };

    let mut builder = FlatBuilder::new(empty, settings.totals_are_sums);
    if let Some(sections) = &probes
        && let Some(index) = symbols.probe_index.take()
    {
        let reader = ProbeReader { sections, layout: &layout, index: &index };
        flat::add_probes(&mut builder, code, &symbols, reader).in_file(&path).of_kind(ErrorKind::Binary)?;
        builder.profile.checksums = index.checksums;
    } else {
        flat::add_lines(&mut builder, &code, &symbols, &vtable_loads, discriminators);
    }
    drop(symbols);
    Ok(builder.finish())
}

/// The tree will take more memory than anything else, so all that it does not need goes first.
fn probe_profile(
    binary: Binary,
    counts: Counts,
    names: Names,
    symbols: Symbols,
    probes: SampledProbes,
    settings: &GenerateSettings,
    traits: Traits,
) -> Result<Profile> {
    let (paths, branches, callees) = {
        let whole = symbols;
        (whole.paths, whole.sampled.branches, whole.callees)
    };
    let jumps = if settings.restores_tail_calls { &branches[..] } else { &[] };
    let (correlation, tail_calls) = rayon::join(
        || ProbeCorrelation::new(&paths, &probes, &branches, &callees),
        || TailCalls::new(&binary, jumps, settings.longest_tail_call_chain),
    );
    drop((branches, callees));
    let functions = { binary }.functions;

    let placement = ProbePlacement::new(&correlation, &functions, &tail_calls, settings.context_limits);
    let tallied = tally::tally(counts, &correlation, placement, names, settings.context_limits)?;
    drop((functions, tail_calls));

    let items = correlation.into_items();
    drop(paths);
    let SampledProbes { zeros, checksums, .. } = { probes };
    memory::release_free_pages();
    let mut profile = finish::finish(tallied, &ProbeFinisher { items, zeros }, traits);
    profile.checksums = checksums;
    Ok(profile)
}

/// Also returns the items that the tallies refer to.
fn tally_lines(
    counts: Counts,
    mut names: Names,
    correlation: &LineCorrelation,
    settings: &GenerateSettings,
    compat: Compat,
) -> Result<(Tallied, IdVec<ItemId, LineItem>)> {
    let named_frames = line_contexts::named_frames(&counts.named_frames, &mut names);
    let (table, items) = correlation.item_table(counts.has_named_contexts());
    let placement = LinePlacement::new(correlation, &named_frames, compat);
    Ok((tally::tally(counts, &table, placement, names, settings.context_limits)?, items))
}

/// How the discriminators in the binary's line tables are to be decoded.
fn discriminators(binary: &Binary, settings: &GenerateSettings) -> Discriminators {
    Discriminators {
        are_flow_sensitive: binary.has_fs_discriminators,
        ignore_duplication: settings.ignores_duplication_factors,
    }
}
