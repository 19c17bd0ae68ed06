//! Completes a system call that a stop made return with its work half done.
//!
//! The thread is sent back to its `syscall` instruction to make further calls for the rest. Then it gets its registers
//! back, with the sum of the results. If the first call was short for a reason of its own, so is the next.

use std::fs;
use std::io::IoSliceMut;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use libc::user_regs_struct;
use nix::sys::ptrace;
use nix::sys::socket::SockType;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};

use super::task::TaskId;
use super::{sys, system_call};

const SYSCALL_INSTRUCTION_BYTES: u64 = 2;
/// Linux transfers no more in one call.
const MAX_TRANSFER_BYTES: u64 = 0x7fff_f000;
const IORING_ENTER_GETEVENTS: u64 = 1;
const IO_EVENT_BYTES: u64 = 32;
const SYS_IO_PGETEVENTS: i64 = 333;

/// A call whose thread is making further calls before it sees the result.
pub(super) struct Remainder {
    task: TaskId,
    /// What the thread returns to. `rax` has the sum so far.
    result: user_regs_struct,
    current: Call,
}

/// One further call.
#[derive(Clone, Copy)]
struct Call {
    number: i64,
    arguments: [u64; 6],
    /// How many bytes, messages or events it is asked for. A mere wait has none.
    amount: u64,
}

impl Remainder {
    /// The rest of the call that the thread is leaving, if a stop may have cut it short.
    pub fn of(task: TaskId, registers: &user_regs_struct) -> Option<Self> {
        // `syscall` leaves its return address in `rcx`. `int 0x80` does not, and numbers the calls differently.
        if registers.rcx != registers.rip {
            return None;
        }
        let current = next_call(task, registers)?;
        Some(Self { task, result: *registers, current })
    }

    /// Sets the stopped thread up for the current call.
    pub fn prepare_call(&self) -> nix::Result<()> {
        let [rdi, rsi, rdx, r10, r8, r9] = self.current.arguments;
        let rip = self.result.rip - SYSCALL_INSTRUCTION_BYTES;
        let rax = self.current.number as u64;
        ptrace::setregs(self.task.thread, user_regs_struct { rip, rax, rdi, rsi, rdx, r10, r8, r9, ..self.result })
    }

    /// Adds the result of the current call, and returns whether another is needed.
    pub fn add_result(&mut self, registers: &user_regs_struct) -> bool {
        // As in the kernel, an error after some progress yields the count so far.
        let done = u64::try_from(registers.rax as i64).unwrap_or(0);
        self.result.rax += done;
        let is_complete = self.current.amount > 0 && done == self.current.amount;
        let is_short_by_tracing = || registers.rax as i64 >= 0 && self.task.has_only_ignored_signals_pending();
        // If a signal aborted the call, the thread stops for that before it calls again. `recvmmsg` also fails like
        // this once, to report the earlier interruption.
        let goes_on = is_complete || system_call::was_aborted(registers) || is_short_by_tracing();
        if goes_on && let Some(next) = next_call(self.task, &self.result) {
            self.current = next;
            return true;
        }
        false
    }

    /// Gives the stopped thread its registers back, with the sum so far.
    pub fn finish(&self) -> nix::Result<()> {
        ptrace::setregs(self.task.thread, self.result)
    }
}

/// The call that goes on where the one in `registers` stopped, after `rax` bytes, messages or events.
fn next_call(task: TaskId, registers: &user_regs_struct) -> Option<Call> {
    let number = registers.orig_rax as i64;
    let arguments = [registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9];
    let done = registers.rax;
    if number == libc::SYS_io_uring_enter {
        return next_io_uring_wait(arguments, done);
    }
    if !(1..MAX_TRANSFER_BYTES).contains(&done) {
        return None;
    }
    next_transfer(task, number, arguments, done).or_else(|| next_batch(task, number, arguments, done))
}

