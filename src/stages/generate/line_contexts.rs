//! Context-sensitive profiles keyed by lines.

use foldhash::HashMap;

use super::contexts::{Contexts, FrameList, FrameLists};
use super::finish::{Credit, Finisher, Own};
use super::tally::{Correlation, Placement};
use crate::base::add;
use crate::base::address::CodeAddress;
use crate::binary::Binary;
use crate::formats::dwarf::discriminator::Discriminators;
use crate::model::compat::Compat;
use crate::model::counts::counters::Step;
use crate::model::counts::stacks::StackId;
use crate::model::profile::inline_paths::{Frame, PathId};
use crate::model::profile::location::Location;
use crate::model::profile::names::NameId;
use crate::model::profile::samples::{Counted, Samples};
use crate::model::profile::tree::{NodeId, Tree};
use crate::model::settings::GenerateSettings;
use crate::model::symbols::Symbols;
use crate::model::symbols::spans::{self, Edge};
use crate::model::unsymbolized::Item;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LineItem {
    pub counted: Item<CodeAddress>,
    /// Whether it lies in an inlinee of the profiled binary.
    is_inlined: bool,
    /// The index of the first run that it may overlap.
    first_run: u32,
}

/// What steps and tallies mean in terms of lines.
pub struct Lines<'a> {
    pub binary: &'a Binary,
    pub symbols: &'a Symbols,
    pub settings: &'a GenerateSettings,
    pub compat: Compat,
}

impl Lines<'_> {
    fn discriminators(&self) -> Discriminators {
        super::discriminators(self.binary, self.settings)
    }

    fn base_frames(&self, frames: impl Iterator<Item = Frame>) -> impl Iterator<Item = Frame> {
        let discriminators = self.discriminators();
        frames.map(move |(name, raw)| (name, discriminators.base_location(raw)))
    }

    /// For a branch to the start of a function: that function, and the location of the branch if it has one.
    #[inline]
    fn call(&self, item: LineItem) -> Option<(NameId, Option<Location>)> {
        let Item::Branch(source, target) = item.counted else { return None };
        let callee = *self.symbols.callees.get(&target)?;
        let mut runs =
            self.symbols.source_map.within_from(item.first_run, source..CodeAddress(source.0.saturating_add(1)));
        Some((callee, runs.next().map(|(_, run)| run.location)))
    }

    fn item(&self, counted: Item<CodeAddress>, path: Option<PathId>) -> LineItem {
        let (Item::Range(start, _) | Item::Branch(start, _)) = counted;
        let is_inlined = path.is_some_and(|path| self.symbols.paths.caller(path).is_some());
        LineItem { counted, is_inlined, first_run: self.symbols.source_map.index_of(start) }
    }
}

impl Correlation for Lines<'_> {
    type Item = LineItem;
    /// Absent without debug info.
    type Leaf = Option<PathId>;

    /// Cuts the range wherever the chain of inlined calls changes. Only the calls are compared, not the innermost
    /// function, so two functions inlined at one location share a piece.
    fn expand(&self, step: Step, is_named: bool, mut emit: impl FnMut(Self::Leaf, LineItem)) {
        let Symbols { source_map, paths, .. } = self.symbols;
        let path_at = |address| source_map.at(address).filter(|_| !is_named).map(|run| run.path);
        if let Some((source, target)) = step.branch() {
            emit(path_at(source), self.item(Item::Branch(source, target), path_at(source)));
        }
        let Some((start, last)) = step.range() else { return };
        let (mut piece, mut path) = ((start, if is_named { last } else { start }), path_at(start));
        for instruction in self.binary.code.instructions(piece.1.next()..last.next()) {
            let next_path = path_at(instruction);
            if path.zip(next_path).is_none_or(|(path, next)| !paths.have_same_callers(path, next)) {
                emit(path, self.item(Item::Range(piece.0, piece.1), path));
                (piece.0, path) = (instruction, next_path);
            }
            piece.1 = instruction;
        }
        emit(path, self.item(Item::Range(piece.0, piece.1), path));
    }
}

