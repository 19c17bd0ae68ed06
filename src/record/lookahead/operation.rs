//! Turns a decoded instruction into a form that is quick to run many times.

use iced_x86::{Code, ConditionCode, Instruction, Mnemonic, OpKind, Register};

use super::Encoding;
use super::arithmetic::Operator;
use super::registers::{RegisterNumber, Registers, Width};

/// One instruction of the program.
pub(super) struct Operation {
    pub ip: u64,
    pub next_ip: u64,
    pub action: Action,
}

pub(super) enum Action {
    Nothing,
    Move {
        width: Width,
        to: Place,
        from: Operand,
    },
    MoveIf {
        condition: ConditionCode,
        width: Width,
        to: RegisterNumber,
        from: Operand,
    },
    SetIf {
        condition: ConditionCode,
        to: Place,
    },
    Extend {
        is_signed: bool,
        to_width: Width,
        to: RegisterNumber,
        from_width: Width,
        from: Operand,
    },
    LoadAddress {
        width: Width,
        to: RegisterNumber,
        address: Address,
    },
    /// Writes the result to `left`, and sets the flags.
    Calculate {
        operator: Operator,
        width: Width,
        left: Place,
        right: Operand,
    },
    /// Sets only the flags.
    Compare {
        operator: Operator,
        width: Width,
        left: Place,
        right: Operand,
    },
    Push(Operand),
    Pop(Place),
    Jump(Operand),
    JumpIf {
        condition: ConditionCode,
        target: u64,
    },
    Call(Operand),
    Return {
        argument_bytes: u64,
    },
    SystemCall,
    /// Any other instruction. Most of these run on the processor.
    Other(Box<OtherInstruction>),
}

pub(super) struct OtherInstruction {
    pub instruction: Instruction,
    pub encoding: Encoding,
    /// That of its memory operand, if it has one.
    pub address: Address,
}

/// Something to read a value from.
#[derive(Clone, Copy)]
pub(super) enum Operand {
    Place(Place),
    Constant(u64),
}

/// Something to write a value to.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Register(RegisterNumber),
    Memory(Address),
}

/// `segment:[base + index * scale + displacement]`
#[derive(Clone, Copy)]
pub(super) struct Address {
    segment: Register,
    base: Option<RegisterNumber>,
    index: Option<RegisterNumber>,
    scale: u8,
    /// For an address that is relative to `rip`, the whole address.
    displacement: u64,
    /// A prefix can cut the sum to 32 bits.
    width: Width,
}

impl Address {
    fn of(instruction: &Instruction) -> Self {
        let general = |register: Register| register.is_gpr().then(|| RegisterNumber::of(register));
        let base = instruction.memory_base();
        let index = instruction.memory_index();
        Self {
            segment: instruction.segment_prefix(),
            base: general(base),
            index: general(index),
            scale: instruction.memory_index_scale() as u8,
            displacement: instruction.memory_displacement64(),
            width: if base.is_gpr32() || index.is_gpr32() { Width::DWORD } else { Width::QWORD },
        }
    }

    /// The address without the segment's base, as `lea` gives it.
    pub fn offset(&self, registers: &Registers) -> u64 {
        let mut sum = self.displacement;
        if let Some(base) = self.base {
            sum = sum.wrapping_add(registers.get(base));
        }
        if let Some(index) = self.index {
            sum = sum.wrapping_add(registers.get(index).wrapping_mul(self.scale.into()));
        }
        self.width.truncate(sum)
    }

    pub fn resolve(&self, registers: &Registers) -> u64 {
        self.offset(registers).wrapping_add(registers.segment_base(self.segment))
    }
}

impl Operation {
    pub fn new(instruction: &Instruction, encoding: Encoding) -> Self {
        let action = control_action(instruction).or_else(|| data_action(instruction)).unwrap_or_else(|| {
            let address = Address::of(instruction);
            Action::Other(Box::new(OtherInstruction { instruction: *instruction, encoding, address }))
        });
        Self { ip: instruction.ip(), next_ip: instruction.next_ip(), action }
    }

    /// Whether the copy can go straight on to the next instruction.
    pub fn can_fall_through(&self) -> bool {
        !matches!(self.action, Action::Jump(_) | Action::Call(_) | Action::Return { .. } | Action::SystemCall)
    }
}

