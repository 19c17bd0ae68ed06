//! Starts the worker threads, within the limits of the system.

use std::num::NonZero;

use crate::base::error::{Error, Result};
use crate::base::limits::THREAD_STACK_BYTES;
use crate::base::memory;
use crate::base::resources::{self, Shortage};

/// A thread that starts maps a stack for signals and allocates, and aborts the process if it cannot.
const THREAD_EXTRA_BYTES: usize = 256 << 10;

/// Unless the number of threads is given, their stacks take at most one part in this many of a limit on memory.
const MEMORY_PARTS: u64 = 8;

/// Runs `work` on a pool of its own, whose threads are gone when it returns. Without a count, there is one per core, or
/// as many as the system's limits allow.
pub fn with_threads<T: Send>(count: Option<usize>, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let mut work = Some(work);
    let most = count.unwrap_or_else(default_count);
    let least = count.unwrap_or(1);
    with_most_threads(least, most, |threads| try_with_threads(threads, || work.take().expect("it starts once")()))?
}

/// Halves the number of threads until `start` succeeds.
fn with_most_threads<T>(least: usize, most: usize, mut start: impl FnMut(usize) -> Result<T, Shortage>) -> Result<T> {
    let mut threads = most;
    loop {
        match start(threads) {
            Ok(outcome) => return Ok(outcome),
            Err(_) if threads / 2 >= least.max(1) => threads /= 2,
            Err(shortage) => {
                let noun = if threads == 1 { "thread" } else { "threads" };
                return Err(Error::from(shortage).at(format_args!("cannot start {threads} worker {noun}")));
            }
        }
    }
}

fn try_with_threads<T: Send>(count: usize, work: impl FnOnce() -> T + Send) -> Result<T, Shortage> {
    // A thread that cannot start gives the same error whatever it lacked, so memory is tried first.
    if !memory::can_map(count * (THREAD_STACK_BYTES + THREAD_EXTRA_BYTES)) {
        return Err(Shortage::Memory);
    }
    let builder = rayon::ThreadPoolBuilder::new().num_threads(count).stack_size(THREAD_STACK_BYTES);
    builder.build_scoped(rayon::ThreadBuilder::run, |pool| pool.install(work)).map_err(|_| Shortage::Threads)
}

fn default_count() -> usize {
    let from_environment = std::env::var("RAYON_NUM_THREADS").ok().and_then(|count| count.parse().ok());
    let cores = from_environment.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZero::get);
    let affordable = resources::memory_limit().unwrap_or(u64::MAX) / MEMORY_PARTS / THREAD_STACK_BYTES as u64;
    cores.min(affordable as usize).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::errors::explain;

    /// `ulimit -u` does not bind root, so it is played here.
    #[test]
    fn fewer_threads_start_unless_their_number_was_given() {
        let start = |threads| if threads <= 10 { Ok(threads) } else { Err(Shortage::Threads) };
        assert_eq!(with_most_threads(1, 128, start).unwrap(), 8);
        let message = explain(&with_most_threads(128, 128, start).unwrap_err());
        assert!(["128 worker threads", "ulimit -u", "fix:"].iter().all(|words| message.contains(words)), "{message}");
    }
}
