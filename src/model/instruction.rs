//! The kinds of instruction that matter to a profile, whatever the architecture.
//!
//! A decoder gives them, and the stages ask only for these, so that no stage knows an instruction set.

/// What a byte of code is. The first byte of an instruction says what kind of instruction it is.
///
/// The values have four bits, so that they can be packed and then tested many at a time:
///
/// ```text
/// 00xx    No instruction starts here.
/// 01xx    Code that only passes a branch on. No range runs through it.
/// 10xx    An instruction that may lie inside a range. As in llvm-profgen, an indirect jump is one.
/// 11xx    A barrier: a direct jump, a call or a return, which can only end a range.
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Class {
    /// The byte has not been decoded yet.
    Unknown = 0b0000,
    /// The byte is part of an instruction, but not its first.
    Interior = 0b0001,
    /// The decoder knows no instruction that starts here.
    Undecodable = 0b0010,
    /// The byte is under no symbol, or in the PLT.
    Outside = 0b0011,
    /// The byte is in a retpoline, a return thunk or a trampoline.
    Thunk = 0b0100,
    /// The byte is in the padding through which the kernel can enter a function.
    Prefix = 0b0110,
    /// An instruction that is no branch.
    Plain = 0b1000,
    Conditional = 0b1001,
    IndirectJump = 0b1010,
    /// A place where the kernel can put a call, or take one out.
    PatchedCall = 0b1011,
    Jump = 0b1100,
    Call = 0b1101,
    Return = 0b1110,
    /// The kernel's return from an interrupt, an exception or a system call.
    InterruptReturn = 0b1111,
}

impl Class {
    /// The class in the lowest four bits.
    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        use Class::*;
        // Bit patterns that no class has are never stored.
        const CLASSES: [Class; 16] = [
            Unknown,
            Interior,
            Undecodable,
            Outside,
            Thunk,
            Unknown,
            Prefix,
            Unknown,
            Plain,
            Conditional,
            IndirectJump,
            PatchedCall,
            Jump,
            Call,
            Return,
            InterruptReturn,
        ];
        CLASSES[bits as usize & 0b1111]
    }

    #[inline]
    pub fn is_instruction(self) -> bool {
        self as u8 >= Self::Plain as u8
    }

    #[inline]
    pub fn transfers_control(self) -> bool {
        self as u8 > Self::Plain as u8
    }

    #[inline]
    pub fn may_call(self) -> bool {
        matches!(self, Self::Call | Self::PatchedCall)
    }

    /// Whether it is a direct jump, a call or a return.
    #[inline]
    pub fn is_barrier(self) -> bool {
        self as u8 >= Self::Jump as u8
    }
}

/// A part of an instruction by which its source line can be recognized in another build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Ingredient {
    /// The decoder's number for an operation that does more than move data.
    Operation(u32),
    /// The offset of a field that is read or written.
    Offset(u32),
    Constant(u32),
}