/// The action of an instruction that moves the instruction pointer or the stack pointer.
fn control_action(instruction: &Instruction) -> Option<Action> {
    Some(match instruction.code() {
        Code::Call_rel32_64 | Code::Call_rm64 => Action::Call(operand(instruction, 0)?),
        Code::Retnq => Action::Return { argument_bytes: 0 },
        Code::Retnq_imm16 => Action::Return { argument_bytes: instruction.immediate16().into() },
        Code::Jmp_rel8_64 | Code::Jmp_rel32_64 | Code::Jmp_rm64 => Action::Jump(operand(instruction, 0)?),
        jump if jump.is_jcc_short_or_near() || jump == Code::Jrcxz_rel8_64 => {
            Action::JumpIf { condition: instruction.condition_code(), target: instruction.near_branch_target() }
        }
        Code::Push_r64 | Code::Push_rm64 | Code::Pushq_imm8 | Code::Pushq_imm32 => {
            Action::Push(operand(instruction, 0)?)
        }
        Code::Pop_r64 | Code::Pop_rm64 => Action::Pop(place(instruction, 0)?),
        Code::Syscall => Action::SystemCall,
        _ => return None,
    })
}

/// The action of a common integer instruction, or of one without effect.
fn data_action(instruction: &Instruction) -> Option<Action> {
    use Mnemonic::*;
    let mnemonic = instruction.mnemonic();
    if instruction.has_lock_prefix() {
        return None;
    }
    if is_hint(mnemonic) {
        return Some(Action::Nothing);
    }
    let left = place(instruction, 0)?;
    let width = operand_width(instruction, 0)?;
    let right = || operand(instruction, 1);
    let register = || match left {
        Place::Register(register) => Some(register),
        Place::Memory(_) => None,
    };
    let calculate = |operator, right| Action::Calculate { operator, width, left, right };
    let condition = instruction.condition_code();
    Some(match mnemonic {
        Mov => Action::Move { width, to: left, from: right()? },
        Movzx | Movsx | Movsxd => Action::Extend {
            is_signed: mnemonic != Movzx,
            to_width: width,
            to: register()?,
            from_width: operand_width(instruction, 1)?,
            from: right()?,
        },
        Lea => Action::LoadAddress { width, to: register()?, address: Address::of(instruction) },
        Add => calculate(Operator::Add, right()?),
        Sub => calculate(Operator::Subtract, right()?),
        And => calculate(Operator::And, right()?),
        Or => calculate(Operator::Or, right()?),
        Xor => calculate(Operator::Xor, right()?),
        Inc => calculate(Operator::Increment, Operand::Constant(1)),
        Dec => calculate(Operator::Decrement, Operand::Constant(1)),
        Shl => calculate(Operator::ShiftLeft, shift_count(instruction, width)?),
        Shr => calculate(Operator::ShiftRight, shift_count(instruction, width)?),
        Sar => calculate(Operator::ShiftRightSigned, shift_count(instruction, width)?),
        Cmp => Action::Compare { operator: Operator::Subtract, width, left, right: right()? },
        Test => Action::Compare { operator: Operator::And, width, left, right: right()? },
        Cmova | Cmovae | Cmovb | Cmovbe | Cmove | Cmovne | Cmovg | Cmovge | Cmovl | Cmovle | Cmovs | Cmovns => {
            Action::MoveIf { condition, width, to: register()?, from: right()? }
        }
        Seta | Setae | Setb | Setbe | Sete | Setne | Setg | Setge | Setl | Setle => {
            Action::SetIf { condition, to: left }
        }
        _ => return None,
    })
}

/// Whether the instruction changes nothing that a single thread could observe.
fn is_hint(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    // Without a shadow stack, `rdssp` leaves its register as it is.
    matches!(mnemonic, Nop | Reservednop | Endbr64 | Rdsspd | Rdsspq | Lfence | Mfence | Sfence | Serialize)
        || matches!(mnemonic, Prefetch | Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2 | Prefetchw)
        || matches!(mnemonic, Clflush | Clflushopt | Clwb | Cldemote)
}

fn shift_count(instruction: &Instruction, width: Width) -> Option<Operand> {
    let count = instruction.try_immediate(1).ok()?;
    (1..u64::from(width.bits())).contains(&count).then_some(Operand::Constant(count))
}

fn operand(instruction: &Instruction, index: u32) -> Option<Operand> {
    match instruction.op_kind(index) {
        OpKind::Register | OpKind::Memory => place(instruction, index).map(Operand::Place),
        OpKind::NearBranch64 => Some(Operand::Constant(instruction.near_branch64())),
        _ => instruction.try_immediate(index).ok().map(Operand::Constant),
    }
}

fn place(instruction: &Instruction, index: u32) -> Option<Place> {
    match instruction.op_kind(index) {
        OpKind::Memory => Some(Place::Memory(Address::of(instruction))),
        OpKind::Register => {
            let register = instruction.op_register(index);
            let is_high_byte = matches!(register, Register::AH | Register::BH | Register::CH | Register::DH);
            (register.is_gpr() && !is_high_byte).then(|| Place::Register(RegisterNumber::of(register)))
        }
        _ => None,
    }
}

fn operand_width(instruction: &Instruction, index: u32) -> Option<Width> {
    match instruction.op_kind(index) {
        OpKind::Register => Width::from_bytes(instruction.op_register(index).size()),
        _ => Width::from_bytes(instruction.memory_size().size()),
    }
}
