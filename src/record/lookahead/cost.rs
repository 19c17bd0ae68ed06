//! Estimates of how long the thread takes for what its copy does. The unit is the time of an ordinary instruction.
//!
//! Stops fall evenly in time. A branch is seen from every stop that comes at most one stretch before it, so all
//! branches have the same chance if all stretches take the thread equally long. The closer these estimates are, the
//! less the slow parts of a program are favoured. They also bound the recorder's work for one stop.

/// An estimated time, in ordinary instructions.
pub(in crate::record) type Cost = u64;

pub(super) const INSTRUCTION: Cost = 1;
/// The first access to a page stands for the misses in caches and in the TLB that come with scattered data.
pub(super) const NEW_PAGE: Cost = 250;
/// The first run of a block stands for the mispredictions and cache misses of code that is not a tight loop.
pub(super) const NEW_BLOCK: Cost = 10;
/// The time in user mode that a system call adds, by what it evicts. Stops within the call give no samples.
pub(super) const SYSTEM_CALL: Cost = 500;
pub(super) const DIVISION: Cost = 30;
/// An instruction with `lock`, or an `xchg` with memory.
pub(super) const ATOMIC: Cost = 40;
pub(super) const TIME_STAMP: Cost = 100;
pub(super) const PAUSE: Cost = 200;
pub(super) const RANDOM_NUMBER: Cost = 300;
/// In a virtual machine, `cpuid` goes through the hypervisor.
pub(super) const CPUID: Cost = 8000;
/// `rep movs` and `rep stos` move this many bytes in the time of one instruction.
pub(super) const STRING_BYTES_PER_INSTRUCTION: u64 = 16;
/// One element of a gather, a scatter or any other string instruction.
pub(super) const ELEMENT: Cost = 4;
