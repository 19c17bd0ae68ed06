//! Runs single instructions of the program on this processor, with the registers of the copy.
//!
//! This is the only code that executes what the program contains. `relocate` decides what may get here.

#![allow(unsafe_code)]

use std::arch::asm;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use foldhash::HashMap;
use iced_x86::{Instruction, Register};
use memmap2::Mmap;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use super::registers::{Registers, STATUS_FLAGS};
use super::relocate::{Bindings, MAX_OPERAND_BYTES, MemoryAccess, Relocated, VectorUse, relocate};
use super::vectors::VectorState;
use super::{Encoding, Halt};

/// Room for one instruction and a `ret`.
const ROUTINE_BYTES: usize = 16;
const MAX_ROUTINES: usize = 1 << 16;
const RET: u8 = 0xc3;
/// The XSAVE components of x87, SSE, AVX and AVX-512.
const VECTOR_COMPONENTS: u32 = 0b1110_0111;

/// A copy of an instruction's memory operand, aligned for any instruction.
#[repr(C, align(64))]
pub(super) struct OperandBuffer {
    pub bytes: [u8; MAX_OPERAND_BYTES],
}

impl Default for OperandBuffer {
    fn default() -> Self {
        Self { bytes: [0; MAX_OPERAND_BYTES] }
    }
}

/// One instruction, ready to run until the next call of [`Processor::routine`].
#[derive(Clone, Copy)]
pub(super) struct Routine {
    slot: usize,
    bindings: Bindings,
}

impl Routine {
    pub fn memory(&self) -> Option<MemoryAccess> {
        self.bindings.memory
    }
}

/// Keeps a routine for each distinct instruction.
pub(in crate::record) struct Processor {
    /// Routines are written through the file and run through the mapping, so no page is writable and executable.
    file: File,
    code: Mmap,
    /// By the instruction's bytes, so code that is replaced or moved needs no care.
    routines: HashMap<Encoding, Option<Routine>>,
}

impl VectorState {
    /// The state that `fill` writes.
    ///
    /// # Safety
    ///
    /// If `fill` succeeds, it must leave an image that `xrstor` accepts on this processor.
    pub unsafe fn from_xsave<E>(fill: impl FnOnce(&mut [u8]) -> Result<(), E>) -> Result<Self, E> {
        let mut state = Self::INITIAL;
        fill(&mut state.image)?;
        Ok(state)
    }
}

impl Processor {
    pub fn new() -> io::Result<Self> {
        if !is_x86_feature_detected!("xsave") {
            return Err(io::Error::new(io::ErrorKind::Unsupported, "the processor has no XSAVE"));
        }
        let file = File::from(memfd_create("profgen-lookahead", MFdFlags::MFD_CLOEXEC)?);
        file.set_len((MAX_ROUTINES * ROUTINE_BYTES) as u64)?;
        // SAFETY: the file is private to this value, and the mapping is only ever executed, never borrowed as bytes
        // while the file changes.
        let code = unsafe { memmap2::MmapOptions::new().map_exec(&file)? };
        Ok(Self { file, code, routines: HashMap::default() })
    }

    /// Makes faults of routines halt the copy. Call it once the program has started, which would otherwise lose a
    /// disposition that it was to inherit.
    pub fn catch_faults(&self) -> io::Result<()> {
        let action = SigAction::new(SigHandler::SigAction(leave_routine), SaFlags::SA_ONSTACK, SigSet::empty());
        for signal in [Signal::SIGFPE, Signal::SIGILL, Signal::SIGSEGV] {
            // SAFETY: the handler uses only a constant-initialized thread-local, its context and `signal`.
            unsafe { sigaction(signal, &action)? };
        }
        Ok(())
    }

