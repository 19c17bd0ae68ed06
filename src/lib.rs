//! Turns Linux perf branch traces of x86-64 ELF binaries into the sample profiles that clang and rustc use for
//! profile-guided optimization. The profiles are those of `llvm-profgen`, in a fraction of its memory and time.
//!
//! ```
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut settings = profgen::Settings::default();
//! settings.ignore_stacks = true;
//! let trace = std::fs::File::open("testdata/demo/perf.script")?;
//! let (profile, outcome) =
//!     profgen::Generator::new("testdata/demo/demo").trace_reader("perf.script", trace).settings(settings).run()?;
//! assert_eq!(outcome.samples_read(), 300);
//! assert_eq!(profile.functions()[0].name(), b"is_prime");
//!
//! let mut bytes = Vec::new();
//! profile.write(profgen::Format::Extbinary, &mut bytes)?;
//! # Ok(())
//! # }
//! ```
//!
//! A [`Generator`] with its [`Settings`] makes a [`Profile`], whose [`Function`]s can be walked. The [`Outcome`] says
//! what became of the samples, and an [`Error`] has an [`ErrorKind`]. On the way, it reports [`Progress`] and obeys a
//! [`Cancellation`].
//!
//! # Features
//!
//! Both are on by default. The items above need neither.
//!
//! | Feature | Adds |
//! | --- | --- |
//! | `cli` | the `profgen` command, `run_command`, and `Job`, which takes every flag of the command |
//! | `record` | `profgen record` |

// What only the command uses, such as the report, stays in the layers below it.
#![cfg_attr(not(feature = "cli"), allow(dead_code))]

mod api;
mod base;
mod binary;
#[cfg(feature = "cli")]
mod cli;
mod diagnose;
mod formats;
mod io;
mod model;
mod pipeline;
#[cfg(all(feature = "record", target_os = "linux", target_arch = "x86_64"))]
mod record;
mod report;
mod stages;
mod tools;

pub use api::{
    Call, Cancellation, Error, Function, Generator, LlvmRelease, Location, Outcome, Profile, Progress, Settings,
};
pub use base::error::ErrorKind;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::exhaustion::Allocator;
#[cfg(fuzzing)]
#[doc(hidden)]
pub use cli::fuzzing;
#[cfg(feature = "cli")]
pub use cli::{job::Job, run_command};
pub use diagnose::stages::Stage;
pub use model::settings::Format;
