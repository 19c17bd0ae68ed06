//! The *symbolize* stage: it takes the binary and the counts, and gives names, inline stacks, probes and sizes.
//!
//! The debug info of a large binary does not fit in the memory that profgen may use. So the stage first finds out
//! which code was [`sampled`], and reads debug info for no other. A *profiled* function is one that the counts touch.
//!
//! | Module | Gives | For |
//! | --- | --- | --- |
//! | [`fill`] | the count of every instruction, zeros included | flat profiles |
//! | [`function_names`] | the names of the profiled functions | all |
//! | [`probe_selection`] | which probes to decode | probe-based profiles |
//! | [`sampled_probes`] | the probes in sampled code | the same, with contexts |
//! | [`callees`] | the function that a branch to an address calls | all |
//! | [`sizes`] | the bytes of each function and inlinee | the pre-inliner |

mod callees;
mod fill;
pub mod function_names;
mod probe_selection;
mod sampled;
mod sampled_probes;
mod sizes;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use crate::base::address::{CodeRange, coalesce};
use crate::base::error::{InFile, Result};
use crate::binary::Binary;
use crate::formats::dwarf::{Detail, Naming};
use crate::formats::probes::{ProbeReader, Scan, Selection};
use crate::model::counts::Counts;
use crate::model::function::{FunctionId, NameHash};
use crate::model::profile::names::{Guid, Names};
use crate::model::profile::tree::Tree;
use crate::model::profile::{Profile, Structure};
use crate::model::settings::SymbolizeSettings;
use crate::model::symbols::sampled::SampledCode;
use crate::model::symbols::sampled_probes::SampledProbes;
use crate::model::symbols::sizes::Sizes;
use crate::model::symbols::{Symbolized, Symbols};

pub fn symbolize(binary: &Binary, counts: &Counts, settings: &SymbolizeSettings) -> Result<Symbolized> {
    let is_line_based = binary.probes.is_none();
    // An unsymbolized profile needs nothing but the frames of its contexts, and those only if it is line-based.
    let makes_profile = !settings.is_counting_only;

    let mut names = settings.compat.new_names();
    let mut symbols = Symbols { sampled: sampled::of(counts, binary, settings.context_limits), ..Symbols::default() };
    if makes_profile && !counts.has_contexts {
        symbols.spans = fill::spans(&symbols.sampled.ranges, binary, settings);
    }

    // llvm-profgen marks external addresses as 1, and then finds discarded code there.
    let is_called_from_outside = symbols.sampled.branches.last().is_some_and(|branch| branch.source.is_external());
    if settings.compat.calls_from_discarded_code && is_called_from_outside && is_line_based && !symbols.spans.is_empty()
    {
        symbols.external_caller =
            binary.debug_info.discarded_code(&mut names, &mut symbols.paths).in_file(&binary.path)?;
    }

    let needs_lines = is_line_based && (makes_profile || counts.has_contexts);
    let request = Request {
        code: if needs_lines { code_that_needs_lines(&symbols, counts) } else { Vec::new() },
        functions: if makes_profile { profiled_functions(binary, &symbols.sampled) } else { Vec::new() },
        needs_sizes: makes_profile && counts.has_contexts && settings.needs_sizes,
        needs_sampled_probes: makes_profile && counts.has_contexts,
    };
    look_up(binary, request, names, symbols, settings).in_file(&binary.path)
}

/// The sizes of the functions that an existing profile names, if the pre-inliner will ask for them. If the profile has
/// only hashes, it also learns the names that the binary has for them.
pub fn sizes_for(binary: Binary, profile: &mut Profile, settings: &SymbolizeSettings) -> Result<Option<Sizes>> {
    let tree = &mut profile.tree;
    let needs_names = tree.names.are_hashes;
    if profile.structure != Structure::Contexts || !(settings.needs_sizes || needs_names) {
        return Ok(None);
    }
    let functions = functions_in_tree(&binary, tree)?;
    let request = Request { functions, code: Vec::new(), needs_sizes: true, needs_sampled_probes: false };
    let names = std::mem::take(&mut tree.names);
    let symbolized = look_up(&binary, request, names, Symbols::default(), settings).in_file(&binary.path)?;
    tree.names = symbolized.names;
    if tree.names.are_hashes {
        tree.order_as_spelled();
    }
    Ok(if settings.needs_sizes { symbolized.sizes } else { None })
}

/// The names of all functions that own an address, sampled or not, in order and each ending in NUL.
pub fn symbol_list(binary: &Binary) -> Result<Vec<u8>> {
    let mut names = Names::default();
    let functions = binary.functions.by_address().iter().map(|range| range.function).collect();
    function_names::read(binary, functions, Naming::AsStated, &mut names)?;
    let mut list = Vec::new();
    for name in names.sorted() {
        list.extend_from_slice(names.get(name));
        list.push(0);
    }
    Ok(list)
}

/// What is to be read from the debug info.
struct Request {
    /// The profiled functions, in any order and with repeats.
    functions: Vec<FunctionId>,
    /// The code whose inline stacks and lines are needed, in any order and with overlaps.
    code: Vec<CodeRange>,
    needs_sizes: bool,
    needs_sampled_probes: bool,
}

