//! How a run tells its caller what it is doing, and how the caller stops it.

use super::address::RuntimeAddress;
use super::error::{Error, ErrorKind, Result};

/// Any worker thread may call these.
pub trait Watcher: Sync {
    fn stage_started(&self, _name: &'static str) {}

    /// How many bytes of the current trace have been read, and how many it has if that is known.
    fn trace_advanced(&self, _read: u64, _total: Option<u64>) {}

    fn trace_ended(&self) {}

    fn file_mapped(&self, _path: &[u8], _start: RuntimeAddress) {}

    fn is_cancelled(&self) -> bool {
        false
    }

    fn check(&self) -> Result<()> {
        if self.is_cancelled() {
            return Err(Error::new("the run was cancelled").of_kind(ErrorKind::Cancelled));
        }
        Ok(())
    }
}
