//! Lays the functions out as x86-64 instructions, with their symbols, pseudo probes and DWARF.
//!
//! It takes the [`Source`], and gives the sections of the file, and the [`ControlFlow`] of the functions that run. The
//! instructions decode and their branches lead where the trace says, but they compute nothing.

use std::ops::Range;

use super::dwarf::Dwarf;
use super::elf::{Sections, TEXT_ADDRESS, push_sleb128, push_uleb128};
use super::random::Random;
use super::shape::BinaryShape;
use super::source::{FunctionId, Source, Statement};

/// The chances that a block has a plain instruction, and that it ends in a conditional branch.
const HAS_INSTRUCTION: f64 = 0.85;
const HAS_BRANCH: f64 = 0.2;
const LOOPS: f64 = 0.08;
const LOOP_REPEATS: f64 = 0.75;
/// How often a forward branch is taken: each has one of these probabilities. Most always go one way.
const BIASES: [f64; 8] = [0.0, 0.0, 0.0, 0.0, 0.03, 0.5, 0.97, 1.0];
/// The same for the branch around a call of the logic.
const SKIPS_LOGIC: [f64; 4] = [0.3, 0.7, 0.97, 1.0];
/// This share of the utilities, the hottest, make calls only on paths that never run.
const LEAF_UTILITIES: f64 = 0.1;
const FUNCTIONS_PER_UNIT: usize = 50;

const PROLOGUE: &[u8] = &[0x55, 0x48, 0x89, 0xe5];
const POP_RBP: &[u8] = &[0x5d];
const RET: &[u8] = &[0xc3];
const CALL: &[u8] = &[0xe8, 0, 0, 0, 0];
const CALL_INDIRECT: &[u8] = &[0xff, 0x50, 0x10];
const JMP: &[u8] = &[0xe9, 0, 0, 0, 0];
const JNE: &[u8] = &[0x0f, 0x85, 0, 0, 0, 0];
const INT3: u8 = 0xcc;
/// `test`, `mov`, a load, a store and `lea`.
const PLAIN: [&[u8]; 5] = [
    &[0x85, 0xc0],
    &[0x48, 0x89, 0xc7],
    &[0x48, 0x8b, 0x45, 0xf8],
    &[0x48, 0x89, 0x44, 0x24, 0x08],
    &[0x48, 0x8d, 0x85, 0x00, 0xff, 0xff, 0xff],
];

/// An index into [`ControlFlow::segments`].
pub type SegmentId = u32;

/// The target of a branch until its function has been laid out.
const UNDECIDED: SegmentId = SegmentId::MAX;

/// Code that ends in a branch instruction, and has no other. The next segment starts where it ends.
pub struct Segment {
    pub start: u32,
    /// The address of the branch instruction.
    pub last: u32,
    pub exit: Exit,
}

#[derive(Clone, Copy)]
pub enum Exit {
    /// It is taken if 16 random bits are below `threshold`.
    Conditional {
        target: SegmentId,
        threshold: u32,
    },
    /// Its callees are `count` entries of [`ControlFlow::callees`].
    Call {
        first: u32,
        count: u32,
    },
    TailCall {
        callee: u32,
    },
    Return,
}

impl Exit {
    fn conditional(target: usize, probability: f64) -> Self {
        Self::Conditional { target: target as SegmentId, threshold: (probability * 65536.0) as u32 }
    }
}

/// The functions that run.
#[derive(Default)]
pub struct ControlFlow {
    pub segments: Vec<Segment>,
    pub callees: Vec<u32>,
    /// The segments of each function.
    pub functions: Vec<Range<SegmentId>>,
    /// Each block probe, in the order of the segments.
    pub blocks: Vec<Block>,
}

pub struct Block {
    pub segment: SegmentId,
    /// Tells apart all functions and all inlined copies.
    pub record: u32,
}

/// A function or an inlined copy of one, laid out.
pub struct Record {
    pub function: FunctionId,
    /// The index of the probe of the call that was inlined.
    pub call_site: usize,
    pub addresses: Range<u32>,
    pub inlinees: Vec<Record>,
    probes: Vec<Probe>,
}

struct Probe {
    index: usize,
    kind: ProbeKind,
    address: u32,
}

#[derive(Clone, Copy)]
enum ProbeKind {
    Block = 0,
    IndirectCall = 1,
    DirectCall = 2,
}

/// A direct call or jump, whose displacement ends at `end`.
struct Relocation {
    end: u32,
    callee: FunctionId,
}

