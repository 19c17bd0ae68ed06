//! Takes the sampled ranges and the DWARF, and gives the source lines in which most instructions were executed, by
//! innermost function.
//!
//! They come from the sampled addresses, because a profile has no files, and one keyed by probes has no lines.

use std::cmp::Reverse;

use foldhash::HashMap;
use serde::Serialize;

use crate::base::address::CodeAddress;
use crate::base::error::Result;
use crate::base::{add, sum};
use crate::binary::Binary;
use crate::diagnose::errors::explain;
use crate::diagnose::percent;
use crate::formats::dwarf::locate::Locator;
use crate::formats::dwarf::suffixes::source_name;
use crate::formats::elf::symbols::canonical_name;
use crate::model::symbols::sampled::SampledCode;
use crate::model::symbols::spans::{Span, sweep};

/// Only this many of the most often executed instructions are looked up.
const MOST_INSTRUCTIONS: usize = 50_000;
const LINES_PER_FUNCTION: usize = 3;
/// A path keeps this many of its last components.
const PATH_COMPONENTS: usize = 3;

pub struct HotLines {
    /// The key is what [`function_key`] makes of a symbol.
    by_function: HashMap<Vec<u8>, FunctionLines>,
    /// Whether every executed instruction was looked up.
    is_complete: bool,
    /// A sentence that says how much the lines cover, or why there are none.
    pub note: String,
}

/// How many instructions were executed in each line. Those that the compiler gave no line are under `None`.
type FunctionLines = HashMap<Option<SourceLine>, u64>;

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct SourceLine {
    file: String,
    line: u32,
}

/// What the page says of one function.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Lines {
    /// The hottest come first.
    Hottest(Vec<Line>),
    /// The compiler gave its instructions no line.
    Unnumbered,
    /// It is the innermost function of no executed instruction.
    NoCode,
    /// The same, of the instructions that were looked up.
    NoHotCode,
}

/// A line as the page shows it.
#[derive(Serialize)]
pub struct Line {
    file: String,
    line: u32,
    /// The line's share of the function's executed instructions.
    share: f32,
}

impl HotLines {
    /// The profile does not depend on these lines, so a failure is only noted.
    pub fn of(binary: &Binary, sampled: &SampledCode) -> Self {
        Self::look_up(binary, sampled).unwrap_or_else(|error| Self::absent(explain(&error)))
    }

    pub fn absent(cause: impl std::fmt::Display) -> Self {
        Self {
            by_function: HashMap::default(),
            is_complete: false,
            note: format!("There are no source lines: {cause}."),
        }
    }

    /// Gives nothing if no function has lines.
    pub fn of_function(&self, symbol: &[u8]) -> Option<Lines> {
        if self.by_function.is_empty() {
            return None;
        }
        let Some(counts) = self.by_function.get(function_key(symbol)) else {
            return Some(if self.is_complete { Lines::NoCode } else { Lines::NoHotCode });
        };
        let function_count = sum(counts.values().copied());

        let mut known_lines = Vec::new();
        for (source, &count) in counts {
            if let Some(source) = source {
                known_lines.push((source, count));
            }
        }
        known_lines.sort_unstable_by_key(|&(source, count)| (Reverse(count), source));

        let mut hottest = Vec::new();
        for (source, count) in known_lines.into_iter().take(LINES_PER_FUNCTION) {
            let share = count as f32 / function_count as f32;
            hottest.push(Line { file: shorten_path(&source.file).to_owned(), line: source.line, share });
        }
        Some(if hottest.is_empty() { Lines::Unnumbered } else { Lines::Hottest(hottest) })
    }

    fn look_up(binary: &Binary, sampled: &SampledCode) -> Result<Self> {
        let spans = spans_by_count(sampled);
        let executed_in = |span: &Span| span.count.saturating_mul(binary.code.count_instructions(span.range.clone()));
        let executed = sum(spans.iter().map(executed_in));
        let mut instructions = first_instructions(binary, &spans);
        let is_complete = instructions.len() < MOST_INSTRUCTIONS;
        // In address order, the DWARF's pages are read once.
        instructions.sort_unstable();

        let locator = Locator::new(&binary.debug_info)?;
        let mut by_function: HashMap<Vec<u8>, FunctionLines> = HashMap::default();
        let mut covered = 0;
        for (address, count) in instructions {
            let Some(innermost) = locator.frames(address)?.next().transpose()? else { continue };
            let Some(function) = innermost.function else { continue };
            let key = function_key(function.raw_name()?.as_bytes()).to_vec();
            let source = innermost.location.and_then(SourceLine::of);
            let lines = by_function.entry(key).or_default();
            add(lines.entry(source).or_default(), count);
            add(&mut covered, count);
        }
        let note = format!("Source lines cover {} of the executed instructions.", percent(covered, executed));
        Ok(Self { by_function, is_complete, note })
    }
}

impl SourceLine {
    fn of(location: addr2line::Location) -> Option<Self> {
        Some(Self { file: location.file?.to_owned(), line: location.line? })
    }
}

/// The executed code in pieces that do not overlap, the most often executed first.
fn spans_by_count(sampled: &SampledCode) -> Vec<Span> {
    let mut spans = Vec::new();
    let ranges = sampled.ranges.iter().map(|range| (range.extent(), range.count));
    sweep(ranges, &mut Vec::new(), |span| spans.push(span));
    spans.retain(|span| span.count != 0);
    spans.sort_by_key(|span| Reverse(span.count));
    spans
}

/// The address and the count of each instruction in `spans`, up to [`MOST_INSTRUCTIONS`] of them.
fn first_instructions(binary: &Binary, spans: &[Span]) -> Vec<(CodeAddress, u64)> {
    let mut instructions = Vec::new();
    for span in spans {
        for address in binary.code.instructions(span.range.clone()) {
            if instructions.len() == MOST_INSTRUCTIONS {
                return instructions;
            }
            instructions.push((address, span.count));
        }
    }
    instructions
}

/// The name of the function in the source, so that its parts and clones share its lines.
fn function_key(symbol: &[u8]) -> &[u8] {
    let (name, _) = source_name(canonical_name(symbol));
    name
}

fn shorten_path(path: &str) -> &str {
    match path.rmatch_indices('/').nth(PATH_COMPONENTS - 1) {
        Some((slash, _)) => &path[slash + 1..],
        None => path,
    }
}
