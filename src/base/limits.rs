//! Bounds on input, far above real use. `docs/inputs.md` lists them for users.

/// Bytes in one line of text, and in one sample's lines together.
pub const TEXT_RECORD_BYTES: usize = 4 << 20;

/// Frames in one call stack: as many as fit in a perf.data record.
pub const STACK_FRAMES: usize = 8192;

/// Levels of inlining at one address.
pub const INLINE_DEPTH: usize = 1024;

/// Frames in one context, inlined ones included, and levels of a nested profile.
/// The context tree is walked by recursion.
pub const CONTEXT_DEPTH: usize = 16_384;

/// Stack of each worker thread, which holds `CONTEXT_DEPTH` levels of that recursion.
pub const THREAD_STACK_BYTES: usize = 16 << 20;

/// Inflated size of one compressed section.
pub const INFLATED_BYTES: u64 = 64 << 30;

/// Inflated size of one section of a profile, which unlike a binary's is held in memory.
pub const INFLATED_PROFILE_BYTES: u64 = 8 << 30;

/// Size of one part of a perf.data header.
pub const HEADER_BYTES: u64 = 64 << 20;

/// Bytes of perf.data held back while waiting for mappings that another CPU recorded earlier.
pub const REORDER_BYTES: usize = 32 << 20;

/// Mappings of other files that are remembered, only to say where the remaining samples went.
pub const FOREIGN_MAPPINGS: usize = 1 << 16;

/// Other files that the accounts of several binaries name, all together. Each names the busiest.
pub const OTHER_FILES: usize = 1 << 16;

/// Details that are kept for one warning.
pub const DETAILS: usize = 1000;

/// Worker threads.
pub const JOBS: i64 = 1024;