impl Finisher for Lines<'_> {
    type Scratch = Vec<Edge>;

    const HAS_HEADS: bool = true;

    /// The head count goes by the raw discriminator and all else by the base one, as in llvm-profgen.
    #[inline]
    fn head_of(&self, item: LineItem) -> Option<Frame> {
        self.call(item).map(|(callee, call)| (callee, call.unwrap_or_default()))
    }

    fn read_tally(&self, items: impl Iterator<Item = (LineItem, u64)> + Clone, own: &mut Own, edges: &mut Vec<Edge>) {
        let (source_map, code, discriminators) = (&self.symbols.source_map, &self.binary.code, self.discriminators());
        let samples = &mut own.samples;
        let (mut weights, mut first_run) = ([0, 0], u32::MAX);
        for (item, count) in items.clone() {
            add(&mut weights[usize::from(item.is_inlined)], count);
            if let Item::Range(..) = item.counted {
                first_run = first_run.min(item.first_run);
            } else if let Some((callee, Some(call))) = self.call(item) {
                samples.push(discriminators.base_location(call), Counted::Calls(callee), count);
            }
        }
        // The same context can be reached both inlined and not. The greater weight decides.
        own.was_inlined = weights[1] > weights[0];

        let ranges = items.filter_map(|(item, count)| match item.counted {
            Item::Range(start, last) if count != 0 => Some((start..last.next(), count)),
            _ => None,
        });
        spans::sweep(ranges, edges, |span| {
            first_run = source_map.advance(first_run, span.range.start);
            for (part, run) in source_map.within_from(first_run, span.range) {
                let instructions = code.count_instructions(part);
                if instructions != 0 {
                    let count =
                        span.count.saturating_mul(discriminators.duplication_factor(run.location.discriminator));
                    samples.push(discriminators.base_location(run.location), Counted::Executions, count);
                    add(&mut samples.total, span.count.saturating_mul(instructions));
                }
            }
        });
        samples.normalize_lines();
    }

    /// A callee that no branch entered was inlined, or was entered before the recorded branches began.
    fn complete(&self, _: NameId, _: Credit, samples: &mut Samples) -> Credit {
        let credit = (samples.head == 0).then(|| samples.entry_estimate().max(samples.entries.is_empty().into()));
        if self.settings.totals_are_sums {
            samples.total = samples.body_sum();
        }
        samples.raise_to_call_sums();
        credit
    }
}

/// Expands each call of a stack into its inline frames.
pub struct LineContexts<'a> {
    lines: &'a Lines<'a>,
    /// The frames that unsymbolized profiles gave by name.
    named_frames: Vec<Frame>,
    lists: FrameLists,
    /// A call without debug info has no frames.
    calls: HashMap<CodeAddress, Option<InlineFrames>>,
    callers: Vec<u32>,
    /// The node of all items under the current stack, whatever their own inline stacks.
    fixed_node: Option<NodeId>,
}

#[derive(Clone, Copy)]
pub struct InlineFrames {
    list: FrameList,
    /// Whether a context starts with these frames, whatever is on the stack.
    is_detached: bool,
}

impl<'a> LineContexts<'a> {
    pub fn new(lines: &'a Lines, named_frames: Vec<Frame>) -> Self {
        let (lists, calls) = Default::default();
        Self { lines, named_frames, lists, calls, callers: Vec::new(), fixed_node: None }
    }
}

impl Placement<Option<PathId>> for LineContexts<'_> {
    /// The frames around a function, and the function.
    type Prepared = Option<(InlineFrames, NameId)>;

    fn prepare(&mut self, leaf: Option<PathId>, contexts: &mut Contexts) -> Self::Prepared {
        let (paths, path) = (&self.lines.symbols.paths, leaf?);
        let list = self.lists.add(self.lines.base_frames(paths.callers(path)), contexts);
        Some((InlineFrames { list, is_detached: paths.is_detached(path) }, paths.name(path)))
    }

    fn enter(&mut self, root: StackId, stack: &mut Vec<u32>, contexts: &mut Contexts) {
        self.callers.clear();
        self.fixed_node = None;
        if root == StackId::NAMED {
            let mut frames = stack.iter().map(|&index| self.named_frames[index as usize]);
            self.fixed_node = Some(
                frames.next_back().map_or(Tree::ROOT, |(leaf, _)| contexts.tree.context(Tree::ROOT, frames, leaf)),
            );
            return;
        }
        let Symbols { source_map, paths, .. } = self.lines.symbols;
        for call in stack.iter().copied().map(CodeAddress) {
            let frames = *self.calls.entry(call).or_insert_with(|| {
                let run = source_map.at(call)?;
                let frames = [(paths.name(run.path), run.location)].into_iter().chain(paths.callers(run.path));
                let list = self.lists.add(self.lines.base_frames(frames), contexts);
                Some(InlineFrames { list, is_detached: paths.is_detached(run.path) })
            });
            if let Some(InlineFrames { list, is_detached }) = frames {
                if is_detached {
                    self.callers.clear();
                }
                self.callers.extend_from_slice(self.lists.get(list));
            } else {
                // llvm-profgen gives up the whole context, and with it the samples. What lies inside is still good.
                self.fixed_node = self.lines.compat.drops_contexts_without_debug_info.then_some(Tree::ROOT);
                self.callers.clear();
            }
        }
        contexts.set_callers(&self.callers);
    }

    #[inline]
    fn node(&mut self, leaf: &Self::Prepared, contexts: &mut Contexts) -> NodeId {
        match (self.fixed_node, *leaf) {
            (None, Some((inliners, function))) if inliners.is_detached => {
                contexts.shortened_node(self.lists.get(inliners.list), function)
            }
            (None, Some((inliners, function))) => contexts.node(self.lists.get(inliners.list), function),
            (fixed_node, _) => fixed_node.unwrap_or(Tree::ROOT),
        }
    }
}
