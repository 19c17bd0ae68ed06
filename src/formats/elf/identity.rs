//! Takes the start of a file that was passed as a binary, and gives an error unless it is 64-bit, little-endian ELF.
//!
//! A parser would call every such file a bad header. This tells the common mistakes apart, so that each gets its fix.

use bstr::ByteSlice;
use object::elf;

use super::damaged;
use crate::base::error::{Error, Remedy, Result};

/// This much of the file's start is enough to recognize a trace.
pub const HEAD_BYTES: u64 = 4096;

// The two bytes that follow the magic number have these values.
const CLASS_32_BIT: u8 = 1;
const CLASS_64_BIT: u8 = 2;
const LITTLE_ENDIAN: u8 = 1;

/// Where a bzImage has the magic number of the x86 boot protocol.
const BOOT_MAGIC_OFFSET: usize = 0x202;

pub fn check(head: &[u8]) -> Result<()> {
    match head.strip_prefix(&elf::ELFMAG) {
        Some([CLASS_64_BIT, LITTLE_ENDIAN, ..]) => Ok(()),
        Some([CLASS_32_BIT, ..]) => Err(other_architecture("a 32-bit machine")),
        Some([CLASS_64_BIT, ..]) => Err(other_architecture("a big-endian machine")),
        Some(_) => Err(damaged("its header is invalid")),
        None => Err(not_elf(head)),
    }
}

fn not_elf(head: &[u8]) -> Error {
    let this_is = |what: &str| Error::new(format_args!("this is {what}, not an ELF binary"));
    let is_trace = head.starts_with(b"PERFILE2") || head.contains_str("PERF_RECORD_") || head.contains_str("/0x");
    if is_trace {
        this_is("a perf trace").remedy(Remedy::SwapInputs)
    } else if head.get(BOOT_MAGIC_OFFSET..).is_some_and(|rest| rest.starts_with(b"HdrS")) {
        this_is("a kernel's boot image").fix("pass vmlinux, from the top of the build tree or from a debug package")
    } else if head.starts_with(b"#!") {
        this_is("a script").fix("pass the program that the script starts")
    } else {
        this_is("some other file").fix("pass the x86-64 Linux executable or library that was recorded")
    }
}

pub fn other_architecture(machine: &str) -> Error {
    Error::new(format_args!("the binary is for {machine}, and profgen reads only x86-64"))
        .fix("use llvm-profgen or AutoFDO for other architectures")
}
