//! The *symbolize* stage: names, inline stacks, probes and sizes for the code that was sampled, and for no other.

mod fill;
mod function_names;
mod sampled;

use foldhash::{HashMap, HashSet};
use function_names::NamedFunction;

use crate::base::address::{CodeRange, coalesce};
use crate::base::error::{InFile, Result};
use crate::binary::Binary;
use crate::binary::functions::Origin;
use crate::formats::dwarf::{Detail, Naming};
use crate::formats::elf::symbols::canonical_name;
use crate::formats::probes::Selection;
use crate::model::counts::Counts;
use crate::model::function::{FunctionId, NameHash};
use crate::model::profile::inline_paths::PathId;
use crate::model::profile::names::{Guid, NameId, Names};
use crate::model::profile::tree::Tree;
use crate::model::profile::{Profile, Structure};
use crate::model::settings::SymbolizeSettings;
use crate::model::symbols::probes::Probes;
use crate::model::symbols::sizes::Sizes;
use crate::model::symbols::source_map::SourceMap;
use crate::model::symbols::{Symbolized, Symbols};

pub fn symbolize(binary: &Binary, counts: &Counts, settings: &SymbolizeSettings) -> Result<Symbolized> {
    let sampled = sampled::of(counts, binary, settings.context_limits);
    let mut symbolizer = Symbolizer::new(binary, settings.compat.new_names(), settings);
    let is_line_based = binary.probes.is_none();
    let is_counting_only = settings.is_counting_only;
    let needs_sizes = counts.has_contexts && !is_counting_only && settings.needs_sizes;

    let mut wanted: Vec<CodeRange> = Vec::new();
    if !counts.has_contexts && !is_counting_only {
        symbolizer.symbols.spans = fill::spans(&sampled.ranges, binary, settings);
        wanted.extend(symbolizer.symbols.spans.iter().map(|span| span.range.clone()));
    }
    if is_line_based && (counts.has_contexts || !is_counting_only) {
        let loads = counts.vtable_loads.iter().map(|loads| loads.instruction);
        let instructions = sampled.branch_sources().chain(sampled.calls.iter().copied()).chain(loads);
        wanted.extend(instructions.map(|address| address..address.next()).chain(sampled.range_extents()));
    } else {
        wanted.clear();
    }

    // llvm-profgen marks external addresses as 1, and then finds discarded code there.
    let is_entered = sampled.branches.last().is_some_and(|branch| branch.source.is_external());
    let compat = settings.compat;
    if compat.calls_from_discarded_code && is_entered && is_line_based && !symbolizer.symbols.spans.is_empty() {
        let Symbolizer { names, symbols, .. } = &mut symbolizer;
        symbols.external_caller = binary.debug_info.discarded_code(names, &mut symbols.paths)?;
    }

    let mut profiled = Vec::new();
    if !is_counting_only {
        let starts = sampled.ranges.iter().map(|range| range.start);
        let branch_ends = sampled.branches.iter().flat_map(|branch| [branch.source, branch.target]);
        // llvm-profgen has the addresses of callers only in probe mode, and sizes follow from which functions it knows.
        let callers = sampled.calls.iter().copied().filter(|_| !is_line_based);
        profiled.extend(
            starts.chain(branch_ends).chain(callers).filter_map(|address| binary.functions.function_at(address)),
        );
    }
    symbolizer.symbols.sampled = sampled;
    symbolizer.run(profiled, wanted, needs_sizes).in_file(&binary.path)
}

