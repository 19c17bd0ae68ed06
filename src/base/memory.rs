//! File mappings, advice to the allocator and the kernel, and the size of the resident set.
//!
//! These need `unsafe` or differ between systems. They are gathered here behind safe functions.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;

use memmap2::{Mmap, MmapOptions};

/// glibc reserves 64 MiB for each arena. Below this limit on memory, that is too much to leave unused.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
const MEMORY_FOR_ARENAS: u64 = 4 << 30;

/// The most that Linux grants by default without privilege.
#[cfg(target_os = "linux")]
const PIPE_BYTES: libc::c_int = 1 << 20;

/// Maps exactly `len` bytes of a file. The kernel faults in whole folios, up to 2 MiB for one byte read, but never
/// beyond the mapping; so small windows bound the resident set where one large mapping would not.
pub fn map_window(file: &File, offset: u64, len: usize) -> io::Result<Mmap> {
    // SAFETY: the mapping is read-only, lies within the file's checked length, and is parsed as untrusted bytes.
    // As for any tool that maps its input, the file must not be truncated while profgen runs.
    unsafe { MmapOptions::new().offset(offset).len(len).populate().map(file) }
}

/// Whether the limits on the process leave room for so many more bytes. None of them is touched.
pub fn can_map(len: usize) -> bool {
    MmapOptions::new().len(len).no_reserve_swap().map_anon().is_ok()
}

/// Lets the writer of a pipe run further ahead. Anything but a pipe refuses, to no harm.
pub fn widen_pipe(pipe: impl AsFd) {
    #[cfg(target_os = "linux")]
    // SAFETY: the descriptor is open, and the calls touch no memory of this process.
    unsafe {
        let pipe = std::os::fd::AsRawFd::as_raw_fd(&pipe.as_fd());
        if (0..PIPE_BYTES).contains(&libc::fcntl(pipe, libc::F_GETPIPE_SZ)) {
            libc::fcntl(pipe, libc::F_SETPIPE_SZ, PIPE_BYTES);
        }
    }
    #[cfg(not(target_os = "linux"))]
    let _ = pipe;
}

/// Has the kernel read further ahead in a file that is not cached. A pipe refuses the advice, to no harm.
pub fn advise_sequential(file: &File) {
    #[cfg(target_os = "linux")]
    // SAFETY: the descriptor is open, and the call touches no memory of this process.
    unsafe {
        libc::posix_fadvise(std::os::fd::AsRawFd::as_raw_fd(file), 0, 0, libc::POSIX_FADV_SEQUENTIAL);
    }
    #[cfg(not(target_os = "linux"))]
    let _ = file;
}

/// Zeroed words that take no memory until they are written.
pub fn untouched_words(len: usize) -> Box<[AtomicU64]> {
    // SAFETY: all-zero bytes are a valid `AtomicU64`.
    unsafe { Box::new_zeroed_slice(len).assume_init() }
}

/// Starts to load `value` into the cache, for a loop that will come to it soon.
#[inline(always)]
pub fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch has no effect that a program can see.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(value).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}

/// Makes `free` return large blocks to the system at once. By default glibc raises this threshold as it sees large
/// blocks freed, and then keeps them. It is process-wide, so only the command calls it.
pub fn release_large_blocks_eagerly() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` only sets parameters of the allocator.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        // Each arena reserves address space and keeps free blocks of its own, and workers seldom allocate.
        let is_tight = super::resources::memory_limit().is_some_and(|bytes| bytes < MEMORY_FOR_ARENAS);
        libc::mallopt(libc::M_ARENA_MAX, if is_tight { 1 } else { 4 });
    }
}

/// Returns the allocator's free pages to the system.
pub fn release_free_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` touches only free memory, under the allocator's own locks.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The resident set of this process in bytes, now and at its peak, where the system tells.
pub fn resident_bytes() -> Option<(u64, u64)> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let now = status_bytes(&status, "VmRSS:")?;
    let peak = status_bytes(&status, "VmHWM:")?;
    Some((now, peak))
}

/// Reads a line such as `VmRSS:    1234 kB`.
fn status_bytes(status: &str, label: &str) -> Option<u64> {
    let value = status.lines().find_map(|line| line.strip_prefix(label))?;
    let kibibytes: u64 = value.trim().strip_suffix(" kB")?.parse().ok()?;
    Some(kibibytes * 1024)
}
