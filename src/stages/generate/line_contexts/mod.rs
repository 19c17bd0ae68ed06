//! Context-sensitive profiles that count lines.
//!
//! An item is a branch, or a piece of a range that has one inline stack. This file cuts ranges into items, and makes
//! samples from a tally of them. [`placement`] finds their contexts.

mod placement;

pub use placement::{LinePlacement, named_frames};

use super::finish::{Draft, Finisher, InferredCalls};
use super::item_table::{ItemTable, Key};
use crate::base::add;
use crate::base::address::CodeAddress;
use crate::base::id::IdVec;
use crate::binary::Binary;
use crate::formats::dwarf::discriminator::Discriminators;
use crate::model::profile::inline_paths::{Frame, PathId};
use crate::model::profile::location::Location;
use crate::model::profile::names::NameId;
use crate::model::profile::samples::{Counted, Samples};
use crate::model::settings::GenerateSettings;
use crate::model::symbols::Symbols;
use crate::model::symbols::source_map::SourceRangeId;
use crate::model::symbols::spans::{self, Edge, Span};
use crate::model::tallies::ItemId;
use crate::model::unsymbolized::Item;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LineItem {
    pub counted: Item<CodeAddress>,
    /// Whether it lies in a function that is inlined in the profiled binary.
    is_inlined: bool,
    /// Where its first address is in the source map. That saves a search in each context that has the item.
    position: SourceRangeId,
}

/// A branch to the start of a function.
struct Call {
    callee: NameId,
    /// The location of the branch, with its raw discriminator. It is absent without debug info.
    location: Option<Location>,
}

/// What steps and tallies mean in terms of lines.
pub struct LineCorrelation<'a> {
    binary: &'a Binary,
    symbols: &'a Symbols,
    discriminators: Discriminators,
    totals_are_sums: bool,
}

impl<'a> LineCorrelation<'a> {
    pub fn new(binary: &'a Binary, symbols: &'a Symbols, settings: &GenerateSettings) -> Self {
        let discriminators = super::discriminators(binary, settings);
        Self { binary, symbols, discriminators, totals_are_sums: settings.totals_are_sums }
    }

    /// The items of all sampled code. An item's inline stack is absent without debug info.
    pub fn item_table(&self, has_named_contexts: bool) -> (ItemTable<Option<PathId>>, IdVec<ItemId, LineItem>) {
        ItemTable::new(&self.symbols.sampled, has_named_contexts, |Key { counted, has_named_context }| {
            let mut items = Vec::new();
            match counted {
                // A named context includes the inline stack, and its ranges were cut before they were written.
                _ if has_named_context => items.push((None, self.item(counted, None))),
                Item::Range(start, last) => self.cut_range(start, last, |path, item| items.push((path, item))),
                Item::Branch(source, _) => {
                    let path = self.path_at(source);
                    items.push((path, self.item(counted, path)));
                }
            }
            items
        })
    }

    fn path_at(&self, address: CodeAddress) -> Option<PathId> {
        self.symbols.source_map.at(address).map(|source| source.path)
    }

    fn item(&self, counted: Item<CodeAddress>, path: Option<PathId>) -> LineItem {
        let (Item::Range(first_address, _) | Item::Branch(first_address, _)) = counted;
        let is_inlined = path.is_some_and(|path| self.symbols.paths.caller(path).is_some());
        LineItem { counted, is_inlined, position: self.symbols.source_map.position_of(first_address) }
    }

    /// Cuts a range wherever the chain of inlined calls changes. Only the calls are compared, not the innermost
    /// function, so two functions that are inlined at one location share a piece.
    fn cut_range(&self, start: CodeAddress, last: CodeAddress, mut emit: impl FnMut(Option<PathId>, LineItem)) {
        let mut piece_start = start;
        let mut piece_last = start;
        let mut piece_path = self.path_at(start);
        for instruction in self.binary.code.instructions(start.next()..last.next()) {
            let path = self.path_at(instruction);
            let continues_piece = match (piece_path, path) {
                (Some(piece_path), Some(path)) => self.symbols.paths.have_same_callers(piece_path, path),
                _ => false,
            };
            if !continues_piece {
                emit(piece_path, self.item(Item::Range(piece_start, piece_last), piece_path));
                piece_start = instruction;
                piece_path = path;
            }
            piece_last = instruction;
        }
        emit(piece_path, self.item(Item::Range(piece_start, piece_last), piece_path));
    }

