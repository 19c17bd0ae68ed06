//! What is known about the sampled code: its names, lines, probes and sizes.

pub mod probes;
pub mod sampled;
pub mod sizes;
pub mod source_map;
pub mod spans;

use foldhash::HashMap;
use probes::Probes;
use sampled::SampledCode;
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
    pub paths: InlinePaths,
    /// For a line-based profile.
    pub source_map: SourceMap,
    /// For a probe-based profile.
    pub probes: Option<Probes>,
    /// The function that a branch to each of these addresses calls.
    pub callees: HashMap<CodeAddress, NameId>,
    /// For compatibility: where a flat line-based profile puts the calls that come from outside the binary.
    pub external_caller: Option<SourceRange>,
    /// For a line-based profile: the sampled functions whose lines the compiler cannot match, sorted.
    pub without_first_line: Vec<FunctionId>,
}

pub struct Symbolized {
    pub names: Names,
    pub symbols: Symbols,
    /// Present if the pre-inliner will ask for them.
    pub sizes: Option<Sizes>,
}
