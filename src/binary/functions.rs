//! The binary's functions and their address ranges.
//!
//! A function is a name: same-named statics, clones and split parts are one function with several ranges. Names are
//! kept as hashes here, and read again for the few functions that turn out to be sampled.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::base::address::{CodeAddress, CodeRange, ElfAddress};
use crate::base::error::Result;
use crate::formats::dwarf::suffixes::{Derivation, source_name};
use crate::formats::dwarf::{DieRef, Subprogram};
use crate::formats::elf::symbols::{Home, SymbolName, SymbolTable, canonical_name, origin_name};
use crate::model::function::{FunctionId, NameHash};
use crate::model::layout::Layout;
use crate::model::profile::names::Guid;

/// Where a function's name can be read.
#[derive(Clone, Copy)]
pub enum NameSource {
    Dwarf(DieRef),
    /// The symbol's name, less its suffixes.
    Symbol(SymbolName),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Dwarf,
    /// A symbol covers code that DWARF does not.
    Recovered,
    /// A symbol in it has another name.
    Mismatched,
}

pub struct Function {
    pub name: NameSource,
    pub hash: NameHash,
    pub origin: Origin,
}

#[derive(Clone)]
pub struct FunctionRange {
    pub range: CodeRange,
    pub function: FunctionId,
    /// Whether a branch to the range's start is a call of the function.
    pub is_entry: bool,
    /// Whether the range is a whole copy of the function, such as `f.specialized.1`.
    pub is_clone: bool,
}

#[derive(Default)]
pub struct Functions {
    functions: Vec<Function>,
    /// Every range, by function and then in the order listed.
    listed: Vec<(FunctionId, CodeRange)>,
    /// One range per start address, sorted. The first function to claim a start keeps it.
    by_address: Vec<FunctionRange>,
    /// GUIDs of the other names that symbols give to mismatched functions.
    aliases: Vec<(FunctionId, Guid)>,
}

#[derive(Default)]
struct Builder {
    table: Functions,
    by_name: HashMap<NameHash, FunctionId>,
    by_start: BTreeMap<CodeAddress, FunctionRange>,
}

impl Functions {
    /// With `recover`, the symbol table adds the functions that DWARF lacks or names otherwise.
    pub fn new(subprograms: &[Subprogram], symbols: &SymbolTable, layout: &Layout, recover: bool) -> Result<Self> {
        let mut builder = Builder::default();
        for subprogram in subprograms {
            if let Some(name) = subprogram.function {
                builder.add(name, NameSource::Dwarf(subprogram.die), subprogram.range.clone());
            }
        }
        if recover {
            builder.recover(symbols, layout)?;
        }
        let Builder { mut table, by_name, by_start } = builder;
        table.by_address = by_start.into_values().collect();
        table.listed.sort_by_key(|&(function, _)| function);
        table.aliases.sort_unstable();
        table.flag_entries(symbols, layout, &by_name)?;
        Ok(table)
    }

    /// A range is an entry unless it is a part that was split off, such as `f.cold`.
    fn flag_entries(
        &mut self,
        symbols: &SymbolTable,
        layout: &Layout,
        by_name: &HashMap<NameHash, FunctionId>,
    ) -> Result<()> {
        let names = symbols.names();
        symbols.for_each(|symbol| {
            let address = layout.code_address(symbol.address).filter(|_| symbol.home == Home::Code);
            let Some(index) = address.and_then(|address| self.index_containing(address)) else { return Ok(()) };
            let FunctionRange { function, is_entry, .. } = self.by_address[index];
            if is_entry || self.get(function).origin != Origin::Dwarf || self.ranges(function).len() == 1 {
                self.by_address[index].is_entry = true;
                return Ok(());
            }
            let name = names.get(symbol.name)?;
            let is_own = |name: &[u8]| by_name.get(&NameHash::of(name)) == Some(&function);
            let (source, derivation) = source_name(&name);
            self.by_address[index].is_entry = is_own(canonical_name(&name));
            self.by_address[index].is_clone |= derivation == Derivation::Whole && is_own(source);
            Ok(())
        })
    }

    pub fn get(&self, function: FunctionId) -> &Function {
        &self.functions[function.0 as usize]
    }

    pub fn ids(&self) -> impl Iterator<Item = FunctionId> + use<> {
        (0..self.functions.len() as u32).map(FunctionId)
    }

    pub fn by_address(&self) -> &[FunctionRange] {
        &self.by_address
    }

    pub fn ranges(&self, function: FunctionId) -> impl ExactSizeIterator<Item = CodeRange> {
        of_function(&self.listed, function).iter().map(|(_, range)| range.clone())
    }

    pub fn aliases(&self, function: FunctionId) -> impl Iterator<Item = Guid> {
        of_function(&self.aliases, function).iter().map(|&(_, guid)| guid)
    }

    pub fn containing(&self, address: CodeAddress) -> Option<&FunctionRange> {
        self.index_containing(address).map(|index| &self.by_address[index])
    }

    pub fn function_at(&self, address: CodeAddress) -> Option<FunctionId> {
        self.containing(address).map(|range| range.function)
    }

    pub fn starting_at(&self, address: CodeAddress) -> Option<&FunctionRange> {
        self.containing(address).filter(|range| range.range.start == address)
    }

    fn index_containing(&self, address: CodeAddress) -> Option<usize> {
        let index = self.by_address.partition_point(|entry| entry.range.start <= address).checked_sub(1)?;
        (address < self.by_address[index].range.end).then_some(index)
    }
}

fn of_function<T>(sorted: &[(FunctionId, T)], function: FunctionId) -> &[(FunctionId, T)] {
    let rest = &sorted[sorted.partition_point(|(other, _)| *other < function)..];
    &rest[..rest.partition_point(|(other, _)| *other == function)]
}

impl Builder {
    fn add(&mut self, hash: NameHash, name: NameSource, range: CodeRange) -> FunctionId {
        let functions = &mut self.table.functions;
        let function = *self.by_name.entry(hash).or_insert_with(|| {
            functions.push(Function { name, hash, origin: Origin::Dwarf });
            FunctionId(functions.len() as u32 - 1)
        });
        self.table.listed.push((function, range.clone()));
        self.by_start.entry(range.start).or_insert(FunctionRange { range, function, is_entry: false, is_clone: false });
        function
    }

    fn recover(&mut self, symbols: &SymbolTable, layout: &Layout) -> Result<()> {
        let names = symbols.names();
        symbols.for_each(|symbol| {
            let start = layout.code_address(symbol.address).filter(|_| symbol.is_function && symbol.size != 0);
            let Some(start) = start else { return Ok(()) };
            let name = names.get(symbol.name)?;
            let name = origin_name(&name);
            let below = self.by_start.range(..=start).next_back().map(|(_, entry)| entry);
            let (function, origin) = match below.filter(|entry| start < entry.range.end).map(|entry| entry.function) {
                Some(owner) if self.by_name.get(&NameHash::of(name)) == Some(&owner) => return Ok(()),
                Some(owner) => {
                    self.table.aliases.push((owner, Guid::of(name)));
                    (owner, Origin::Mismatched)
                }
                None => {
                    let range = layout.clamp(symbol.address, ElfAddress(symbol.address.0.saturating_add(symbol.size)));
                    (self.add(NameHash::of(name), NameSource::Symbol(symbol.name), range), Origin::Recovered)
                }
            };
            self.table.functions[function.0 as usize].origin = origin;
            Ok(())
        })
    }
}
