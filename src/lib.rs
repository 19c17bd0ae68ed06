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

mod account;
mod address;
mod aggregate;
mod binary;
mod cli;
mod dwarf;
mod error;
mod format;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
mod generate;
mod job;
mod limits;
mod options;
mod pipeline;
mod profile;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod record;
mod refine;
mod report;
mod support;
mod symbolize;
mod trace;

pub use account::stages::Stage;
pub use cli::run_command;
pub use error::Error;
pub use format::Format;
pub use job::{Job, Outcome};
