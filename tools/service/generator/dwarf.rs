//! Writes the DWARF 4 that a probe-based profile needs: where each function and each inlined copy is.
//!
//! The pre-inliner takes its sizes from these. There are no line tables, types or variables.

use std::ops::Range;

use foldhash::HashMap;
use gimli::constants::*;

use super::code::Record;
use super::elf::{Sections, push_uleb128};
use super::source::{FunctionId, Source};

/// The codes of the entries of [`ABBREVIATIONS`].
const UNIT: u8 = 1;
const ABSTRACT_FUNCTION: u8 = 2;
const FUNCTION: u8 = 3;
const INLINED_CALL: u8 = 4;

type Attribute = (DwAt, DwForm);
const LOW_PC: Attribute = (DW_AT_low_pc, DW_FORM_addr);
const HIGH_PC: Attribute = (DW_AT_high_pc, DW_FORM_data4);
const NAME: Attribute = (DW_AT_linkage_name, DW_FORM_strp);
const ORIGIN: Attribute = (DW_AT_abstract_origin, DW_FORM_ref4);
const DISCRIMINATOR: Attribute = (DW_AT_GNU_discriminator, DW_FORM_udata);
const ABBREVIATIONS: [(u8, DwTag, DwChildren, &[Attribute]); 4] = [
    (UNIT, DW_TAG_compile_unit, DW_CHILDREN_yes, &[LOW_PC, HIGH_PC]),
    (ABSTRACT_FUNCTION, DW_TAG_subprogram, DW_CHILDREN_no, &[NAME]),
    (FUNCTION, DW_TAG_subprogram, DW_CHILDREN_yes, &[LOW_PC, HIGH_PC, NAME]),
    (INLINED_CALL, DW_TAG_inlined_subroutine, DW_CHILDREN_yes, &[LOW_PC, HIGH_PC, ORIGIN, DISCRIMINATOR]),
];

pub struct Dwarf {
    info: Vec<u8>,
    strings: Vec<u8>,
    /// Where each function's name is in `strings`.
    names: Vec<u32>,
    unit_start: usize,
    /// Where in the present unit each inlinee has its abstract entry.
    origins: HashMap<FunctionId, u32>,
}

impl Dwarf {
    pub fn new(source: &Source) -> Self {
        let mut strings = Vec::new();
        let mut names = Vec::new();
        for function in &source.functions {
            names.push(strings.len() as u32);
            strings.extend(function.name.as_bytes());
            strings.push(0);
        }
        Self { info: Vec::new(), strings, names, unit_start: 0, origins: HashMap::default() }
    }

    /// Adds a unit of neighbouring functions.
    pub fn add_unit(&mut self, functions: &[Record]) {
        self.unit_start = self.info.len();
        self.origins.clear();
        // The length, version 4, the offset of the abbreviations, and the size of an address.
        self.info.extend([0, 0, 0, 0, 4, 0, 0, 0, 0, 0, 8]);
        self.start_entry(UNIT, &(functions[0].addresses.start..functions[functions.len() - 1].addresses.end));
        for function in functions {
            self.add_origins(function);
            self.start_entry(FUNCTION, &function.addresses);
            self.info.extend(self.names[function.function].to_le_bytes());
            self.add_children(function);
        }
        self.info.push(0);
        let len = (self.info.len() - self.unit_start - 4) as u32;
        self.info[self.unit_start..][..4].copy_from_slice(&len.to_le_bytes());
    }

    pub fn finish(self, sections: &mut Sections) {
        let table = &mut sections.debug_abbrev;
        for (code, tag, children, attributes) in ABBREVIATIONS {
            table.extend([code, tag.0 as u8, children.0]);
            for (name, form) in attributes {
                push_uleb128(table, name.0.into());
                push_uleb128(table, form.0.into());
            }
            table.extend([0, 0]);
        }
        table.push(0);
        sections.debug_info = self.info;
        sections.debug_str = self.strings;
    }

    fn add_origins(&mut self, caller: &Record) {
        for inlinee in &caller.inlinees {
            self.origins.entry(inlinee.function).or_insert_with(|| {
                let offset = (self.info.len() - self.unit_start) as u32;
                self.info.push(ABSTRACT_FUNCTION);
                self.info.extend(self.names[inlinee.function].to_le_bytes());
                offset
            });
            self.add_origins(inlinee);
        }
    }

    /// As from a compiler, an inlined call that left no instruction gets no entry.
    fn add_children(&mut self, caller: &Record) {
        for inlinee in caller.inlinees.iter().filter(|inlinee| !inlinee.addresses.is_empty()) {
            self.start_entry(INLINED_CALL, &inlinee.addresses);
            self.info.extend(self.origins[&inlinee.function].to_le_bytes());
            // Three set bits say that a probe's index follows.
            push_uleb128(&mut self.info, inlinee.call_site << 3 | 0b111);
            self.add_children(inlinee);
        }
        self.info.push(0);
    }

    fn start_entry(&mut self, code: u8, addresses: &Range<u32>) {
        self.info.push(code);
        self.info.extend(u64::from(addresses.start).to_le_bytes());
        self.info.extend((addresses.end - addresses.start).to_le_bytes());
    }
}
