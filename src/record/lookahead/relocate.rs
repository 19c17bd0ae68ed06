//! Decides whether an instruction of the program is safe to run inside the recorder, and rewrites it for that.
//!
//! The rewritten instruction touches only registers that `native` saves and restores, and one buffer:
//!
//! ```text
//! add [rip+0x2f00], eax   becomes   add [rsi], eax    rsi points at a copy of the operand
//! sub rsp, rsi            becomes   sub rdi, rsi      rdi stands in for rsp, which stays the recorder's
//! ```

use iced_x86::{
    CpuidFeature, Encoder, EncodingKind, FlowControl, Instruction, InstructionInfo, InstructionInfoFactory, Mnemonic,
    OpAccess, OpKind, Register, RflagsBits, UsedMemory, UsedRegister,
};

/// The widest memory operand: a ZMM register.
pub(super) const MAX_OPERAND_BYTES: usize = 64;

/// Registers that need no REX prefix, which could not be encoded beside `ah`.
const SPARES: [Register; 7] =
    [Register::RSI, Register::RDI, Register::RBX, Register::RBP, Register::RCX, Register::RDX, Register::RAX];

/// What a rewritten instruction needs around it.
#[derive(Clone, Copy)]
pub(super) struct Bindings {
    pub memory: Option<MemoryAccess>,
    /// The register that stands in for `rsp`.
    pub stack_pointer: Option<Register>,
    pub vector_use: VectorUse,
}

/// How much of the vector state an instruction can touch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum VectorUse {
    None,
    /// `xmm0` to `xmm15`.
    Xmm,
    /// `ymm0` to `ymm15`.
    Ymm,
    /// Also x87, MMX and AVX-512 registers, and the control words.
    All,
}

#[derive(Clone, Copy)]
pub(super) struct MemoryAccess {
    pub size: usize,
    pub writes: bool,
    /// The register that must point at the operand.
    pub pointer: Register,
}

/// An instruction that may run in the recorder.
pub(super) struct Relocated {
    pub machine_code: Vec<u8>,
    pub bindings: Bindings,
}

/// Gives `None` if the instruction must not run in the recorder.
pub(super) fn relocate(original: &Instruction) -> Option<Relocated> {
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(original);
    let vector_use = vector_use(original, info.used_registers());
    if !may_run(original, vector_use) {
        return None;
    }

    let is_used = |spare: Register| info.used_registers().iter().any(|used| used.register().full_register() == spare);
    let mut spares = SPARES.into_iter().filter(|&spare| !is_used(spare));
    let mut rewritten = *original;
    let mut bindings = Bindings { memory: None, stack_pointer: None, vector_use };
    for operand in 0..original.op_count() {
        match (original.op_kind(operand), original.op_register(operand)) {
            (OpKind::Memory, _) => {
                let size = original.memory_size().size();
                if !(1..=MAX_OPERAND_BYTES).contains(&size) || indexes_bit_string(original) {
                    return None;
                }
                let writes = !matches!(info.op_access(operand), OpAccess::Read | OpAccess::CondRead);
                let pointer = spares.next()?;
                point_memory_operand_at(&mut rewritten, pointer);
                bindings.memory = Some(MemoryAccess { size, writes, pointer });
            }
            (OpKind::Register, register @ (Register::RSP | Register::ESP)) => {
                let spare = bindings.stack_pointer.or_else(|| spares.next())?;
                let of_same_width = if register == Register::RSP { spare } else { spare.full_register32() };
                rewritten.set_op_register(operand, of_same_width);
                bindings.stack_pointer = Some(spare);
            }
            (OpKind::Register, Register::SP | Register::SPL) => return None,
            _ => {}
        }
    }

    // Checked after the rewriting, so that implicit operands count too.
    if !stays_within(&bindings, factory.info(&rewritten)) {
        return None;
    }
    let mut encoder = Encoder::new(64);
    encoder.encode(&rewritten, 0).ok()?;
    Some(Relocated { machine_code: encoder.take_buffer(), bindings })
}

