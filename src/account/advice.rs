//! The perf commands that messages recommend. `tests/pgo_loop.rs` checks that the text of `PRINT` reads cleanly.

/// Every version of perf prints this so that nothing has to be guessed.
pub const PRINT: &str = "`perf script -F pid,ip,dso,brstack --no-inline --show-mmap-events --show-task-events`";

/// Zen 3 records branches only with the event that counts taken ones, and with a fixed period.
pub const RECORD: &str = "`perf record -b` (on AMD, `perf record -b -e cpu/event=0xc4/u -c 500009`)";
