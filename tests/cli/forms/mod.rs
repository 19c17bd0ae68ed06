//! One recording in the many forms that users bring. Each form gives the recording's profile, or says why it cannot.

mod binaries;
pub mod containers;
mod damage;
mod hardware;
mod identity;
mod mappings;
mod perf_data;
mod printers;
mod processes;
mod text;
