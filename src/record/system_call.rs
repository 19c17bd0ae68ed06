//! Hides a stop from the system call that it interrupted.
//!
//! The kernel restarts most calls by itself. The rest notice a stop as they would a signal: some fail with `EINTR`
//! (signal(7) lists them), and a transfer that has begun returns a short count.

use std::fs;
use std::io::IoSliceMut;
use std::path::Path;

use libc::user_regs_struct;
use nix::sys::ptrace;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use super::sys::{self, Stop};
use super::tasks::TaskId;

/// The kernel's own code for "restart the call, unless a signal handler runs; then fail with `EINTR`".
const ERESTARTNOHAND: i64 = 514;
const SYSCALL_INSTRUCTION_BYTES: u64 = 2;
/// Linux transfers no more in one call.
const MAX_TRANSFER_BYTES: u64 = 0x7fff_f000;

/// Whether the thread stopped on its way out of a system call.
pub(super) fn was_interrupted(registers: &user_regs_struct) -> bool {
    registers.orig_rax as i64 >= 0
}

/// Makes a call that failed with `EINTR` start again.
pub(super) fn restart_if_failed(thread: Pid, registers: &user_regs_struct) -> nix::Result<()> {
    // `close` has released its descriptor, whatever it returns.
    if registers.rax as i64 == -i64::from(libc::EINTR) && registers.orig_rax as i64 != libc::SYS_close {
        ptrace::setregs(thread, user_regs_struct { rax: -ERESTARTNOHAND as u64, ..*registers })?;
    }
    Ok(())
}

/// A short transfer, which the thread is made to finish before it sees the count.
pub(super) struct Transfer {
    /// What the thread returns to. `rax` counts the bytes so far.
    result: user_regs_struct,
    call: i64,
    flags: u64,
    /// What is left, last buffer first.
    buffers: Vec<RemoteIoVec>,
    in_call: bool,
}

impl Transfer {
    /// The rest of the transfer that the thread is returning from, if the stop may have cut one short.
    pub fn cut_short(task: TaskId, registers: &user_regs_struct) -> Option<Self> {
        let TaskId { process, thread } = task;
        let &user_regs_struct { rdi, rsi, rdx, r10, rax: done, .. } = registers;
        // `syscall` leaves its return address in `rcx`. `int 0x80` does not, and numbers the calls differently.
        if registers.rcx != registers.rip || !(1..MAX_TRANSFER_BYTES).contains(&done) {
            return None;
        }
        let buffer = |base, len| vec![RemoteIoVec { base: base as usize, len: len as usize }];
        let (call, flags, mut buffers) = match registers.orig_rax as i64 {
            call @ (libc::SYS_write | libc::SYS_sendto) => (call, r10, buffer(rsi, rdx)),
            libc::SYS_writev => (libc::SYS_write, 0, read_io_vectors(thread, rsi, rdx)?),
            libc::SYS_sendmsg => {
                // `msg_iov` and `msg_iovlen` are laid out like one `iovec`.
                let field = rsi + std::mem::offset_of!(libc::msghdr, msg_iov) as u64;
                let list = read_io_vectors(thread, field, 1)?.pop()?;
                (libc::SYS_sendto, rdx, read_io_vectors(thread, list.base as u64, list.len as u64)?)
            }
            libc::SYS_recvfrom if waits_for_all(process, rdi, r10) => (libc::SYS_recvfrom, r10, buffer(rsi, rdx)),
            libc::SYS_read if is_endless_device(thread, rdi) => (libc::SYS_read, 0, buffer(rsi, rdx)),
            libc::SYS_getrandom => (libc::SYS_getrandom, rdx, buffer(rdi, rsi)),
            _ => return None,
        };

        let mut skip = done as usize;
        for buffer in &mut buffers {
            let skipped = skip.min(buffer.len);
            (buffer.base, buffer.len, skip) = (buffer.base + skipped, buffer.len - skipped, skip - skipped);
        }
        buffers.retain(|buffer| buffer.len > 0);
        buffers.reverse();
        (!buffers.is_empty()).then_some(Self { result: *registers, call, flags, buffers, in_call: false })
    }

    /// Sends the thread back to its `syscall` instruction, for the next buffer.
    pub fn start(self, thread: Pid) -> nix::Result<Option<Self>> {
        let Some(&RemoteIoVec { base, len }) = self.buffers.last() else { return self.finish(thread) };
        let (base, len) = (base as u64, len as u64);
        let call = user_regs_struct {
            rip: self.result.rip - SYSCALL_INSTRUCTION_BYTES,
            rax: self.call as u64,
            r8: 0,
            r9: 0,
            ..self.result
        };
        let call = match self.call {
            libc::SYS_getrandom => user_regs_struct { rdi: base, rsi: len, ..call },
            _ => user_regs_struct { rsi: base, rdx: len, r10: self.flags, ..call },
        };
        ptrace::setregs(thread, call)?;
        ptrace::syscall(thread, None)?;
        Ok(Some(Self { in_call: false, ..self }))
    }

    /// Handles the thread's next stop. Returns `None`, with the thread still stopped, once it may see the result.
    pub fn advance(mut self, thread: Pid, stop: Stop) -> nix::Result<Option<Self>> {
        // A signal would have cut the call short without the recorder too.
        if stop != Stop::SystemCall {
            return self.finish(thread);
        }
        if !self.in_call {
            ptrace::syscall(thread, None)?;
            return Ok(Some(Self { in_call: true, ..self }));
        }
        // As in the kernel, an error after some progress yields the count so far.
        let moved = u64::try_from(ptrace::getregs(thread)?.rax as i64).unwrap_or(0);
        self.result.rax += moved;
        match self.buffers.pop() {
            Some(buffer) if buffer.len as u64 == moved => self.start(thread),
            _ => self.finish(thread),
        }
    }

    fn finish(self, thread: Pid) -> nix::Result<Option<Self>> {
        ptrace::setregs(thread, self.result).map(|()| None)
    }
}

fn read_io_vectors(thread: Pid, address: u64, count: u64) -> Option<Vec<RemoteIoVec>> {
    let mut words = vec![[0; 8]; 2 * count.min(libc::UIO_MAXIOV as u64) as usize];
    let bytes = words.as_flattened_mut();
    let remote = RemoteIoVec { base: address as usize, len: bytes.len() };
    process_vm_readv(thread, &mut [IoSliceMut::new(bytes)], &[remote]).ok().filter(|&read| read == remote.len)?;
    let vector =
        |&[base, len]: &[[u8; 8]; 2]| RemoteIoVec { base: usize::from_le_bytes(base), len: usize::from_le_bytes(len) };
    Some(words.as_chunks().0.iter().map(vector).collect())
}

/// Whether a `recv` with these flags returns less than it was asked for only when it is interrupted or at the end.
fn waits_for_all(process: Pid, descriptor: u64, flags: u64) -> bool {
    flags as i32 & !libc::MSG_NOSIGNAL == libc::MSG_WAITALL && sys::is_stream_socket(process, descriptor as i32)
}

/// Whether reads of the descriptor are short only when they are interrupted.
fn is_endless_device(thread: Pid, descriptor: u64) -> bool {
    fs::read_link(format!("/proc/{thread}/fd/{}", descriptor as i32))
        .is_ok_and(|path| ["/dev/zero", "/dev/random", "/dev/urandom"].map(Path::new).contains(&&*path))
}
