//! Takes a line program (DWARF 5, section 6.2), and gives its rows with the few registers that profiles need.
//!
//! gimli parses the header. Its own interpreter is several times slower, as it builds a value for each instruction.
//! That matters because a C++ unit's whole program is executed for the sake of one sampled function.

use gimli::{DwLne, DwLns, EndianSlice, LineProgramHeader, LittleEndian, Reader};

use super::error::UnitResult;
use crate::base::address::ElfAddress;
use crate::io::paged::Paged;

type Input<'a> = EndianSlice<'a, LittleEndian>;

/// The operands of any instruction fit in this many bytes, apart from operands that are skipped.
const LOOKAHEAD: usize = 4096;

/// Linkers give discarded code this address or the next, unless they give it 0.
const TOMBSTONE: u64 = u64::MAX - 1;

/// The opcode that says that a length and an extended opcode follow.
const EXTENDED: DwLns = DwLns(0);

/// The registers of the state machine. A row of the line table is a copy of them.
#[derive(Clone, Copy)]
pub struct Registers {
    pub address: ElfAddress,
    pub file: u64,
    pub line: u32,
    pub column: u32,
    pub discriminator: u32,
    /// How many files the program has added to those of its header, as it may before DWARF 5.
    pub defined_files: u32,
}

impl Registers {
    const INITIAL: Self =
        Self { address: ElfAddress(0), file: 1, line: 1, column: 0, discriminator: 0, defined_files: 0 };
}

/// Calls `visit` with each row, and whether the row ends its sequence.
pub fn for_each_row(header: &LineProgramHeader<Paged>, mut visit: impl FnMut(&Registers, bool)) -> UnitResult<()> {
    let program = header.raw_program_buf();
    let Some((section, span)) = program.remaining() else { return Ok(()) };
    let mut machine = StateMachine::new(header)?;
    let mut scanner = section.scanner_to(span.end);
    let mut position = span.start;
    while position < span.end {
        let window = scanner.ahead(position, LOOKAHEAD)?;
        // An instruction that starts near the end of the window may not fit in it, so it waits for the next window.
        let is_last_window = position + window.len() == span.end;
        let left_for_next_window = if is_last_window { 0 } else { LOOKAHEAD - 1 };
        let mut input = Input::new(window, LittleEndian);
        let mut past_window = 0;
        while input.len() > left_for_next_window {
            past_window = machine.execute(&mut input, &mut visit)?;
        }
        let consumed = window.len() - input.len();
        position = (position + consumed).saturating_add(past_window);
    }
    Ok(())
}

struct StateMachine {
    registers: Registers,
    /// Whether the rows are those of discarded code.
    is_discarded: bool,
    address_size: u8,
    minimum_instruction_length: u64,
    /// How many operands each standard opcode has, from opcode 1 on. All higher opcodes are special ones.
    operand_counts: Vec<u8>,
    /// What each special opcode does, worked out once to save two divisions for each instruction.
    special_opcodes: [Advance; 256],
}

/// What a special opcode adds to the registers.
#[derive(Clone, Copy)]
struct Advance {
    address: u16,
    line: i16,
}

impl Advance {
    /// The formula is that of section 6.2.5.1.
    fn of(opcode: u8, header: &LineProgramHeader<Paged>) -> Self {
        let adjusted_opcode = opcode.saturating_sub(header.opcode_base());
        let operation_advance = adjusted_opcode / header.line_range();
        Self {
            address: u16::from(operation_advance) * u16::from(header.minimum_instruction_length()),
            line: i16::from(header.line_base()) + i16::from(adjusted_opcode % header.line_range()),
        }
    }
}

impl StateMachine {
    fn new(header: &LineProgramHeader<Paged>) -> UnitResult<Self> {
        Ok(Self {
            registers: Registers::INITIAL,
            is_discarded: false,
            address_size: header.address_size(),
            minimum_instruction_length: header.minimum_instruction_length().into(),
            operand_counts: header.standard_opcode_lengths().to_slice()?.into_owned(),
            special_opcodes: std::array::from_fn(|opcode| Advance::of(opcode as u8, header)),
        })
    }

