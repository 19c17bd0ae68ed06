//! The general registers and flags of the copy.

use std::ops::{Index, IndexMut};

use iced_x86::{ConditionCode, Instruction, Register};

use super::Halt;

const CARRY: u64 = 1 << 0;
const PARITY: u64 = 1 << 2;
const ADJUST: u64 = 1 << 4;
const ZERO: u64 = 1 << 6;
const SIGN: u64 = 1 << 7;
const DIRECTION: u64 = 1 << 10;
const OVERFLOW: u64 = 1 << 11;
/// The flags that arithmetic reads and writes.
pub(super) const STATUS_FLAGS: u64 = CARRY | PARITY | ADJUST | ZERO | SIGN | OVERFLOW;

/// Indexing with a general register of any width gives the 64-bit register that contains it.
pub(super) struct Registers {
    /// In the order of their encoding.
    pub general: [u64; 16],
    pub flags: u64,
    pub ip: u64,
    fs_base: u64,
    gs_base: u64,
}

impl Registers {
    /// The address that a memory operand refers to.
    pub fn address(&self, instruction: &Instruction, operand: u32) -> Result<u64, Halt> {
        let value = |register: Register, _, _| match register {
            Register::FS => Some(self.fs_base),
            Register::GS => Some(self.gs_base),
            _ if register.is_segment_register() => Some(0),
            _ => register.is_gpr().then(|| self[register]),
        };
        instruction.virtual_address(operand, 0, value).ok_or(Halt)
    }

    /// Whether a conditional jump is taken.
    pub fn takes(&self, jump: &Instruction) -> bool {
        let set = |flag| self.flags & flag != 0;
        let less = set(SIGN) != set(OVERFLOW);
        match jump.condition_code() {
            ConditionCode::o => set(OVERFLOW),
            ConditionCode::no => !set(OVERFLOW),
            ConditionCode::b => set(CARRY),
            ConditionCode::ae => !set(CARRY),
            ConditionCode::e => set(ZERO),
            ConditionCode::ne => !set(ZERO),
            ConditionCode::be => set(CARRY | ZERO),
            ConditionCode::a => !set(CARRY | ZERO),
            ConditionCode::s => set(SIGN),
            ConditionCode::ns => !set(SIGN),
            ConditionCode::p => set(PARITY),
            ConditionCode::np => !set(PARITY),
            ConditionCode::l => less,
            ConditionCode::ge => !less,
            ConditionCode::le => less || set(ZERO),
            ConditionCode::g => !less && !set(ZERO),
            // `jrcxz` tests no flag.
            ConditionCode::None => self[Register::RCX] == 0,
        }
    }

    pub fn strings_run_backwards(&self) -> bool {
        self.flags & DIRECTION != 0
    }
}

impl From<&libc::user_regs_struct> for Registers {
    fn from(r: &libc::user_regs_struct) -> Self {
        Self {
            general: [
                r.rax, r.rcx, r.rdx, r.rbx, r.rsp, r.rbp, r.rsi, r.rdi, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14,
                r.r15,
            ],
            flags: r.eflags,
            ip: r.rip,
            fs_base: r.fs_base,
            gs_base: r.gs_base,
        }
    }
}

impl Index<Register> for Registers {
    type Output = u64;

    fn index(&self, register: Register) -> &u64 {
        &self.general[register.full_register().number()]
    }
}

impl IndexMut<Register> for Registers {
    fn index_mut(&mut self, register: Register) -> &mut u64 {
        &mut self.general[register.full_register().number()]
    }
}
