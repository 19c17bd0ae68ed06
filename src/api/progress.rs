//! Following a run, and stopping it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::base::lock;
use crate::base::watcher::Watcher;

/// Where a run is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// A stage starts. It has one of the names of [`Stage::name`](crate::Stage::name).
    Stage(&'static str),
    /// More of the current trace has been read.
    #[non_exhaustive]
    Trace {
        /// Bytes so far, after any compression was undone.
        read: u64,
        /// Bytes in all, if the trace is a plain file.
        total: Option<u64>,
    },
}

/// Stops a run from any thread. Clones share one state.
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    /// Makes the run fail with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled): within a few blocks while it
    /// reads a trace, and otherwise when the current stage ends.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether [`Self::cancel`] has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

pub(super) type ProgressCallback<'a> = Box<dyn FnMut(Progress) + Send + 'a>;

/// Passes what the pipeline reports on to the library's caller.
pub(super) struct Caller<'a> {
    pub on_progress: Mutex<ProgressCallback<'a>>,
    pub cancellation: Cancellation,
}

impl Watcher for Caller<'_> {
    fn stage_started(&self, name: &'static str) {
        lock(&self.on_progress)(Progress::Stage(name));
    }

    fn trace_advanced(&self, read: u64, total: Option<u64>) {
        lock(&self.on_progress)(Progress::Trace { read, total });
    }

    fn is_cancelled(&self) -> bool {
        self.cancellation.is_cancelled()
    }
}
