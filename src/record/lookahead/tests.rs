//! Runs copies on code in this process, and compares them with the processor running the same code.

#![allow(unsafe_code)]

use std::arch::{asm, naked_asm};
use std::hint::black_box;

use nix::unistd::getpid;

use super::*;
use crate::record::maps::Maps;

type Function = extern "C" fn(u64) -> u64;

/// What a copy of this thread gets from `function(argument)`, or `None` if it halts first.
fn call_in_copy(function: Function, argument: u64) -> Option<u64> {
    const RETURN_ADDRESS: u64 = 1;
    let stack = black_box(vec![RETURN_ADDRESS; 8 << 10]);
    // SAFETY: the structure holds only integers, and `fs:0` holds the thread pointer.
    let mut registers: libc::user_regs_struct = unsafe {
        let fs_base;
        asm!("mov {}, fs:0", out(reg) fs_base);
        libc::user_regs_struct { fs_base, ..std::mem::zeroed() }
    };
    registers.rip = function as usize as u64;
    registers.rdi = argument;
    registers.rsp = (stack.as_ptr_range().end as u64 & !15) - 8;

    let (mut maps, mut processor) = (Maps::default(), Processor::new().unwrap());
    maps.refresh(getpid()).unwrap();
    processor.catch_faults().unwrap();
    let mut copy = Lookahead::new(&registers, VectorState::default(), Memory::new(getpid(), &maps), &mut processor);
    while copy.next_branch(5_000_000)?.to != RETURN_ADDRESS {}
    assert!(stack.iter().all(|&word| word == RETURN_ADDRESS), "the copy wrote to the process");
    Some(copy.registers[Register::RAX])
}

fn assert_same_as_processor(function: Function) {
    for argument in [0, 1, 77, 1 << 31, 1 << 63, u64::MAX, 0x9e37_79b9_7f4a_7c15] {
        // The real call comes first, and binds the symbols that the function needs.
        assert_eq!(Some(function(argument)), call_in_copy(function, argument), "argument {argument:#x}");
    }
}

macro_rules! function {
    ($($line:literal),+) => {{
        #[unsafe(naked)]
        extern "C" fn function(_: u64) -> u64 {
            naked_asm!($($line),+, "ret")
        }
        function
    }};
}

#[test]
fn compiled_code_gives_the_same_results() {
    extern "C" fn integers(seed: u64) -> u64 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut values: [i64; 200] = std::array::from_fn(|_| random.i64(..));
        values.sort_unstable();
        values.copy_within(3..150, 40);
        values.iter().fold(0, |sum, &value| (sum ^ (i128::from(value) * 7 % 1_000_003) as u64).rotate_left(5))
    }
    extern "C" fn floats(seed: u64) -> u64 {
        (1..50).map(|n| (seed as f64 / f64::from(n)).sqrt().sin() + f64::from((n as f32).ln())).sum::<f64>().to_bits()
    }
    extern "C" fn text(seed: u64) -> u64 {
        use std::io::Write;
        let mut buffer = [b' '; 700];
        write!(&mut buffer[..], "{seed:>300x} {}", seed as f64 / 3.0).unwrap();
        memchr::memchr_iter(b'3', black_box(&buffer)).sum::<usize>() as u64 + u64::from(buffer[..99] < buffer[250..])
    }
    for function in [integers, floats, text] {
        assert_same_as_processor(function);
    }
}

#[test]
fn every_condition_jumps_as_on_the_processor() {
    assert_same_as_processor(function!(
        "xor eax, eax",
        "mov rcx, rdi",
        "cmp rdi, 1",
        ".irp condition, o, no, b, ae, e, ne, be, a, s, ns, p, np, l, ge, le, g, rcxz",
        "lea rax, [rax + rax]",
        r"j\condition 2f",
        "lea rax, [rax + 1]",
        "2:",
        ".endr"
    ));
}

#[test]
fn rewritten_operands_keep_their_meaning() {
    let stack_pointer = function!("mov rax, rsp", "sub rsp, 72", "mov [rsp], rsp", "xchg rax, rsp", "sub rax, [rax]");
    let high_byte = function!("push rdi", "mov rax, rdi", "not rax", "add [rsp + 1], ah", "pop rax");
    let thread_local = function!("mov rax, fs:0", "add rax, rdi");
    let x87 = function!("push rdi", "fild qword ptr [rsp]", "fabs", "fsqrt", "fistp qword ptr [rsp]", "pop rax");
    let strings = function!(
        "sub rsp, 128",
        "mov rax, rdi",
        "mov rdi, rsp",
        "mov ecx, 16",
        "rep stosd",
        "lea rsi, [rsp + 3]",
        "mov cl, 20",
        "rep movsb",
        "sub rdi, rsi",
        "lea rax, [rdi + rcx]",
        "add rax, [rsp + 70]",
        "add rsp, 128"
    );
    for function in [stack_pointer, high_byte, thread_local, x87, strings] {
        assert_same_as_processor(function);
    }
}

#[test]
fn halts_where_the_thread_could_differ() {
    let cases: [(&str, Function); 13] = [
        ("system call", function!("mov eax, 39", "syscall")),
        ("clock", function!("rdtsc")),
        ("processor identity", function!("cpuid")),
        ("spin loop", function!("pause")),
        ("trap", function!("ud2")),
        ("division by zero", function!("xor edx, edx", "div rdi")),
        ("reserved control bits", function!("push -1", "ldmxcsr [rsp]", "pop rax")),
        ("null pointer", function!("mov rax, [rdi]")),
        ("store to code", function!("mov byte ptr [rip], 0xc3")),
        ("bit string", function!("bts [rsp], rdi")),
        ("direction flag", function!("std")),
        ("segment load", function!("lfs eax, fs:[0]")),
        ("segment base", function!("wrfsbase rdi")),
    ];
    for (name, function) in cases {
        assert_eq!(call_in_copy(function, 0), None, "{name}");
    }
}

#[test]
fn rounding_mode_stays_in_the_copy() {
    let round_up = function!("push 0x5f80", "ldmxcsr [rsp]", "stmxcsr [rsp]", "pop rax");
    assert_eq!(call_in_copy(round_up, 0), Some(0x5f80));
    assert_eq!(black_box(1.0_f64) + black_box(1e-30), 1.0);
}
