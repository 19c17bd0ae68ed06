//! Runs the string instructions: `movs`, `stos`, `lods`, `cmps` and `scas`, with or without `rep`.

use iced_x86::{ConditionCode, Instruction, OpKind, Register};

use super::arithmetic::{Operator, calculate};
use super::machine::Machine;
use super::registers::{DIRECTION, RegisterNumber, Width};
use super::{Halt, cost};

/// `rep movs` and `rep stos` work in pieces of this size.
const PIECE_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Move,
    Store,
    Load,
    Compare,
    Scan,
}

impl Kind {
    /// Gives `None` for port I/O, and for the forms with 32-bit addresses.
    fn of(instruction: &Instruction) -> Option<Self> {
        use OpKind::{MemoryESRDI, MemorySegRSI};
        if instruction.op0_register() == Register::DX || instruction.op1_register() == Register::DX {
            return None;
        }
        match (instruction.op0_kind(), instruction.op1_kind()) {
            (MemoryESRDI, MemorySegRSI) => Some(Self::Move),
            (MemoryESRDI, OpKind::Register) => Some(Self::Store),
            (OpKind::Register, MemorySegRSI) => Some(Self::Load),
            (MemorySegRSI, MemoryESRDI) => Some(Self::Compare),
            (OpKind::Register, MemoryESRDI) => Some(Self::Scan),
            _ => None,
        }
    }

    /// The registers that step through the strings.
    fn pointers(self) -> &'static [Register] {
        match self {
            Self::Move | Self::Compare => &[Register::RSI, Register::RDI],
            Self::Store | Self::Scan => &[Register::RDI],
            Self::Load => &[Register::RSI],
        }
    }
}

impl Machine<'_> {
    pub fn run_string(&mut self, instruction: &Instruction) -> Result<(), Halt> {
        let kind = Kind::of(instruction).ok_or(Halt::Unsupported)?;
        let width = Width::from_bytes(instruction.memory_size().size()).ok_or(Halt::Unsupported)?;
        let segment = instruction.memory_segment();
        if !instruction.has_rep_prefix() && !instruction.has_repne_prefix() {
            return self.run_element(kind, width, segment);
        }

        let end_condition = if instruction.has_repne_prefix() { ConditionCode::e } else { ConditionCode::ne };
        while self.registers[Register::RCX] != 0 {
            if self.cost() >= self.limit {
                return Err(Halt::Limit);
            }
            if self.can_run_piece(kind, width, segment) {
                self.run_piece(kind, width)?;
                continue;
            }
            self.run_element(kind, width, segment)?;
            self.registers[Register::RCX] -= 1;
            if matches!(kind, Kind::Compare | Kind::Scan) && self.registers.holds(end_condition) {
                break;
            }
        }
        Ok(())
    }

    fn run_element(&mut self, kind: Kind, width: Width, segment: Register) -> Result<(), Halt> {
        let source = self.registers[Register::RSI].wrapping_add(self.registers.segment_base(segment));
        let destination = self.registers[Register::RDI];
        let value = match kind {
            Kind::Move | Kind::Load | Kind::Compare => self.memory.load(source, width)?,
            Kind::Store | Kind::Scan => width.truncate(self.registers[Register::RAX]),
        };
        match kind {
            Kind::Move | Kind::Store => self.memory.store(destination, width, value)?,
            Kind::Load => self.registers.set(RegisterNumber::of(Register::RAX), width, value),
            Kind::Compare | Kind::Scan => {
                let other = self.memory.load(destination, width)?;
                self.registers.flags = calculate(Operator::Subtract, width, value, other, self.registers.flags).flags;
            }
        }
        let step = width.bytes() as i64;
        self.step_pointers(kind, if self.runs_backwards() { -step } else { step });
        self.instruction_cost += cost::ELEMENT;
        Ok(())
    }

    fn can_run_piece(&self, kind: Kind, width: Width, segment: Register) -> bool {
        let distance = self.registers[Register::RDI].wrapping_sub(self.registers[Register::RSI]);
        let reads_own_output = distance < self.piece_bytes(width) as u64;
        let is_plain_move = kind == Kind::Move && !reads_own_output && self.registers.segment_base(segment) == 0;
        (is_plain_move || kind == Kind::Store) && !self.runs_backwards()
    }

    /// Moves or stores many elements at once.
    fn run_piece(&mut self, kind: Kind, width: Width) -> Result<(), Halt> {
        let mut buffer = [0; PIECE_BYTES];
        let piece = &mut buffer[..self.piece_bytes(width)];
        if kind == Kind::Move {
            self.memory.read(self.registers[Register::RSI], piece)?;
        } else {
            let value = self.registers[Register::RAX].to_le_bytes();
            for (byte, &filler) in piece.iter_mut().zip(value[..width.bytes()].iter().cycle()) {
                *byte = filler;
            }
        }
        self.memory.write(self.registers[Register::RDI], piece)?;
        self.step_pointers(kind, piece.len() as i64);
        self.registers[Register::RCX] -= (piece.len() / width.bytes()) as u64;
        self.instruction_cost += (piece.len() as u64).div_ceil(cost::STRING_BYTES_PER_INSTRUCTION);
        Ok(())
    }

    fn piece_bytes(&self, width: Width) -> usize {
        let remaining = (self.registers[Register::RCX] as usize).saturating_mul(width.bytes());
        remaining.min(PIECE_BYTES)
    }

    fn step_pointers(&mut self, kind: Kind, bytes: i64) {
        for &pointer in kind.pointers() {
            self.registers[pointer] = self.registers[pointer].wrapping_add_signed(bytes);
        }
    }

    fn runs_backwards(&self) -> bool {
        self.registers.flags & DIRECTION != 0
    }
}
