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
use super::relocate::{Bindings, MAX_OPERAND_BYTES, MemoryAccess, relocate};
use super::{CodeWindow, Halt};

/// Room for one instruction and a `ret`.
const ROUTINE_BYTES: usize = 16;
const MAX_ROUTINES: usize = 1 << 16;
const RET: u8 = 0xc3;
/// The XSAVE components of x87, SSE, AVX and AVX-512.
const VECTOR_COMPONENTS: u32 = 0b1110_0111;

/// The x87, vector and mask registers, in the standard format of `xsave`.
#[derive(Clone)]
#[repr(C, align(64))]
pub(in crate::record) struct VectorState([u8; 4096]);

impl VectorState {
    /// Every register zero and every exception masked, as Rust code expects to find them.
    const INITIAL: Self = {
        const MXCSR_OFFSET: usize = 24;
        let mut bytes = [0; 4096];
        [bytes[MXCSR_OFFSET], bytes[MXCSR_OFFSET + 1]] = 0x1f80_u16.to_le_bytes();
        Self(bytes)
    };

    /// The state that `fill` writes.
    ///
    /// # Safety
    ///
    /// If `fill` succeeds, it must leave an image that `xrstor` accepts on this processor.
    pub unsafe fn from_xsave<E>(fill: impl FnOnce(&mut [u8]) -> Result<(), E>) -> Result<Self, E> {
        let mut state = Self::INITIAL;
        fill(&mut state.0).map(|()| state)
    }
}

impl Default for VectorState {
    fn default() -> Self {
        Self::INITIAL
    }
}

/// A copy of an instruction's memory operand, aligned for any instruction.
#[repr(C, align(64))]
pub(super) struct Operand(pub [u8; MAX_OPERAND_BYTES]);

