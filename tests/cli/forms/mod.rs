//! One recording in the many forms that users bring. Each form gives the recording's profile, or says why it cannot.

mod binaries;
mod containers;
mod damage;
mod mappings;
mod perf_data;
mod processes;
mod text;
