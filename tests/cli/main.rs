//! Black-box tests of the `profgen` command on the files in `testdata/`. They need neither LLVM, perf nor QEMU.

#[path = "../support/mod.rs"]
pub mod support;

mod basic_events;
mod corrections;
mod debug_info;
mod fan_out;
mod fixture;
mod flags;
mod forms;
mod golden;
mod inspect;
mod invariance;
mod kernel;
mod limits;
mod manuals;
mod messages;
mod mutation;
mod output;
mod resources;
mod selection;
mod several_binaries;
mod shards;
mod statistics;
mod stored;
mod tools;
