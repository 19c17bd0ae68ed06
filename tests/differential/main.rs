//! Compares `profgen --llvm-compat` with a live `llvm-profgen-22`, on programs that are built and then recorded under
//! QEMU as the tests run. `docs/testing.md` lists the tools that this needs and the differences that it accepts.

#[path = "../support/mod.rs"]
pub mod support;

mod binaries;
mod comparison;
mod compiler;
mod disturbed;
mod flags;
mod inputs;
mod instructions;
mod merge;
mod program;
mod remarks;
mod retpolines;
mod service;
mod stale;
