//! The kinds of instruction that matter to a profile, whatever the architecture.

/// What a byte of code is. The values are bit patterns: bit 3 marks an instruction, and bit 2 one
/// that execution cannot run through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Class {
    /// Not decoded yet.
    Unknown = 0,
    /// Inside an instruction.
    Interior = 1,
    Undecodable = 2,
    /// Under no symbol, or in the PLT.
    Outside = 3,
    Plain = 8,
    Conditional = 9,
    IndirectJump = 10,
    Jump = 12,
    Call = 13,
    Return = 14,
}

impl Class {
    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        use Class::*;
        // Bit patterns that no class has are never stored.
        const CLASSES: [Class; 16] = [
            Unknown,
            Interior,
            Undecodable,
            Outside,
            Unknown,
            Unknown,
            Unknown,
            Unknown,
            Plain,
            Conditional,
            IndirectJump,
            Unknown,
            Jump,
            Call,
            Return,
            Unknown,
        ];
        CLASSES[bits as usize & 15]
    }

    #[inline]
    pub fn is_instruction(self) -> bool {
        self as u8 >= Self::Plain as u8
    }

    #[inline]
    pub fn transfers_control(self) -> bool {
        self as u8 > Self::Plain as u8
    }
}
