//! What is known about the sampled code: its names, lines, probes and sizes.
//!
//! The symbolize stage gives these, so that generating and refining a profile never read DWARF themselves.

pub mod probes;
pub mod sampled;
pub mod sampled_probes;
pub mod sizes;
pub mod source_map;
pub mod spans;

use foldhash::HashMap;
use probes::ProbeIndex;
use sampled::SampledCode;
use sampled_probes::SampledProbes;
use sizes::Sizes;
use source_map::{SourceMap, SourceRange};
use spans::Span;

use super::function::FunctionId;
use super::profile::inline_paths::InlinePaths;
use super::profile::names::{NameId, Names};
use crate::base::address::CodeAddress;

/// What generating a profile needs to know about the sampled addresses.
#[derive(Default)]
pub struct Symbols {
    pub sampled: SampledCode,
    /// For a flat profile: the count of every instruction that it lists.
    pub spans: Vec<Span>,
    /// The inline stacks that the source map and the probes refer to.
    pub paths: InlinePaths,
    /// For a line-based profile.
    pub source_map: SourceMap,
    /// For a flat probe-based profile. It lists every probe of its functions, which are too many to hold decoded.
    pub probe_index: Option<ProbeIndex>,
    /// For a context-sensitive probe-based profile.
    pub sampled_probes: Option<SampledProbes>,
    /// The function that a branch to each of these addresses calls.
    pub callees: HashMap<CodeAddress, NameId>,
    /// For compatibility: where a flat line-based profile puts the calls that come from outside the binary.
    pub external_caller: Option<SourceRange>,
    /// For a line-based profile: the sampled functions whose lines the compiler cannot match, sorted.
    pub without_first_line: Vec<FunctionId>,
}

/// All that the symbolize stage hands on.
pub struct Symbolized {
    pub names: Names,
    pub symbols: Symbols,
    /// They are present if the pre-inliner will ask for them.
    pub sizes: Option<Sizes>,
}
