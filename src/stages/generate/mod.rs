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
//! There can be tens of millions of contexts, but few distinct steps, calls and tallies. So each phase works out an
//! answer once, and then finds it again by an id. That is what most of the code in them is for.

mod address_contexts;
mod contexts;
mod finish;
mod flat;
mod frame_lists;
mod line_contexts;
mod probe_contexts;
mod tally;

use address_contexts::{AddressCorrelation, AddressPlacement};
use contexts::Contexts;
use flat::FlatBuilder;
use line_contexts::{LineCorrelation, LinePlacement};
use probe_contexts::{ProbeCorrelation, ProbePlacement};

use crate::base::error::Result;
use crate::binary::Binary;
use crate::formats::dwarf::discriminator::Discriminators;
use crate::model::compat::Compat;
use crate::model::counts::Counts;
use crate::model::profile::names::Names;
use crate::model::profile::tree::Tree;
use crate::model::profile::{Profile, Structure, Traits};
use crate::model::recursion::ContextLimits;
use crate::model::settings::{GenerateSettings, OffsetSettings};
use crate::model::symbols::Symbols;
use crate::model::symbols::sampled::SampledCode;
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
        // The symbols have the counts of all ranges and branches, summed over the stacks.
        drop(counts.counters);
        drop(counts.stacks);
        let profile = Profile::new(Structure::Nested, traits, Tree::new(names));
        let mut builder = FlatBuilder::new(profile, &binary, &symbols, settings);
        match &symbols.probes {
            Some(probes) => builder.add_probes(probes),
            None => builder.add_lines(&counts.vtable_loads),
        }
        return Ok(builder.finish());
    }
    if let Some(probes) = &symbols.probes {
        let correlation = ProbeCorrelation { binary: &binary, symbols: &symbols, probes };
        let placement = ProbePlacement::new(&correlation, settings);
        let contexts = Contexts::new(names, settings.context_limits);
        let (tree, tallies) = tally::tally(counts, &correlation, placement, contexts)?;
        Ok(finish::finish(tree, tallies, &correlation, traits))
    } else {
        let correlation = LineCorrelation::new(&binary, &symbols, settings);
        let placement = LinePlacement::new(&correlation, &counts.named_frames, &mut names, compat);
        let contexts = Contexts::new(names, settings.context_limits);
        let (tree, tallies) = tally::tally(counts, &correlation, placement, contexts)?;
        Ok(finish::finish(tree, tallies, &correlation, traits))
    }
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
    let (tree, tallies) = if is_line_based {
        let correlation = LineCorrelation::new(&binary, &symbols, settings);
        let placement = LinePlacement::new(&correlation, &counts.named_frames, &mut names, compat);
        let contexts = Contexts::new(names, settings.context_limits);
        let (tree, tallies) = tally::tally(counts, &correlation, placement, contexts)?;
        (tree, tallies.map(|item| item.counted))
    } else {
        // The placement applies the limits itself, to whole stacks of addresses.
        let placement = AddressPlacement::new(base, settings.context_limits);
        let contexts = Contexts::new(names, ContextLimits::NONE);
        tally::tally(counts, &AddressCorrelation, placement, contexts)?
    };
    Ok(Unsymbolized::Contexts { base, has_locations: is_line_based, tree: Box::new(tree), tallies: Box::new(tallies) })
}

/// How the discriminators in the binary's line tables are to be decoded.
fn discriminators(binary: &Binary, settings: &GenerateSettings) -> Discriminators {
    Discriminators {
        are_flow_sensitive: binary.has_fs_discriminators,
        ignore_duplication: settings.ignores_duplication_factors,
    }
}