/// `io_uring_enter` reports how many requests it submitted, even if its wait for completions was interrupted.
fn next_io_uring_wait(arguments: [u64; 6], submitted: u64) -> Option<Call> {
    let [ring, to_submit, min_complete, flags, extra, extra_size] = arguments;
    // The kernel waits only if it could submit everything.
    let has_waited = flags & IORING_ENTER_GETEVENTS != 0 && min_complete as u32 > 0;
    if !has_waited || submitted != u64::from(to_submit as u32) {
        return None;
    }
    let arguments = [ring, 0, min_complete, flags, extra, extra_size];
    Some(Call { number: libc::SYS_io_uring_enter, arguments, amount: 0 })
}

/// For the calls that move bytes.
fn next_transfer(task: TaskId, number: i64, arguments: [u64; 6], done: u64) -> Option<Call> {
    let [descriptor, second, third, fourth, fifth, sixth] = arguments;
    let single = || Buffer { address: second, length: third }.after(done);
    let vectored = || first_unfinished(read_io_vectors(task, second, third)?, done);
    let in_message = || first_unfinished(read_message_vectors(task, second)?, done);
    let transfer = |number, rest: Buffer, flags| {
        Some(Call { number, arguments: [descriptor, rest.address, rest.length, flags, 0, 0], amount: rest.length })
    };
    let is_at_current_offset = fourth as i64 == -1 && sixth as u32 == 0;
    match number {
        libc::SYS_write => transfer(number, single()?, 0),
        libc::SYS_writev => transfer(libc::SYS_write, vectored()?, 0),
        libc::SYS_pwritev2 if is_at_current_offset => transfer(libc::SYS_write, vectored()?, 0),
        libc::SYS_sendto => transfer(number, single()?, fourth),
        libc::SYS_sendmsg => transfer(libc::SYS_sendto, in_message()?, third),
        libc::SYS_recvfrom if waits_for_all(task, descriptor, fourth) => transfer(number, single()?, fourth),
        libc::SYS_recvmsg if waits_for_all(task, descriptor, third) => {
            transfer(libc::SYS_recvfrom, in_message()?, third)
        }
        libc::SYS_read | libc::SYS_pread64 if is_endless_device(task, descriptor) => transfer(number, single()?, 0),
        libc::SYS_readv | libc::SYS_preadv | libc::SYS_preadv2 if is_endless_device(task, descriptor) => {
            transfer(libc::SYS_read, vectored()?, 0)
        }
        libc::SYS_getrandom => {
            let [address, length, flags, ..] = arguments;
            let rest = Buffer { address, length }.after(done)?;
            Some(Call { number, arguments: [rest.address, rest.length, flags, 0, 0, 0], amount: rest.length })
        }
        // These two advance their offsets themselves. Into a pipe, a short count is normal and the rest could block.
        libc::SYS_sendfile if !is_pipe(task, descriptor) => {
            let amount = remaining(fourth.min(MAX_TRANSFER_BYTES), done)?;
            Some(Call { number, arguments: [descriptor, second, third, amount, 0, 0], amount })
        }
        libc::SYS_copy_file_range => {
            let amount = remaining(fifth.min(MAX_TRANSFER_BYTES), done)?;
            Some(Call { number, arguments: [descriptor, second, third, fourth, amount, sixth], amount })
        }
        _ => None,
    }
}

