//! Turns Linux perf branch traces of x86-64 ELF binaries into the sample profiles that clang and rustc use for
//! profile-guided optimization. The profiles are those of `llvm-profgen`, in a fraction of its memory and time.
//!
//! ```
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let profile = folder.path().join("demo.prof");
//! let outcome = profgen::Job::new("testdata/demo/demo")
//!     .perf("testdata/demo/perf.script")
//!     .format(profgen::Format::Text)
//!     .flag("--ignore-stack-samples")
//!     .output(&profile)
//!     .run()?;
//! assert!(outcome.samples_used() > 0);
//! assert!(std::fs::read_to_string(&profile)?.contains("main:"));
//! # Ok(())
//! # }
//! ```
//!
//! A [`Job`] describes a run. It gives an [`Outcome`] or an [`Error`], and can report each [`Stage`] on the way.

mod api;
mod base;
mod binary;
mod cli;
mod diagnose;
mod formats;
mod io;
mod model;
mod pipeline;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod record;
mod report;
mod stages;

pub use api::{Error, Outcome};
pub use base::error::ErrorKind;
#[cfg(fuzzing)]
#[doc(hidden)]
pub use cli::fuzzing;
pub use cli::job::Job;
pub use cli::run_command;
pub use diagnose::stages::Stage;
pub use model::settings::Format;
