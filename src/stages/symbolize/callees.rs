//! Finds the entry addresses of the profiled functions, with the name under which a profile counts calls to each.
//!
//! A sampled branch is a call exactly if its target is one of these addresses.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::function_names::NamedFunction;
use crate::base::address::{CodeAddress, CodeRange, coalesce, overlaps};
use crate::base::error::Result;
use crate::binary::Binary;
use crate::binary::functions::Origin;
use crate::formats::dwarf::Naming;
use crate::formats::elf::symbols::canonical_name;
use crate::formats::probes::ProbeReader;
use crate::model::function::FunctionId;
use crate::model::profile::names::{NameId, Names};
use crate::model::symbols::probes::Records;

pub fn by_entry_address(
    binary: &Binary,
    profiled: &[NamedFunction],
    naming: Naming,
    names_in_probes: &HashMap<FunctionId, NameId>,
    names: &mut Names,
) -> HashMap<CodeAddress, NameId> {
    let functions = &binary.functions;
    let mut callees = HashMap::default();
    for function in profiled {
        // A branch to a part of a function is no call of that function.
        if function.is_part {
            continue;
        }
        // Where DWARF and the symbols disagree, the probes have the name that the compiler will look for.
        let name = names_in_probes.get(&function.id).copied().unwrap_or(function.name);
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

/// For each function whose names in DWARF and in the symbols disagree: the outermost function of its first probe.
pub fn names_in_probes(
    binary: &Binary,
    profiled: &[NamedFunction],
    naming: Naming,
    reader: ProbeReader,
) -> Result<HashMap<FunctionId, NameId>> {
    let mismatched = profiled.iter().filter(|function| binary.functions.get(function.id).origin == Origin::Mismatched);
    let mut code: Vec<CodeRange> =
        mismatched.clone().flat_map(|function| entry_ranges(binary, function.id, naming)).collect();
    coalesce(&mut code);
    if code.is_empty() {
        return Ok(HashMap::default());
    }

    let mut outermost_at = BTreeMap::new();
    let find = |records: Records| {
        let mut found = Vec::new();
        for (path, probes) in records.iter() {
            let addresses = probes.iter().map(|probe| probe.address).filter(|address| !address.is_external());
            for address in addresses.filter(|&address| overlaps(&code, address..address.next()).next().is_some()) {
                found.push((address, records.paths.outermost(path)));
            }
        }
        found
    };
    reader.read(&reader.index.starts, find, |found| {
        for (address, outermost) in found {
            outermost_at.entry(address).or_insert(outermost);
        }
    })?;

    let mut names = HashMap::default();
    for function in mismatched {
        let mut ranges = entry_ranges(binary, function.id, naming).filter(|range| !range.is_empty());
        if let Some((_, &name)) = ranges.find_map(|range| outermost_at.range(range).next()) {
            names.insert(function.id, name);
        }
    }
    Ok(names)
}