/// The sizes of the functions that an existing profile names, if the pre-inliner will ask for them. If the profile has
/// only hashes, it also learns the names that the binary has for them.
pub fn sizes_for(binary: Binary, profile: &mut Profile, settings: &SymbolizeSettings) -> Result<Option<Sizes>> {
    let tree = &mut profile.tree;
    let needs_sizes = settings.needs_sizes;
    let needs_names = tree.names.are_hashes;
    if profile.structure != Structure::Contexts || !(needs_sizes || needs_names) {
        return Ok(None);
    }
    let mut named = HashSet::default();
    tree.for_each_under(Tree::ROOT, &mut |node| _ = named.insert(tree.name(node)));
    let profiled = if tree.names.are_hashes {
        function_names::with_guids(&binary, &named.into_iter().map(|name| tree.names.guid(name)).collect())?
    } else {
        let hashes: HashSet<NameHash> = named.into_iter().map(|name| NameHash::of(tree.names.get(name))).collect();
        binary.functions.ids().filter(|&function| hashes.contains(&binary.functions.get(function).hash)).collect()
    };
    let symbolizer = Symbolizer::new(&binary, std::mem::take(&mut tree.names), settings);
    let symbolized = symbolizer.run(profiled, Vec::new(), true).in_file(&binary.path)?;
    tree.names = symbolized.names;
    if tree.names.are_hashes {
        tree.order_as_spelled();
    }
    Ok(symbolized.sizes.filter(|_| needs_sizes))
}

/// The names of all functions that own an address, sampled or not, in order and each ending in NUL.
pub fn symbol_list(binary: &Binary) -> Result<Vec<u8>> {
    let mut names = Names::default();
    let functions = binary.functions.by_address().iter().map(|range| range.function).collect();
    function_names::read(binary, functions, Naming::AsStated, &mut names)?;
    Ok(names.sorted().into_iter().flat_map(|name| names.get(name).iter().copied().chain([0])).collect())
}

struct Symbolizer<'a> {
    binary: &'a Binary,
    naming: Naming,
    names: Names,
    symbols: Symbols,
    /// The functions that the counts touch, by id.
    profiled: Vec<NamedFunction>,
}

impl<'a> Symbolizer<'a> {
    fn new(binary: &'a Binary, names: Names, settings: &SymbolizeSettings) -> Self {
        // Probes have the names of the source already.
        let keeps_names = settings.compat.keeps_parts_and_clones_apart || binary.probes.is_some();
        let naming = if keeps_names { Naming::AsStated } else { Naming::BySource };
        Self { binary, naming, names, symbols: Symbols::default(), profiled: Vec::new() }
    }

    fn run(mut self, profiled: Vec<FunctionId>, mut wanted: Vec<CodeRange>, needs_sizes: bool) -> Result<Symbolized> {
        let binary = self.binary;
        self.profiled = function_names::read(binary, profiled, self.naming, &mut self.names)?;
        if needs_sizes {
            wanted.extend(self.profiled_ranges());
        }
        coalesce(&mut wanted);
        let detail = if binary.probes.is_some() { Detail::ProbeIndexes } else { Detail::Lines(self.naming) };
        let source_map = binary.debug_info.source_map(&wanted, detail, &mut self.names, &mut self.symbols.paths)?;
        let mut bytes = if needs_sizes { self.bytes_by_path(&source_map) } else { Vec::new() };

        if let Some(sections) = &binary.probes {
            drop(source_map);
            let probes = Probes::decode(
                sections,
                &self.select_probes()?,
                &binary.layout,
                &mut self.names,
                &mut self.symbols.paths,
            )?;
            if needs_sizes {
                self.add_vanished_inlinees(&probes, &mut bytes);
            }
            self.symbols.probes = Some(probes);
        } else {
            self.symbols.source_map = source_map;
            let without_first_line = self.profiled.iter().filter(|function| function.lacks_first_line);
            self.symbols.without_first_line = without_first_line.map(|function| function.id).collect();
        }
        self.name_callees();
        let sizes = needs_sizes.then(|| Sizes::new(bytes, &self.symbols.paths, &self.names));
        Ok(Symbolized { names: self.names, symbols: self.symbols, sizes })
    }

    fn profiled_ranges(&self) -> impl Iterator<Item = CodeRange> {
        self.profiled.iter().flat_map(|function| self.binary.functions.ranges(function.id))
    }

