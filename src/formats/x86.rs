//! All that the main job knows about x86-64: how long an instruction is, and how it transfers control.

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};

use crate::model::instruction::Class;

pub const MAX_INSTRUCTION_LEN: usize = 15;

const LOCK: u8 = 0xf0;
const REX2: u8 = 0xd5;
const EVEX: u8 = 0x62;
const VEX3: u8 = 0xc4;

/// Decodes the instructions that start in `bytes[..len]`, and reports each one's offset, length and class.
/// A byte that starts no known instruction is reported alone, as [`Class::Undecodable`].
pub fn sweep(bytes: &[u8], len: usize, mut report: impl FnMut(usize, usize, Class)) {
    let mut decoder = Decoder::new(64, bytes, DecoderOptions::NO_INVALID_CHECK);
    let mut instruction = Instruction::default();
    let mut offset = 0;
    while offset < len && decoder.set_position(offset).is_ok() {
        let rest = &bytes[offset..];
        let (size, class) = if is_lone_prefix(rest) {
            (1, Class::Plain)
        } else {
            decoder.decode_out(&mut instruction);
            measure(&instruction).or_else(|| measure_newer(rest)).unwrap_or((1, Class::Undecodable))
        };
        report(offset, size, class);
        offset += size;
    }
}

/// How far from its own address the direct call or jump at the start of `bytes` goes.
pub fn branch_distance(bytes: &[u8]) -> Option<i64> {
    let instruction = Decoder::new(64, bytes, DecoderOptions::NO_INVALID_CHECK).decode();
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch_target().cast_signed())
}

/// Whether `bytes` start with what compilers and linkers put before aligned code.
pub fn is_padding(bytes: &[u8]) -> bool {
    let instruction = Decoder::new(64, bytes, DecoderOptions::NO_INVALID_CHECK).decode();
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

/// LLVM gives `lock`, `xacquire` and `xrelease` an address of their own, and totals count instructions.
fn is_lone_prefix(bytes: &[u8]) -> bool {
    matches!(bytes, [LOCK, ..] | [0xf2 | 0xf3, LOCK | 0x86 | 0x87, ..] | [0xf3, 0x88 | 0x89 | 0xc6 | 0xc7, ..])
}

fn measure(instruction: &Instruction) -> Option<(usize, Class)> {
    use Mnemonic::{Call, Iret, Iretd, Iretq, Jmp, Ret, Retf, Xbegin};
    let code = instruction.code();
    let class = match instruction.mnemonic() {
        _ if code == Code::INVALID => return None,
        Call => Class::Call,
        Ret | Retf | Iret | Iretd | Iretq => Class::Return,
        Jmp if code.is_jmp_short_or_near() => Class::Jump,
        Jmp => Class::IndirectJump,
        Xbegin => Class::Conditional,
        _ if code.is_jcc_short_or_near() || code.is_jcx_short() || code.is_loop() || code.is_loopcc() => {
            Class::Conditional
        }
        _ => Class::Plain,
    };
    Some((instruction.len(), class))
}

/// The length of an instruction that iced does not know, as of APX or AVX10, still follows from its encoding.
fn measure_newer(bytes: &[u8]) -> Option<(usize, Class)> {
    let bytes = &bytes[..bytes.len().min(MAX_INSTRUCTION_LEN)];
    let is_prefix = |byte: &&u8| matches!(**byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | LOCK | 0xf2 | 0xf3);
    let (prefixes, rest) = bytes.split_at(bytes.iter().take_while(is_prefix).count());
    let (len, class) = match *rest {
        // REX2 is a REX prefix with more register bits, and one bit that stands for the 0F escape.
        [REX2, payload, ref opcode @ ..] => {
            let escape: &[u8] = if payload & 0x80 == 0 { &[] } else { &[0x0f] };
            let legacy = [prefixes, &[0x40 | payload & 0x0f], escape, opcode].concat();
            let (len, class) = measure(&Decoder::new(64, &legacy, DecoderOptions::NO_INVALID_CHECK).decode())?;
            (len + 1 - escape.len(), class)
        }
        [EVEX, map, width, _, opcode, modrm, ref tail @ ..] => {
            let len = 6 + address_len(modrm, tail)? + evex_immediate_len(map & 7, width, opcode, modrm)?;
            (prefixes.len() + len, Class::Plain)
        }
        // Every opcode of these maps has a ModRM byte, and those of 0F3A have an immediate byte too.
        [VEX3, map, _, _, modrm, ref tail @ ..] if matches!(map & 0x1f, 2 | 3) => {
            (prefixes.len() + 5 + address_len(modrm, tail)? + usize::from(map & 1), Class::Plain)
        }
        [0x40..=0x4f, 0x0f, map @ (0x38 | 0x3a), _, modrm, ref tail @ ..]
        | [0x0f, map @ (0x38 | 0x3a), _, modrm, ref tail @ ..] => {
            (bytes.len() - tail.len() + address_len(modrm, tail)? + usize::from(map == 0x3a), Class::Plain)
        }
        _ => return None,
    };
    (len <= bytes.len()).then_some((len, class))
}

/// The SIB and displacement bytes that follow a ModRM byte.
fn address_len(modrm: u8, tail: &[u8]) -> Option<usize> {
    let (mode, has_sib) = (modrm >> 6, modrm & 7 == 4);
    let base = if has_sib && mode != 3 { tail.first()? & 7 } else { modrm & 7 };
    Some(match mode {
        3 => 0,
        2 => usize::from(has_sib) + 4,
        1 => usize::from(has_sib) + 1,
        _ => usize::from(has_sib) + if base == 5 { 4 } else { 0 },
    })
}

fn evex_immediate_len(map: u8, width: u8, opcode: u8, modrm: u8) -> Option<usize> {
    let operand_size = if width & 0x83 == 0x01 { 2 } else { 4 };
    let is_test = modrm >> 3 & 7 < 2;
    Some(match (map, opcode) {
        (0, _) => return None,
        (1, 0x70..=0x73 | 0xc2 | 0xc4..=0xc6) | (3, _) => 1,
        (4, 0x24 | 0x2c | 0x6b | 0x80 | 0x83 | 0xc0 | 0xc1) => 1,
        (4, 0xf6) if is_test => 1,
        (4, 0x69 | 0x81) => operand_size,
        (4, 0xf7) if is_test => operand_size,
        (7, _) => 4,
        _ => 0,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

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
        let (mov_r16, push2, call_r16) = (b"\xd5\x18\x89\xc0", b"\x62\xf4\x7c\x18\xff\xf3", b"\xd5\x10\xff\xd0");
        let add_three_operands = b"\x62\xf4\x7c\x18\x81\x47\x08\x00\x10\x00\x00";
        let code = [&mov_r16[..], push2, add_three_operands, call_r16, b"\xc3"].concat();
        let plain = |len| (len, Class::Plain);
        assert_eq!(decoded(&code), [plain(4), plain(6), plain(11), (4, Class::Call), (1, Class::Return)]);
    }
}