    /// Gives nothing for a range, or for a branch that calls no function.
    #[inline]
    fn as_call(&self, item: LineItem) -> Option<Call> {
        let Item::Branch(source, target) = item.counted else { return None };
        let callee = *self.symbols.callees.get(&target)?;
        // This is empty if the source is external.
        let first_byte = source..CodeAddress(source.0.saturating_add(1));
        let found = self.symbols.source_map.within_from(item.position, first_byte).next();
        Some(Call { callee, location: found.map(|(_, source_range)| source_range.location) })
    }

    /// Counts the lines of a span, whose start is at `position` in the source map.
    #[inline]
    fn count_lines(&self, span: Span, position: SourceRangeId, samples: &mut Samples) {
        for (part, source) in self.symbols.source_map.within_from(position, span.range) {
            let instructions = self.binary.code.count_instructions(part);
            if instructions == 0 {
                continue;
            }
            let factor = self.discriminators.duplication_factor(source.location.discriminator);
            let location = self.discriminators.base_location(source.location);
            samples.push(location, Counted::Executions, span.count.saturating_mul(factor));
            // As in llvm-profgen, this total counts executed instructions, unlike that of a flat profile.
            add(&mut samples.total, span.count.saturating_mul(instructions));
        }
    }
}

/// Makes samples from tallies of these items.
pub struct LineFinisher<'a> {
    pub correlation: LineCorrelation<'a>,
    pub items: IdVec<ItemId, LineItem>,
}

impl Finisher for LineFinisher<'_> {
    type Item = LineItem;
    type Scratch = Vec<Edge>;

    const CALLERS_HAVE_HEAD_COUNTS: bool = true;

    #[inline]
    fn item(&self, id: ItemId) -> LineItem {
        self.items[id]
    }

    /// The head count goes by the raw discriminator and all else by the base one, as in llvm-profgen.
    #[inline]
    fn callee_of(&self, item: LineItem) -> Option<Frame> {
        let call = self.correlation.as_call(item)?;
        Some((call.callee, call.location.unwrap_or_default()))
    }

    fn read_tally(
        &self,
        items: impl Iterator<Item = (LineItem, u64)> + Clone,
        draft: &mut Draft,
        edges: &mut Vec<Edge>,
    ) {
        let samples = &mut draft.samples;
        let mut inlined_count = 0;
        let mut other_count = 0;
        // This becomes the position of the range that starts first.
        let mut position = SourceRangeId(u32::MAX);
        for (item, count) in items.clone() {
            if item.is_inlined {
                add(&mut inlined_count, count);
            } else {
                add(&mut other_count, count);
            }
            if let Item::Range(..) = item.counted {
                position = position.min(item.position);
            } else if let Some(Call { callee, location: Some(location) }) = self.correlation.as_call(item) {
                samples.push(self.correlation.discriminators.base_location(location), Counted::Calls(callee), count);
            }
        }
        // The same context can be reached both inlined and not. The greater count decides.
        draft.was_inlined = inlined_count > other_count;

        // Ranges overlap, and an instruction executed as often as all those that it is in.
        let ranges = items.filter_map(|(item, count)| match item.counted {
            Item::Range(start, last) if count != 0 => Some((start..last.next(), count)),
            _ => None,
        });
        spans::sweep(ranges, edges, |span| {
            position = self.correlation.symbols.source_map.advance(position, span.range.start);
            self.correlation.count_lines(span, position, samples);
        });
        samples.normalize_lines();
    }

    fn complete(&self, draft: &mut Draft) {
        let samples = &mut draft.samples;
        draft.inferred_calls = inferred_calls(samples);
        if self.correlation.totals_are_sums {
            samples.total = samples.body_sum();
        }
        samples.raise_to_call_sums();
    }
}

/// A callee that no branch entered was inlined, or was entered before the recorded branches began.
#[inline]
fn inferred_calls(samples: &Samples) -> InferredCalls {
    if samples.head != 0 {
        return None;
    }
    // Even a callee without samples was called once, since it has a node.
    let at_least = if samples.entries.is_empty() { 1 } else { 0 };
    Some(samples.entry_estimate().max(at_least))
}