    /// Executes one instruction. Returns how many of its bytes lie past the end of `input`.
    #[inline(always)]
    fn execute(&mut self, input: &mut Input, visit: &mut impl FnMut(&Registers, bool)) -> gimli::Result<usize> {
        let opcode = input.read_u8()?;
        let is_special = usize::from(opcode) > self.operand_counts.len();
        if is_special {
            let advance = self.special_opcodes[usize::from(opcode)];
            self.advance_address(advance.address.into());
            self.registers.line = self.registers.line.wrapping_add_signed(advance.line.into());
            self.emit_row(visit);
            return Ok(0);
        }
        match DwLns(opcode) {
            EXTENDED => return self.execute_extended(input, visit),
            gimli::DW_LNS_copy => self.emit_row(visit),
            gimli::DW_LNS_advance_pc => {
                let operation_advance = read_unsigned(input)?;
                self.advance_address(operation_advance.wrapping_mul(self.minimum_instruction_length));
            }
            gimli::DW_LNS_const_add_pc => self.advance_address(self.special_opcodes[255].address.into()),
            gimli::DW_LNS_fixed_advance_pc => self.advance_address(input.read_u16()?.into()),
            gimli::DW_LNS_advance_line => {
                self.registers.line = self.registers.line.wrapping_add(input.read_sleb128()? as u32);
            }
            gimli::DW_LNS_set_file => self.registers.file = read_unsigned(input)?,
            gimli::DW_LNS_set_column => self.registers.column = read_unsigned(input)? as u32,
            // The last arm would skip this as well, but it is frequent.
            gimli::DW_LNS_negate_stmt => {}
            _ => {
                for _ in 0..self.operand_counts[usize::from(opcode) - 1] {
                    input.skip_leb128()?;
                }
            }
        }
        Ok(0)
    }

    /// As [`Self::execute`], for what follows the opcode [`EXTENDED`].
    #[inline(always)]
    fn execute_extended(
        &mut self,
        input: &mut Input,
        visit: &mut impl FnMut(&Registers, bool),
    ) -> gimli::Result<usize> {
        let len = read_unsigned(input)? as usize;
        let past_input = len.saturating_sub(input.len());
        let mut instruction = input.split(len - past_input)?;
        match DwLne(instruction.read_u8()?) {
            gimli::DW_LNE_end_sequence => {
                visit(&self.registers, true);
                self.registers = Registers { defined_files: self.registers.defined_files, ..Registers::INITIAL };
                self.is_discarded = false;
            }
            gimli::DW_LNE_set_address => {
                let current = self.registers.address.0;
                let address = instruction.read_address(self.address_size)?;
                // Addresses only rise within a sequence, so a lower one is that of discarded code too.
                self.is_discarded = address < current || address >= TOMBSTONE;
                self.advance_address(address.wrapping_sub(current));
            }
            gimli::DW_LNE_define_file => self.registers.defined_files = self.registers.defined_files.saturating_add(1),
            gimli::DW_LNE_set_discriminator => self.registers.discriminator = read_unsigned(&mut instruction)? as u32,
            _ => {}
        }
        Ok(past_input)
    }

    /// The address stands still in discarded code.
    #[inline(always)]
    fn advance_address(&mut self, bytes: u64) {
        let bytes = if self.is_discarded { 0 } else { bytes };
        self.registers.address = ElfAddress(self.registers.address.0.saturating_add(bytes));
    }

    #[inline(always)]
    fn emit_row(&mut self, visit: &mut impl FnMut(&Registers, bool)) {
        if !self.is_discarded {
            visit(&self.registers, false);
        }
        self.registers.discriminator = 0;
    }
}

/// Reads an unsigned LEB128 number. Most have one byte.
#[inline(always)]
fn read_unsigned(input: &mut Input) -> gimli::Result<u64> {
    match input.first() {
        Some(..0x80) => input.read_u8().map(u64::from),
        _ => input.read_uleb128(),
    }
}
