//! In a build without the recorder and its system calls, Ctrl-C ends this process together with its child.

use crate::base::error::Result;

pub fn survive<T>(wait: impl FnOnce() -> T) -> Result<(T, bool)> {
    Ok((wait(), false))
}
