//! Runs a copy of a stopped thread, to learn which branches the thread takes next.
//!
//! Stepping the thread itself costs a round trip through the kernel for each branch, and a recorder that is killed
//! meanwhile leaves a trap flag or debug register behind, which ends the program with `SIGTRAP`. A copy costs neither.
//! It has the thread's registers, reads the thread's memory and keeps its own writes to itself.
//!
//! Instructions that move the stack or the instruction pointer are interpreted here. The others run on the processor
//! (`native`), so their results are exact. The copy halts where it could part from the thread: at a system call, a
//! clock, a fault, or an instruction that it cannot run.

mod memory;
mod native;
mod registers;
mod relocate;
#[cfg(test)]
mod tests;

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

pub(super) use self::memory::Memory;
pub(super) use self::native::{Processor, VectorState};
use self::registers::Registers;

/// An instruction and whatever follows it. The longest has 15 bytes.
type CodeWindow = [u8; 16];

/// A longer `rep movs` or `rep stos` costs more to copy than a sample is worth.
const MAX_STRING_BYTES: u64 = 64 << 10;

/// The copy cannot tell what the thread does from here on.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Halt;

/// A taken branch, between runtime addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Branch {
    pub from: u64,
    pub to: u64,
    pub kind: BranchKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BranchKind {
    Jump,
    Call { return_address: u64 },
    Return,
}

/// The copy of one thread.
pub(super) struct Lookahead<'a> {
    registers: Registers,
    vectors: VectorState,
    memory: Memory<'a>,
    processor: &'a mut Processor,
    executed: u32,
    halted: bool,
}

impl<'a> Lookahead<'a> {
    pub fn new(
        registers: &libc::user_regs_struct,
        vectors: VectorState,
        memory: Memory<'a>,
        processor: &'a mut Processor,
    ) -> Self {
        Self { registers: registers.into(), vectors, memory, processor, executed: 0, halted: false }
    }

    /// Runs through the next taken branch. Gives `None` if the copy halts, or once `limit` instructions have run since
    /// the stop.
    pub fn next_branch(&mut self, limit: u32) -> Option<Branch> {
        while !self.halted && self.executed < limit {
            self.executed += 1;
            match self.step() {
                Ok(None) => {}
                Ok(branch) => return branch,
                Err(Halt) => self.halted = true,
            }
        }
        None
    }

    /// The number of instructions run since the stop.
    pub fn executed(&self) -> u32 {
        self.executed
    }

    pub fn stack_pointer(&self) -> u64 {
        self.registers[Register::RSP]
    }

    pub fn frame_pointer(&self) -> u64 {
        self.registers[Register::RBP]
    }

    pub fn read_word(&mut self, address: u64) -> Result<u64, Halt> {
        let mut bytes = [0; 8];
        self.memory.read(address, &mut bytes)?;
        Ok(u64::from_le_bytes(bytes))
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.memory.is_executable(address)
    }

    fn step(&mut self) -> Result<Option<Branch>, Halt> {
        let from = self.registers.ip;
        let mut code = CodeWindow::default();
        let fetched = self.memory.fetch(from, &mut code);
        let instruction = Decoder::with_ip(64, &code[..fetched], from, DecoderOptions::NONE).decode();
        self.registers.ip = instruction.next_ip();

        let (to, kind) = match instruction.code() {
            Code::Call_rel32_64 | Code::Call_rm64 => {
                let (to, return_address) = (self.value(&instruction)?, instruction.next_ip());
                self.push(return_address)?;
                (to, BranchKind::Call { return_address })
            }
            Code::INVALID => return Err(Halt),
            Code::Retnq => (self.pop()?, BranchKind::Return),
            Code::Jmp_rel8_64 | Code::Jmp_rel32_64 | Code::Jmp_rm64 => (self.value(&instruction)?, BranchKind::Jump),
            jump if jump.is_jcc_short_or_near() || jump == Code::Jrcxz_rel8_64 => {
                if !self.registers.takes(&instruction) {
                    return Ok(None);
                }
                (instruction.near_branch_target(), BranchKind::Jump)
            }
            _ => {
                self.execute(&instruction, code)?;
                return Ok(None);
            }
        };
        self.registers.ip = to;
        Ok(Some(Branch { from, to, kind }))
    }

