//! Turns Linux perf branch traces into sample profiles for clang and rustc.

pub mod cli;
