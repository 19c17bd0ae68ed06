//! Takes x86-64 machine code, and gives each instruction's length and how it transfers control.
//!
//! That is all that making a profile needs to know of the architecture. `iced-x86` does the decoding. An instruction
//! that is newer than it must still get its right length, or all that follow would be decoded out of place.

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use crate::model::instruction::{Class, Ingredient};

pub const MAX_INSTRUCTION_LEN: usize = 15;

// The prefixes.
const LOCK: u8 = 0xf0;
const XACQUIRE: u8 = 0xf2;
const XRELEASE: u8 = 0xf3;
const REX: u8 = 0x40;
const LAST_REX: u8 = 0x4f;
const REX2: u8 = 0xd5;
const EVEX: u8 = 0x62;
const VEX3: u8 = 0xc4;

/// The byte that leads from the one-byte opcodes to the other opcode maps.
const ESCAPE: u8 = 0x0f;

struct Decoded {
    len: usize,
    class: Class,
}

/// Decodes the instructions that start in `bytes[..len]`, and reports each one's offset, length and class.
/// A byte that starts no known instruction is reported alone, as [`Class::Undecodable`].
pub fn sweep(bytes: &[u8], len: usize, mut report: impl FnMut(usize, usize, Class)) {
    let mut decoder = decoder(bytes);
    let mut instruction = Instruction::default();
    let mut offset = 0;
    while offset < len && decoder.set_position(offset).is_ok() {
        let rest = &bytes[offset..];
        let decoded = if is_lone_prefix(rest) {
            Decoded { len: 1, class: Class::Plain }
        } else {
            decoder.decode_out(&mut instruction);
            classify(&instruction)
                .or_else(|| decode_newer(rest))
                .unwrap_or(Decoded { len: 1, class: Class::Undecodable })
        };
        report(offset, decoded.len, decoded.class);
        offset += decoded.len;
    }
}

/// How far from its own address the direct call or jump at the start of `bytes` goes.
pub fn branch_distance(bytes: &[u8]) -> Option<i64> {
    let instruction = decoder(bytes).decode();
    if instruction.op0_kind() != OpKind::NearBranch64 {
        return None;
    }
    // The decoder takes the instruction to be at address 0, so the target is the distance.
    Some(instruction.near_branch_target().cast_signed())
}

/// What the instruction at the start of `bytes` has from its source, whichever registers and addresses it was given.
pub fn ingredients(bytes: &[u8]) -> impl Iterator<Item = Ingredient> + use<> {
    let instruction = decoder(bytes).decode();
    let is_plumbing = matches!(
        instruction.mnemonic(),
        Mnemonic::Mov | Mnemonic::Lea | Mnemonic::Push | Mnemonic::Pop | Mnemonic::Nop | Mnemonic::Xor
    );
    let operation = (!is_plumbing).then_some(Ingredient::Operation(instruction.mnemonic() as u32));

    let offset = instruction.memory_displacement32();
    let is_field = match instruction.memory_base() {
        Register::None | Register::RIP | Register::RSP => false,
        Register::RBP => offset.cast_signed() >= 0,
        _ => true,
    };
    let constant = (0..instruction.op_count()).find_map(|operand| instruction.try_immediate(operand).ok());
    let constant = constant.map(|value| Ingredient::Constant(value as u32));
    [operation, is_field.then_some(Ingredient::Offset(offset)), constant].into_iter().flatten()
}