impl Default for Operand {
    fn default() -> Self {
        Self([0; MAX_OPERAND_BYTES])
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
    routines: HashMap<u128, Option<Routine>>,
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

    /// The routine for a valid instruction, which was decoded from `code`.
    pub(super) fn routine(&mut self, instruction: &Instruction, code: CodeWindow) -> Result<Routine, Halt> {
        let key = u128::from_le_bytes(code) & !(u128::MAX << (8 * instruction.len()));
        if let Some(known) = self.routines.get(&key) {
            return known.ok_or(Halt);
        }
        if self.routines.len() == MAX_ROUTINES {
            self.routines.clear();
        }
        let slot = self.routines.len();
        let routine = relocate(instruction).and_then(|(mut bytes, bindings)| {
            bytes.push(RET);
            self.file.write_all_at(&bytes, (slot * ROUTINE_BYTES) as u64).ok()?;
            Some(Routine { slot, bindings })
        });
        self.routines.insert(key, routine);
        routine.ok_or(Halt)
    }

    pub(super) fn run(
        &self,
        routine: Routine,
        registers: &mut Registers,
        vectors: &mut VectorState,
        operand: &mut Operand,
    ) -> Result<(), Halt> {
        let Bindings { memory, stack_pointer, uses_vectors } = routine.bindings;
        let entry = self.code.as_ptr().wrapping_add(routine.slot * ROUTINE_BYTES);
        let pointer = memory.map(|access| (access.pointer, registers[access.pointer]));
        let stand_in = stack_pointer.map(|spare| (spare, registers[spare]));
        if let Some((spare, _)) = pointer {
            registers[spare] = operand.0.as_mut_ptr().expose_provenance() as u64;
        }
        if let Some((spare, _)) = stand_in {
            registers[spare] = registers[Register::RSP];
        }

        RUNNING.set(entry);
        // SAFETY: `relocate` confined the routine to the registers that `enter` exchanges and to `operand`, which its
        // pointer register now points at. It touches vector state only if it says so.
        let status = unsafe {
            enter(entry, &mut registers.general, registers.flags & STATUS_FLAGS, uses_vectors.then_some(vectors))
        };
        let faulted = RUNNING.replace(std::ptr::null()).is_null();

        registers.flags = registers.flags & !STATUS_FLAGS | status & STATUS_FLAGS;
        if let Some((spare, _)) = stand_in {
            registers[Register::RSP] = registers[spare];
        }
        for (spare, value) in pointer.into_iter().chain(stand_in) {
            registers[spare] = value;
        }
        if faulted { Err(Halt) } else { Ok(()) }
    }
}

thread_local! {
    /// The routine that this thread is running. Its fault resets this to null.
    static RUNNING: Cell<*const u8> = const { Cell::new(std::ptr::null()) };
}

/// Returns from a routine that faulted: it divided by zero, say, or needs an extension that the processor lacks.
extern "C" fn leave_routine(signal: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a handler with `SA_SIGINFO` the interrupted context, which nothing else refers to.
    let registers = unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
    let (ip, sp) = (libc::REG_RIP as usize, libc::REG_RSP as usize);
    if registers[ip] as usize == RUNNING.replace(std::ptr::null()).addr() {
        // SAFETY: a routine leaves the stack alone, so its return address is on top.
        registers[ip] = unsafe { *(registers[sp] as *const i64) };
        registers[sp] += 8;
    } else {
        // SAFETY: `signal` is async-signal-safe. The fault is the recorder's own, and ends it when it repeats.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// Calls `entry` with the given general registers (but `rsp`), flags and vector state, and saves what it leaves in
/// them. Returns the flags.
///
/// # Safety
///
/// `entry` must return, keep `rsp`, and have no effect beyond those registers and memory that is its to change.
unsafe fn enter(entry: *const u8, general: &mut [u64; 16], mut flags: u64, vectors: Option<&mut VectorState>) -> u64 {
    static INITIAL: VectorState = VectorState::INITIAL;
    // SAFETY: `rbx` and `rbp` are restored, every other register is declared clobbered, and the control words get
    // their initial values back. Both XSAVE areas are aligned, valid and larger than the chosen components.
    unsafe {
        asm!(
            "push rbx", "push rbp", "push rcx", "push rdi", "push rsi",
            "jrcxz 2f",
            "mov eax, {components}", "xor edx, edx", "xrstor64 [rcx]",
            "2:",
            "push r8", "popfq",
            "mov rax, [rdi]", "mov rcx, [rdi + 8]", "mov rdx, [rdi + 16]", "mov rbx, [rdi + 24]",
            "mov rbp, [rdi + 40]", "mov rsi, [rdi + 48]",
            "mov r8, [rdi + 64]", "mov r9, [rdi + 72]", "mov r10, [rdi + 80]", "mov r11, [rdi + 88]",
            "mov r12, [rdi + 96]", "mov r13, [rdi + 104]", "mov r14, [rdi + 112]", "mov r15, [rdi + 120]",
            "mov rdi, [rdi + 56]",

            "call qword ptr [rsp]",

            "mov [rsp], rdi", "mov rdi, [rsp + 8]", "pop qword ptr [rdi + 56]",
            "mov [rdi], rax", "mov [rdi + 8], rcx", "mov [rdi + 16], rdx", "mov [rdi + 24], rbx",
            "mov [rdi + 40], rbp", "mov [rdi + 48], rsi",
            "mov [rdi + 64], r8", "mov [rdi + 72], r9", "mov [rdi + 80], r10", "mov [rdi + 88], r11",
            "mov [rdi + 96], r12", "mov [rdi + 104], r13", "mov [rdi + 112], r14", "mov [rdi + 120], r15",
            "pushfq", "pop r8",
            "pop rdi", "pop rcx",
            "jrcxz 3f",
            "mov eax, {components}", "xor edx, edx", "xsave64 [rcx]", "xrstor64 [rip + {initial}]",
            "3:",
            "pop rbp", "pop rbx",
            components = const VECTOR_COMPONENTS,
            initial = sym INITIAL,
            in("rsi") entry,
            in("rdi") general.as_mut_ptr(),
            in("rcx") vectors.map_or(std::ptr::null_mut(), std::ptr::from_mut),
            inout("r8") flags,
            out("r12") _, out("r13") _, out("r14") _, out("r15") _,
            clobber_abi("C"),
        );
    }
    flags
}