pub struct Linker<'a> {
    source: &'a Source,
    random: &'a mut Random,
    sections: Sections,
    flow: ControlFlow,
    shape: BinaryShape,
    relocations: Vec<Relocation>,
    /// The function that is being laid out.
    current: FunctionId,
    /// Where the segment starts that is being filled.
    segment_start: u32,
}

impl<'a> Linker<'a> {
    pub fn link(source: &'a Source, random: &'a mut Random) -> (Sections, ControlFlow, BinaryShape) {
        let mut order: Vec<FunctionId> = (0..source.with_code).collect();
        random.shuffle(&mut order);
        let mut linker = Self {
            source,
            random,
            sections: Sections::default(),
            flow: ControlFlow { functions: vec![0..0; source.logic.end], ..ControlFlow::default() },
            shape: BinaryShape { functions: source.with_code, names: source.functions.len(), ..BinaryShape::default() },
            relocations: Vec::new(),
            current: 0,
            segment_start: 0,
        };
        let mut dwarf = Dwarf::new(source);
        let mut entries = vec![0; source.with_code];
        for unit in order.chunks(FUNCTIONS_PER_UNIT) {
            let records: Vec<Record> = unit.iter().map(|&id| linker.function(id)).collect();
            dwarf.add_unit(&records);
            for record in records {
                entries[record.function] = record.addresses.start;
            }
        }
        for Relocation { end, callee } in std::mem::take(&mut linker.relocations) {
            linker.patch(end, entries[callee]);
        }
        linker.write_descriptors();
        dwarf.finish(&mut linker.sections);
        linker.shape.code_bytes = linker.sections.text.len();
        linker.shape.probe_bytes = linker.sections.probes.len();
        (linker.sections, linker.flow, linker.shape)
    }

    fn function(&mut self, id: FunctionId) -> Record {
        let function = &self.source.functions[id];
        let text = &mut self.sections.text;
        text.resize(text.len().next_multiple_of(16), INT3);
        self.current = id;
        self.segment_start = self.address();
        let start = self.address();
        let first_segment = self.flow.segments.len();
        let first_block = self.flow.blocks.len();

        self.emit(PROLOGUE);
        let mut record = self.record(id, 0, 0);
        self.emit(POP_RBP);
        if let Some(callee) = function.tail_callee {
            let index = function.body.len() + 1;
            record.probes.push(Probe { index, kind: ProbeKind::DirectCall, address: self.address() });
            self.shape.inline_depths.add(0);
            self.end_segment(JMP, Exit::TailCall { callee: callee as u32 });
            self.relocations.push(Relocation { end: self.address(), callee });
        } else {
            self.end_segment(RET, Exit::Return);
        }
        record.addresses = start..self.address();
        self.choose_targets(first_segment);

        if self.source.runs(id) {
            self.flow.functions[id] = first_segment as SegmentId..self.flow.segments.len() as SegmentId;
        } else {
            self.flow.segments.truncate(first_segment);
            self.flow.blocks.truncate(first_block);
        }
        self.sections.add_symbol(&function.name, &record.addresses);
        self.write_probes(&record, &mut { start });
        record
    }

    fn record(&mut self, function: FunctionId, call_site: usize, depth: usize) -> Record {
        let start = self.address();
        let number = self.shape.records as u32;
        self.shape.records += 1;
        let mut probes = Vec::new();
        let mut inlinees = Vec::new();
        for (index, statement) in (1..).zip(&self.source.functions[function].body) {
            if let Statement::Call(callees) = statement {
                self.guard(callees);
            }
            let address = self.address();
            let kind = match statement {
                Statement::Block => self.block(number),
                Statement::Call(callees) => self.call(callees),
                &Statement::Inlined(inlinee) => {
                    inlinees.push(self.record(inlinee, index, depth + 1));
                    continue;
                }
            };
            probes.push(Probe { index, kind, address });
            self.shape.inline_depths.add(depth);
        }
        Record { function, call_site, addresses: start..self.address(), inlinees, probes }
    }

    fn block(&mut self, record: u32) -> ProbeKind {
        self.flow.blocks.push(Block { segment: self.flow.segments.len() as SegmentId, record });
        if self.random.chance(HAS_INSTRUCTION) {
            let instruction = PLAIN[self.random.below(PLAIN.len())];
            self.emit(instruction);
        }
        if self.random.chance(HAS_BRANCH) {
            self.end_segment(JNE, Exit::conditional(UNDECIDED as usize, 0.0));
        }
        ProbeKind::Block
    }