    fn select_probes(&self) -> Result<Selection> {
        let Binary { symbols, functions, layout, .. } = self.binary;
        let mut selection = Selection::default();
        for &NamedFunction { id, name, .. } in &self.profiled {
            selection.functions.extend(functions.aliases(id).chain([self.names.guid(name)]));
        }
        selection.indexed = self.looked_up_by_address();
        let mut at_start: HashMap<_, Vec<_>> =
            self.profiled_ranges().map(|range| (layout.elf_address(range.start), Vec::new())).collect();
        let names = symbols.names();
        symbols.for_each(|symbol| {
            if let Some(guids) = at_start.get_mut(&symbol.address).filter(|_| symbol.address.0 != 0) {
                guids.push(Guid::of(&names.get(symbol.name)?));
            }
            Ok(())
        })?;
        // Same-named statics share a GUID, so the probes of all land in the one that is listed last.
        for start in self.profiled_ranges().map(|range| layout.elf_address(range.start)) {
            selection.symbol_starts.extend(at_start[&start].iter().map(|&guid| (guid, start)));
        }
        Ok(selection)
    }

    /// A flat profile goes through the probes in order, so it needs few of them by address.
    fn looked_up_by_address(&self) -> Vec<CodeRange> {
        let (functions, Symbols { sampled, spans, .. }) = (&self.binary.functions, &self.symbols);
        let calls = sampled.branch_sources().chain(sampled.calls.iter().copied());
        let mismatched =
            self.profiled.iter().filter(|function| functions.get(function.id).origin == Origin::Mismatched);
        let mut ranges: Vec<_> = calls.map(|address| address..address.next()).collect();
        ranges.extend(mismatched.flat_map(|function| functions.ranges(function.id)));
        ranges.extend(sampled.range_extents().filter(|_| spans.is_empty()));
        coalesce(&mut ranges);
        ranges
    }

    /// Each path that has instructions in a profiled function, with their size.
    fn bytes_by_path(&self, source_map: &SourceMap) -> Vec<(PathId, u32)> {
        let mut bytes = vec![0u32; self.symbols.paths.len()];
        for (part, run) in self.profiled_ranges().flat_map(|range| source_map.within(range)) {
            let slot = &mut bytes[run.path.0 as usize];
            *slot = slot.wrapping_add(self.binary.code.instruction_bytes(part) as u32);
        }
        (0..).map(PathId).zip(bytes).filter(|&(_, bytes)| bytes != 0).collect()
    }

    /// An inlinee that has probes and no instructions was optimized away, so it costs nothing.
    fn add_vanished_inlinees(&self, probes: &Probes, bytes: &mut Vec<(PathId, u32)>) {
        let paths = &self.symbols.paths;
        let mut unseen: HashSet<NameId> = self.profiled.iter().map(|function| function.name).collect();
        let mut end = probes.records().end;
        // Only the last record of each function counts, with its inlinees.
        for start in probes.records().rev().filter(|&record| paths.caller(probes.path(record)).is_none()) {
            if unseen.remove(&paths.name(probes.path(start))) {
                bytes.extend(
                    (start..end)
                        .filter(|&record| probes.of_record(record).len() != 0)
                        .map(|record| (probes.path(record), 0)),
                );
            }
            end = start;
        }
    }

    fn name_callees(&mut self) {
        let functions = &self.binary.functions;
        let counts_clones = self.naming == Naming::BySource;
        let is_entry = |range: &CodeRange| {
            functions.starting_at(range.start).is_some_and(|found| found.is_entry || counts_clones && found.is_clone)
        };
        // A branch to a part of a function is no call of that function.
        for &NamedFunction { id: function, name: own_name, .. } in self.profiled.iter().filter(|found| !found.is_part) {
            let mut name = own_name;
            // Where DWARF and the symbols disagree, the probes have the name that the compiler will look for.
            if let Some(probes) =
                self.symbols.probes.as_ref().filter(|_| functions.get(function).origin == Origin::Mismatched)
                && let Some((id, _)) =
                    functions.ranges(function).filter(is_entry).find_map(|range| probes.within(range).next())
            {
                let (paths, path) = (&self.symbols.paths, probes.path_of(id));
                name = paths.callers(path).last().map_or(paths.name(path), |(outermost, _)| outermost);
            }
            let canonical = canonical_name(self.names.get(name)).to_vec();
            let name = self.names.intern(&canonical);
            let starts = functions.ranges(function).filter(is_entry).map(|range| range.start);
            self.symbols.callees.extend(
                starts.filter(|&start| functions.function_at(start) == Some(function)).map(|start| (start, name)),
            );
        }
    }
}
