//! The library's typed interface. It knows no flag, and needs none of the crate's features.

mod error;
mod generator;
mod outcome;
mod profile;
mod progress;
mod readers;
mod settings;

pub use error::Error;
pub use generator::Generator;
pub use outcome::Outcome;
pub use profile::{Call, Function, Location, Profile};
pub use progress::{Cancellation, Progress};
pub use settings::{LlvmRelease, Settings};
