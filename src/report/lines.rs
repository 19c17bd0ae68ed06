//! The source lines in which most instructions were executed, by innermost function.
//!
//! They come from the sampled addresses, because a profile has no files, and one keyed by probes has no lines.

use std::cmp::Reverse;

use foldhash::HashMap;
use serde::Serialize;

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

/// Only the most often executed instructions are looked up.
const INSTRUCTIONS: usize = 50_000;
const LINES_PER_FUNCTION: usize = 3;
/// A path keeps this many of its last components.
const PATH_COMPONENTS: usize = 3;

#[derive(Default)]
pub struct HotLines {
    by_function: HashMap<Vec<u8>, FunctionLines>,
    pub note: String,
}

/// Executed instructions by file and line. Those that the compiler gave no line are under `None`.
type FunctionLines = HashMap<Option<(String, u32)>, u64>;

#[derive(Serialize)]
pub struct Line {
    file: String,
    line: u32,
    /// Of the function's executed instructions.
    share: f32,
}

impl HotLines {
    /// The profile does not depend on these lines, so a failure is only noted.
    pub fn of(binary: &Binary, sampled: &SampledCode) -> Self {
        Self::look_up(binary, sampled).unwrap_or_else(|error| Self::absent(explain(&error)))
    }

    pub fn absent(cause: impl std::fmt::Display) -> Self {
        Self { note: format!("There are no source lines: {cause}."), ..Self::default() }
    }

    pub fn of_function(&self, symbol: &[u8]) -> Vec<Line> {
        let Some(counts) = self.by_function.get(key(symbol)) else { return Vec::new() };
        let all = sum(counts.values().copied()) as f32;
        let mut lines: Vec<_> =
            counts.iter().filter_map(|(place, &count)| Some((Reverse(count), place.as_ref()?))).collect();
        lines.sort_unstable();
        let hottest = lines.into_iter().take(LINES_PER_FUNCTION);
        hottest
            .map(|(count, (file, line))| Line { file: tail(file), line: *line, share: count.0 as f32 / all })
            .collect()
    }

    fn look_up(binary: &Binary, sampled: &SampledCode) -> Result<Self> {
        let mut spans = Vec::new();
        let ranges = sampled.ranges.iter().map(|range| (range.extent(), range.count));
        sweep(ranges, &mut Vec::new(), |span| spans.push(span));
        spans.retain(|span| span.count != 0);
        spans.sort_by_key(|span| Reverse(span.count));
        let executed = |span: &Span| span.count.saturating_mul(binary.code.count_instructions(span.range.clone()));
        let all = sum(spans.iter().map(executed));

        let instructions =
            spans.iter().flat_map(|span| binary.code.instructions(span.range.clone()).map(|at| (at, span.count)));
        let mut hottest: Vec<_> = instructions.take(INSTRUCTIONS).collect();
        // In address order, the DWARF's pages are read once.
        hottest.sort_unstable();

        let (locator, mut this, mut found) = (Locator::new(&binary.debug_info)?, Self::default(), 0);
        for (address, count) in hottest {
            let Some(frame) = locator.frames(address)?.next().transpose()? else { continue };
            let Some(function) = frame.function else { continue };
            let place = frame.location.and_then(|location| Some((location.file?.to_owned(), location.line?)));
            let symbol = key(function.raw_name()?.as_bytes()).to_vec();
            add(this.by_function.entry(symbol).or_default().entry(place).or_default(), count);
            add(&mut found, count);
        }
        this.note = format!("Source lines cover {} of the executed instructions.", percent(found, all));
        Ok(this)
    }
}

/// The parts and clones of a function share its lines.
fn key(symbol: &[u8]) -> &[u8] {
    source_name(canonical_name(symbol)).0
}

fn tail(path: &str) -> String {
    path.rmatch_indices('/').nth(PATH_COMPONENTS - 1).map_or(path, |(slash, _)| &path[slash + 1..]).to_owned()
}
