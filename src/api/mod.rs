//! The types that the library gives its callers.

mod error;
mod outcome;

pub use error::Error;
pub use outcome::Outcome;