    /// Runs an instruction that does not branch.
    fn execute(&mut self, instruction: &Instruction, code: CodeWindow) -> Result<(), Halt> {
        match instruction.code() {
            Code::Push_r64 | Code::Push_rm64 | Code::Pushq_imm8 | Code::Pushq_imm32 => {
                let value = self.value(instruction)?;
                self.push(value)?;
            }
            Code::Pop_r64 => self.registers[instruction.op0_register()] = self.pop()?,
            Code::Leaveq => {
                self.registers[Register::RSP] = self.registers[Register::RBP];
                self.registers[Register::RBP] = self.pop()?;
            }
            Code::Lea_r64_m => self.registers[instruction.op0_register()] = self.registers.address(instruction, 1)?,
            Code::Lea_r32_m => {
                let address = self.registers.address(instruction, 1)?;
                self.registers[instruction.op0_register()] = address & u64::from(u32::MAX);
            }
            _ if is_hint(instruction) => {}
            _ if instruction.op0_kind() == OpKind::MemoryESRDI => self.store_string(instruction)?,
            _ => self.execute_natively(instruction, code)?,
        }
        Ok(())
    }

    fn execute_natively(&mut self, instruction: &Instruction, code: CodeWindow) -> Result<(), Halt> {
        let routine = self.processor.routine(instruction, code)?;
        let mut operand = native::Operand::default();
        let Some(access) = routine.memory() else {
            return self.processor.run(routine, &mut self.registers, &mut self.vectors, &mut operand);
        };
        let address = self.registers.address(instruction, access.operand)?;
        // Read even for a store, because a masked store leaves some bytes as they were.
        self.memory.read(address, &mut operand.0[..access.size])?;
        self.processor.run(routine, &mut self.registers, &mut self.vectors, &mut operand)?;
        if access.writes {
            self.memory.write(address, &operand.0[..access.size])?;
        }
        Ok(())
    }

    /// Runs `movs` or `stos`, with or without `rep`.
    fn store_string(&mut self, instruction: &Instruction) -> Result<(), Halt> {
        let repeats = instruction.has_rep_prefix() || instruction.has_repne_prefix();
        let count = if repeats { self.registers[Register::RCX] } else { 1 };
        let width = instruction.memory_size().size();
        let size = count.saturating_mul(width as u64);
        if size > MAX_STRING_BYTES || self.registers.strings_run_backwards() {
            return Err(Halt);
        }

        let destination = self.registers[Register::RDI];
        let bytes = match instruction.op1_kind() {
            OpKind::MemorySegRSI => {
                let source = self.registers.address(instruction, 1)?;
                // Such a copy reads its own output.
                if (1..size).contains(&destination.wrapping_sub(source)) {
                    return Err(Halt);
                }
                let mut bytes = vec![0; size as usize];
                self.memory.read(source, &mut bytes)?;
                self.registers[Register::RSI] = self.registers[Register::RSI].wrapping_add(size);
                bytes
            }
            OpKind::Register if instruction.op1_register().full_register() == Register::RAX => {
                self.registers[Register::RAX].to_le_bytes()[..width].repeat(count as usize)
            }
            _ => return Err(Halt),
        };
        self.memory.write(destination, &bytes)?;
        self.registers[Register::RDI] = destination.wrapping_add(size);
        if repeats {
            self.registers[Register::RCX] = 0;
        }
        Ok(())
    }

    /// The 64-bit value of the first operand.
    fn value(&mut self, instruction: &Instruction) -> Result<u64, Halt> {
        match instruction.op0_kind() {
            OpKind::NearBranch64 => Ok(instruction.near_branch64()),
            OpKind::Register => Ok(self.registers[instruction.op0_register()]),
            OpKind::Memory => self.read_word(self.registers.address(instruction, 0)?),
            _ => instruction.try_immediate(0).map_err(|_| Halt),
        }
    }

    fn push(&mut self, value: u64) -> Result<(), Halt> {
        self.registers[Register::RSP] = self.stack_pointer().wrapping_sub(8);
        self.memory.write(self.stack_pointer(), &value.to_le_bytes())
    }

    fn pop(&mut self) -> Result<u64, Halt> {
        let value = self.read_word(self.stack_pointer())?;
        self.registers[Register::RSP] = self.stack_pointer().wrapping_add(8);
        Ok(value)
    }
}

/// Whether the instruction changes nothing that a single thread could observe.
///
/// `pause` is not among these: it marks a wait for another thread, whose end the copy would never see.
fn is_hint(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(
        instruction.mnemonic(),
        Nop | Endbr64 | Lfence | Mfence | Sfence | Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2 | Prefetchw
    )
}
