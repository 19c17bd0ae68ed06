//! Runs a line program (DWARF 5, section 6.2) for the few registers that profiles need.
//!
//! gimli parses the header. Its own interpreter is several times slower, as it builds a value for each instruction,
//! and a C++ unit's program has to run whole for the sake of one sampled function.

use gimli::{DwLne, DwLns, EndianSlice, LineProgramHeader, LittleEndian, Reader};

use super::error::UnitResult;
use crate::base::address::ElfAddress;
use crate::io::paged::Paged;

type Input<'a> = EndianSlice<'a, LittleEndian>;

/// Bytes that the operands of any instruction fit in, apart from those that are skipped.
const LOOKAHEAD: usize = 4096;

/// Linkers give discarded code this address or the next, unless they give it 0.
const TOMBSTONE: u64 = u64::MAX - 1;

#[derive(Clone, Copy)]
pub struct Registers {
    pub address: ElfAddress,
    pub file: u64,
    pub line: u32,
    pub discriminator: u32,
    /// How many files the program has added to those of its header, as it may before DWARF 5.
    pub defined_files: u32,
}

impl Registers {
    const INITIAL: Self = Self { address: ElfAddress(0), file: 1, line: 1, discriminator: 0, defined_files: 0 };
}

/// Calls `visit` with each row, and whether it ends its sequence.
pub fn for_each_row(header: &LineProgramHeader<Paged>, mut visit: impl FnMut(&Registers, bool)) -> UnitResult<()> {
    let program = header.raw_program_buf();
    let Some((section, span)) = program.remaining() else { return Ok(()) };
    let mut machine = Machine::new(header)?;
    let (mut scanner, mut position) = (section.scanner_to(span.end), span.start);
    while position < span.end {
        let window = scanner.ahead(position, LOOKAHEAD)?;
        let reserve = if position + window.len() == span.end { 0 } else { LOOKAHEAD - 1 };
        let (mut input, mut overhang) = (Input::new(window, LittleEndian), 0);
        while input.len() > reserve {
            overhang = machine.step(&mut input, &mut visit)?;
        }
        position = (position + window.len() - input.len()).saturating_add(overhang);
    }
    Ok(())
}

struct Machine {
    registers: Registers,
    /// Whether the rows are those of discarded code.
    is_discarded: bool,
    address_size: u8,
    address_unit: u64,
    /// By standard opcode, from 1 on.
    operand_counts: Vec<u8>,
    /// By special opcode: what it adds to the address and to the line.
    advances: [(u16, i16); 256],
}

impl Machine {
    fn new(header: &LineProgramHeader<Paged>) -> UnitResult<Self> {
        let (unit, lines) = (header.minimum_instruction_length(), header.line_range());
        let advance = |opcode: usize| {
            let index = (opcode as u8).saturating_sub(header.opcode_base());
            (u16::from(index / lines) * u16::from(unit), i16::from(header.line_base()) + i16::from(index % lines))
        };
        Ok(Self {
            registers: Registers::INITIAL,
            is_discarded: false,
            address_size: header.address_size(),
            address_unit: unit.into(),
            operand_counts: header.standard_opcode_lengths().to_slice()?.into_owned(),
            advances: std::array::from_fn(advance),
        })
    }

    /// Runs one instruction. Returns how many of its bytes lie past the end of `input`.
    #[inline(always)]
    fn step(&mut self, input: &mut Input, visit: &mut impl FnMut(&Registers, bool)) -> gimli::Result<usize> {
        let opcode = input.read_u8()?;
        if usize::from(opcode) > self.operand_counts.len() {
            let (bytes, lines) = self.advances[usize::from(opcode)];
            self.advance(bytes.into());
            self.registers.line = self.registers.line.wrapping_add_signed(lines.into());
            self.emit(visit);
            return Ok(0);
        }
        match DwLns(opcode) {
            DwLns(0) => return self.extended_step(input, visit),
            gimli::DW_LNS_copy => self.emit(visit),
            gimli::DW_LNS_advance_pc => self.advance(unsigned(input)?.wrapping_mul(self.address_unit)),
            gimli::DW_LNS_const_add_pc => self.advance(self.advances[255].0.into()),
            gimli::DW_LNS_fixed_advance_pc => self.advance(input.read_u16()?.into()),
            gimli::DW_LNS_advance_line => {
                self.registers.line = self.registers.line.wrapping_add(input.read_sleb128()? as u32);
            }
            gimli::DW_LNS_set_file => self.registers.file = unsigned(input)?,
            gimli::DW_LNS_set_column => _ = unsigned(input)?,
            gimli::DW_LNS_negate_stmt => {}
            _ => (0..self.operand_counts[usize::from(opcode) - 1]).try_for_each(|_| input.skip_leb128())?,
        }
        Ok(0)
    }

    #[inline(always)]
    fn extended_step(&mut self, input: &mut Input, visit: &mut impl FnMut(&Registers, bool)) -> gimli::Result<usize> {
        let len = unsigned(input)? as usize;
        let overhang = len.saturating_sub(input.len());
        let mut operands = input.split(len - overhang)?;
        match DwLne(operands.read_u8()?) {
            gimli::DW_LNE_end_sequence => {
                visit(&self.registers, true);
                self.registers = Registers { defined_files: self.registers.defined_files, ..Registers::INITIAL };
                self.is_discarded = false;
            }
            gimli::DW_LNE_set_address => {
                let address = operands.read_address(self.address_size)?;
                // Addresses only rise within a sequence, so a lower one is that of discarded code too.
                self.is_discarded = !(self.registers.address.0..TOMBSTONE).contains(&address);
                self.advance(address.wrapping_sub(self.registers.address.0));
            }
            gimli::DW_LNE_define_file => self.registers.defined_files = self.registers.defined_files.saturating_add(1),
            gimli::DW_LNE_set_discriminator => self.registers.discriminator = unsigned(&mut operands)? as u32,
            _ => {}
        }
        Ok(overhang)
    }

    #[inline(always)]
    fn advance(&mut self, bytes: u64) {
        let address = &mut self.registers.address.0;
        *address = address.saturating_add(if self.is_discarded { 0 } else { bytes });
    }

    #[inline(always)]
    fn emit(&mut self, visit: &mut impl FnMut(&Registers, bool)) {
        if !self.is_discarded {
            visit(&self.registers, false);
        }
        self.registers.discriminator = 0;
    }
}

#[inline(always)]
fn unsigned(input: &mut Input) -> gimli::Result<u64> {
    match input.first() {
        Some(..0x80) => input.read_u8().map(u64::from),
        _ => input.read_uleb128(),
    }
}