    /// The routine for a valid instruction.
    pub(super) fn routine(&mut self, instruction: &Instruction, encoding: Encoding) -> Result<Routine, Halt> {
        let routine = match self.routines.get(&encoding) {
            Some(&known) => known,
            None => {
                let new = self.write_routine(instruction);
                self.routines.insert(encoding, new);
                new
            }
        };
        routine.ok_or(Halt::Unsupported)
    }

    fn write_routine(&mut self, instruction: &Instruction) -> Option<Routine> {
        if self.routines.len() == MAX_ROUTINES {
            self.routines.clear();
        }
        let slot = self.routines.len();
        let Relocated { mut machine_code, bindings } = relocate(instruction)?;
        machine_code.push(RET);
        self.file.write_all_at(&machine_code, (slot * ROUTINE_BYTES) as u64).ok()?;
        Some(Routine { slot, bindings })
    }

    pub(super) fn run(
        &self,
        routine: Routine,
        registers: &mut Registers,
        vectors: &mut VectorState,
        operand: &mut OperandBuffer,
    ) -> Result<(), Halt> {
        let Bindings { memory, stack_pointer, vector_use } = routine.bindings;
        let entry = self.code.as_ptr().wrapping_add(routine.slot * ROUTINE_BYTES);
        let before = registers.general;
        if let Some(access) = memory {
            registers[access.pointer] = operand.bytes.as_mut_ptr().expose_provenance() as u64;
        }
        if let Some(stand_in) = stack_pointer {
            registers[stand_in] = registers[Register::RSP];
        }

        let exchange = vectors.prepare_for(vector_use);
        RUNNING.set(entry);
        // SAFETY: `relocate` confined the routine to the registers that `enter` exchanges and to `operand`, which its
        // pointer register now points at. It touches no more vector state than it says.
        let flags = unsafe { enter(entry, &mut registers.general, registers.flags & STATUS_FLAGS, vectors, exchange) };
        let has_faulted = RUNNING.replace(std::ptr::null()).is_null();

        registers.set_status_flags(flags);
        if let Some(stand_in) = stack_pointer {
            registers[Register::RSP] = registers[stand_in];
            registers[stand_in] = before[stand_in.number()];
        }
        if let Some(access) = memory {
            registers[access.pointer] = before[access.pointer.number()];
        }
        if has_faulted { Err(Halt::Fault) } else { Ok(()) }
    }
}

/// The processor's time-stamp counter.
pub(super) fn time_stamp() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

thread_local! {
    /// The routine that this thread is running. Its fault resets this to null.
    static RUNNING: Cell<*const u8> = const { Cell::new(std::ptr::null()) };
}

