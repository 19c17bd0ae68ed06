//! The state of the copy, and what the common instructions do to it.

use iced_x86::Register;

use super::arithmetic::{Operator, calculate};
use super::cost::{self, Cost};
use super::memory::Memory;
use super::native::Processor;
use super::operation::{Action, Operand, Operation, Place};
use super::registers::{Registers, Width};
use super::vectors::VectorState;
use super::{Branch, BranchKind, Halt};

pub(super) struct Machine<'a> {
    pub registers: Registers,
    pub vectors: VectorState,
    pub memory: Memory<'a>,
    pub processor: &'a mut Processor,
    /// The cost of the instructions so far, without that of the pages.
    pub instruction_cost: Cost,
    /// The cost at which the copy is to pause.
    pub limit: Cost,
    /// What the time-stamp counter would have read when the copy began. Set when the copy first reads it.
    pub first_time_stamp: Option<u64>,
}

impl Machine<'_> {
    pub fn cost(&self) -> Cost {
        self.instruction_cost + self.memory.data_pages() * cost::NEW_PAGE
    }

    /// Runs a block up to its first taken branch, or to its end.
    pub fn run_block(&mut self, block: &[Operation]) -> Result<Option<Branch>, Halt> {
        for operation in block {
            self.instruction_cost += cost::INSTRUCTION;
            self.registers.ip = operation.next_ip;
            if let Some(kind) = self.run(operation)? {
                return Ok(Some(Branch { from: operation.ip, to: self.registers.ip, kind }));
            }
        }
        Ok(None)
    }

    /// Runs one instruction. If that takes a branch, this sets the instruction pointer and returns the branch's kind.
    #[inline(always)]
    fn run(&mut self, operation: &Operation) -> Result<Option<BranchKind>, Halt> {
        match operation.action {
            Action::Nothing => {}
            Action::Move { width, ref to, ref from } => {
                let value = self.read(from, width)?;
                self.write(to, width, value)?;
            }
            Action::MoveIf { condition, width, to, ref from } => {
                let new = self.read(from, width)?;
                let value = if self.registers.holds(condition) { new } else { self.registers.get(to) };
                self.registers.set(to, width, value);
            }
            Action::SetIf { condition, ref to } => {
                self.write(to, Width::BYTE, self.registers.holds(condition).into())?;
            }
            Action::Extend { is_signed, to_width, to, from_width, ref from } => {
                let narrow = self.read(from, from_width)?;
                let wide = if is_signed { from_width.sign_extend(narrow) } else { narrow };
                self.registers.set(to, to_width, wide);
            }
            Action::LoadAddress { width, to, ref address } => {
                self.registers.set(to, width, address.offset(&self.registers));
            }
            Action::Calculate { operator, width, ref left, ref right } => {
                let value = self.calculate(operator, width, left, right)?;
                self.write(left, width, value)?;
            }
            Action::Compare { operator, width, ref left, ref right } => {
                self.calculate(operator, width, left, right)?;
            }
            Action::Push(ref from) => {
                let value = self.read(from, Width::QWORD)?;
                self.push(value)?;
            }
            Action::Pop(ref to) => {
                let value = self.pop()?;
                self.write(to, Width::QWORD, value)?;
            }
            Action::Jump(ref target) => {
                self.registers.ip = self.read(target, Width::QWORD)?;
                return Ok(Some(BranchKind::Jump));
            }
            Action::JumpIf { condition, target } => {
                if self.registers.holds(condition) {
                    self.registers.ip = target;
                    return Ok(Some(BranchKind::Jump));
                }
            }
            Action::Call(ref target) => {
                self.registers.ip = self.read(target, Width::QWORD)?;
                self.push(operation.next_ip)?;
                return Ok(Some(BranchKind::Call { return_address: operation.next_ip }));
            }
            Action::Return { argument_bytes } => {
                self.registers.ip = self.pop()?;
                self.set_stack_pointer(self.stack_pointer().wrapping_add(argument_bytes));
                return Ok(Some(BranchKind::Return));
            }
            Action::SystemCall => {
                self.instruction_cost += cost::SYSTEM_CALL;
                let number = self.registers[Register::RAX] as i64;
                return Err(Halt::SystemCall { number, return_address: operation.next_ip });
            }
            Action::Other(ref other) => return self.run_other(other),
        }
        Ok(None)
    }

    /// Sets the flags, and returns the result.
    #[inline(always)]
    fn calculate(&mut self, operator: Operator, width: Width, left: &Place, right: &Operand) -> Result<u64, Halt> {
        let left = self.read_place(left, width)?;
        let right = self.read(right, width)?;
        let outcome = calculate(operator, width, left, right, self.registers.flags);
        self.registers.flags = outcome.flags;
        Ok(outcome.value)
    }

    #[inline(always)]
    fn read(&mut self, operand: &Operand, width: Width) -> Result<u64, Halt> {
        match operand {
            Operand::Place(place) => self.read_place(place, width),
            Operand::Constant(value) => Ok(width.truncate(*value)),
        }
    }

    #[inline(always)]
    fn read_place(&mut self, place: &Place, width: Width) -> Result<u64, Halt> {
        match place {
            Place::Register(register) => Ok(width.truncate(self.registers.get(*register))),
            Place::Memory(address) => self.memory.load(address.resolve(&self.registers), width),
        }
    }

    #[inline(always)]
    fn write(&mut self, place: &Place, width: Width, value: u64) -> Result<(), Halt> {
        match place {
            Place::Register(register) => self.registers.set(*register, width, value),
            Place::Memory(address) => self.memory.store(address.resolve(&self.registers), width, value)?,
        }
        Ok(())
    }

    pub fn push(&mut self, value: u64) -> Result<(), Halt> {
        self.set_stack_pointer(self.stack_pointer().wrapping_sub(8));
        self.memory.store(self.stack_pointer(), Width::QWORD, value)
    }

    pub fn pop(&mut self) -> Result<u64, Halt> {
        let value = self.memory.load(self.stack_pointer(), Width::QWORD)?;
        self.set_stack_pointer(self.stack_pointer().wrapping_add(8));
        Ok(value)
    }

    pub fn stack_pointer(&self) -> u64 {
        self.registers[Register::RSP]
    }

    fn set_stack_pointer(&mut self, value: u64) {
        self.registers[Register::RSP] = value;
    }
}
