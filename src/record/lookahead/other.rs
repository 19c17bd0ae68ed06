//! Runs the instructions that have no [`Action`](super::operation::Action) of their own.
//!
//! Most go to the processor. Those that reach beyond their operands, or read a clock, are interpreted here.

use std::arch::x86_64::__cpuid_count;

use iced_x86::{Code, ConditionCode, Instruction, Mnemonic, OpKind, Register};

use super::machine::Machine;
use super::native::{self, OperandBuffer};
use super::operation::OtherInstruction;
use super::registers::{CARRY, DIRECTION, RegisterNumber, Width};
use super::{BranchKind, Halt, cost};

/// The counter's ticks are about as long as the processor's cycles.
const INSTRUCTIONS_PER_TICK: u64 = 2;

impl Machine<'_> {
    /// If the instruction takes a branch, this sets the instruction pointer and returns the branch's kind.
    #[inline(never)]
    pub fn run_other(&mut self, other: &OtherInstruction) -> Result<Option<BranchKind>, Halt> {
        let instruction = &other.instruction;
        self.instruction_cost += extra_cost(instruction);
        match instruction.mnemonic() {
            Mnemonic::Pause => {}
            Mnemonic::Cld => self.registers.set_flag(DIRECTION, false),
            Mnemonic::Std => self.registers.set_flag(DIRECTION, true),
            Mnemonic::Pushfq => self.push(self.registers.flags)?,
            Mnemonic::Popfq => self.registers.flags = self.pop()?,
            Mnemonic::Leave => {
                self.registers[Register::RSP] = self.registers[Register::RBP];
                self.registers[Register::RBP] = self.pop()?;
            }
            Mnemonic::Rdtsc => self.read_time_stamp(),
            Mnemonic::Rdtscp => {
                self.read_time_stamp();
                // The processor's number, for which any will do.
                self.registers[Register::RCX] = 0;
            }
            Mnemonic::Cpuid => self.identify_processor(),
            Mnemonic::Rdfsbase => self.registers[instruction.op0_register()] = self.registers.fs_base,
            Mnemonic::Rdgsbase => self.registers[instruction.op0_register()] = self.registers.gs_base,
            Mnemonic::Loop | Mnemonic::Loope | Mnemonic::Loopne => return self.count_down(instruction),
            Mnemonic::Bt | Mnemonic::Btc | Mnemonic::Btr | Mnemonic::Bts
                if instruction.op0_kind() == OpKind::Memory && instruction.op1_kind() == OpKind::Register =>
            {
                self.test_bit_in_string(other)?;
            }
            _ if instruction.is_string_instruction() => self.run_string(instruction)?,
            _ if instruction.is_vsib() => self.gather_or_scatter(instruction)?,
            _ => self.run_natively(other)?,
        }
        Ok(None)
    }

    fn run_natively(&mut self, other: &OtherInstruction) -> Result<(), Halt> {
        let routine = self.processor.routine(&other.instruction, other.encoding)?;
        let mut operand = OperandBuffer::default();
        let Some(access) = routine.memory() else {
            return self.processor.run(routine, &mut self.registers, &mut self.vectors, &mut operand);
        };
        let address = other.address.resolve(&self.registers);
        // Read even for a store, because a masked store leaves some bytes as they were.
        self.memory.read(address, &mut operand.bytes[..access.size])?;
        self.processor.run(routine, &mut self.registers, &mut self.vectors, &mut operand)?;
        if access.writes {
            self.memory.write(address, &operand.bytes[..access.size])?;
        }
        Ok(())
    }

    /// The copy's clock runs at the thread's pace, so that code which times itself finds the usual durations.
    fn read_time_stamp(&mut self) {
        let elapsed = self.cost() / INSTRUCTIONS_PER_TICK;
        let first = *self.first_time_stamp.get_or_insert_with(|| native::time_stamp().wrapping_sub(elapsed));
        let now = first.wrapping_add(elapsed);
        self.registers[Register::RAX] = Width::DWORD.truncate(now);
        self.registers[Register::RDX] = now >> 32;
    }

    fn identify_processor(&mut self) {
        let answer = __cpuid_count(self.registers[Register::RAX] as u32, self.registers[Register::RCX] as u32);
        self.registers[Register::RAX] = answer.eax.into();
        self.registers[Register::RBX] = answer.ebx.into();
        self.registers[Register::RCX] = answer.ecx.into();
        self.registers[Register::RDX] = answer.edx.into();
    }

    /// Runs `loop`, `loope` or `loopne`.
    fn count_down(&mut self, instruction: &Instruction) -> Result<Option<BranchKind>, Halt> {
        let condition_holds = match instruction.code() {
            Code::Loop_rel8_64_RCX => true,
            Code::Loope_rel8_64_RCX => self.registers.holds(ConditionCode::e),
            Code::Loopne_rel8_64_RCX => self.registers.holds(ConditionCode::ne),
            _ => return Err(Halt::Unsupported),
        };
        self.registers[Register::RCX] = self.registers[Register::RCX].wrapping_sub(1);
        if self.registers[Register::RCX] == 0 || !condition_holds {
            return Ok(None);
        }
        self.registers.ip = instruction.near_branch_target();
        Ok(Some(BranchKind::Jump))
    }

    /// Runs `bt [memory], register` or a relative. The bit's number is signed, and may lie beyond the operand.
    fn test_bit_in_string(&mut self, other: &OtherInstruction) -> Result<(), Halt> {
        let register = other.instruction.op1_register();
        let width = Width::from_bytes(register.size()).ok_or(Halt::Unsupported)?;
        let number = width.sign_extend(self.registers[register]) as i64;
        let address = other.address.resolve(&self.registers).wrapping_add_signed(number.div_euclid(8));
        let bit = 1 << number.rem_euclid(8);
        let old = self.memory.load(address, Width::BYTE)?;
        self.registers.set_flag(CARRY, old & bit != 0);
        let new = match other.instruction.mnemonic() {
            Mnemonic::Btc => old ^ bit,
            Mnemonic::Btr => old & !bit,
            Mnemonic::Bts => old | bit,
            _ => old,
        };
        self.memory.store(address, Width::BYTE, new)
    }

    fn gather_or_scatter(&mut self, instruction: &Instruction) -> Result<(), Halt> {
        let has_opmask = instruction.op_mask() != Register::None;
        let is_supported =
            if has_opmask { is_x86_feature_detected!("avx512f") } else { is_x86_feature_detected!("avx2") };
        // The forms with one operand only prefetch.
        if !is_supported || instruction.op_count() < 2 {
            return Err(Halt::Unsupported);
        }
        let is_gather = instruction.op0_kind() == OpKind::Register;
        let data = if is_gather { instruction.op0_register() } else { instruction.op1_register() };
        let mask = if has_opmask { instruction.op_mask() } else { instruction.op2_register() };
        let size = instruction.memory_size().size();
        let width = Width::from_bytes(size).ok_or(Halt::Unsupported)?;
        let index_size = if instruction.is_vsib64() { 8 } else { 4 };
        let elements = (data.size() / size).min(instruction.memory_index().size() / index_size);

        for element in 0..elements {
            let is_chosen = if has_opmask {
                (self.vectors.element(mask, 0, 8) >> element) & 1 == 1
            } else {
                width.is_negative(self.vectors.element(mask, element, size))
            };
            if !is_chosen {
                continue;
            }
            self.instruction_cost += cost::ELEMENT;
            let address = self.element_address(instruction, if is_gather { 1 } else { 0 }, element)?;
            if is_gather {
                let value = self.memory.load(address, width)?;
                self.vectors.set_element(data, element, size, value);
            } else {
                self.memory.store(address, width, self.vectors.element(data, element, size))?;
            }
        }

        if is_gather {
            self.vectors.clear_from(data, elements * size);
        }
        if has_opmask {
            self.vectors.set_element(mask, 0, 8, 0);
        } else {
            self.vectors.clear_from(mask, 0);
        }
        Ok(())
    }

    fn element_address(&self, instruction: &Instruction, operand: u32, element: usize) -> Result<u64, Halt> {
        let value_of = |register: Register, element, size| {
            Some(if register.is_vector_register() {
                self.vectors.element(register, element, size)
            } else if register.is_gpr() {
                self.registers.get(RegisterNumber::of(register))
            } else {
                self.registers.segment_base(register)
            })
        };
        instruction.virtual_address(operand, element, value_of).ok_or(Halt::Unsupported)
    }
}

/// How much longer than an ordinary instruction this one takes.
fn extra_cost(instruction: &Instruction) -> cost::Cost {
    match instruction.mnemonic() {
        Mnemonic::Div | Mnemonic::Idiv => cost::DIVISION,
        Mnemonic::Pause => cost::PAUSE,
        Mnemonic::Rdtsc | Mnemonic::Rdtscp => cost::TIME_STAMP,
        Mnemonic::Rdrand | Mnemonic::Rdseed => cost::RANDOM_NUMBER,
        Mnemonic::Cpuid => cost::CPUID,
        Mnemonic::Xchg if instruction.op0_kind() == OpKind::Memory => cost::ATOMIC,
        _ if instruction.has_lock_prefix() => cost::ATOMIC,
        _ => 0,
    }
}
