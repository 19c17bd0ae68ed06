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
pub mod recursion;
mod tail_calls;
pub mod tally;

use address_contexts::{AddressContexts, Addresses};
use contexts::Contexts;
use finish::Finisher;
use flat::FlatBuilder;
use line_contexts::{LineContexts, Lines};
use probe_contexts::{ProbeContexts, Probed};
use recursion::ContextLimits;
use tally::Placement;

use crate::aggregate::Counts;
use crate::binary::Binary;
use crate::dwarf::discriminator::Discriminators;
use crate::error::Result;
use crate::format::unsymbolized::{Base, Unsymbolized};
use crate::options::{GenerateOptions, Options};
use crate::profile::inline_paths::Frame;
use crate::profile::names::Names;
use crate::profile::tree::Tree;
use crate::profile::{Profile, Shape, Traits};
use crate::symbolize::Symbols;

pub fn generate(
    binary: Binary,
    counts: Counts,
    mut names: Names,
    symbols: Symbols,
    options: &GenerateOptions,
) -> Result<Profile> {
    let traits = Traits {
        is_probe_based: symbols.probes.is_some(),
        has_fs_discriminators: binary.has_fs_discriminators,
        is_preinlined: false,
    };
    if !counts.has_contexts {
        let vtable_loads = counts.vtable_loads;
        drop((counts.counters, counts.stacks));
        let profile = Profile::new(Shape::Nested, traits, Tree::new(names));
        let mut builder = FlatBuilder::new(profile, &symbols, discriminators(&binary, options));
        match &symbols.probes {
            Some(probes) => builder.add_probes(&binary, probes),
            None => builder.add_lines(&binary, &vtable_loads),
        }
        return Ok(builder.finish(options));
    }
    let named_frames = named_frames(&counts, &mut names);
    let contexts = Contexts::new(Tree::new(names), ContextLimits::new(options));
    match &symbols.probes {
        Some(probes) => {
            let probed = Probed { binary: &binary, symbols: &symbols, probes };
            in_contexts(counts, &probed, ProbeContexts::new(probed, options), contexts, traits)
        }
        None => {
            let lines = Lines { binary: &binary, symbols: &symbols, options };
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
    options: &Options,
) -> Result<Unsymbolized> {
    let (base, limits) = (Base::new(&binary.layout, &options.unsymbolized), ContextLimits::new(&options.generate));
    if !counts.has_contexts {
        return Ok(Unsymbolized::Flat { base, ranges: symbols.survey.ranges, branches: symbols.survey.branches });
    }
    let has_locations = binary.probes.is_none();
    let (tree, tallies) = if has_locations {
        let lines = Lines { binary: &binary, symbols: &symbols, options: &options.generate };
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
    let mut profile = Profile::new(Shape::Contexts, traits, tree);
    finish::finish(&mut profile, tallies, mode);
    Ok(profile)
}

fn named_frames(counts: &Counts, names: &mut Names) -> Vec<Frame> {
    counts.named_frames.iter().map(|(name, location)| (names.intern(name), location)).collect()
}

fn discriminators(binary: &Binary, options: &GenerateOptions) -> Discriminators {
    Discriminators {
        are_flow_sensitive: binary.has_fs_discriminators,
        ignore_duplication: options.enable_fs_discriminator,
    }
}