/// Returns from a routine that faulted: it divided by zero, say, or needs an extension that the processor lacks.
extern "C" fn leave_routine(signal: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a handler with `SA_SIGINFO` the interrupted context, which nothing else refers to.
    let registers = unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
    let ip = libc::REG_RIP as usize;
    let sp = libc::REG_RSP as usize;
    if registers[ip] as usize == RUNNING.replace(std::ptr::null()).addr() {
        // SAFETY: a routine leaves the stack alone, so its return address is on top.
        registers[ip] = unsafe { *(registers[sp] as *const i64) };
        registers[sp] += 8;
    } else {
        // SAFETY: `signal` is async-signal-safe. The fault is the recorder's own, and ends it when it repeats.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// Calls `entry` with the given general registers (but `rsp`), flags and vector registers, and saves what it leaves in
/// them. Returns the flags.
///
/// `xrstor` and `xsave` take ten times as long as all the rest, so the XMM and YMM registers are moved one by one.
///
/// # Safety
///
/// `entry` must return, keep `rsp`, and have no effect beyond those registers and memory that is its to change.
unsafe fn enter(
    entry: *const u8,
    general: &mut [u64; 16],
    mut flags: u64,
    vectors: &mut VectorState,
    exchange: VectorUse,
) -> u64 {
    static INITIAL: VectorState = VectorState::INITIAL;
    // SAFETY: `rbx` and `rbp` are restored, every other register is declared clobbered, and the control words get
    // their initial values back. Both XSAVE areas are aligned, valid and larger than the chosen components.
    // `prepare_for` chooses the YMM registers only on a processor that has them.
    unsafe {
        asm!(
            "push rbx", "push rbp", "push rdx", "push rcx", "push rdi", "push rsi",

            // Load the vector registers.
            "cmp edx, {xmm}", "jb 4f", "je 2f",
            "cmp edx, {ymm}", "je 3f",
            "mov eax, {components}", "xor edx, edx", "xrstor64 [rcx]",
            "jmp 4f",
            "2:",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            r"movaps xmm\n, [rcx + {xmm_offset} + 16 * \n]",
            ".endr",
            "jmp 4f",
            "3:",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            r"vmovaps xmm\n, [rcx + {xmm_offset} + 16 * \n]",
            r"vinsertf128 ymm\n, ymm\n, [rcx + {ymm_offset} + 16 * \n], 1",
            ".endr",
            "4:",

            // Load the flags and the general registers.
            "push r8", "popfq",
            "mov rax, [rdi]", "mov rcx, [rdi + 8]", "mov rdx, [rdi + 16]", "mov rbx, [rdi + 24]",
            "mov rbp, [rdi + 40]", "mov rsi, [rdi + 48]",
            "mov r8, [rdi + 64]", "mov r9, [rdi + 72]", "mov r10, [rdi + 80]", "mov r11, [rdi + 88]",
            "mov r12, [rdi + 96]", "mov r13, [rdi + 104]", "mov r14, [rdi + 112]", "mov r15, [rdi + 120]",
            "mov rdi, [rdi + 56]",

            "call qword ptr [rsp]",

            // Save the general registers and the flags.
            "mov [rsp], rdi", "mov rdi, [rsp + 8]", "pop qword ptr [rdi + 56]",
            "mov [rdi], rax", "mov [rdi + 8], rcx", "mov [rdi + 16], rdx", "mov [rdi + 24], rbx",
            "mov [rdi + 40], rbp", "mov [rdi + 48], rsi",
            "mov [rdi + 64], r8", "mov [rdi + 72], r9", "mov [rdi + 80], r10", "mov [rdi + 88], r11",
            "mov [rdi + 96], r12", "mov [rdi + 104], r13", "mov [rdi + 112], r14", "mov [rdi + 120], r15",
            "pushfq", "pop r8",
            "pop rdi", "pop rcx", "pop rdx",

            // Save the vector registers.
            "cmp edx, {xmm}", "jb 7f", "je 5f",
            "cmp edx, {ymm}", "je 6f",
            "mov eax, {components}", "xor edx, edx", "xsave64 [rcx]", "xrstor64 [rip + {initial}]",
            "jmp 7f",
            "5:",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            r"movaps [rcx + {xmm_offset} + 16 * \n], xmm\n",
            ".endr",
            "jmp 7f",
            "6:",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            r"vmovaps [rcx + {xmm_offset} + 16 * \n], xmm\n",
            r"vextractf128 [rcx + {ymm_offset} + 16 * \n], ymm\n, 1",
            ".endr",
            "vzeroupper",
            "7:",

            "pop rbp", "pop rbx",
            xmm = const VectorUse::Xmm as u32,
            ymm = const VectorUse::Ymm as u32,
            xmm_offset = const VectorState::XMM_OFFSET,
            ymm_offset = const VectorState::YMM_OFFSET,
            components = const VECTOR_COMPONENTS,
            initial = sym INITIAL,
            in("rsi") entry,
            in("rdi") general.as_mut_ptr(),
            in("rcx") std::ptr::from_mut(vectors),
            in("edx") exchange as u32,
            inout("r8") flags,
            out("r12") _, out("r13") _, out("r14") _, out("r15") _,
            clobber_abi("C"),
        );
    }
    flags
}
