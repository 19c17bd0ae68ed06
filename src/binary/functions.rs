//! Takes the subprograms of the debug info and the symbols, and gives the binary's functions and their addresses.
//!
//! A function is a name: same-named statics, clones and split parts are one function with several ranges. Names are
//! kept as hashes here, and read again for the few functions that turn out to be sampled.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::base::address::{CodeAddress, CodeRange, ElfAddress};
use crate::base::error::Result;
use crate::base::id::IdVec;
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

/// How the debug info and the symbol table agree on a function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// DWARF describes it, and no symbol was found to differ.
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

/// Consecutive addresses of one function.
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
    functions: IdVec<FunctionId, Function>,
    /// Every range, sorted by function, and then in the order of the debug info.
    by_function: Vec<(FunctionId, CodeRange)>,
    /// One range per start address, sorted. Where several functions start at one address, the first is kept.
    by_address: Vec<FunctionRange>,
    /// The GUIDs of the other names that symbols give to mismatched functions, sorted.
    aliases: Vec<(FunctionId, Guid)>,
}

#[derive(Default)]
struct Builder {
    table: Functions,
    by_name: HashMap<NameHash, FunctionId>,
    by_start: BTreeMap<CodeAddress, FunctionRange>,
}

impl Functions {
    /// With `recovers`, the symbol table adds the functions that DWARF lacks or names otherwise.
    pub fn new(subprograms: &[Subprogram], symbols: &SymbolTable, layout: &Layout, recovers: bool) -> Result<Self> {
        let mut builder = Builder::default();
        for subprogram in subprograms {
            if let Some(name) = subprogram.function {
                builder.add(name, NameSource::Dwarf(subprogram.die), subprogram.range.clone());
            }
        }
        if recovers {
            builder.recover(symbols, layout)?;
        }
        let Builder { mut table, by_name, by_start } = builder;
        table.by_address = by_start.into_values().collect();
        table.by_function.sort_by_key(|&(function, _)| function);
        table.aliases.sort_unstable();
        table.mark_entries(symbols, layout, &by_name)?;
        Ok(table)
    }

    /// A range is an entry unless it is a part that was split off, such as `f.cold`.
    fn mark_entries(
        &mut self,
        symbols: &SymbolTable,
        layout: &Layout,
        by_name: &HashMap<NameHash, FunctionId>,
    ) -> Result<()> {
        let names = symbols.names();
        symbols.for_each(|symbol| {
            if symbol.home != Home::Code {
                return Ok(());
            }
            let Some(address) = layout.code_address(symbol.address) else { return Ok(()) };
            let Some(index) = self.index_containing(address) else { return Ok(()) };
            let function = self.by_address[index].function;
            let may_be_part = self.get(function).origin == Origin::Dwarf && self.ranges(function).len() != 1;
            let range = &mut self.by_address[index];
            if range.is_entry || !may_be_part {
                range.is_entry = true;
                return Ok(());
            }
            // Only the symbol's name tells a part from the function itself.
            let name = names.get(symbol.name)?;
            let names_function = |name: &[u8]| by_name.get(&NameHash::of(name)) == Some(&function);
            range.is_entry = names_function(canonical_name(&name));
            let (source, derivation) = source_name(&name);
            if derivation == Derivation::Whole && names_function(source) {
                range.is_clone = true;
            }
            Ok(())
        })
    }

    pub fn get(&self, function: FunctionId) -> &Function {
        &self.functions[function]
    }

    pub fn ids(&self) -> impl Iterator<Item = FunctionId> + use<> {
        self.functions.keys()
    }

    /// One range for each address at which a function starts, sorted.
    pub fn by_address(&self) -> &[FunctionRange] {
        &self.by_address
    }

    pub fn ranges(&self, function: FunctionId) -> impl ExactSizeIterator<Item = CodeRange> {
        of_function(&self.by_function, function).iter().map(|(_, range)| range.clone())
    }

    /// The other names that symbols give to the function.
    pub fn aliases(&self, function: FunctionId) -> impl Iterator<Item = Guid> {
        of_function(&self.aliases, function).iter().map(|&(_, guid)| guid)
    }

    pub fn containing(&self, address: CodeAddress) -> Option<&FunctionRange> {
        self.index_containing(address).map(|index| &self.by_address[index])
    }

    pub fn function_at(&self, address: CodeAddress) -> Option<FunctionId> {
        self.containing(address).map(|range| range.function)
    }

    /// The function at `address`, with addresses around it for which the answer is the same.
    pub fn function_around(&self, address: CodeAddress) -> Option<(CodeRange, FunctionId)> {
        let index = self.index_containing(address)?;
        let FunctionRange { range, function, .. } = &self.by_address[index];
        let end = self.by_address.get(index + 1).map_or(range.end, |next| range.end.min(next.range.start));
        Some((range.start..end, *function))
    }

    pub fn starting_at(&self, address: CodeAddress) -> Option<&FunctionRange> {
        self.containing(address).filter(|range| range.range.start == address)
    }

    fn index_containing(&self, address: CodeAddress) -> Option<usize> {
        let after = self.by_address.partition_point(|entry| entry.range.start <= address);
        let index = after.checked_sub(1)?;
        (address < self.by_address[index].range.end).then_some(index)
    }
}

/// The items of one function in a list that is sorted by function.
fn of_function<T>(sorted: &[(FunctionId, T)], function: FunctionId) -> &[(FunctionId, T)] {
    let start = sorted.partition_point(|(other, _)| *other < function);
    let len = sorted[start..].partition_point(|(other, _)| *other == function);
    &sorted[start..start + len]
}

impl Builder {
    /// Adds a range to the function of that name, which is made if it is new.
    fn add(&mut self, hash: NameHash, name: NameSource, range: CodeRange) -> FunctionId {
        let functions = &mut self.table.functions;
        let add_function = || functions.push_and_get_key(Function { name, hash, origin: Origin::Dwarf });
        let function = *self.by_name.entry(hash).or_insert_with(add_function);
        self.table.by_function.push((function, range.clone()));
        self.by_start.entry(range.start).or_insert(FunctionRange { range, function, is_entry: false, is_clone: false });
        function
    }

    /// Adds the functions that only the symbol table has, and notes those that it names otherwise.
    fn recover(&mut self, symbols: &SymbolTable, layout: &Layout) -> Result<()> {
        let names = symbols.names();
        symbols.for_each(|symbol| {
            if !symbol.is_function || symbol.size == 0 {
                return Ok(());
            }
            let Some(start) = layout.code_address(symbol.address) else { return Ok(()) };
            let name = names.get(symbol.name)?;
            let name = origin_name(&name);
            let hash = NameHash::of(name);
            match self.function_at(start) {
                Some(function) if self.by_name.get(&hash) == Some(&function) => {}
                Some(function) => {
                    self.table.aliases.push((function, Guid::of(name)));
                    self.table.functions[function].origin = Origin::Mismatched;
                }
                None => {
                    let end = ElfAddress(symbol.address.0.saturating_add(symbol.size));
                    let function = self.add(hash, NameSource::Symbol(symbol.name), layout.clamp(symbol.address, end));
                    self.table.functions[function].origin = Origin::Recovered;
                }
            }
            Ok(())
        })
    }

    fn function_at(&self, address: CodeAddress) -> Option<FunctionId> {
        let (_, below) = self.by_start.range(..=address).next_back()?;
        (address < below.range.end).then_some(below.function)
    }
}
