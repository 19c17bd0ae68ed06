//! Flat profiles: one for each function, with the inlinees of the profiled binary nested in it.
//!
//! It takes the spans and the branches, which are summed over all call stacks, and gives the tree. The inline path of
//! an address alone says which node it belongs to. [`lines`] and [`probes`] say what is counted there, and [`builder`]
//! adds it up.

mod builder;
mod instructions;
mod lines;
mod probes;

pub use builder::FlatBuilder;
pub use lines::add_lines;
pub use probes::add_probes;