/// For the calls that move several messages or events.
fn next_batch(task: TaskId, number: i64, arguments: [u64; 6], done: u64) -> Option<Call> {
    match number {
        libc::SYS_sendmmsg | libc::SYS_recvmmsg => {
            let [socket, messages, count, flags, timeout, _] = arguments;
            let amount = remaining(u64::from(count as u32).min(libc::UIO_MAXIOV as u64), done)?;
            let may_end_early = flags as i32 & (libc::MSG_WAITFORONE | libc::MSG_DONTWAIT) != 0
                || (number == libc::SYS_recvmmsg && timeout != 0);
            // On a stream, the last message may itself be short.
            if may_end_early || sys::socket_type(task.process, socket as i32)? == SockType::Stream {
                return None;
            }
            let rest = messages + done * size_of::<libc::mmsghdr>() as u64;
            Some(Call { number, arguments: [socket, rest, amount, flags, 0, 0], amount })
        }
        libc::SYS_io_getevents | SYS_IO_PGETEVENTS => {
            let [context, least, most, events, timeout, signals] = arguments;
            let amount = remaining(least, done)?;
            let rest = events + done * IO_EVENT_BYTES;
            Some(Call { number, arguments: [context, amount, most - done, rest, timeout, signals], amount })
        }
        _ => None,
    }
}

fn remaining(wanted: u64, done: u64) -> Option<u64> {
    (done < wanted).then(|| wanted - done)
}

/// A range of the program's memory, laid out like an `iovec`.
#[derive(Clone, Copy)]
struct Buffer {
    address: u64,
    length: u64,
}

impl Buffer {
    /// What is left after `done` bytes, if anything.
    fn after(self, done: u64) -> Option<Self> {
        let length = remaining(self.length, done)?;
        Some(Self { address: self.address + done, length })
    }
}

fn first_unfinished(buffers: Vec<Buffer>, mut done: u64) -> Option<Buffer> {
    for buffer in buffers {
        if done < buffer.length {
            return buffer.after(done);
        }
        done -= buffer.length;
    }
    None
}

fn read_message_vectors(task: TaskId, message: u64) -> Option<Vec<Buffer>> {
    // `msg_iov` and `msg_iovlen` are laid out like one `iovec`.
    let field = message + std::mem::offset_of!(libc::msghdr, msg_iov) as u64;
    let list = read_io_vectors(task, field, 1)?.pop()?;
    read_io_vectors(task, list.address, list.length)
}

fn read_io_vectors(task: TaskId, address: u64, count: u64) -> Option<Vec<Buffer>> {
    let count = count.min(libc::UIO_MAXIOV as u64) as usize;
    let mut vectors = vec![[[0; 8]; 2]; count];
    let bytes = vectors.as_flattened_mut().as_flattened_mut();
    let remote = RemoteIoVec { base: address as usize, len: bytes.len() };
    if process_vm_readv(task.thread, &mut [IoSliceMut::new(bytes)], &[remote]) != Ok(remote.len) {
        return None;
    }
    let to_buffer = |[address, length]: [[u8; 8]; 2]| Buffer {
        address: u64::from_le_bytes(address),
        length: u64::from_le_bytes(length),
    };
    Some(vectors.into_iter().map(to_buffer).collect())
}

/// Whether a `recv` with these flags returns less than it was asked for only when it is interrupted or at the end.
fn waits_for_all(task: TaskId, descriptor: u64, flags: u64) -> bool {
    flags as i32 & !libc::MSG_NOSIGNAL == libc::MSG_WAITALL
        && sys::socket_type(task.process, descriptor as i32) == Some(SockType::Stream)
}

/// Whether reads of the descriptor are short only when they are interrupted.
fn is_endless_device(task: TaskId, descriptor: u64) -> bool {
    // The fixed numbers of `/dev/zero`, `/dev/full`, `/dev/random` and `/dev/urandom`.
    let devices = [5, 7, 8, 9].map(|minor| libc::makedev(1, minor));
    metadata(task, descriptor).is_some_and(|file| file.file_type().is_char_device() && devices.contains(&file.rdev()))
}

fn is_pipe(task: TaskId, descriptor: u64) -> bool {
    metadata(task, descriptor).is_none_or(|file| file.file_type().is_fifo())
}

fn metadata(task: TaskId, descriptor: u64) -> Option<fs::Metadata> {
    fs::metadata(format!("/proc/{}/fd/{}", task.thread, descriptor as i32)).ok()
}