/// Whether the instruction does no more than compute with its operands.
fn may_run(instruction: &Instruction, vector_use: VectorUse) -> bool {
    // This only reads which registers the system has enabled.
    if instruction.mnemonic() == Mnemonic::Xgetbv {
        return true;
    }
    let control_flags = RflagsBits::DF | RflagsBits::IF | RflagsBits::AC;
    instruction.flow_control() == FlowControl::Next
        && !instruction.is_privileged()
        && !instruction.is_stack_instruction()
        && !instruction.is_string_instruction()
        && !instruction.is_vsib()
        && instruction.rflags_modified() & control_flags == 0
        && (vector_use != VectorUse::None || instruction.cpuid_features().iter().all(is_harmless))
}

/// Whether a rewritten instruction touches only its operand's buffer and the registers that are exchanged.
fn stays_within(bindings: &Bindings, info: &InstructionInfo) -> bool {
    let pointer = bindings.memory.map(|access| access.pointer);
    let is_buffer = |memory: &UsedMemory| Some(memory.base()) == pointer && memory.index() == Register::None;
    info.used_memory().iter().all(is_buffer) && info.used_registers().iter().all(|used| is_exchanged(used.register()))
}

fn vector_use(instruction: &Instruction, used: &[UsedRegister]) -> VectorUse {
    let uses = |is_kind: fn(Register) -> bool| used.iter().any(|used| is_kind(used.register()));
    if !uses(is_vector) {
        return if uses_vector_state_implicitly(instruction) { VectorUse::All } else { VectorUse::None };
    }
    if uses(Register::is_k) || uses(Register::is_st) || uses(Register::is_mm) {
        return VectorUse::All;
    }
    match instruction.encoding() {
        EncodingKind::Legacy => VectorUse::Xmm,
        EncodingKind::VEX => VectorUse::Ymm,
        _ => VectorUse::All,
    }
}

fn point_memory_operand_at(instruction: &mut Instruction, pointer: Register) {
    instruction.set_segment_prefix(Register::None);
    instruction.set_memory_base(pointer);
    instruction.set_memory_index(Register::None);
    instruction.set_memory_index_scale(1);
    instruction.set_memory_displacement64(0);
    instruction.set_memory_displ_size(0);
}

/// Whether `native` gives the register the copy's value, and restores the recorder's afterwards.
fn is_exchanged(register: Register) -> bool {
    is_vector(register) || (register.is_gpr() && register.full_register() != Register::RSP)
}

fn is_vector(register: Register) -> bool {
    register.is_vector_register() || register.is_k() || register.is_st() || register.is_mm()
}

/// The decoder lists no register for the control words, which `fldcw` or `cvttsd2si eax, [memory]` depend on.
fn uses_vector_state_implicitly(instruction: &Instruction) -> bool {
    use CpuidFeature::*;
    matches!(instruction.cpuid_features(), [FPU | FPU287 | FPU387 | MMX | SSE | SSE2 | AVX | AVX512F, ..])
}

/// Integer arithmetic, and reads of random numbers or of the processor's number, where any result is as likely as the
/// thread's own. This leaves out the extensions that change processor state, and every extension that is yet to come.
fn is_harmless(feature: &CpuidFeature) -> bool {
    use CpuidFeature::*;
    matches!(feature, INTEL8086 | INTEL186 | INTEL386 | INTEL486 | X64 | CMOV | CX8 | CMPXCHG16B)
        || matches!(feature, ADX | BMI1 | BMI2 | LZCNT | MOVBE | POPCNT | SSE4_2)
        || matches!(feature, RDRAND | RDSEED | RDPID)
}

/// `bt [memory], register` reaches as far beyond its operand as the register says.
fn indexes_bit_string(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(instruction.mnemonic(), Bt | Btc | Btr | Bts) && instruction.op1_kind() == OpKind::Register
}
