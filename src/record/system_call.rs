//! Hides a stop from the system call that it interrupted.
//!
//! A call notices a stop as it would a signal. The kernel restarts most calls by itself. The rest fail with `EINTR`
//! (signal(7) lists them), and are restarted here; or return with their work half done, which `remainder` completes.

use libc::user_regs_struct;
use nix::sys::ptrace;
use nix::unistd::Pid;

/// The kernel's own code for "restart the call, unless a signal handler runs; then fail with `EINTR`".
const ERESTARTNOHAND: i64 = 514;
/// All of the kernel's codes for a restart, from `ERESTARTSYS` to `ERESTART_RESTARTBLOCK`.
const RESTART_CODES: std::ops::RangeInclusive<i64> = 512..=516;

/// Whether the thread stopped in a system call.
pub(super) fn is_in_call(registers: &user_regs_struct) -> bool {
    registers.orig_rax as i64 >= 0
}

/// Whether the thread is leaving a system call that was woken before it had done anything.
pub(super) fn was_aborted(registers: &user_regs_struct) -> bool {
    let errno = (registers.rax as i64).wrapping_neg();
    is_in_call(registers) && (errno == i64::from(libc::EINTR) || RESTART_CODES.contains(&errno))
}

/// Makes a call that failed with `EINTR` start again when the thread is released.
pub(super) fn restart_if_failed(thread: Pid, registers: &user_regs_struct) -> nix::Result<()> {
    let has_failed = is_in_call(registers) && registers.rax as i64 == -i64::from(libc::EINTR);
    // `close` has released its descriptor, whatever it returns.
    if has_failed && registers.orig_rax as i64 != libc::SYS_close {
        ptrace::setregs(thread, user_regs_struct { rax: -ERESTARTNOHAND as u64, ..*registers })?;
    }
    Ok(())
}

/// Whether the call does the same in a traced thread.
///
/// An `exec` would lose its privileges, and a thread that ends would wait for the recorder. The others belong to a
/// program that traces itself. None of them is harmed if the thread is released as it enters the call.
pub(super) fn can_be_followed(number: i64) -> bool {
    use libc::{SYS_execve, SYS_execveat, SYS_exit, SYS_exit_group, SYS_prctl, SYS_ptrace};
    ![SYS_execve, SYS_execveat, SYS_exit, SYS_exit_group, SYS_prctl, SYS_ptrace].contains(&number)
}

/// How much the call adds to `syscr` and `syscw` in `/proc/PID/io`. The calls for sockets alone add nothing.
pub(super) fn reads_and_writes(number: i64) -> u32 {
    match number {
        libc::SYS_read | libc::SYS_pread64 | libc::SYS_readv | libc::SYS_preadv | libc::SYS_preadv2 => 1,
        libc::SYS_write | libc::SYS_pwrite64 | libc::SYS_writev | libc::SYS_pwritev | libc::SYS_pwritev2 => 1,
        libc::SYS_sendfile | libc::SYS_copy_file_range => 2,
        _ => 0,
    }
}
