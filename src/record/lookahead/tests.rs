//! Runs copies on code in this process, and compares them with the processor running the same code.

#![allow(unsafe_code)]

use std::arch::{asm, naked_asm};
use std::hint::black_box;

use nix::unistd::getpid;

use super::*;
use crate::record::maps::Maps;

type Function = extern "C" fn(u64) -> u64;

/// What a copy of this thread gets from `function(argument)`, or why it halts first.
fn call_in_copy(function: Function, argument: u64) -> Result<u64, Halt> {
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

    let mut maps = Maps::default();
    let mut pages = PageStore::new();
    let mut code = Code::default();
    let mut processor = Processor::new().unwrap();
    processor.catch_faults().unwrap();
    maps.read(getpid());
    let memory = Memory::new(getpid(), &mut maps, &mut pages).unwrap();
    let mut copy = Lookahead::new(&registers, VectorState::INITIAL, memory, &mut code, &mut processor);
    while copy.next_branch(5_000_000)?.to != RETURN_ADDRESS {}
    assert!(stack.iter().all(|&word| word == RETURN_ADDRESS), "the copy wrote to the process");
    Ok(copy.machine.registers[Register::RAX])
}

fn assert_same_as_processor(function: Function) {
    for argument in [0, 1, 77, 1 << 31, 1 << 63, u64::MAX, 0x9e37_79b9_7f4a_7c15] {
        // The real call comes first, and binds the symbols that the function needs.
        assert_eq!(Ok(function(argument)), call_in_copy(function, argument), "argument {argument:#x}");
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

/// Each function mixes the results and the defined flags of its instructions, at every width, into one value.
#[test]
fn interpreted_arithmetic_gives_the_processor_s_results_and_flags() {
    macro_rules! for_each_width {
        ($operations:literal, $instruction:literal, $flags:literal) => {
            function!(
                "xor eax, eax",
                $operations,
                ".irp suffix, b, w, d,",
                ".irp rotation, 0, 1, 7, 16, 33",
                "mov r8, rdi",
                "mov r9, rdi",
                r"ror r9, \rotation",
                "cmp r9, r8",
                $instruction,
                "pushfq",
                "pop rcx",
                $flags,
                "imul rax, rax, 1000003",
                "lea rax, [rax + r8]",
                "imul rax, rax, 1000003",
                "lea rax, [rax + rcx]",
                ".endr",
                ".endr",
                ".endr"
            )
        };
    }
    let functions: [Function; 5] = [
        for_each_width!(".irp name, add, sub, cmp, mov", r"\name r8\suffix, r9\suffix", "and ecx, 0x8d5"),
        for_each_width!(".irp name, and, or, xor, test", r"\name r8\suffix, r9\suffix", "and ecx, 0x8c5"),
        for_each_width!(".irp name, inc, dec", r"\name r8\suffix", "and ecx, 0x8d5"),
        for_each_width!(".irp name, shl, shr, sar", r"\name r8\suffix, 1", "and ecx, 0x8c5"),
        for_each_width!(".irp name, shl, shr, sar", r"\name r8\suffix, 7", "and ecx, 0xc5"),
    ];
    for function in functions {
        assert_same_as_processor(function);
    }
}

#[test]
fn instructions_that_reach_beyond_their_operands_give_the_same_results() {
    let bit_string = function!(
        "push 0",
        "push rdi",
        "and edi, 127",
        "sub rdi, 64",
        "btc [rsp + 8], rdi",
        "pop rax",
        "pop rcx",
        "adc rax, rcx"
    );
    let comparison = function!(
        "push rdi",
        "push 77",
        "mov rsi, rsp",
        "lea rdi, [rsp + 8]",
        "mov ecx, 8",
        "repe cmpsb",
        "seta dl",
        "movzx eax, dl",
        "lea rax, [rax + 2 * rcx]",
        "add rsp, 16"
    );
    let backward_scan = function!(
        "push rdi",
        "lea rdi, [rsp + 7]",
        "mov ecx, 8",
        "xor eax, eax",
        "std",
        "repne scasb",
        "cld",
        "mov rax, rcx",
        "pop rcx"
    );
    let counted_loop = function!("mov rax, rdi", "mov ecx, 5", "2:", "add rax, rcx", "loop 2b");
    for function in [bit_string, comparison, backward_scan, counted_loop] {
        assert_same_as_processor(function);
    }
}

#[test]
fn gathers_and_scatters_give_the_same_results_or_halt_where_the_processor_lacks_them() {
    let gather = function!(
        "push rdi",
        "push 5",
        "mov eax, 0x03020100",
        "vmovq xmm1, rax",
        "vpmovzxbd ymm1, xmm1",
        "vpermq ymm1, ymm1, 0x1b",
        "vmovq xmm2, rdi",
        "vpbroadcastq ymm2, xmm2",
        "vpcmpeqd ymm0, ymm0, ymm0",
        "vpgatherdd ymm0, [rsp + 4 * ymm1], ymm2",
        "vextracti128 xmm1, ymm0, 1",
        "vpaddq xmm0, xmm0, xmm1",
        "vpaddq xmm0, xmm0, xmm2",
        "vmovq rax, xmm0",
        "vzeroupper",
        "add rsp, 16"
    );
    let scatter = function!(
        "push 0",
        "mov eax, 0x100",
        "vmovq xmm1, rax",
        "vpmovzxbd zmm17, xmm1",
        "vpbroadcastq zmm3, rdi",
        "kmovw k1, edi",
        "vpscatterdd [rsp + 4 * zmm17] {{k1}}, zmm3",
        "kmovw ecx, k1",
        "vzeroupper",
        "pop rax",
        "add rax, rcx"
    );
    let cases: [(Function, bool); 2] =
        [(gather, is_x86_feature_detected!("avx2")), (scatter, is_x86_feature_detected!("avx512f"))];
    for (function, is_supported) in cases {
        if is_supported {
            assert_same_as_processor(function);
        } else {
            assert!(call_in_copy(function, 0).is_err());
        }
    }
}

#[test]
fn the_time_stamp_counter_advances() {
    let difference = function!("rdtsc", "mov esi, eax", "pause", "rdtscp", "sub eax, esi");
    assert!((1..1000).contains(&call_in_copy(difference, 0).unwrap()));
}

#[test]
fn halts_where_the_thread_could_differ() {
    let call = call_in_copy(function!("mov eax, 39", "syscall"), 0);
    assert!(matches!(call, Err(Halt::SystemCall { number: 39, .. })));

    let cases: [(&str, Function, Halt); 7] = [
        ("division by zero", function!("xor edx, edx", "div rdi"), Halt::Fault),
        ("reserved control bits", function!("push -1", "ldmxcsr [rsp]", "pop rax"), Halt::Fault),
        ("null pointer", function!("mov rax, [rdi]"), Halt::Fault),
        ("trap", function!("ud2"), Halt::Unsupported),
        ("port input", function!("mov rdi, rsp", "insb"), Halt::Unsupported),
        ("segment load", function!("lfs eax, fs:[0]"), Halt::Unsupported),
        ("segment base", function!("wrfsbase rdi"), Halt::Unsupported),
    ];
    for (name, function, halt) in cases {
        assert_eq!(call_in_copy(function, 0), Err(halt), "{name}");
    }
}

#[test]
fn rounding_mode_stays_in_the_copy() {
    let round_up = function!("push 0x5f80", "ldmxcsr [rsp]", "stmxcsr [rsp]", "pop rax");
    assert_eq!(call_in_copy(round_up, 0), Ok(0x5f80));
    assert_eq!(black_box(1.0_f64) + black_box(1e-30), 1.0);
}
