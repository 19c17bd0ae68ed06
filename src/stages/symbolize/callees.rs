//! Finds the entry addresses of the profiled functions, with the name under which a profile counts calls to each.
//!
//! A sampled branch is a call exactly if its target is one of these addresses.

use foldhash::HashMap;

use super::function_names::NamedFunction;
use crate::base::address::{CodeAddress, CodeRange};
use crate::binary::Binary;
use crate::binary::functions::Origin;
use crate::formats::dwarf::Naming;
use crate::formats::elf::symbols::canonical_name;
use crate::model::function::FunctionId;
use crate::model::profile::names::{NameId, Names};
use crate::model::symbols::Symbols;

pub fn by_entry_address(
    binary: &Binary,
    profiled: &[NamedFunction],
    naming: Naming,
    symbols: &Symbols,
    names: &mut Names,
) -> HashMap<CodeAddress, NameId> {
    let functions = &binary.functions;
    let mut callees = HashMap::default();
    for function in profiled {
        // A branch to a part of a function is no call of that function.
        if function.is_part {
            continue;
        }
        let mut name = function.name;
        // Where DWARF and the symbols disagree, the probes have the name that the compiler will look for.
        if functions.get(function.id).origin == Origin::Mismatched {
            name = name_in_probes(entry_ranges(binary, function.id, naming), symbols).unwrap_or(name);
        }
        let canonical = canonical_name(names.get(name)).to_vec();
        let callee = names.intern(&canonical);
        for range in entry_ranges(binary, function.id, naming) {
            // Several functions can have one address, and only one of them owns it.
            if functions.function_at(range.start) == Some(function.id) {
                callees.insert(range.start, callee);
            }
        }
    }
    callees
}

/// The address ranges of a function at whose start it can be called.
fn entry_ranges(binary: &Binary, function: FunctionId, naming: Naming) -> impl Iterator<Item = CodeRange> {
    let functions = &binary.functions;
    let counts_clones = naming == Naming::BySource;
    functions.ranges(function).filter(move |range| {
        functions.starting_at(range.start).is_some_and(|found| found.is_entry || (counts_clones && found.is_clone))
    })
}

/// The outermost function of the first probe in `ranges`.
fn name_in_probes(mut ranges: impl Iterator<Item = CodeRange>, symbols: &Symbols) -> Option<NameId> {
    let probes = symbols.probes.as_ref()?;
    let (first_probe, _) = ranges.find_map(|range| probes.within(range).next())?;
    let path = probes.path_of(first_probe);
    match symbols.paths.callers(path).last() {
        Some((outermost, _)) => Some(outermost),
        None => Some(symbols.paths.name(path)),
    }
}
