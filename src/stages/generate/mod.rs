//! The *generate* stage: from counters and symbols to a profile tree, in one of four modes.
//!
//! |        | flat                     | context-sensitive   |
//! | ------ | ------------------------ | ------------------- |
//! | lines  | [`flat`]                 | [`line_contexts`]   |
//! | probes | [`flat`]                 | [`probe_contexts`]  |
//!
//! Both context-sensitive modes run through [`tally`] and then [`finish`].

mod address_contexts;
mod contexts;
mod finish;
mod flat;
mod line_contexts;
mod probe_contexts;
mod tail_calls;
pub mod tally;

use address_contexts::{AddressContexts, Addresses};
use contexts::Contexts;
use finish::Finisher;
use flat::FlatBuilder;
use line_contexts::{LineContexts, Lines};
use probe_contexts::{ProbeContexts, Probed};
use tally::Placement;

use crate::base::error::Result;
use crate::binary::Binary;
use crate::formats::dwarf::discriminator::Discriminators;
use crate::model::compat::Compat;
use crate::model::counts::Counts;
use crate::model::profile::inline_paths::Frame;
use crate::model::profile::names::Names;
use crate::model::profile::tree::Tree;
use crate::model::profile::{Profile, Structure, Traits};
use crate::model::recursion::ContextLimits;
use crate::model::settings::{GenerateSettings, OffsetSettings};
use crate::model::symbols::Symbols;
use crate::model::unsymbolized::{Base, Unsymbolized};

pub fn generate(
    binary: Binary,
    counts: Counts,
    mut names: Names,
    symbols: Symbols,
    settings: &GenerateSettings,
    compat: Compat,
) -> Result<Profile> {
    let traits = Traits {
        is_probe_based: symbols.probes.is_some(),
        has_fs_discriminators: binary.has_fs_discriminators,
        is_preinlined: false,
    };
    if !counts.has_contexts {
        let vtable_loads = counts.vtable_loads;
        drop((counts.counters, counts.stacks));
        let profile = Profile::new(Structure::Nested, traits, Tree::new(names));
        let mut builder = FlatBuilder::new(profile, &symbols, discriminators(&binary, settings));
        match &symbols.probes {
            Some(probes) => builder.add_probes(&binary, probes),
            None => builder.add_lines(&binary, &vtable_loads),
        }
        return Ok(builder.finish(settings));
    }
    let named_frames = named_frames(&counts, &mut names);
    let contexts = Contexts::new(Tree::new(names), settings.context_limits);
    match &symbols.probes {
        Some(probes) => {
            let probed = Probed { binary: &binary, symbols: &symbols, probes };
            in_contexts(counts, &probed, ProbeContexts::new(probed, settings), contexts, traits)
        }
        None => {
            let lines = Lines { binary: &binary, symbols: &symbols, settings, compat };
            in_contexts(counts, &lines, LineContexts::new(&lines, named_frames), contexts, traits)
        }
    }
}

/// The counters as `--skip-symbolization` writes them.
pub fn unsymbolized(
    binary: Binary,
    counts: Counts,
    mut names: Names,
    symbols: Symbols,
    settings: &GenerateSettings,
    compat: Compat,
    offsets: OffsetSettings,
) -> Result<Unsymbolized> {
    let (base, limits) = (Base::new(&binary.layout, offsets), settings.context_limits);
    if !counts.has_contexts {
        return Ok(Unsymbolized::Flat { base, ranges: symbols.sampled.ranges, branches: symbols.sampled.branches });
    }
    let has_locations = binary.probes.is_none();
    let (tree, tallies) = if has_locations {
        let lines = Lines { binary: &binary, symbols: &symbols, settings, compat };
        let placement = LineContexts::new(&lines, named_frames(&counts, &mut names));
        let (tree, tallies) = tally::tally(counts, &lines, placement, Contexts::new(Tree::new(names), limits))?;
        (tree, tallies.map(|item| item.counted))
    } else {
        let contexts = Contexts::new(Tree::new(names), ContextLimits::NONE);
        tally::tally(counts, &Addresses, AddressContexts::new(base, limits), contexts)?
    };
    Ok(Unsymbolized::Contexts { base, has_locations, tree: Box::new(tree), tallies: Box::new(tallies) })
}

fn in_contexts<F: Finisher>(
    counts: Counts,
    mode: &F,
    placement: impl Placement<F::Leaf>,
    contexts: Contexts,
    traits: Traits,
) -> Result<Profile> {
    let (tree, tallies) = tally::tally(counts, mode, placement, contexts)?;
    let mut profile = Profile::new(Structure::Contexts, traits, tree);
    finish::finish(&mut profile, tallies, mode);
    Ok(profile)
}

fn named_frames(counts: &Counts, names: &mut Names) -> Vec<Frame> {
    counts.named_frames.iter().map(|(name, location)| (names.intern(name), location)).collect()
}

fn discriminators(binary: &Binary, settings: &GenerateSettings) -> Discriminators {
    Discriminators {
        are_flow_sensitive: binary.has_fs_discriminators,
        ignore_duplication: settings.ignores_duplication_factors,
    }
}
