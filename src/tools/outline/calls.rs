//! Takes a binary, and gives the calls in its code, each with the name under which a profile counts it, and the
//! ingredients of its other instructions.

use foldhash::{HashMap, HashSet};

use super::Mark;
use super::builder::Builder;
use crate::base::address::{CodeAddress, CodeRange};
use crate::base::error::Result;
use crate::binary::Binary;
use crate::binary::patches::ThunkKind;
use crate::formats::dwarf::Naming;
use crate::formats::dwarf::suffixes::{Derivation, source_name};
use crate::formats::elf::symbols::{Home, canonical_name};
use crate::formats::x86;
use crate::model::instruction::Class;
use crate::model::profile::names::{Guid, Names};
use crate::stages::symbolize::function_names;

pub struct Entries {
    /// The function that a branch to each of these addresses calls.
    callees: HashMap<CodeAddress, Guid>,
    /// For each wanted function that has an entry, whether its debug info lacks its first line.
    pub wanted: HashMap<Guid, bool>,
    /// Whether any function has one.
    pub has_first_lines: bool,
}

pub struct MarkedInstruction {
    pub address: CodeAddress,
    pub mark: Mark,
}

impl Entries {
    /// The build gains the functions that have code of their own, and those that were folded into them.
    pub fn read(binary: &Binary, builder: &mut Builder) -> Result<Self> {
        let functions = &binary.functions;
        let mut names = Names::default();
        let named = function_names::read(binary, functions.ids().collect(), Naming::BySource, &mut names)?;
        let mut callees = HashMap::default();
        let mut without_first_line = HashSet::default();
        for function in named.iter().filter(|function| !function.is_part) {
            let name = canonical_name(names.get(function.name));
            let guid = Guid::of(name);
            builder.function(guid, name);
            if function.lacks_first_line {
                without_first_line.insert(guid);
            }
            for range in functions.ranges(function.id) {
                let Some(owner) = functions.starting_at(range.start) else { continue };
                let is_thunk = binary.code.patches().thunk_at(range.start).is_some();
                if owner.function == function.id && (owner.is_entry || owner.is_clone) && !is_thunk {
                    callees.insert(range.start, guid);
                }
            }
        }
        let has_first_lines = named.iter().any(|function| !function.lacks_first_line);
        let mut entries = Self { callees, wanted: HashMap::default(), has_first_lines };
        entries.read_symbols(binary, &without_first_line, builder)?;
        Ok(entries)
    }

    /// Finds the folded functions, and the wanted ones. Only symbols are sure to have linkage names.
    fn read_symbols(
        &mut self,
        binary: &Binary,
        without_first_line: &HashSet<Guid>,
        builder: &mut Builder,
    ) -> Result<()> {
        let names = binary.symbols.names();
        binary.symbols.for_each(|symbol| {
            if symbol.home == Home::Code
                && symbol.is_function
                && let Some(&owner) =
                    binary.layout.code_address(symbol.address).and_then(|start| self.callees.get(&start))
            {
                let symbol_name = names.get(symbol.name)?;
                let (name, derivation) = source_name(&symbol_name);
                let guid = Guid::of(name);
                if builder.wanted.functions.contains(&guid) {
                    self.wanted.insert(guid, without_first_line.contains(&owner));
                }
                if guid != owner && derivation == Derivation::Whole {
                    builder.function(guid, name);
                    builder.build.folded.insert(guid, owner);
                }
            }
            Ok(())
        })
    }

    /// The mark of a call that goes to `target`, if that is known.
    pub fn mark(&self, target: Option<CodeAddress>) -> Mark {
        match target.and_then(|target| self.callees.get(&target)) {
            Some(&callee) => Mark::Call(callee),
            None => Mark::UnknownCall,
        }
    }

    /// The calls and tail calls in `code`, which is sorted and disjoint, and perhaps the ingredients of the rest.
    pub fn marks_in(&self, binary: &Binary, code: &[CodeRange], has_ingredients: bool) -> Vec<MarkedInstruction> {
        let mut marks = Vec::new();
        let mut position = CodeAddress(0);
        for range in code {
            position = position.max(range.start);
            while position < range.end
                && let Some((stretch, bytes)) = binary.code.stretch(position)
            {
                let len = (stretch.end.0 - stretch.start.0) as usize;
                x86::sweep(&bytes, len.min(bytes.len()), |offset, _, class| {
                    let address = CodeAddress(stretch.start.0 + offset as u32);
                    if let Some(mark) = self.call_at(binary, address, class, &bytes[offset..]) {
                        marks.push(MarkedInstruction { address, mark });
                    } else if has_ingredients && class == Class::Plain {
                        let found = x86::ingredients(&bytes[offset..]).map(Mark::Code);
                        marks.extend(found.map(|mark| MarkedInstruction { address, mark }));
                    }
                });
                position = stretch.end;
            }
        }
        marks
    }

    /// `bytes` start with the instruction at `address`.
    fn call_at(&self, binary: &Binary, address: CodeAddress, class: Class, bytes: &[u8]) -> Option<Mark> {
        let target = || address.offset_by(x86::branch_distance(bytes)?);
        match class {
            Class::Call | Class::IndirectJump => Some(self.mark(target())),
            Class::Jump | Class::Conditional => {
                let target = target()?;
                let is_tail_call = match binary.code.patches().thunk_at(target) {
                    Some(thunk) => thunk.kind != ThunkKind::Return,
                    None => self.callees.contains_key(&target) || binary.functions.containing(target).is_none(),
                };
                is_tail_call.then(|| self.mark(Some(target)))
            }
            _ => None,
        }
    }
}