    /// Emits a branch around the call that follows, unless it is to an earlier utility. So most calls return soon.
    fn guard(&mut self, callees: &[FunctionId]) {
        let utilities = self.source.logic.start;
        let is_leaf = (self.current as f64) < utilities as f64 * LEAF_UTILITIES;
        let probability = if !is_leaf && callees.iter().all(|&callee| callee < utilities.min(self.current)) {
            return;
        } else if self.current < utilities {
            1.0
        } else {
            SKIPS_LOGIC[self.random.below(SKIPS_LOGIC.len())]
        };
        self.end_segment(JNE, Exit::conditional(self.flow.segments.len() + 2, probability));
    }

    fn call(&mut self, callees: &[FunctionId]) -> ProbeKind {
        let exit = Exit::Call { first: self.flow.callees.len() as u32, count: callees.len() as u32 };
        self.flow.callees.extend(callees.iter().map(|&callee| callee as u32));
        self.shape.call_probes += 1;
        if let &[callee] = callees {
            self.end_segment(CALL, exit);
            self.relocations.push(Relocation { end: self.address(), callee });
            ProbeKind::DirectCall
        } else {
            self.end_segment(CALL_INDIRECT, exit);
            ProbeKind::IndirectCall
        }
    }

    /// Gives each conditional branch of the function that was just laid out a target and a probability.
    fn choose_targets(&mut self, first: usize) {
        let last = self.flow.segments.len() - 1;
        for id in first..last {
            if let Exit::Conditional { target: UNDECIDED, .. } = self.flow.segments[id].exit {
                self.flow.segments[id].exit = self.draw_branch(first, id, last);
            }
            if let Exit::Conditional { target, .. } = self.flow.segments[id].exit {
                self.patch(self.flow.segments[id + 1].start, self.flow.segments[target as usize].start);
            }
        }
    }

    fn draw_branch(&mut self, first: usize, id: usize, last: usize) -> Exit {
        // A branch to the first segment would be a call.
        let (target, probability) = if id > first && self.random.chance(LOOPS) {
            (id + 1 - self.random.log_uniform((id - first).min(8)), LOOP_REPEATS)
        } else {
            (last.min(id + 1 + self.random.log_uniform(last - id)), BIASES[self.random.below(BIASES.len())])
        };
        // Landing on a call could pass its guard.
        let is_call = matches!(self.flow.segments[target].exit, Exit::Call { .. });
        Exit::conditional(target + usize::from(is_call), probability)
    }

    /// Writes a record of `.pseudo_probe`. Each address is the difference from the `previous` one.
    fn write_probes(&mut self, record: &Record, previous: &mut u32) {
        const ADDRESS_IS_DELTA: u8 = 0x80;
        let section = &mut self.sections.probes;
        section.extend(self.source.functions[record.function].guid.to_le_bytes());
        push_uleb128(section, record.probes.len());
        push_uleb128(section, record.inlinees.len());
        for probe in &record.probes {
            push_uleb128(section, probe.index);
            section.push(ADDRESS_IS_DELTA | probe.kind as u8);
            push_sleb128(section, i64::from(probe.address) - i64::from(*previous));
            *previous = probe.address;
        }
        for inlinee in &record.inlinees {
            push_uleb128(&mut self.sections.probes, inlinee.call_site);
            self.write_probes(inlinee, previous);
        }
    }

    fn write_descriptors(&mut self) {
        let section = &mut self.sections.descriptors;
        for function in &self.source.functions {
            let checksum = self.random.bits() >> 12;
            section.extend(function.guid.to_le_bytes());
            section.extend(checksum.to_le_bytes());
            push_uleb128(section, function.name.len());
            section.extend(function.name.as_bytes());
        }
    }

    fn address(&self) -> u32 {
        TEXT_ADDRESS + self.sections.text.len() as u32
    }

    fn emit(&mut self, instruction: &[u8]) {
        self.sections.text.extend_from_slice(instruction);
    }

    fn end_segment(&mut self, instruction: &[u8], exit: Exit) {
        self.flow.segments.push(Segment { start: self.segment_start, last: self.address(), exit });
        self.emit(instruction);
        self.segment_start = self.address();
    }

    /// Makes the branch instruction that ends at `end` lead to `target`.
    fn patch(&mut self, end: u32, target: u32) {
        let offset = (end - TEXT_ADDRESS) as usize;
        self.sections.text[offset - 4..offset].copy_from_slice(&target.wrapping_sub(end).to_le_bytes());
    }
}
