//! The perf commands that messages recommend. `tests/pgo_loop.rs` checks that the text of `PRINT` reads cleanly.

/// Every version of perf prints this so that nothing has to be guessed.
pub const PRINT: &str = "`perf script -F pid,ip,dso,brstack --no-inline --show-mmap-events --show-task-events`";

/// The same for a recording without branches.
pub const PRINT_IPS: &str = "`perf script -G -F pid,ip --show-mmap-events --show-task-events`";

/// What makes the most of a profile whose blocks were estimated one by one, and of which many were never sampled.
pub const BASIC_EVENTS_FLAGS: &str = "compile with -fsample-profile-use-profi and without -fprofile-sample-accurate";

/// Zen 3 records branches only with the event that counts taken ones, and with a fixed period.
pub const RECORD: &str = "`perf record -b` (on AMD, `perf record -b -e cpu/event=0xc4/u -c 500009`)";