/// Whether `bytes` start with what compilers and linkers put before aligned code.
pub fn is_padding(bytes: &[u8]) -> bool {
    matches!(decoder(bytes).decode().mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

/// Whether `bytes` start with `iret`, `sysret`, `sysexit`, or FRED's `erets` or `eretu`.
pub fn returns_from_interrupt(bytes: &[u8]) -> bool {
    let after_rex = match bytes {
        [REX..=LAST_REX, rest @ ..] => rest,
        _ => bytes,
    };
    matches!(after_rex, [0xcf, ..] | [ESCAPE, 0x07 | 0x35, ..] | [0xf2 | 0xf3, ESCAPE, 0x01, 0xca, ..])
}

#[inline]
fn decoder(bytes: &[u8]) -> Decoder<'_> {
    Decoder::new(64, bytes, DecoderOptions::NO_INVALID_CHECK)
}

/// LLVM gives `lock`, `xacquire` and `xrelease` an address of their own, and totals count instructions.
fn is_lone_prefix(bytes: &[u8]) -> bool {
    match bytes {
        [LOCK, ..] => true,
        // The same bytes are `repne` and `rep`, except before `lock` or `xchg`,
        [XACQUIRE | XRELEASE, LOCK | 0x86 | 0x87, ..] => true,
        // or, for `xrelease`, before a `mov` that stores.
        [XRELEASE, 0x88 | 0x89 | 0xc6 | 0xc7, ..] => true,
        _ => false,
    }
}

/// Gives nothing if iced did not know the instruction.
fn classify(instruction: &Instruction) -> Option<Decoded> {
    use Mnemonic::{Call, Iret, Iretd, Iretq, Jmp, Ret, Retf, Xbegin};
    let code = instruction.code();
    if code == Code::INVALID {
        return None;
    }
    let class = match instruction.mnemonic() {
        Call => Class::Call,
        Ret | Retf | Iret | Iretd | Iretq => Class::Return,
        Jmp if code.is_jmp_short_or_near() => Class::Jump,
        Jmp => Class::IndirectJump,
        Xbegin => Class::Conditional,
        _ if is_conditional_jump(code) => Class::Conditional,
        _ => Class::Plain,
    };
    Some(Decoded { len: instruction.len(), class })
}

#[inline]
fn is_conditional_jump(code: Code) -> bool {
    code.is_jcc_short_or_near() || code.is_jcx_short() || code.is_loop() || code.is_loopcc()
}

/// The length of an instruction that iced does not know, as of APX or AVX10, still follows from its encoding.
fn decode_newer(bytes: &[u8]) -> Option<Decoded> {
    let bytes = &bytes[..bytes.len().min(MAX_INSTRUCTION_LEN)];
    let prefix_count = bytes.iter().take_while(|&&byte| is_legacy_prefix(byte)).count();
    let (prefixes, rest) = bytes.split_at(prefix_count);
    let decoded = match *rest {
        [REX2, payload, ref opcode @ ..] => decode_rex2(prefixes, payload, opcode)?,
        _ => Decoded { len: prefix_count + plain_instruction_len(rest)?, class: Class::Plain },
    };
    (decoded.len <= bytes.len()).then_some(decoded)
}

/// These override the segment, the operand size or the address size, or are `lock` or `rep`.
fn is_legacy_prefix(byte: u8) -> bool {
    matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | LOCK | XACQUIRE | XRELEASE)
}

/// REX2 is a REX prefix with more register bits, which do not change the length. So iced decodes the REX form.
///
/// ```text
/// 0xd5, M rrr WRXB    becomes    0100 WRXB, and then the escape byte if M is set
/// ```
fn decode_rex2(prefixes: &[u8], payload: u8, opcode: &[u8]) -> Option<Decoded> {
    let rex = REX | (payload & 0x0f);
    let escape: &[u8] = if (payload & 0x80) == 0 { &[] } else { &[ESCAPE] };
    let with_rex = [prefixes, &[rex], escape, opcode].concat();
    let decoded = classify(&decoder(&with_rex).decode())?;
    Some(Decoded { len: decoded.len + 1 - escape.len(), class: decoded.class })
}

/// The length, after any legacy prefixes, of an instruction in the opcode maps that new ones are added to. Each has a
/// ModRM byte, and none is a branch. Those of map 3, whose legacy spelling is `0F 3A`, have an immediate byte.
fn plain_instruction_len(bytes: &[u8]) -> Option<usize> {
    let (modrm, tail, immediate_len) = match *bytes {
        [EVEX, p0, p1, _p2, opcode, modrm, ref tail @ ..] => {
            (modrm, tail, evex_immediate_len(p0, p1, opcode, ModRm(modrm))?)
        }
        [VEX3, p0, _p1, _opcode, modrm, ref tail @ ..] => match p0 & 0x1f {
            2 => (modrm, tail, 0),
            3 => (modrm, tail, 1),
            _ => return None,
        },
        [REX..=LAST_REX, ESCAPE, map @ (0x38 | 0x3a), _opcode, modrm, ref tail @ ..]
        | [ESCAPE, map @ (0x38 | 0x3a), _opcode, modrm, ref tail @ ..] => (modrm, tail, usize::from(map == 0x3a)),
        _ => return None,
    };
    let through_modrm = bytes.len() - tail.len();
    Some(through_modrm + ModRm(modrm).address_len(tail)? + immediate_len)
}

/// The byte that says where an instruction's operands are.
///
/// ```text
/// bit    7 6    5 4 3    2 1 0
///        mod     reg      r/m
/// ```
#[derive(Clone, Copy)]
struct ModRm(u8);

impl ModRm {
    fn mode(self) -> u8 {
        self.0 >> 6
    }