/// Completes `symbols`, and adds the names that they refer to.
fn look_up(
    binary: &Binary,
    request: Request,
    mut names: Names,
    mut symbols: Symbols,
    settings: &SymbolizeSettings,
) -> Result<Symbolized> {
    let Request { functions, mut code, needs_sizes, needs_sampled_probes } = request;
    // Probes have the names of the source already.
    let keeps_names = settings.compat.keeps_parts_and_clones_apart || binary.probes.is_some();
    let naming = if keeps_names { Naming::AsStated } else { Naming::BySource };
    let profiled = function_names::read(binary, functions, naming, &mut names)?;

    // A function's size includes the code that was not sampled.
    if needs_sizes {
        code.extend(function_names::ranges_of(binary, &profiled));
    }
    coalesce(&mut code);
    let mut paths = std::mem::take(&mut symbols.paths);
    let mut map_source = |detail, names: &mut Names| -> Result<_> {
        let source_map = binary.debug_info.source_map(&code, detail, names, &mut paths)?;
        let copies = if needs_sizes { sizes::measure(binary, &profiled, &source_map, &paths) } else { Vec::new() };
        Ok((source_map, copies))
    };

    let Some(sections) = &binary.probes else {
        let (source_map, copies) = map_source(Detail::Lines(naming), &mut names)?;
        let sizes = needs_sizes.then(|| Sizes::new(copies, &paths, &names));
        symbols.paths = paths;
        symbols.source_map = source_map;
        let without_first_line = profiled.iter().filter(|function| function.lacks_first_line);
        symbols.without_first_line = without_first_line.map(|function| function.id).collect();
        symbols.callees = callees::by_entry_address(binary, &profiled, naming, &HashMap::default(), &mut names);
        return Ok(Symbolized { names, symbols, sizes });
    };

    let functions = probe_selection::guids(binary, &profiled, &names);
    let scan = || {
        let symbol_starts = probe_selection::symbol_starts(binary, &profiled)?;
        Scan::of(sections, Selection { functions, symbol_starts })
    };
    // A probe-based profile needs the source map and its paths only for the sizes.
    let (scan, copies) = rayon::join(scan, || map_source(Detail::ProbeIndexes, &mut names).map(|(_, copies)| copies));
    let mut copies = copies?;
    let index = scan?.into_index(sections, &mut names)?;
    let reader = ProbeReader { sections, layout: &binary.layout, index: &index };
    let mut sizes = None;
    if needs_sizes {
        sizes::add_vanished_inlinees(&mut copies, &profiled, reader, &mut paths)?;
        sizes = Some(Sizes::new(copies, &paths, &names));
    }
    drop(paths);

    let names_in_probes = callees::names_in_probes(binary, &profiled, naming, reader)?;
    symbols.callees = callees::by_entry_address(binary, &profiled, naming, &names_in_probes, &mut names);
    if needs_sampled_probes {
        let probes = sampled_probes::read(binary, reader, &symbols.sampled, &mut symbols.paths)?;
        symbols.sampled_probes = Some(SampledProbes { checksums: index.checksums, ..probes });
    } else {
        symbols.probe_index = Some(index);
    }
    Ok(Symbolized { names, symbols, sizes })
}

/// All code that a line-based profile counts, or has in a context.
fn code_that_needs_lines(symbols: &Symbols, counts: &Counts) -> Vec<CodeRange> {
    let sampled = &symbols.sampled;
    let vtable_loads = counts.vtable_loads.iter().map(|loads| loads.instruction);
    let instructions = sampled.branch_sources().chain(sampled.calls.iter().copied()).chain(vtable_loads);

    let mut code: Vec<CodeRange> = symbols.spans.iter().map(|span| span.range.clone()).collect();
    code.extend(instructions.map(|address| address..address.next()));
    code.extend(sampled.range_extents());
    code
}

/// The functions that the counts touch, with repeats.
fn profiled_functions(binary: &Binary, sampled: &SampledCode) -> Vec<FunctionId> {
    let range_starts = sampled.ranges.par_iter().map(|range| range.start);
    let branch_ends = sampled.branches.par_iter().flat_map_iter(|branch| [branch.source, branch.target]);
    // llvm-profgen has the addresses of callers only in probe mode, and sizes follow from which functions it knows.
    let calls = if binary.probes.is_some() { &sampled.calls[..] } else { &[] };
    let addresses = range_starts.chain(branch_ends).chain(calls.par_iter().copied());
    let functions = addresses.filter_map(|address| binary.functions.function_at(address));
    let distinct = functions.fold(HashSet::default, |mut distinct, function| {
        distinct.insert(function);
        distinct
    });
    distinct.flatten_iter().collect()
}

/// The functions of the binary that have the name of some node of `tree`.
fn functions_in_tree(binary: &Binary, tree: &Tree) -> Result<Vec<FunctionId>> {
    let mut in_tree = HashSet::default();
    tree.for_each_under(Tree::ROOT, &mut |node| {
        in_tree.insert(tree.name(node));
    });
    if tree.names.are_hashes {
        let guids: HashSet<Guid> = in_tree.into_iter().map(|name| tree.names.guid(name)).collect();
        return function_names::with_guids(binary, &guids);
    }
    let hashes: HashSet<NameHash> = in_tree.into_iter().map(|name| NameHash::of(tree.names.get(name))).collect();
    let functions = &binary.functions;
    Ok(functions.ids().filter(|&function| hashes.contains(&functions.get(function).hash)).collect())
}
