//! The general registers and flags of the copy.

use std::ops::{Index, IndexMut};

use iced_x86::{ConditionCode, Register};

pub(super) const CARRY: u64 = 1 << 0;
pub(super) const PARITY: u64 = 1 << 2;
pub(super) const ADJUST: u64 = 1 << 4;
pub(super) const ZERO: u64 = 1 << 6;
pub(super) const SIGN: u64 = 1 << 7;
pub(super) const DIRECTION: u64 = 1 << 10;
pub(super) const OVERFLOW: u64 = 1 << 11;
/// The flags that arithmetic reads and writes.
pub(super) const STATUS_FLAGS: u64 = CARRY | PARITY | ADJUST | ZERO | SIGN | OVERFLOW;

/// The number of a general register, as instructions encode it.
#[derive(Clone, Copy)]
pub(super) struct RegisterNumber(u8);

impl RegisterNumber {
    /// The 64-bit register that contains a general register of any width.
    #[inline]
    pub fn of(register: Register) -> Self {
        Self(register.full_register().number() as u8)
    }
}

/// The size of an integer operand: 1, 2, 4 or 8 bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Width(u8);

impl Width {
    pub const BYTE: Self = Self(1);
    pub const DWORD: Self = Self(4);
    pub const QWORD: Self = Self(8);

    pub fn from_bytes(bytes: usize) -> Option<Self> {
        matches!(bytes, 1 | 2 | 4 | 8).then_some(Self(bytes as u8))
    }

    pub fn bytes(self) -> usize {
        self.0.into()
    }

    pub fn bits(self) -> u32 {
        8 * u32::from(self.0)
    }

    /// Keeps the low bytes of `value`, and clears the rest.
    pub fn truncate(self, value: u64) -> u64 {
        value & (u64::MAX >> (64 - self.bits()))
    }

    /// Keeps the low bytes of `value`, and fills the rest with their sign.
    pub fn sign_extend(self, value: u64) -> u64 {
        let unused_bits = 64 - self.bits();
        ((value << unused_bits) as i64 >> unused_bits) as u64
    }

    pub fn is_negative(self, value: u64) -> bool {
        (value >> (self.bits() - 1)) & 1 == 1
    }
}

/// Indexing with a general register of any width gives the 64-bit register that contains it.
pub(super) struct Registers {
    /// In the order of their encoding.
    pub general: [u64; 16],
    pub flags: u64,
    pub ip: u64,
    pub fs_base: u64,
    pub gs_base: u64,
}

impl Registers {
    pub fn get(&self, register: RegisterNumber) -> u64 {
        self.general[usize::from(register.0)]
    }

    /// As on the processor, a write of four bytes clears the upper half, and a narrower one keeps the other bytes.
    pub fn set(&mut self, register: RegisterNumber, width: Width, value: u64) {
        let old = self.get(register);
        let kept = if width.bytes() >= 4 { 0 } else { old - width.truncate(old) };
        self.general[usize::from(register.0)] = kept | width.truncate(value);
    }

    pub fn set_status_flags(&mut self, flags: u64) {
        self.flags = (self.flags & !STATUS_FLAGS) | (flags & STATUS_FLAGS);
    }

    pub fn set_flag(&mut self, flag: u64, is_set: bool) {
        self.flags &= !flag;
        if is_set {
            self.flags |= flag;
        }
    }

    pub fn segment_base(&self, segment: Register) -> u64 {
        match segment {
            Register::FS => self.fs_base,
            Register::GS => self.gs_base,
            _ => 0,
        }
    }

    /// Whether the condition of a jump, a `cmov` or a `set` holds.
    pub fn holds(&self, condition: ConditionCode) -> bool {
        let set = |flag| self.flags & flag != 0;
        let less = set(SIGN) != set(OVERFLOW);
        match condition {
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