    fn reg(self) -> u8 {
        (self.0 >> 3) & 0b111
    }

    fn rm(self) -> u8 {
        self.0 & 0b111
    }

    /// How many SIB and displacement bytes `tail` starts with.
    fn address_len(self, tail: &[u8]) -> Option<usize> {
        let is_register = self.mode() == 0b11;
        if is_register {
            return Some(0);
        }
        let has_sib = self.rm() == 0b100;
        // A SIB byte has the base register in its lowest three bits.
        let base = if has_sib { tail.first()? & 0b111 } else { self.rm() };
        let displacement_len = match self.mode() {
            0b01 => 1,
            0b10 => 4,
            // This is no register, but an absolute address or one relative to the instruction pointer.
            _ if base == 0b101 => 4,
            _ => 0,
        };
        Some(usize::from(has_sib) + displacement_len)
    }
}

/// `p0` and `p1` are the first two bytes of the EVEX payload:
///
/// ```text
/// p0    . . . . . m m m     mmm is the opcode map.
/// p1    W . . . . . p p     W asks for 64 bits. Otherwise pp = 01 asks for 16.
/// ```
fn evex_immediate_len(p0: u8, p1: u8, opcode: u8, modrm: ModRm) -> Option<usize> {
    let map = p0 & 0b111;
    let is_16_bit = (p1 & 0b1000_0011) == 0b0000_0001;
    let full_size = if is_16_bit { 2 } else { 4 };
    // Of the instructions that share the opcodes 0xf6 and 0xf7, only `test` has an immediate.
    let is_test = modrm.reg() < 2;
    let len = match (map, opcode) {
        (0, _) => return None,
        // These are shuffles, shifts and comparisons of vectors, and insertion and extraction of words.
        (1, 0x70..=0x73 | 0xc2 | 0xc4..=0xc6) => 1,
        (3, _) => 1,
        // Map 4 has the integer instructions that APX extends.
        (4, 0x24 | 0x2c | 0x6b | 0x80 | 0x83 | 0xc0 | 0xc1) => 1,
        (4, 0xf6) if is_test => 1,
        (4, 0x69 | 0x81) => full_size,
        (4, 0xf7) if is_test => full_size,
        // The immediate is the number of a model-specific register.
        (7, _) => 4,
        _ => 0,
    };
    Some(len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ingredients_leave_out_registers_and_the_stack() {
        let of = |bytes: &[u8]| ingredients(bytes).collect::<Vec<_>>();
        let add = Ingredient::Operation(Mnemonic::Add as u32);
        // addl $7, 24(%rdi)
        assert_eq!(of(&[0x83, 0x47, 24, 7]), [add, Ingredient::Offset(24), Ingredient::Constant(7)]);
        // addl %ecx, %eax
        assert_eq!(of(&[0x01, 0xc8]), [add]);
        // movl 24(%rsp), %eax; movl -8(%rbp), %eax; movl 24(%rip), %eax
        for load in [&[0x8b, 0x44, 0x24, 24][..], &[0x8b, 0x45, 0xf8], &[0x8b, 0x05, 24, 0, 0, 0]] {
            assert_eq!(of(load), []);
        }
    }

    fn decoded(bytes: &[u8]) -> Vec<(usize, Class)> {
        let mut instructions = Vec::new();
        sweep(bytes, bytes.len(), |_, len, class| instructions.push((len, class)));
        instructions
    }

    #[test]
    fn a_leading_lock_is_an_instruction_of_its_own() {
        assert_eq!(decoded(b"\xf0\xff\x07"), [(1, Class::Plain), (2, Class::Plain)]);
        assert_eq!(decoded(b"\x66\xf0\xff\x07"), [(4, Class::Plain)]);
    }

    #[test]
    fn movrs_has_its_length() {
        assert_eq!(decoded(b"\x48\x0f\x38\x8b\x47\x08\xc3"), [(6, Class::Plain), (1, Class::Return)]);
    }

    #[test]
    fn apx_does_not_shift_what_follows() {
        let mov_r16 = b"\xd5\x18\x89\xc0";
        let push2 = b"\x62\xf4\x7c\x18\xff\xf3";
        let call_r16 = b"\xd5\x10\xff\xd0";
        let add_three_operands = b"\x62\xf4\x7c\x18\x81\x47\x08\x00\x10\x00\x00";
        let code = [&mov_r16[..], push2, add_three_operands, call_r16, b"\xc3"].concat();
        let plain = |len| (len, Class::Plain);
        assert_eq!(decoded(&code), [plain(4), plain(6), plain(11), (4, Class::Call), (1, Class::Return)]);
    }
}
