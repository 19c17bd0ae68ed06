//! The steps from a binary and its traces to a profile. No stage knows another: they meet in the model's data, and
//! the pipeline calls them in order. They return facts, and print nothing.

pub mod aggregate;
pub mod generate;
pub mod join;
pub mod open;
pub mod refine;
pub mod symbolize;
pub mod write;
