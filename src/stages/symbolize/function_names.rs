//! Reads the names of functions from DWARF or from the symbol table.
//!
//! A [`Binary`] keeps only a hash of each name, since few of its functions turn out to be sampled.

use std::sync::Mutex;

use foldhash::HashSet;

use crate::base::address::CodeRange;
use crate::base::error::Result;
use crate::base::{lock, unshare};
use crate::binary::Binary;
use crate::binary::functions::NameSource;
use crate::formats::dwarf::suffixes::Derivation;
use crate::formats::dwarf::{Description, Naming};
use crate::formats::elf::symbols::origin_name;
use crate::model::function::FunctionId;
use crate::model::profile::names::{Guid, NameId, Names};

pub struct NamedFunction {
    pub id: FunctionId,
    pub name: NameId,
    /// Whether it is only a part of the function that has the name.
    pub is_part: bool,
    /// Whether it was compiled with debug info that has too little to count its lines from.
    pub lacks_first_line: bool,
}

/// Gives each distinct function with its name, sorted by id.
pub fn read(
    binary: &Binary,
    mut functions: Vec<FunctionId>,
    naming: Naming,
    names: &mut Names,
) -> Result<Vec<NamedFunction>> {
    functions.sort_unstable();
    functions.dedup();
    let names = Mutex::new(names);
    let named = Mutex::new(Vec::with_capacity(functions.len()));
    describe_each(binary, functions, naming, |id, description| {
        let is_part = description.derivation != Derivation::Whole;
        let is_compiled = match binary.functions.get(id).name {
            NameSource::Dwarf(die) => !binary.debug_info.is_assembly(die),
            NameSource::Symbol(_) => false,
        };
        let lacks_first_line = is_compiled && !is_part && !description.is_artificial && description.declared_line == 0;
        let name = lock(&names).intern(&description.name.unwrap_or_default());
        lock(&named).push(NamedFunction { id, name, is_part, lacks_first_line });
    })?;
    let mut named = unshare(named);
    named.sort_unstable_by_key(|function| function.id);
    Ok(named)
}

/// The address ranges of all `functions`.
pub fn ranges_of(binary: &Binary, functions: &[NamedFunction]) -> impl Iterator<Item = CodeRange> {
    functions.iter().flat_map(|function| binary.functions.ranges(function.id))
}

/// The functions whose names have one of these GUIDs, in no particular order.
pub fn with_guids(binary: &Binary, guids: &HashSet<Guid>) -> Result<Vec<FunctionId>> {
    let found = Mutex::new(Vec::new());
    describe_each(binary, binary.functions.ids(), Naming::AsStated, |id, description| {
        if description.name.is_some_and(|name| guids.contains(&Guid::of(&name))) {
            lock(&found).push(id);
        }
    })?;
    Ok(unshare(found))
}

/// Calls `found` with the description of each function, from any thread.
fn describe_each(
    binary: &Binary,
    functions: impl IntoIterator<Item = FunctionId>,
    naming: Naming,
    found: impl Fn(FunctionId, Description) + Sync,
) -> Result<()> {
    let symbol_names = binary.symbols.names();
    let mut dies = Vec::new();
    for function in functions {
        match binary.functions.get(function).name {
            NameSource::Dwarf(die) => dies.push((die, function)),
            NameSource::Symbol(symbol) => {
                let name = origin_name(&symbol_names.get(symbol)?).to_vec();
                found(function, Description { name: Some(name), ..Description::default() });
            }
        }
    }
    binary.debug_info.describe(&mut dies, naming, |&function, description| found(function, description))
}
